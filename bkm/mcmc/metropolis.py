"""The Metropolis–Hastings decision, and the transitions that consist of nothing else."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp

import numpy as np

from bkm.arrays import Array
from bkm.mcmc.hyperparameters import MAX_ABS_LOG_VALUE
from bkm.mcmc.state import ChainState, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Tuning
from bkm.parameters import Proposal

type Proposer = Callable[[np.random.Generator, Target, ChainState, Tuning], Proposal | None]


@dataclass(frozen=True)
class MetropolisHastings:
    """The transition that accepts or rejects what `propose` returns."""

    name: str
    propose: Proposer

    def __call__(
        self, rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
    ) -> TransitionResult:
        if (proposal := self.propose(rng, target, state, tuning)) is None:
            return state, TransitionInfo()
        state, probability = accept_or_reject(rng, target, state, proposal)
        return state, TransitionInfo.for_proposal(self.name, probability)


def accept_or_reject(
    rng: np.random.Generator,
    target: Target,
    state: ChainState,
    proposal: Proposal,
) -> tuple[ChainState, float]:
    """The next state, and the acceptance probability min(1, π'/π · exp(log Hastings ratio))."""
    changed, log_ratio = proposal
    proposed = target.evaluate(changed, state, transport=True) if log_ratio != -np.inf else None
    return select_state(rng, state, proposed, log_ratio)


def select_state(
    rng: np.random.Generator, state: ChainState, proposed: ChainState | None, log_ratio: float
) -> tuple[ChainState, float]:
    """The same for a proposal that is already evaluated, or None if that failed."""
    if not proposed:
        return state, 0.0
    log_ratio += proposed.log_density - state.log_density + proposed.evaluation.transport_log_ratio
    probability = compute_acceptance_probability(log_ratio)
    return proposed if rng.random() < probability else state, probability


def build_proposal(
    target: Target, state: ChainState, indices: Array, log_values: Array, log_ratio: float
) -> Proposal:
    """Set hyperparameters[indices] = exp(log_values), in which −inf means inactive."""
    if (np.abs(log_values[log_values != -np.inf]) > MAX_ABS_LOG_VALUE).any():
        return {}, -np.inf
    return target.replace_entries(state, indices, np.exp(log_values)), log_ratio


def compute_acceptance_probability(log_ratio: float) -> float:
    """min(1, exp(log_ratio)), and 0 for NaN."""
    return 1.0 if log_ratio >= 0 else exp(log_ratio) if log_ratio < 0 else 0.0
