"""A kernel matrix as a centred low-rank factor that extends to new rows."""

from functools import cached_property
from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.inputs import ScaledInputs
from bkm.kernels import Formula
from bkm.linalg.pivoted_cholesky import BlockFunction, PivotedFactor, compute_pivoted_cholesky
from bkm.linalg.triangular import invert_lower, multiply_transposed

MAX_DENSE_ROWS = 3000
"""With more rows than this no n × n kernel matrix is made, and the rank is capped."""


def get_default_max_rank(row_count: int) -> int:
    """All of a small problem. Beyond, it falls from 1,200, and keeps a factor within 300 MB."""
    if row_count <= MAX_DENSE_ROWS:
        return row_count
    return int(max(min(1200 * (MAX_DENSE_ROWS / row_count) ** (1 / 3), 36e6 / row_count), 128))


def find_central_row(points: Array) -> int:
    return int(np.einsum("ij,ij->i", points, points).argmin())


def build_anchored_blocks(
    kernel: Formula, points: Array, anchor: Array
) -> tuple[BlockFunction, Array]:
    """Blocks and diagonal of k(x, u) − k(x, x₀) − k(x₀, u) + k(x₀, x₀), for the anchor x₀ (d,)."""
    left, right = kernel.augment_points(np.concatenate([points.T, anchor[:, None]], axis=1).T)
    to_anchor = kernel.profile(right @ left[-1])
    to_anchor = to_anchor[:-1] - 0.5 * to_anchor[-1]
    left, right = left[:-1], right[:-1]

    def compute_block(rows: Array, columns: Any) -> Array:
        block = kernel.profile(left[rows] @ right[columns].T)
        block -= to_anchor[columns]
        block -= to_anchor[rows, None]
        return block

    return compute_block, kernel.compute_diagonal(points) - 2 * to_anchor


def subtract_anchor(block: Array, anchor_column: Array) -> Array:
    """That covariance (m, r) between rows and r knots, from k([x₀, knots], rows), in place.

    `anchor_column` (r,) is k(x₀, u) − k(x₀, x₀) at the knots u.
    """
    block[1:] -= block[0]
    block[1:] -= anchor_column[:, None]
    return block[1:].T


