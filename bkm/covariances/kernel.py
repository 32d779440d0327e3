"""The covariance of a centred Gaussian process, as a full matrix or a Nyström factor."""

from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances.base import Accuracy, Adjoints, Covariance, ExplicitCovariance, Extension
from bkm.covariances.nystrom import Nystrom
from bkm.inputs import ScaledInputs
from bkm.jit import compile_kernel
from bkm.kernels import Formula
from bkm.linalg.pivoted_cholesky import (
    MIN_CANDIDATE_COUNT,
    compute_pivoted_cholesky,
    draw_pivot_priorities,
)

MAX_COLUMNS_FOR_LOW_RANK = 3


@dataclass(frozen=True, eq=False)
class KernelCovariance(Covariance):
    """Cov f = amplitude² · n H K H / trace(H K H), with H the centring matrix.

    `max_rank` caps the rank. The cap is part of the model, so no solver may exceed it.
    """

    kernel: Formula
    scaled: ScaledInputs
    amplitude: float
    max_rank: int | None

    @property
    def has_high_rank(self) -> bool:
        return len(self.scaled.active_columns) > MAX_COLUMNS_FOR_LOW_RANK

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        max_rank = self.max_rank or self.scaled.inputs.labelled_count
        return KernelFactor(self._build_nystrom(accuracy, max_rank, False), self.amplitude)

    def build_matrix(self, accuracy: Accuracy) -> ExplicitCovariance:
        return self.build_factor(accuracy) if self.max_rank else KernelMatrix(self)

    def build_cheapest(self, accuracy: Accuracy, break_even_rank: int) -> ExplicitCovariance:
        # Under a common scale on many columns, finding a factor needs the whole matrix anyway.
        if self.max_rank or self.scaled.uses_cached_gram or break_even_rank < MIN_CANDIDATE_COUNT:
            return self.build_matrix(accuracy)
        nystrom = self._build_nystrom(accuracy, break_even_rank, True)
        if nystrom.is_within_tolerance:
            return KernelFactor(nystrom, self.amplitude)
        return KernelMatrix(self)

    def _build_nystrom(self, accuracy: Accuracy, max_rank: int, allow_early_stop: bool) -> Nystrom:
        tolerance = accuracy.get_relative_tolerance(self.amplitude)
        norm_tolerance = accuracy.get_relative_norm_tolerance(self.amplitude)
        return Nystrom(
            self.kernel, self.scaled, tolerance, max_rank, allow_early_stop, norm_tolerance
        )


class KernelMatrix(ExplicitCovariance):
    """The full matrix."""

    matrix: Array

    def __init__(self, source: KernelCovariance) -> None:
        self.source, self.kernel, self.scaled = source, source.kernel, source.scaled
        self.matrix = self.kernel.profile(self.scaled.compute_argument(self.kernel))
        self.features, self.weights = self.matrix[:, :0], self.scaled.inputs.mean_weights
        self.trace = len(self.matrix) * source.amplitude**2
        self.row_means, metric = self.matrix @ self.weights, self.scaled.inputs.metric
        mean_square = (
            self.matrix.diagonal().mean() if metric is None else np.vdot(metric, self.matrix)
        )
        variance = mean_square - self.row_means @ self.weights
        self.multiplier = source.amplitude**2 / variance if variance > 0 else 0.0
        _centre_and_scale(
            self.matrix, self.row_means, self.row_means @ self.weights, self.multiplier
        )
        self.scale = np.sqrt(self.multiplier)

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        return self.source.build_factor(accuracy)

    def extend(self, x: Array) -> Extension:
        new_points, grand_mean = self.scaled.scale_rows(x), self.row_means @ self.weights
        cross = self.kernel.compute_block(self.scaled.points, new_points)
        means = self.weights @ cross
        cross -= means
        cross -= (self.row_means - grand_mean)[:, None]
        cross *= self.multiplier
        variance = self.kernel.compute_diagonal(new_points) - 2 * means + grand_mean
        return Extension(cross.T[:, :0], self.multiplier * variance, cross.T)

    def compute_vjp(self, adjoints: Adjoints) -> Values:
        log_variance_gradient = np.vdot(adjoints.matrix, self.matrix)
        normaliser_gradient = log_variance_gradient / self.trace
        adjoint = adjoints.matrix.copy()
        if (metric := self.scaled.inputs.metric) is None:
            adjoint.flat[:: len(adjoint) + 1] -= normaliser_gradient
        else:
            adjoint -= normaliser_gradient * len(metric) * metric
        adjoint -= np.outer(self.weights, adjoint.sum(axis=0))
        adjoint -= np.outer(adjoint.sum(axis=1), self.weights)
        adjoint *= self.kernel.slope(self.scaled.compute_argument(self.kernel))
        points = self.scaled.points
        at_points = 2 * self.multiplier * self.kernel.compute_vjp(adjoint, points, points)[0]
        nu_gradient = self.scaled.compute_vjp((points, at_points))
        return {"amplitude": 2 * log_variance_gradient, "nu": nu_gradient}


class KernelFactor(ExplicitCovariance):
    """The Nyström factor. Unless it is negligible, the variance left out is on the diagonal."""

    def __init__(self, nystrom: Nystrom, amplitude: float) -> None:
        self.nystrom, self.active_columns = nystrom, nystrom.scaled.active_columns
        self.trace = len(nystrom.features) * amplitude**2
        self.scale = np.sqrt(self.trace / nystrom.trace)
        self.features = nystrom.features
        self.features *= self.scale  # in place: at 100,000 rows a copy is 250 MB
        self.diagonal = self.scale**2 * nystrom.residual_diagonal
        self.is_rank_capped = not nystrom.is_within_tolerance

    def extend(self, x: Array) -> Extension:
        features = self.nystrom.compute_features(x)
        features *= self.scale
        return Extension(features, self.nystrom.compute_residual_variance(x, features, self.scale))

    def apply_features(self, x: Array, coefficients: Array) -> Array:
        return self.nystrom.apply_features(x, self.scale * coefficients)

    def draw_residual(
        self, rng: np.random.Generator, x: Array, extension: Extension, accuracy: Accuracy, m: int
    ) -> Array:
        # What this second factor leaves is drawn independently: under 0.1% of the noise variance.
        factor = compute_pivoted_cholesky(
            self.nystrom.build_residual_blocks(x, extension.features, self.scale),
            np.asarray(extension.variance),
            draw_pivot_priorities(rng, len(x)),
            1e-3 * len(x) / accuracy.information,
            int(np.clip(2e7 // len(x), 16, 500)),
        )
        return factor.draw_normal(rng, m)

    def compute_vjp(self, adjoints: Adjoints) -> Values:
        amplitude_gradient = np.einsum("ij,ij->", adjoints.features, self.features)
        amplitude_gradient += 2 * np.sum(adjoints.diagonal * self.diagonal)
        normaliser_gradient = amplitude_gradient / self.trace
        nu_gradient = self.nystrom.compute_vjp(
            self.scale * (adjoints.features - normaliser_gradient * self.features),
            self.scale**2 * (adjoints.diagonal - 0.5 * normaliser_gradient),
            self.features / self.scale,
        )
        return {"amplitude": amplitude_gradient, "nu": nu_gradient}


@compile_kernel(fastmath=True)
def _centre_and_scale(matrix: Array, means: Array, grand_mean: float, multiplier: float) -> None:
    """Overwrite symmetric K, whose rows have these means, with multiplier·H K H."""
    for i in range(len(matrix)):
        shift = grand_mean - means[i]
        for j in range(len(matrix)):
            matrix[i, j] = multiplier * (matrix[i, j] - means[j] + shift)
