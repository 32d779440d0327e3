"""Kernels of the inner product s = Σ ν_k x_k u_k."""

from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array
from bkm.kernels.base import Formula


@dataclass(frozen=True)
class Linear(Formula):
    """K(x, u) = Σ ν_k x_k u_k."""

    def profile(self, s: Array) -> Array:
        return s

    def slope(self, s: Array) -> Array:
        return np.ones_like(s)


@dataclass(frozen=True)
class Polynomial(Formula):
    """K(x, u) = (1 + Σ ν_k x_k u_k)^degree."""

    degree: int = 2

    def __post_init__(self) -> None:
        self.require_positive("degree", whole=True)

    def profile(self, s: Array) -> Array:
        # With q = (1 + s)^j − 1, the next power is q + s + q·s; no 1 is ever subtracted.
        power = s
        for _ in range(self.degree - 1):
            power = power + s + power * s
        return power

    def slope(self, s: Array) -> Array:
        return self.degree * (1 + s) ** (self.degree - 1)
