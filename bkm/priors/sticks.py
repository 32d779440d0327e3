"""The Dirichlet process's sticks, and the atoms' weights that the PyMC model derives from them."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from bkm.arrays import Array, Values
from bkm.distributions import Stick
from bkm.parameters import Derived, Parameter, declare_auxiliary

SMALLEST_WEIGHT = 1e-300


def declare_sticks(atom_count: int, alpha: float | None, has_data_atoms: bool) -> Parameter:
    """`stick` (atom_count − 1,) with its `atom_weight`. α is a parameter if `alpha` is None."""
    learned = ("alpha",) * (alpha is None)
    of_rows = ("off_data_quantile", "data_weight") * has_data_atoms
    weights = Derived(
        "atom_weight",
        ("coefficient" if has_data_atoms else "atom",),
        parents=("stick", *of_rows, *(learned * has_data_atoms)),
        replaced=("stick", *of_rows, *learned),
        compute=partial(compute_weights, alpha),
        invert=partial(invert_weights, atom_count),
    )
    sticks = declare_auxiliary("stick", Stick(concentration=alpha), **{"break": atom_count - 1})
    return replace(sticks, parents={"concentration": "alpha"} if learned else {}, derived=weights)


def compute_weights(alpha: float | None, recorded: Values) -> Array:
    """π_h = v_h Π_{j<h} (1 − v_j). With data atoms: D₀ π, then the rows' shares of 1 − D₀."""
    sticks = recorded["stick"]
    weights = np.r_[sticks, 1] * np.r_[1, np.cumprod(1 - sticks)]
    if "data_weight" not in recorded:
        return weights
    shares, alpha = recorded["data_weight"], recorded.get("alpha", alpha)
    off_data = special.betaincinv(alpha, len(shares), recorded["off_data_quantile"])
    return np.r_[off_data * weights, (1 - off_data) * shares / shares.sum()]


def invert_weights(atom_count: int, weights: Array) -> Values:
    """Sampled values that give these weights. Any α does, with the sticks that go with it."""
    free, shares = np.maximum(weights[:atom_count], SMALLEST_WEIGHT), weights[atom_count:]
    lengths = np.log1p(free[:-1] / free[:0:-1].cumsum()[::-1])
    if not len(shares):
        return {"alpha": 1.0, "stick": lengths}
    # This α keeps the quantile of D₀ away from 1, where it would lose its precision.
    alpha = max(len(shares) * free.sum() / max(shares.sum(), 1e-12), 1.0)
    quantile = special.betainc(alpha, len(shares), free.sum())
    return {
        "alpha": alpha,
        "stick": alpha * lengths,
        "off_data_quantile": quantile,
        "data_weight": np.maximum(shares, SMALLEST_WEIGHT),
    }
