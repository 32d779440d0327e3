"""Warm-up: choosing a chain's start, proposals, solvers and schedule. Nothing adapts afterwards.

`Sampler` is the entry point. `problem` lists the transitions by name, and `warmup` says what is
adapted when. Each `*_fit` module estimates one part of a `Tuning` from warm-up's `history`.
"""

from bkm.adaptation.sampler import Sampler
from bkm.adaptation.settings import SamplerSettings

__all__ = ["Sampler", "SamplerSettings"]
