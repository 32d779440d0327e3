"""Metropolis–Hastings on which columns a Bayesian linear model uses, by the sweep operator.

With standard normal coefficients on the columns S, M = I + the columns' Gram matrix and b their
scores, the log marginal likelihood of each outcome is ½ b_S' M_SS⁻¹ b_S − ½ log |M_SS|. Once M is
swept on S, toggling column k changes that by ½ b_k² / M_kk − ½ log |M_kk|, in either direction.
"""

import numpy as np

from bkm.arrays import Array
from bkm.jit import compile_kernel
from bkm.linalg.triangular import compute_cholesky, invert_lower


def select_columns(
    rng: np.random.Generator,
    gram: Array,
    scores: Array,
    is_used: Array,
    block_size: int,
    log_count_weights: Array,
) -> tuple[Array, float]:
    """Propose once to toggle each block of consecutive columns, in O(P³ / 6) for them all.

    `gram` is (P, P), `scores` (P, m) and `is_used` (P,). A set of k columns has prior weight
    exp(log_count_weights[k]). Returns the new `is_used`, and the change in the log likelihood.
    """
    used, size = np.flatnonzero(is_used), len(gram)
    table = np.hstack([gram + np.eye(size), scores])
    inverse_root = invert_lower(compute_cholesky(table[np.ix_(used, used)]))
    # Replacing M_SS by −I here makes one product give every block of the swept matrix.
    rows = table[used]
    rows[:, used] = -np.eye(len(used))
    whitened = inverse_root @ rows
    table[used], table[:, used] = 0, 0
    table -= whitened[:, :size].T @ whitened
    is_used, thresholds = is_used.copy(), -rng.exponential(size=size // block_size)
    return is_used, _toggle_blocks(table, is_used, block_size, log_count_weights, thresholds)


@compile_kernel(fastmath={"contract"})
def _toggle_blocks(
    table: Array, is_used: Array, block_size: int, log_count_weights: Array, thresholds: Array
) -> float:
    """Only later columns need a toggle's update, so it is a step of Gaussian elimination."""
    size, output_count = len(table), table.shape[1] - len(table)
    count, total_change = is_used.sum(), 0.0
    block = np.empty((block_size, block_size + output_count))
    for number, start in enumerate(range(0, size, block_size)):
        end, change = start + block_size, 0.0
        block[:, :block_size] = table[start:end, start:end]
        block[:, block_size:] = table[start:end, size:]
        for k in range(block_size):
            pivot, squares = block[k, k], (block[k, block_size:] ** 2).sum()
            change += 0.5 * (squares / pivot - output_count * np.log(abs(pivot)))
            _eliminate_row(block, k)
        proposed_count = count + block_size - 2 * is_used[start:end].sum()
        log_ratio = change + log_count_weights[proposed_count] - log_count_weights[count]
        if log_ratio > thresholds[number]:
            count, total_change = proposed_count, total_change + change
            for k in range(start, end):
                is_used[k] = not is_used[k]
                _eliminate_row(table, k)
    return total_change


@compile_kernel(fastmath={"contract"})
def _eliminate_row(table: Array, k: int) -> None:
    """Pivot on entry (k, k), updating the upper triangle of the later rows."""
    for i in range(k + 1, len(table)):
        factor, source, row = table[k, i] / table[k, k], table[k, i:], table[i, i:]
        for j in range(len(row)):
            row[j] -= factor * source[j]
