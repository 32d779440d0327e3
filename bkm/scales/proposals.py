"""The spike and slab's own Metropolis–Hastings proposals."""

import numpy as np

from bkm.arrays import Array, Values, find_nonzero
from bkm.distributions import SpikeAndSlab
from bkm.inputs import Inputs
from bkm.parameters import Proposal
from bkm.scales.base import AmplitudeGetter
from bkm.scales.screening import get_screened_rows

BACKGROUND = "background_nu"
SPLIT_PROBABILITY = 0.15
MAX_CACHED_AFFINITIES = 5_000_000


def propose_swap(
    groups: Array, rng: np.random.Generator, values: Values, inputs: Inputs
) -> Proposal | None:
    """Move an active variable's ν to a correlated one, or to another member of its group.

    The added variable is drawn in proportion to a symmetric affinity, so the Hastings ratio is
    that of the two variables' total affinities.
    """
    active = find_nonzero(values["nu"])
    active = active[groups[active] >= 0]
    if not len(active):
        return None
    removed_index = active[rng.integers(len(active))]
    cumulative = _get_cumulative_affinities(inputs, groups, removed_index)
    added_index = int(cumulative.searchsorted(rng.random() * cumulative[-1], side="right"))
    if added_index == len(groups) or groups[added_index] in groups[active[active != removed_index]]:
        return None
    nu = values["nu"].copy()
    nu[added_index], nu[removed_index] = nu[removed_index], 0
    reverse_total = _get_cumulative_affinities(inputs, groups, added_index)[-1]
    return {"nu": nu}, np.log(cumulative[-1] / reverse_total)


def propose_group_swap(
    name: str, group_count: int, rng: np.random.Generator, values: Values, inputs: Inputs
) -> Proposal | None:
    """Move an active group's scale to a uniformly drawn inactive one, which is symmetric."""
    scales = values[name].copy()
    active, inactive = (
        np.flatnonzero(scales[:group_count]),
        np.flatnonzero(scales[:group_count] == 0),
    )
    if not (len(active) and len(inactive)):
        return None
    removed_index, added_index = rng.choice(active), rng.choice(inactive)
    scales[added_index], scales[removed_index] = scales[removed_index], 0
    return {name: scales}, 0.0


def propose_total_scale(
    name: str, slab: SpikeAndSlab, rng: np.random.Generator, values: Values, inputs: Inputs
) -> Proposal | None:
    """Redraw T = Σ ν from its prior given the k active variables, and keep their ratios.

    Where main effects fit the signal, the data say little about T, and a random walk would spend
    long among rough kernels. T is r/a times a beta prime (a k, b) variate t, so that
    q(log T) ∝ t^(a k) / (1 + t)^(a k + b).
    """
    scales = values[name]
    if not (shape := slab.shape * len(find_nonzero(scales))):
        return None
    tail = slab.rate_prior.shape
    before = slab.shape * scales.sum() / slab.rate_prior.rate
    after = rng.gamma(shape) / rng.gamma(tail)
    log_ratio = shape * np.log(before / after) - (shape + tail) * np.log((1 + before) / (1 + after))
    return {name: scales * (after / before)}, log_ratio


def propose_variance_split(
    get_amplitude: AmplitudeGetter,
    noise_name: str,
    rng: np.random.Generator,
    values: Values,
    inputs: Inputs,
) -> Proposal | None:
    """Reversible jump: divide σ² between the noise and the background scale anew, or merge them.

    On wide data a small background scale b imitates noise of variance about b / rate. A split
    gives it a uniform share u of σ², and the Jacobian to (log σ, log b) is 1 / (u (1 − u)).
    Splits are seldom accepted, so few are proposed, and merges often.
    """
    nu, background, choice = values["nu"], values[BACKGROUND], rng.random()
    if not (background or choice < SPLIT_PROBABILITY) or not len(active := find_nonzero(nu)):
        return None
    mean_dissimilarity = -np.expm1(-0.5 * np.log1p(4 * nu[active]).sum())  # 1 − mean K
    rate = mean_dissimilarity / (2 * get_amplitude(values) ** 2)
    total = values[noise_name] ** 2 + background / rate
    before = background / rate / total
    after = 0.0 if background and choice < 0.5 else rng.random()
    weights = [u * (1 - u) if u else 0.5 / SPLIT_PROBABILITY for u in (before, after)]
    changed = {noise_name: np.sqrt((1 - after) * total), BACKGROUND: after * total * rate}
    return changed, np.log(weights[0] / weights[1])


def _get_cumulative_affinities(inputs: Inputs, groups: Array, variable: int) -> Array:
    """Cumulative affinities (p,) of one variable: correlation⁴, plus ½ within its group."""
    cache: dict[int, Array] = inputs.get_cached("affinities", dict)
    if variable not in cache:
        directions = inputs.get_cached("directions", lambda: _normalize_variables(inputs))
        squares = np.square(directions[:, variable] @ directions, dtype=float)
        affinity = squares**2 + 0.02 / len(groups)
        affinity = (affinity + 0.5 * (groups == groups[variable])) * (groups >= 0)
        affinity[variable] = 0
        if len(cache) * len(groups) > MAX_CACHED_AFFINITIES:
            cache.clear()
        cache[variable] = affinity.cumsum()
    return cache[variable]


def _normalize_variables(inputs: Inputs) -> Array:
    """Each variable's first column, at unit length."""
    x = get_screened_rows(inputs)[:, np.unique(inputs.owner, return_index=True)[1]]
    x /= np.maximum(np.linalg.norm(x, axis=0), 1e-30)
    return x
