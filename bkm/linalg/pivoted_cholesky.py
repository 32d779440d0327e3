"""Low-rank factors whose rank follows a tolerance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from bkm.arrays import Array
from bkm.linalg.triangular import multiply_transposed

type BlockFunction = Callable[[Array, Any], Array]
"""(row indices, column indices or a slice) ↦ that block of a matrix."""

MIN_CANDIDATE_COUNT = 48
BLOCK_SIZE = 2048
"""Rows to process at a time, so that the arrays stay in cache."""
MAX_SINGLE_ROUND_ROWS = 256
"""Up to this many rows, all of them are candidate pivots at once."""


@dataclass(frozen=True)
class PivotedFactor:
    """K ≈ F F' with F = features (n, r) = K[:, pivots] L⁻ᵀ, and the diagonal (n,) of K − F F'.

    If it `needs_diagonal`, that diagonal is too large to drop, and is part of the approximation.
    """

    features: Array
    pivots: Array
    residual_diagonal: Array
    is_within_tolerance: bool
    needs_diagonal: bool

    def draw_normal(self, rng: np.random.Generator, count: int) -> Array:
        """Draws (n, count) from N(0, F F' + the residual diagonal)."""
        sds = np.sqrt(self.residual_diagonal)[:, None]
        independent = sds * rng.standard_normal((len(sds), count))
        return self.features @ rng.standard_normal((len(self.pivots), count)) + independent


def draw_pivot_priorities(rng: np.random.Generator, row_count: int) -> Array:
    """1 / Exp(1), (n,). The largest of weight × priority are a weighted sample of the rows."""
    return 1 / rng.exponential(size=row_count)


def compute_pivoted_cholesky(
    compute_block: BlockFunction,
    diagonal: Array,
    priorities: Array,
    trace_tolerance: float,
    max_rank: int,
    min_rank_before_early_stop: float = np.inf,
    knots: Array | None = None,
    norm_tolerance: float = 0.0,
) -> PivotedFactor:
    """Factor K until trace(K − F F') ≤ trace_tolerance, or until the rank reaches max_rank.

    Each round samples candidate rows in proportion to their residual variance, keeps those that a
    greedy Cholesky factorisation of their own block selects, and updates all n rows by matrix
    products. Given `priorities` (n,), the factor is a function of K. The cost is O(n r²).

    It also stops once the Frobenius norm of K − F F' is under `norm_tolerance`, which for a rough
    kernel is far sooner. Under random pivots, norm² is about the trace times its fall per pivot.

    Past `min_rank_before_early_stop` it stops once the trace falls too slowly to reach the
    tolerance by max_rank. With `knots` there is one round, which keeps them all.
    """
    n = len(diagonal)
    max_rank = min(max_rank, n)
    factor = np.empty((min(max_rank, 400), n))  # rows never written are never paged in
    pivots = np.empty(max_rank, dtype=np.intp)
    residual, rank = np.maximum(diagonal, 0), 0
    if not np.isfinite(trace := residual.sum()):
        raise FloatingPointError(f"The matrix has trace {trace}.")
    trace_tolerance = max(trace_tolerance, 1e-13 * trace)
    norm = np.inf
    while (trace := residual.sum()) > trace_tolerance and norm > norm_tolerance and rank < max_rank:
        rows = _select_candidates(residual * priorities, rank) if knots is None else knots
        covers_all_rows = len(rows) == n
        known = factor[:rank, rows]
        schur_complement = compute_block(rows, rows) - known.T @ known
        min_pivot = (1 if covers_all_rows else 4) * trace_tolerance / n
        min_pivot = min(min_pivot, 0.25 * residual[rows].max())
        if knots is not None:
            min_pivot = 1e-11 * schur_complement.diagonal().max()
        elif not schur_complement.diagonal().max() > min_pivot:
            residual[rows] = 0  # only rounding error was left there
            continue
        lower, permutation, added_rank, _ = lapack.dpstrf(schur_complement, tol=min_pivot, lower=1)
        added_rank = min(added_rank, max_rank - rank)
        order = permutation[:added_rank] - 1
        if rank + added_rank > len(factor):
            factor, previous_factor = np.empty((max_rank, n)), factor
            factor[:rank] = previous_factor[:rank]
        added, selected = factor[rank : rank + added_rank], rows[order]
        if covers_all_rows:  # the candidates' own factor is the whole of it
            added[:, rows[permutation - 1]] = np.triu(lower[:, :added_rank].T)
            residual -= np.einsum("ij,ij->j", added, added)
        elif added_rank:
            inverse = lapack.dtrtri(lower[:added_rank, :added_rank], lower=1)[0]
            selected_features = known[:, order].T
            for block in split_rows(n):
                part = compute_block(selected, block)
                if rank:
                    part -= selected_features @ factor[:rank, block]
                part = added[:, block] = multiply_transposed(part.T, inverse, overwrite=True).T
                residual[block] -= np.einsum("ij,ij->j", part, part)
        pivots[rank : rank + added_rank] = selected
        residual[selected] = 0
        np.maximum(residual, 0, out=residual)
        rank += added_rank
        if knots is not None:
            break
        remainder = residual.sum()
        norm = np.sqrt(remainder * (trace - remainder) / added_rank)
        decay = (remainder / trace) ** ((max_rank - rank) / added_rank)
        is_too_slow = decay * remainder > trace_tolerance and decay * norm > norm_tolerance
        if rank > min_rank_before_early_stop and is_too_slow:
            break
    needs_diagonal = bool(residual.sum() > trace_tolerance)
    is_within_tolerance = bool(norm <= norm_tolerance) or not needs_diagonal
    return PivotedFactor(
        factor[:rank].T, pivots[:rank], residual, is_within_tolerance, needs_diagonal
    )


def split_rows(row_count: int) -> list[slice]:
    return [slice(start, start + BLOCK_SIZE) for start in range(0, row_count, BLOCK_SIZE)]


def _select_candidates(scores: Array, rank: int) -> Array:
    n = len(scores)
    count = n if n <= MAX_SINGLE_ROUND_ROWS else MIN_CANDIDATE_COUNT + rank // 3
    return np.argpartition(scores, n - count)[n - count :]
