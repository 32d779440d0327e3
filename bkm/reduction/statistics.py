"""Sufficient statistics of the rows, for η at the knots.

With η = A u and noise covariance σ² N, least squares reduces z to û ~ N(u, σ² G⁻¹), where
G = A' N⁻¹ A, and to a residual sum of squares. N is diagonal, plus any clusters' ρ² Z Z'.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bkm.arrays import Array, is_same
from bkm.covariances import Clusters
from bkm.linalg.triangular import compute_cholesky, invert_lower
from bkm.observations import PseudoObservations
from bkm.reduction.basis import RowBasis
from bkm.solvers.system import LOG_TWO_PI

MAX_DOWNDATED_SHARE = 0.02
"""If more of the rows than this have a variance of their own, G is computed afresh."""


class LeastSquares:
    """The regression of k columns on A, from the Gram matrix of both under N⁻¹.

    `covariance` is G⁻¹, `estimates` (R, k) are the coefficients, and `residual_gram` (k, k) is the
    residuals' Gram matrix. `log_determinant` is that of G plus that of N.
    """

    def __init__(self, gram: Array, knot_count: int, row_count: int, noise_log_det: float) -> None:
        lower = compute_cholesky(gram[:knot_count, :knot_count].copy())
        root = invert_lower(lower)
        scores = root @ gram[:knot_count, knot_count:]
        self.covariance, self.estimates = root.T @ root, root.T @ scores
        self.residual_gram = gram[knot_count:, knot_count:] - scores.T @ scores
        self.log_determinant = 2 * np.log(lower.diagonal()).sum() + noise_log_det
        self.residual_count = row_count - knot_count

    def build_observations(self, to_z: Array, sd: float, information: float) -> PseudoObservations:
        """û for z = columns·`to_z` (k, m) and σ = `sd`, weighted by the residuals' density."""
        constant = self.log_determinant + self.residual_count * (LOG_TWO_PI + 2 * np.log(sd))
        deviance = np.vdot(to_z, self.residual_gram @ to_z) / sd**2 + to_z.shape[1] * constant
        return PseudoObservations(
            self.estimates @ to_z,
            np.zeros(len(self.estimates)),
            log_weight=-0.5 * deviance,
            information=information,
            noise_matrix=sd**2 * self.covariance,
        )


@dataclass(frozen=True)
class ClusterSums:
    """Weighted sums (·, R + k) of [A, columns] within clusters of total weight `sum_weights`.

    `weights` (count,) are all clusters' totals.
    """

    sums: Array
    sum_weights: Array
    weights: Array

    def merge_equal_weights(self) -> ClusterSums:
        """Clusters of one weight enter only by their Gram matrix, so a QR factor replaces them."""
        totals, labels, counts = np.unique(self.weights, return_inverse=True, return_counts=True)
        is_frequent = counts > 2 * self.sums.shape[1]
        factors = [np.linalg.qr(self.sums[labels == k], "r") for k in np.flatnonzero(is_frequent)]
        is_kept, repeated = ~is_frequent[labels], totals[is_frequent].repeat(self.sums.shape[1])
        sums = np.vstack([self.sums[is_kept], *factors])
        return ClusterSums(sums, np.r_[self.weights[is_kept], repeated], self.weights)


class RowStatistics:
    """The `gram` matrix of [A, columns] under weights 1 / `variance` (n,), and its `clusters`'."""

    def __init__(
        self, gram: Array, knot_count: int, variance: Array, clusters: ClusterSums | None
    ) -> None:
        self.gram, self.clusters, self.sizes = gram, clusters, (knot_count, len(variance))
        self.log_determinant, self.information = np.log(variance).sum(), float((1 / variance).sum())
        self._last: tuple[float, LeastSquares] | None = None

    def regress_columns(self, cluster_sd: float) -> LeastSquares:
        """At ρ = `cluster_sd`, N⁻¹ takes ρ² s s' / (1 + ρ² w) from the Gram matrix per cluster."""
        if not (self._last and self._last[0] == cluster_sd):
            gram, log_determinant = self.gram, self.log_determinant
            if clusters := self.clusters:
                sds = cluster_sd / np.sqrt(1 + cluster_sd**2 * clusters.sum_weights)
                scaled = clusters.sums * sds[:, None]
                gram = gram - scaled.T @ scaled
                log_determinant += np.log1p(cluster_sd**2 * clusters.weights).sum()
            self._last = cluster_sd, LeastSquares(gram, *self.sizes, log_determinant)
        return self._last[1]


