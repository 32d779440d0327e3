"""Covariances N that are easy to whiten: W with W N W' = I."""

from functools import cached_property

import numpy as np

from bkm.arrays import Array
from bkm.covariances import ClusterCovariance
from bkm.linalg.triangular import compute_cholesky, invert_lower, multiply_transposed, solve_lower


class IndependentNoise:
    """N = diag(variance)."""

    def __init__(self, variance: Array) -> None:
        self.variance = variance

    @cached_property
    def root_precision(self) -> Array:
        return (1 / np.sqrt(self.variance))[:, None]

    def compute_log_determinant(self) -> float:
        return np.log(self.variance).sum()

    def whiten(self, columns: Array) -> Array:
        """W·columns (n, m). It may overwrite its argument."""
        columns *= self.root_precision
        return columns

    def whiten_transposed(self, columns: Array) -> Array:
        """W'·columns. It may overwrite its argument too."""
        return IndependentNoise.whiten(self, columns)

    def compute_precision_diagonal(self) -> Array:
        return 1 / self.variance

    def add_to(self, matrix: Array) -> None:
        """Add N to matrix (n, n), in place."""
        matrix.ravel()[:: len(matrix) + 1] += self.variance


class ClusteredNoise(IndependentNoise):
    """N = diag(variance) + sd² Z Z', whitened in O(n) for any number of clusters.

    Within a cluster, with v = variance^−½, the scaled covariance is I + sd² v v', whose
    inverse root is I − c v v' with c = (1 − (1 + sd² v'v)^−½) / v'v.
    """

    def __init__(self, variance: Array, covariance: ClusterCovariance) -> None:
        super().__init__(variance)
        self.clusters, self.sd = clusters, sd = covariance.clusters, covariance.sd
        self.inflation = 1 + sd**2 * np.bincount(clusters.codes, 1 / variance, clusters.count)
        self.shrinkage = (sd**2 / (self.inflation + np.sqrt(self.inflation)))[:, None]

    @property
    def effect_variance(self) -> Array:
        """Each cluster effect's variance given its rows' residuals, (count,)."""
        return self.sd**2 / self.inflation

    def compute_effect_means(self, residuals: Array) -> Array:
        """Each cluster effect's mean given residuals (n, m), as (count, m)."""
        sums = self.clusters.membership @ (residuals / self.variance[:, None])
        return self.effect_variance[:, None] * sums

    def compute_log_determinant(self) -> float:
        return super().compute_log_determinant() + np.log(self.inflation).sum()

    def whiten(self, columns: Array) -> Array:
        return self._decorrelate(super().whiten(columns))

    def whiten_transposed(self, columns: Array) -> Array:
        return super().whiten_transposed(self._decorrelate(columns))

    def compute_precision_diagonal(self) -> Array:
        return 1 / self.variance - self.effect_variance[self.clusters.codes] / self.variance**2

    def add_to(self, matrix: Array) -> None:
        matrix += self.sd**2 * self.clusters.is_same_cluster
        super().add_to(matrix)

    def _decorrelate(self, columns: Array) -> Array:
        sums = self.clusters.membership @ (self.root_precision * columns)
        return columns - self.root_precision * (self.shrinkage * sums)[self.clusters.codes]


class CorrelatedNoise:
    """Any N (n, n), whitened by its Cholesky factor, which overwrites it."""

    def __init__(self, matrix: Array) -> None:
        self.lower = compute_cholesky(matrix)

    def compute_log_determinant(self) -> float:
        return 2 * np.log(self.lower.diagonal()).sum()

    def whiten(self, columns: Array) -> Array:
        return solve_lower(self.lower, columns)

    def whiten_transposed(self, columns: Array) -> Array:
        return solve_lower(self.lower, columns, transposed=True)

    def whiten_rows(self, rows: Array) -> Array:
        """rows·W', overwriting rows (m, n). For many rows it is faster than `whiten`."""
        return multiply_transposed(rows, self._inverse, overwrite=True)

    def compute_precision_diagonal(self) -> Array:
        return np.einsum("ij,ij->j", self._inverse, self._inverse)

    def compute_precision(self) -> Array:
        return self._inverse.T @ self._inverse

    @cached_property
    def _inverse(self) -> Array:
        return invert_lower(self.lower)
