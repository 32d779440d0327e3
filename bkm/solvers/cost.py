"""The cost of one evaluation, in floating-point operations or their equivalent in overhead.

Costs are counted and never timed, so that a seed fixes the draws.
"""

from bisect import bisect
from functools import cache, partial


def estimate_dense_cost(row_count: int) -> float:
    return 1e7 + 200 * row_count**2 + row_count**3 / 3


def estimate_low_rank_cost(row_count: int, rank: int) -> float:
    return 2e7 + row_count * rank * (300 + 1.6 * rank)


@cache
def compute_break_even_rank(row_count: int) -> int:
    """The least rank whose cost, with a margin for the search, exceeds the dense cost."""
    max_cost = 0.85 * estimate_dense_cost(row_count)
    return bisect(range(row_count), max_cost, key=partial(estimate_low_rank_cost, row_count))
