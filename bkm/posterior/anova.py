"""Total interaction indices of a function of independent variables, by quasi-Monte Carlo."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.stats import qmc

from bkm.arrays import Array

BIT_COUNT = 30
MAX_SOBOL_VARIABLES = 32
"""Further variables get pseudo-random points, which in so many dimensions are as accurate."""
BATCH_VALUE_COUNT = 2**17
"""The limit on points × `point_size` in one call of the function, which keeps arrays in cache."""


def draw_point_pairs(rng: np.random.Generator, variable_count: int, point_count: int) -> Array:
    """Two independent sets of uniform points, (2, variable_count, point_count).

    They are a Sobol' net under a random digital shift, so `point_count` must be a power of 2.
    """
    net = _build_sobol_net(point_count)[: 2 * variable_count]
    shifted = (net ^ rng.integers(2**BIT_COUNT, size=(len(net), 1))) / 2**BIT_COUNT
    uniforms = np.vstack([shifted, rng.random((2 * variable_count - len(net), point_count))])
    return uniforms.reshape(variable_count, 2, point_count).swapaxes(0, 1)


def estimate_interaction_variances(
    function: Callable[[Array], Array], points: Array, masks: Array, point_size: int = 1
) -> Array:
    """For each pair j < k of variables, the variance of all ANOVA terms of f that involve both.

    With x and x' independent, and x^S equal to x but for the variables S, which come from x',

        V_jk = E[(f(x) − f(x^j) − f(x^k) + f(x^jk))²] / 4.

    `points` (2, d, N) holds x and x', and row j of `masks` (K, d) marks variable j's columns.
    `function` maps points (d, M) to outputs (M, m), whose variances are summed, and stores
    `point_size` values for each point. The result (K (K − 1) / 2,) is in `np.triu_indices` order.
    """
    (width, point_count), (first, second) = points.shape[1:], np.triu_indices(len(masks), 1)
    swaps = np.vstack([np.zeros(width, bool), masks, masks[first] | masks[second]])
    batch_size, outputs = max(BATCH_VALUE_COUNT // (point_count * point_size), 1), []
    for start in range(0, len(swaps), batch_size):
        is_swapped = swaps[start : start + batch_size].T[:, :, None]
        mixed = np.where(is_swapped, points[1][:, None], points[0][:, None])
        outputs.append(function(mixed.reshape(width, -1)))
    base, singles, pairs = np.split(np.vstack(outputs).reshape(len(swaps), -1), [1, 1 + len(masks)])
    differences = (base - singles[first]) - (singles[second] - pairs)
    return np.einsum("ij,ij->i", differences, differences) / (4 * point_count)


@cache
def _build_sobol_net(point_count: int) -> Array:
    """Integer coordinates (2 · MAX_SOBOL_VARIABLES, point_count)."""
    engine = qmc.Sobol(2 * MAX_SOBOL_VARIABLES, bits=BIT_COUNT, rng=0)
    return (engine.random(point_count).T * 2**BIT_COUNT).astype(np.int64)
