"""Outcome families: what makes y Gaussian, or nearly so."""

from bkm.families.base import Family, LatentFamily, Unobserved
from bkm.families.classes import Probit, Softmax
from bkm.families.continuous import Normal, StudentT
from bkm.families.counts import NegativeBinomial, Poisson
from bkm.families.mixture import NormalMixture
from bkm.families.ordered import OrderedProbit
from bkm.families.survival import ProportionalHazards

__all__ = [
    "Family",
    "LatentFamily",
    "NegativeBinomial",
    "Normal",
    "NormalMixture",
    "OrderedProbit",
    "Poisson",
    "Probit",
    "ProportionalHazards",
    "Softmax",
    "StudentT",
    "Unobserved",
]
