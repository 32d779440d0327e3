"""The Vecchia approximation: each block of rows is conditioned on its neighbours alone."""

from itertools import batched

import numpy as np
from scipy.linalg import blas, lapack

from bkm.arrays import Array
from bkm.covariances.local import LocalCovariance
from bkm.inputs.neighbors import BLOCK_SIZE, Neighborhoods
from bkm.jit import compile_kernel

BATCH_SIZE = 4
"""Blocks whose matrices are made at once, and still stay in cache."""


class VecchiaNoise:
    """N = the form's remainder + diag(variance), with N⁻¹ ≈ W'W for a sparse, triangular W.

    With L the Cholesky factor of N over a group, a block's rows of W are the last rows of L⁻¹.
    `weights` (blocks, BLOCK_SIZE, group size) holds them, and is 0 at the padding.
    """

    def __init__(
        self, form: LocalCovariance, variance: Array, neighborhoods: Neighborhoods
    ) -> None:
        self.groups, self.row_count = neighborhoods.groups, len(variance)
        size, (left, right) = self.groups.shape[1], form.fitted
        self.weights = np.empty((len(self.groups), BLOCK_SIZE, size))
        scaled_variance, last_rows = variance / form.scale**2, np.eye(size)[-BLOCK_SIZE:]
        for batch in batched(range(len(self.groups)), BATCH_SIZE, strict=False):
            rows = self.groups[batch[0] : batch[-1] + 1]
            matrices = form.compute_remainder(left[rows], right[rows])
            if (is_padding := rows < 0).any():
                matrices[is_padding[:, :, None] | is_padding[:, None, :]] = 0
            matrices.reshape(len(rows), -1)[:, :: size + 1] += scaled_variance[rows]
            for number, matrix in zip(batch, matrices, strict=True):
                lower, status = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)
                if status:
                    raise np.linalg.LinAlgError("A block's covariance is not positive definite.")
                self.weights[number] = blas.dtrsm(1 / form.scale, lower, last_rows, side=1, lower=1)
        self.weights[-1, self.groups[-1, -BLOCK_SIZE:] < 0] = 0

    def compute_log_determinant(self) -> float:
        diagonal = self.weights[:, :, -BLOCK_SIZE:].diagonal(axis1=1, axis2=2)
        return -2 * np.log(diagonal.ravel()[: self.row_count]).sum()

    def whiten(self, columns: Array) -> Array:
        """W·columns (n, m), whose rows are in the order of the blocks."""
        white = _multiply_blocks(self.weights, self.groups, np.ascontiguousarray(columns))
        return white.reshape(-1, columns.shape[1])[: self.row_count]

    def whiten_transposed(self, columns: Array) -> Array:
        return _multiply_transposed_blocks(self.weights, self.groups, np.ascontiguousarray(columns))

    def compute_precision_diagonal(self) -> Array:
        squares = np.einsum("bij,bij->bj", self.weights, self.weights)
        return np.bincount(self.groups.ravel() + 1, squares.ravel())[1:]


@compile_kernel(fastmath=True)
def _multiply_blocks(weights: Array, groups: Array, columns: Array) -> Array:
    result = np.empty((len(groups), BLOCK_SIZE, columns.shape[1]))
    gathered = np.empty((groups.shape[1], columns.shape[1]))
    for number, rows in enumerate(groups):
        for position, row in enumerate(rows):
            for j in range(columns.shape[1]):
                gathered[position, j] = columns[row, j]
        np.dot(weights[number], gathered, result[number])
    return result


@compile_kernel(fastmath=True)
def _multiply_transposed_blocks(weights: Array, groups: Array, columns: Array) -> Array:
    result, products = np.zeros_like(columns), np.empty((groups.shape[1], columns.shape[1]))
    for number, rows in enumerate(groups):
        own = columns[number * BLOCK_SIZE : (number + 1) * BLOCK_SIZE]
        np.dot(weights[number, : len(own)].T, own, products)
        for position, row in enumerate(rows):
            if row >= 0:
                for j in range(columns.shape[1]):
                    result[row, j] += products[position, j]
    return result