def compute_statistics(
    basis: RowBasis,
    columns: Array,
    variance: Array,
    unweighted_gram: Array | None,
    clusters: Clusters | None,
) -> RowStatistics:
    """Of [A, columns].

    Noise that is normal and even but for a few outliers needs only those rows, given the
    `unweighted_gram`. The result does not depend on what was computed before.
    """
    least, weights = variance.min(), 1 / variance
    outliers = np.flatnonzero(variance > least)
    if unweighted_gram is None or len(outliers) > MAX_DOWNDATED_SHARE * len(variance):
        gram = basis.compute_gram(columns, weights)
    else:
        gram = unweighted_gram / least - basis.compute_gram(columns, 1 / least - weights, outliers)
    sums = None
    if clusters:
        of_basis = basis.sum_within_clusters(clusters, weights)
        sums = _build_cluster_sums(clusters, of_basis, columns, weights).merge_equal_weights()
    return RowStatistics(gram, len(basis.knots), variance, sums)


class FixedNoiseEntry(NamedTuple):
    observations: PseudoObservations
    basis_products: tuple[Array, Array]
    statistics: RowStatistics


class FixedNoiseStatistics:
    """`RowStatistics` of pseudo-observations, whose variances seldom change.

    New variances cost O(n R²) unless they are equal, and a new z costs O(n R). The last two results
    are cached, since a chain alternates between its sites and a draw's latent vector.
    """

    def __init__(self, basis: RowBasis, unweighted_gram: Array, clusters: Clusters | None) -> None:
        self.basis, self.unweighted_gram, self.clusters = basis, unweighted_gram, clusters
        self._cache: list[FixedNoiseEntry] = []

    def get_statistics(self, observations: PseudoObservations) -> RowStatistics:
        products, z = None, observations.z
        for entry in self._cache:
            if is_same(entry.observations.variance, observations.variance):
                products = entry.basis_products
                if is_same(entry.observations.z, z):
                    self._cache.sort(key=lambda x: x is not entry)
                    return entry.statistics
        variance = observations.variance + observations.nugget
        gram, of_basis = products = products or self._compute_basis_products(1 / variance)
        bordered = self.basis.extend_gram(gram, z, z / variance[:, None])
        clusters = self.clusters
        sums = _build_cluster_sums(clusters, of_basis, z, 1 / variance) if clusters else None
        statistics = RowStatistics(bordered, len(gram), variance, sums)
        self._cache = [FixedNoiseEntry(observations, products, statistics), *self._cache[:1]]
        return statistics

    def _compute_basis_products(self, weights: Array) -> tuple[Array, Array]:
        """A's weighted Gram matrix, and its weighted sums within any clusters."""
        basis, clusters = self.basis, self.clusters
        sums = basis.sum_within_clusters(clusters, weights) if clusters else np.zeros(0)
        if np.ptp(weights):
            return basis.compute_gram(np.zeros((len(weights), 0)), weights), sums
        return self.unweighted_gram * weights[0], sums


def _build_cluster_sums(
    clusters: Clusters, of_basis: Array, columns: Array, weights: Array
) -> ClusterSums:
    sums = np.hstack([of_basis, clusters.membership @ (weights[:, None] * columns)])
    totals = clusters.membership @ weights
    return ClusterSums(sums, totals, totals)
