"""Kernels of the squared distance s = Σ ν_k (x_k − u_k)²."""

from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array
from bkm.jit import compile_kernel
from bkm.kernels.base import Formula


@dataclass(frozen=True)
class Stationary(Formula):
    cross_weight = -2.0
    square_weight = 1.0


@dataclass(frozen=True)
class RBF(Stationary):
    """K(x, u) = exp(−Σ ν_k (x_k − u_k)²). Infinitely smooth; the default."""

    def profile(self, s: Array) -> Array:
        return compute_expm1_negative(s)

    def slope(self, s: Array) -> Array:
        return -1 - compute_expm1_negative(s)


@dataclass(frozen=True)
class Matern(Stationary):
    """The Matérn kernel, with r² = 4·smoothness·Σ ν_k (x_k − u_k)².

    K is e^−r, (1 + r) e^−r or (1 + r + r²/3) e^−r for smoothness 0.5, 1.5 or 2.5.
    On this scale it tends to the RBF as the smoothness grows.
    """

    smoothness: float = 2.5

    def __post_init__(self) -> None:
        if self.smoothness not in (0.5, 1.5, 2.5):
            raise ValueError(f"Matern: smoothness is 0.5, 1.5 or 2.5, not {self.smoothness!r}.")

    def profile(self, s: Array) -> Array:
        r = self._compute_radius(s)
        polynomial = r * ((self.smoothness > 1) + (self.smoothness > 2) / 3 * r)
        return polynomial + (1 + polynomial) * compute_expm1_negative(r)

    def slope(self, s: Array) -> Array:
        r = self._compute_radius(s)
        if self.smoothness == 0.5:
            # The kink at r = 0 is met only between a point and itself, where s never changes.
            factor = np.divide(1, r, out=np.zeros_like(r), where=r > 1e-6)
        else:
            factor = np.ones_like(r) if self.smoothness == 1.5 else (1 + r) / 3
        return -2 * self.smoothness * factor * (1 + compute_expm1_negative(r))

    def _compute_radius(self, s: Array) -> Array:
        # Beyond 40 the kernel is 0 to double precision.
        return np.sqrt(np.clip(4 * self.smoothness * s, 0, 40**2))


def compute_expm1_negative(s: Array) -> Array:
    """e^−s − 1, overwriting s. Several times faster than NumPy's, which is not vectorised."""
    s = np.ascontiguousarray(s)
    _apply_expm1_negative(s.reshape(-1))
    return s


@compile_kernel(fastmath={"contract", "nnan", "nsz"})
def _apply_expm1_negative(s: Array) -> None:
    # Taylor's series at x = −s/16, in independent pieces that the processor can overlap, then
    # four doublings by e^2x − 1 = (e^x − 1)(e^x + 1). The error is about 1e-15.
    for i in range(len(s)):
        x = min(s[i], 40.0) * (-1 / 16)
        x2 = x * x
        x4 = x2 * x2
        low = (1 + x * (1 / 2)) + x2 * (1 / 6 + x * (1 / 24))
        middle = (1 / 120 + x * (1 / 720)) + x2 * (1 / 5040 + x * (1 / 40320))
        high = (1 / 362880 + x * (1 / 3628800)) + x2 * (1 / 39916800 + x * (1 / 479001600))
        t = x * (low + x4 * (middle + x4 * high))
        for _ in range(4):
            t *= t + 2
        s[i] = t
