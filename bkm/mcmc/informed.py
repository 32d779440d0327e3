"""Additions, deletions and replacements that are directed by the current state's residuals.

Among thousands of variables, which ones would help depends on which are in. Fitted rates average
over that, so they seldom find a variable's partner or its substitute.
"""

from math import log

import numpy as np

from bkm.arrays import Array, find_nonzero
from bkm.mcmc import metropolis
from bkm.mcmc.add_delete import AdditionProposal
from bkm.mcmc.state import ChainState, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Tuning

NAME = "informed"
ADD, DELETE, REPLACE = range(3)


def step_informed(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> TransitionResult:
    """Draw the added variable by the screening weights w of the state that lacks it.

    A deleted one is uniform among the k active ones. So an addition with log value t ~ q has
    Hastings ratio 1 / ((k + 1)·w·q(t)), and a deletion the inverse. A replacement keeps the value,
    and its ratio is w(deleted) / w(added).
    """
    index, kind = target.index, rng.integers(3)
    active = find_nonzero(state.hyperparameters)
    selected = active[(index.groups[active] >= 0) & (active >= index.scalar_count)]
    rejection, base, deleted = (state, TransitionInfo.for_proposal(NAME, 0.0)), state, -1
    if kind != ADD:
        if not len(selected):
            return state, TransitionInfo()
        deleted = selected[rng.integers(len(selected))]
        # No evaluation here has a transport, which would give the reverse move other weights.
        if not (without := target.evaluate(target.replace_entries(state, deleted, 0), state)):
            return rejection
        base = without
    weights, remaining = _compute_weights(target, base), active[active != deleted]
    values = dict(zip(remaining.tolist(), state.hyperparameters[remaining].tolist(), strict=True))
    log_ratio = log_value = 0.0
    if kind != ADD:
        log_value = log(state.hyperparameters[deleted])
        log_ratio = np.log(weights[deleted])
    if kind == DELETE:
        q = AdditionProposal(index, tuning.proposal, deleted, values)
        log_ratio += log(len(selected)) + q.compute_log_density(log_value)
        proposed: ChainState | None = base
    else:
        added = int(weights.cumsum().searchsorted(rng.random()))
        if added in (deleted, index.size) or index.groups[added] in index.groups[remaining]:
            return rejection
        log_ratio -= log(weights[added])
        if kind == ADD:
            q = AdditionProposal(index, tuning.proposal, added, values)
            log_value = q.draw_log_value(rng)
            log_ratio -= log(len(selected) + 1) + q.compute_log_density(log_value)
        proposed = target.evaluate(target.replace_entries(base, added, np.exp(log_value)), state)
    state, probability = metropolis.select_state(rng, state, proposed, log_ratio)
    return state, TransitionInfo.for_proposal(NAME, probability)


def _compute_weights(target: Target, state: ChainState) -> Array:
    """The terms' screening weights (K,) at this state, which sum to 1."""
    alpha = state.evaluation.factorization.alpha
    return target.index.pack_subset(target.model.compute_screening_weights(state.values, alpha))
