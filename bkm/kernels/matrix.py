"""Validating and factorising a user's similarity matrix, with few (N, N) temporaries."""

from typing import Any

import numpy as np
from scipy.linalg import eigh, issymmetric, lapack
from scipy.sparse import issparse

from bkm.arrays import Array
from bkm.data import DataError

BLOCK_SIZE = 256
MAX_ASYMMETRY = 0.01
"""The largest |K_ij − K_ji| that counts as rounding error, relative to the largest |K_ij|."""
MAX_NEGATIVE_EIGENVALUE, MAX_NEGATIVE_SUM = 0.2, 0.5
"""Bounds on −λ_min / λ_max, and on the sum of negative eigenvalues over that of positive ones."""


def read_symmetric_matrix(source: Any) -> Array:
    """A read-only, symmetric float64 matrix (N, N). A single triangle is mirrored.

    `source` is copied unless it already is such an array, as a saved fit's is.
    """
    is_frozen = isinstance(source, np.ndarray) and not source.flags.writeable
    try:
        source = source.toarray() if issparse(source) else source
        matrix = np.array(source, dtype=float, order="C", copy=None if is_frozen else True)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Precomputed: the matrix must be a square table of numbers ({error}). Read a column "
            "of labels as the index, with index_col=0."
        ) from error
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise DataError(f"Precomputed: the matrix must be square, not {matrix.shape}.")
    if np.isinf(matrix).any():
        raise DataError("Precomputed: the matrix has infinite entries.")
    if np.isnan(matrix).any() or not issymmetric(matrix):
        matrix = np.require(matrix, requirements="W")
        _symmetrize(matrix)
    matrix.flags.writeable = False
    return matrix


def _symmetrize(matrix: Array) -> None:
    """Fill each missing entry from its mirror image, and average the others with theirs."""
    is_nonzero = (matrix != 0) & ~np.isnan(matrix)
    is_triangular = not (np.triu(is_nonzero, 1).any() and np.tril(is_nonzero, -1).any())
    largest = max(np.fmax.reduce(matrix, axis=None), -np.fmin.reduce(matrix, axis=None))
    for start in range(0, len(matrix), BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        upper, lower = matrix[block, start:], matrix[start:, block].T
        upper, lower = (
            np.where(np.isnan(own) | (is_triangular & (own == 0) & ~np.isnan(other)), other, own)
            for own, other in ((upper, lower), (lower, upper))
        )
        if np.isnan(upper).any():
            raise DataError("Precomputed: the matrix has missing entries in both triangles.")
        if (asymmetry := np.abs(upper - lower).max()) > MAX_ASYMMETRY * largest:
            raise DataError(
                f"Precomputed: the matrix is not symmetric: K[i, j] and K[j, i] differ by "
                f"{asymmetry:.3g}. Put its rows and columns in the same order."
            )
        matrix[block, start:] = matrix[start:, block].T[...] = (upper + lower) / 2


def compute_root(matrix: Array) -> Array:
    """R (N, rank), where R R' is the positive semi-definite matrix nearest to K (N, N).

    A pivoted Cholesky factor costs O(N rank²). Only where it fails to reproduce K, which is then
    indefinite, are the eigenvalues computed and the negative ones set to 0.
    """
    diagonal = matrix.diagonal()
    if diagonal.min() < 0 or diagonal.mean() < matrix.mean() - 1e-8 * np.abs(diagonal).max():
        raise DataError(
            "Precomputed: the matrix's diagonal is negative or smaller than its other entries, so "
            "it is not a covariance. Pass similarities, not distances."
        )
    root = _compute_cholesky_root(matrix)
    probes = np.random.default_rng(0).standard_normal((len(matrix), 4))
    expected = matrix @ probes
    if np.linalg.norm(root @ (root.T @ probes) - expected) <= 1e-9 * np.linalg.norm(expected):
        return root
    del root
    return _compute_eigen_root(matrix)


def _compute_cholesky_root(matrix: Array) -> Array:
    tolerance = 1e-11 * matrix.diagonal().max()
    lower, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=tolerance, lower=1)
    for column in range(1, rank):
        lower[:column, column] = 0
    return lower[np.argsort(pivots), :rank]


def _compute_eigen_root(matrix: Array) -> Array:
    eigenvalues, vectors = eigh(matrix, driver="evd", check_finite=False)
    smallest, largest = eigenvalues[[0, -1]]
    negative_sum, positive_sum = -eigenvalues.clip(max=0).sum(), eigenvalues.clip(min=0).sum()
    if -smallest > MAX_NEGATIVE_EIGENVALUE * largest or (
        negative_sum > MAX_NEGATIVE_SUM * positive_sum
    ):
        raise DataError(
            f"Precomputed: the matrix has eigenvalues from {smallest:.3g} to {largest:.3g}, so it "
            "is not a covariance. Pass similarities, not distances."
        )
    first = np.searchsorted(eigenvalues, 1e-10 * largest, side="right")
    return np.multiply(vectors[:, first:], np.sqrt(eigenvalues[first:]), order="C")
