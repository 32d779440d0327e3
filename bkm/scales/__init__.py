"""Priors on the kernel scales ν."""

from bkm.scales.base import Scales
from bkm.scales.simple import Fixed, Shared
from bkm.scales.slab import PerVariable, SpikeSlab

__all__ = ["Fixed", "PerVariable", "Scales", "Shared", "SpikeSlab"]
