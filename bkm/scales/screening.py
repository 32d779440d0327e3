"""Cheap scores that guide which variables are proposed. They never change the target."""

from functools import lru_cache

import numpy as np

from bkm.arrays import Array, find_nonzero
from bkm.inputs import Inputs

MAX_SCREENED_CELLS = 4_000_000


def get_screened_rows(inputs: Inputs) -> Array:
    """The leading labelled rows that scores and correlations are computed from.

    They are fully warped and centred. Single precision halves a pass over wide data.
    """

    def build_rows() -> Array:
        count = min(max(MAX_SCREENED_CELLS // inputs.x.shape[1], 2000), inputs.labelled_count)
        x = inputs.x[:count].astype(np.float32)
        if inputs.warp:
            x += inputs.displacement.T[:count]
        x -= x.mean(axis=0)
        return x

    return inputs.get_cached("screened", build_rows)


def compute_screening_weights(
    inputs: Inputs, nu: Array, is_selectable: Array, alpha: Array
) -> Array:
    """Weights (p,) that sum to 1 and favour the inactive variables most worth proposing.

    Each is scored by the correlation of α = Σ⁻¹z (n, m) with x_k, with x_k², and with x_k times
    each active column. So U-shaped effects and pure interactions are seen too. It costs O(n p).
    """
    x = get_screened_rows(inputs)
    alpha, m = alpha[: len(x)], alpha.shape[1]
    active = find_nonzero(nu[inputs.owner])
    products = (alpha[:, :, None] * x[:, None, active[:20]]).reshape(len(x), -1)
    probes = np.hstack([alpha, products])
    probes -= probes.mean(axis=0)
    probes /= np.maximum(np.linalg.norm(probes, axis=0), 1e-300)
    probes = probes.astype(x.dtype)
    linear = (probes.T @ x) ** 2
    linear[m:] -= 2 * np.log(1 + len(active))  # a correction for multiple comparisons
    quadratic = (probes[:, :m].T @ inputs.get_cached("squares", lambda: _center_squares(x))) ** 2
    scores = np.maximum(linear.max(axis=0), quadratic.max(axis=0))
    if len(scores) > len(nu):
        scores = np.maximum.reduceat(scores, inputs.owner.searchsorted(np.arange(len(nu))))
    scores[(nu > 0) | ~is_selectable] = -np.inf
    weights = np.empty(len(nu))
    weights[(-scores).argsort()] = _compute_rank_weights(len(nu))
    return weights


@lru_cache(maxsize=4)
def _compute_rank_weights(count: int) -> Array:
    weights = np.arange(2.0, count + 2) ** -1.3
    return weights / weights.sum()


def _center_squares(x: Array) -> Array:
    squares = x**2
    squares -= squares.mean(axis=0)
    squares /= np.maximum(squares.std(axis=0), 0.1)
    return squares