class Nystrom:
    """H K H ≈ F F', with H the centring matrix, dropping a share `relative_tolerance` of its trace.

    What is factored is the covariance of f(x) − f(x₀), for a central row x₀. Centring removes
    f(x₀) again, and unlike K this has no large constant part to dominate the rest as ν → 0.

    It may drop more, and keep the `residual_diagonal`, if the Frobenius norm of what it drops is
    under `relative_norm_tolerance` times the trace.

    If `max_rank` is too small it either stops early, or uses the inputs' fixed knots and keeps that
    diagonal too. Pivots that followed ν would make the marginal likelihood jump by nats.
    Given `knots`, the anchor and then the pivots, it uses those at once.
    """

    def __init__(
        self,
        kernel: Formula,
        scaled: ScaledInputs,
        relative_tolerance: float,
        max_rank: int,
        allow_early_stop: bool = False,
        relative_norm_tolerance: float = 0.0,
        knots: Array | None = None,
    ) -> None:
        self.kernel, self.scaled = kernel, scaled
        self.relative_norm_tolerance = relative_norm_tolerance
        self.anchor = find_central_row(scaled.points)
        has_cap = max_rank < len(scaled.points) and not allow_early_stop
        min_rank = 0 if allow_early_stop else max_rank / 3 if has_cap else np.inf
        if knots is None:
            factor = self._factorize(
                relative_tolerance, max_rank, min_rank_before_early_stop=min_rank
            )
            if has_cap and not factor.is_within_tolerance:
                del factor  # two factors at once would double the memory
                knots = scaled.inputs.knots
        if knots is not None:
            self.anchor = knots[0]
            factor = self._factorize(relative_tolerance, max_rank, knots=knots[1:])
        self.pivots, self.is_within_tolerance = factor.pivots, factor.is_within_tolerance
        self.mean = scaled.inputs.mean_weights @ factor.features
        self.lower = factor.features[self.pivots]
        self.features = factor.features
        self.features -= self.mean
        self.residual_diagonal = factor.residual_diagonal if factor.needs_diagonal else 0.0
        weighted = scaled.inputs.apply_metric(self.features)
        explained_trace = np.einsum("ij,ij->", weighted, self.features)
        self.trace = explained_trace + np.sum(self.residual_diagonal)

    @cached_property
    def inverse(self) -> Array:
        return invert_lower(np.tril(self.lower))

    @cached_property
    def inducing_points(self) -> Array:
        """The anchor, then the pivots."""
        return self.scaled.points[np.r_[self.anchor, self.pivots]]

    def compute_features(self, x: Array) -> Array:
        """The factor's rows (m, r) at new standardised rows (m, d)."""
        features = multiply_transposed(self._compute_cross(x), self.inverse, overwrite=True)
        features -= self.mean
        return features

    def apply_features(self, x: Array, coefficients: Array) -> Array:
        """Those rows times coefficients (r, k), in O(m r k) rather than O(m r²)."""
        return self._compute_cross(x) @ (self.inverse.T @ coefficients) - self.mean @ coefficients

    def compute_degrees(self) -> Array:
        """Each row's mean (N,) of a stationary kernel with K(x, x) = 1 over the rows."""
        points = self.scaled.points
        to_anchor = self.kernel.compute_block(points[[self.anchor]], points)[0]
        return 1 + (self.features + self.mean) @ self.mean + to_anchor + to_anchor.mean()

    def compute_residual_variance(self, x: Array, features: Array, scale: float) -> Array:
        """The variance (m,) at new rows that `features`, which are `scale` times F, leave out."""
        mean = scale * self.mean
        explained = np.einsum("ij,ij->i", features, features) + 2 * (features @ mean) + mean @ mean
        prior = self._build_blocks(self.scaled.scale_rows(x))[1]
        return np.maximum(scale**2 * prior - explained, 0)

    def build_residual_blocks(self, x: Array, features: Array, scale: float) -> BlockFunction:
        """Blocks of the covariance whose diagonal that is."""
        compute_prior = self._build_blocks(self.scaled.scale_rows(x))[0]
        explained = features + scale * self.mean
        return lambda rows, columns: (
            scale**2 * compute_prior(rows, columns) - explained[rows] @ explained[columns].T
        )

    def compute_vjp(self, adjoint: Array, diagonal_adjoint: Array, features: Array) -> Array:
        """∂/∂ log ν (p,), from gradients in F = `features` (n, r) and in the residual diagonal.

        F = K[:, P] L⁻ᵀ, so K[:, P] gets adjoint·L⁻¹ and K[P, P] gets −½ L⁻ᵀ F' adjoint L⁻¹.
        The residual diagonal is that of K − F F', before centring.
        """
        kernel, points, inducing = self.kernel, self.scaled.points, self.inducing_points
        features, diagonal = (
            features + self.mean,
            diagonal_adjoint * np.ndim(self.residual_diagonal),
        )
        cross = (adjoint - adjoint.mean(axis=0) - 2 * diagonal[:, None] * features) @ self.inverse
        cross[self.pivots] -= 0.5 * self.inverse.T @ (features.T @ cross)
        cross[self.anchor] -= cross.sum(axis=0)
        cross = np.column_stack([-cross.sum(axis=1) - 2 * diagonal, cross])
        cross[self.anchor, 0] += diagonal.sum()
        cross *= kernel.slope(kernel.compute_argument(points, inducing))
        at_points, at_inducing = kernel.compute_vjp(cross, points, inducing)
        diagonal = diagonal * kernel.slope(kernel.compute_diagonal_argument(points))
        diagonal *= 2 * (kernel.cross_weight + 2 * kernel.square_weight)
        at_points += diagonal[:, None] * points
        return self.scaled.compute_vjp((points, at_points), (inducing, at_inducing))

    def _compute_cross(self, x: Array) -> Array:
        """The anchored kernel (m, r) between new rows and the pivots."""
        cross = self.kernel.compute_block(self.inducing_points, self.scaled.scale_rows(x))
        return subtract_anchor(cross, self._anchor_to_pivots)

    def _factorize(self, relative_tolerance: float, max_rank: int, **options: Any) -> PivotedFactor:
        scaled = self.scaled
        compute_block, diagonal = self._build_blocks(scaled.points)
        if scaled.uses_cached_gram and len(diagonal) <= MAX_DENSE_ROWS:
            matrix = self.kernel.profile(scaled.compute_argument(self.kernel))
            matrix -= matrix[self.anchor].copy()
            matrix -= matrix[:, [self.anchor]]

            def compute_block(rows: Array, columns: Any) -> Array:
                return matrix[rows][:, columns]

        # The centred trace is at least about half of the anchored one.
        trace, priorities = 0.5 * diagonal.sum(), scaled.inputs.pivot_priorities
        options["norm_tolerance"] = self.relative_norm_tolerance * trace
        return compute_pivoted_cholesky(
            compute_block, diagonal, priorities, relative_tolerance * trace, max_rank, **options
        )

    @cached_property
    def _anchor_to_pivots(self) -> Array:
        """k(x₀, u) − k(x₀, x₀) at the pivots u."""
        row = self.kernel.compute_block(self.inducing_points[:1], self.inducing_points)[0]
        return row[1:] - row[0]

    def _build_blocks(self, points: Array) -> tuple[BlockFunction, Array]:
        return build_anchored_blocks(self.kernel, points, self.scaled.points[self.anchor])
