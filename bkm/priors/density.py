"""How densely the rows lie, for priors that learn from unlabelled rows through a kernel."""

import numpy as np
from scipy.optimize import brentq
from scipy.spatial.distance import pdist

from bkm.arrays import Array

MEAN_SIMILARITY = 0.06
"""A kernel this local separates clusters, and still connects the rows within each."""
DEGREE_OFFSET = 0.2
"""Times the mean degree. Without it each outlying row would be a cluster of its own."""
MAX_COMPARED_ROWS = 500


def find_local_scale(x: Array, variable_count: int) -> float:
    """The total ν at which exp(−ν |x_i − x_j|² / p) averages MEAN_SIMILARITY over distinct rows."""
    rows = np.unique(x, axis=0)
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:MAX_COMPARED_ROWS]]
    distances = pdist(rows, "sqeuclidean") / variable_count
    if not len(distances):
        return 1.0

    def compute_excess(log_scale: float) -> float:
        return np.exp(-np.exp(log_scale) * distances).mean() - MEAN_SIMILARITY

    return float(np.exp(brentq(compute_excess, -20, np.log(5 / distances.min()))))


def compute_density_weights(degrees: Array) -> Array:
    """1 / (d_i + DEGREE_OFFSET · mean d), up to a factor, for the rows' degrees d (N,)."""
    degrees = np.maximum(degrees, 1 / len(degrees))
    return 1 / (degrees / degrees.mean() + DEGREE_OFFSET)
