"""Kernel formulas, their sums, and kernels given as matrices."""

from bkm.kernels.base import Formula, Kernel, Sum
from bkm.kernels.dot_product import Linear, Polynomial
from bkm.kernels.precomputed import Precomputed
from bkm.kernels.stationary import RBF, Matern

__all__ = [
    "RBF",
    "Formula",
    "Kernel",
    "Linear",
    "Matern",
    "Polynomial",
    "Precomputed",
    "Sum",
]
