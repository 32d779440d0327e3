"""What every kernel offers.

A kernel is a function k(s) of one number per pair of points: their squared distance or their
inner product, after column k is multiplied by √ν_k. Kernels return k(s) − k(0). f is centred, so
the constant never matters, and leaving it out keeps full precision as ν → 0.
"""

from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array
from bkm.parameters import Parameter
from bkm.spec import Spec


@dataclass(frozen=True)
class Kernel(Spec):
    """Base of all kernels. `a + b` gives each part an amplitude of its own."""

    @property
    def parts(self) -> tuple[Kernel, ...]:
        return (self,)

    @property
    def has_scales(self) -> bool:
        return any(isinstance(part, Formula) for part in self.parts)

    def __add__(self, other: Kernel) -> Sum:
        return Sum(self.parts + other.parts)


@dataclass(frozen=True)
class Sum(Kernel):
    """f = f_1 + f_2 + …, independent a priori, one for each kernel. They share the scales ν."""

    kernels: tuple[Kernel, ...]

    @property
    def parts(self) -> tuple[Kernel, ...]:
        return tuple(self.kernels)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.kernels))


@dataclass(frozen=True)
class Formula(Kernel):
    """A kernel k(s), with s = cross_weight·⟨a, b⟩ + square_weight·(|a|² + |b|²)."""

    cross_weight = 1.0
    square_weight = 0.0

    def declare_parameters(self) -> list[Parameter]:
        """The fields that are learned. Each is set to its current value before `profile` runs."""
        return []

    def profile(self, s: Array) -> Array:
        """k(s) − k(0), elementwise. It may overwrite s."""
        raise NotImplementedError

    def slope(self, s: Array) -> Array:
        """dk/ds, elementwise. It may overwrite s."""
        raise NotImplementedError

    def augment_points(self, points: Array) -> tuple[Array, Array]:
        """Two (m, d + 2) arrays with s(a, b) = left(a) · right(b), so that s is one product."""
        left = np.empty((points.shape[1] + 2, len(points)))
        left[2:] = points.T
        left[0] = self.square_weight * np.einsum("ij,ij->j", left[2:], left[2:])
        left[1] = 1
        right = self.cross_weight * left
        right[0], right[1] = 1, left[0]
        return left.T, right.T

    def compute_argument(self, a: Array, b: Array) -> Array:
        """s between points a (m, d) and b (n, d), as (m, n)."""
        return self.augment_points(a)[0] @ self.augment_points(b)[1].T

    def compute_diagonal_argument(self, points: Array) -> Array:
        """s (m,) between each point and itself."""
        return (self.cross_weight + 2 * self.square_weight) * np.einsum("ij,ij->i", points, points)

    def compute_block(self, a: Array, b: Array) -> Array:
        """k(s) − k(0) between points a (m, d) and b (n, d), as (m, n)."""
        return self.profile(self.compute_argument(a, b))

    def compute_diagonal(self, points: Array) -> Array:
        """k(s) − k(0) between each point and itself, (m,)."""
        return self.profile(self.compute_diagonal_argument(points))

    def compute_vjp(self, adjoint: Array, a: Array, b: Array) -> tuple[Array, Array]:
        """Gradients of Σ adjoint_ij s(a_i, b_j) with respect to a and to b."""
        cross, square = self.cross_weight, 2 * self.square_weight
        return (
            cross * (adjoint @ b) + square * adjoint.sum(1)[:, None] * a,
            cross * (adjoint.T @ a) + square * adjoint.sum(0)[:, None] * b,
        )
