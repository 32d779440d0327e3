"""Cholesky factors through LAPACK directly: SciPy's checks cost more than a small solve."""

import numpy as np
from scipy.linalg import blas, lapack

from bkm.arrays import Array


def compute_cholesky(matrix: Array) -> Array:
    """Lower L with L L' = matrix. A symmetric C-ordered matrix is overwritten."""
    lower, status = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)
    if status:
        raise np.linalg.LinAlgError("The covariance is not positive definite.")
    return lower


def solve_lower(lower: Array, right: Array, transposed: bool = False) -> Array:
    """L⁻¹ right, or L⁻ᵀ right, for right (n, m)."""
    if not right.size:
        return right
    # So few columns do not amortise the packing of L that dtrsm does.
    if right.shape[1] == 1:
        return blas.dtrsv(lower, right[:, 0], lower=1, trans=transposed)[:, None]
    if right.shape[1] <= 3:
        return np.array([blas.dtrsv(lower, x, lower=1, trans=transposed) for x in right.T]).T
    return blas.dtrsm(1.0, lower, right, lower=1, trans_a=transposed)


def invert_lower(lower: Array) -> Array:
    """L⁻¹. Recursion turns most of the work into matrix products, twice as fast as LAPACK's."""
    size = len(lower)
    if size <= 64:
        return lapack.dtrtri(lower, lower=1)[0] if size else lower
    half = size // 2
    result = np.zeros_like(lower, order="F")
    top = result[:half, :half] = invert_lower(lower[:half, :half])
    bottom = result[half:, half:] = invert_lower(lower[half:, half:])
    corner = blas.dtrmm(1.0, top, lower[half:, :half], side=1, lower=1)
    result[half:, :half] = blas.dtrmm(-1.0, bottom, corner, lower=1, overwrite_b=1)
    return result


def multiply_transposed(rows: Array, lower: Array, overwrite: bool = False) -> Array:
    """rows L', for rows (m, r) and lower triangular L (r, r)."""
    if not rows.size:
        return rows
    return blas.dtrmm(1.0, lower, rows, side=1, lower=1, trans_a=1, overwrite_b=overwrite)
