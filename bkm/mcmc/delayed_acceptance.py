"""Delayed acceptance: many cheap transitions, and one exact decision on them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bkm.mcmc.metropolis import compute_acceptance_probability
from bkm.mcmc.state import ChainState, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Transition, Tuning

NAME = "delayed_acceptance"


@dataclass(frozen=True)
class DelayedAcceptance:
    """Run `transitions` on the surrogate π*, and accept the end with min(1, π'/π · π*/π*').

    That ratio needs a proposal that is reversible for π*. Reversible transitions in a uniformly
    random order are. Auxiliary parameters that are transported go to the surrogate and back, and
    the ratio includes both maps.
    """

    transitions: Sequence[Transition]

    def __call__(
        self, rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
    ) -> TransitionResult:
        surrogate, info = target.surrogate, TransitionInfo()
        assert surrogate
        if not (start := state.surrogate_state or surrogate.convert(state)):
            return state, info
        end = replace(start, queue=state.queue)
        for transition in self.transitions:
            end, step_info = transition(rng, surrogate, end, tuning)
            info += step_info
        # Queued proposals are used up whether or not the end is accepted.
        rejected = replace(state, queue=end.queue, surrogate_state=_get_cacheable(start, state))
        if end.evaluation is start.evaluation:
            return rejected, info
        log_ratio = -np.inf
        if proposed := target.convert(end):
            log_ratio = (
                proposed.log_density - state.log_density - end.log_density + start.log_density
            )
            log_ratio += _get_transport_log_ratio(state, start)
            log_ratio += _get_transport_log_ratio(end, proposed)
        probability = compute_acceptance_probability(log_ratio)
        info += TransitionInfo.for_proposal(NAME, probability)
        if proposed and rng.random() < probability:
            return replace(proposed, surrogate_state=_get_cacheable(end, proposed)), info
        return rejected, info


def _get_transport_log_ratio(source: ChainState, converted: ChainState) -> float:
    is_reused = converted.evaluation is source.evaluation
    return 0.0 if is_reused else converted.evaluation.transport_log_ratio


def _get_cacheable(surrogate_state: ChainState, exact_state: ChainState) -> ChainState | None:
    """`surrogate_state`, unless a transport separates the two, even one whose log ratio is 0."""
    is_same_point = all(x is exact_state.values[n] for n, x in surrogate_state.values.items())
    return surrogate_state if is_same_point else None
