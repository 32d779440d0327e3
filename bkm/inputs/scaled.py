"""Rows as points in a kernel's space: each column multiplied by the root of its scale."""

from functools import cached_property
from typing import Any

import numpy as np

from bkm.arrays import Array, find_nonzero
from bkm.inputs.columns import Inputs
from bkm.kernels import Formula

MAX_COLUMNS_WITHOUT_GRAM = 48
"""Past this many columns, a scale common to all of them reuses one cached Gram matrix."""


class ScaledInputs:
    """The inputs under per-variable scales nu (p,) plus a scale common to all columns.

    `active_columns` indexes the columns whose total scale is positive, and `root_scales` holds
    the square roots of those scales. `selected_columns` have a scale of their own. `warp_weight`
    is λ.
    """

    def __init__(
        self, inputs: Inputs, nu: Array, common_scale: float = 0.0, warp_weight: float = 0.0
    ) -> None:
        self.warp_weight = warp_weight
        self.inputs, self.nu, self.common_scale = inputs, nu, common_scale
        has_dummies = len(inputs.owner) > len(nu)
        self.own_scales = scales = nu[inputs.owner] if has_dummies else nu
        self.active_columns = self.selected_columns = find_nonzero(scales)
        if common_scale:
            scales = scales + common_scale * inputs.weights
            self.active_columns = find_nonzero(scales)
        self.root_scales = np.sqrt(scales[self.active_columns])

    @property
    def uses_cached_gram(self) -> bool:
        return bool(self.common_scale) and len(self.active_columns) > MAX_COLUMNS_WITHOUT_GRAM

    @cached_property
    def points(self) -> Array:
        """The rows, (N, active columns)."""
        return (self.get_warped_columns(self.active_columns) * self.root_scales[:, None]).T

    def get_warped_columns(self, columns: Array) -> Array:
        """These columns at the rows, warped but not scaled, (k, N)."""
        if not self.warp_weight:
            return self.inputs.columns[columns]
        return self.inputs.columns[columns] + self.warp_weight * self.inputs.displacement[columns]

    def warp_rows(self, x: Array, columns: Any = slice(None)) -> Array:
        """These columns of new standardised rows (m, d), warped, (m, k)."""
        if not (self.inputs.warp and self.warp_weight):
            return x[:, columns]
        displacement = self.inputs.warp.compute_displacement(x[:, columns], columns)
        return x[:, columns] + self.warp_weight * displacement

    def scale_rows(self, x: Array) -> Array:
        """New standardised rows (m, d) as points (m, active columns)."""
        return self.warp_rows(x, self.active_columns) * self.root_scales

    def compute_argument(self, kernel: Formula) -> Array:
        """The kernel's argument s between all pairs of rows, (N, N)."""
        if not self.uses_cached_gram:
            left, right = kernel.augment_points(self.points)
            return left @ right.T
        selected = self.selected_columns
        points = self.get_warped_columns(selected).T * np.sqrt(self.own_scales[selected])
        s = points @ points.T
        for power, gram in enumerate(self.inputs.gram_polynomial):
            s += self.common_scale * self.warp_weight**power * gram
        squares = kernel.square_weight * s.diagonal()
        s *= kernel.cross_weight
        s += squares
        s += squares[:, None]
        return s

    def compute_vjp(self, *pairs: tuple[Array, Array]) -> Array:
        """∂/∂ log ν (p,), from pairs of points and the gradient with respect to them."""
        by_column = 0.5 * sum(np.einsum("ij,ij->j", points, adjoint) for points, adjoint in pairs)
        own_share = self.own_scales[self.active_columns] / self.root_scales**2
        owner = self.inputs.owner[self.active_columns]
        return np.bincount(owner, by_column * own_share, len(self.nu))
