"""The independence sampler on the emulator's proposal."""

from dataclasses import replace

import numpy as np

from bkm.arrays import find_nonzero
from bkm.mcmc import metropolis
from bkm.mcmc.hyperparameters import MAX_ABS_LOG_VALUE
from bkm.mcmc.state import ChainState, ProposalQueue, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Tuning

NAME = "emulator"
CANDIDATE_BATCH_SIZE = 250


def step_independence(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> TransitionResult:
    """Propose the next point of the state's queue, with Hastings ratio q(current) / q(proposed).

    One evaluation of the target accepts or rejects it, so a poor emulator slows the chain and does
    not change what it samples.
    """
    if not (proposal := tuning.emulator_proposal):
        return state, TransitionInfo()
    index, current = target.index, state.hyperparameters[proposal.indices]
    rejection = TransitionInfo.for_proposal(NAME, 0.0)
    if not current[proposal.candidates.is_certain].all():
        return state, rejection  # q(current) = 0
    queue = state.queue or ProposalQueue(*np.zeros((2, 0, len(current) + 1)))
    pending = queue.pending
    while not len(pending):
        pending = proposal.draw(rng, index, CANDIDATE_BATCH_SIZE)
    # Most transitions start at one end of the last, where the density is known.
    known = queue.recent[(queue.recent[:, :-1] == current).all(axis=1), -1]
    reverse = known[0] if len(known) else proposal.compute_log_density(index, current[None])[0][0]
    recent = np.array([[*current, reverse], pending[0]])
    state = replace(state, queue=ProposalQueue(pending[1:], recent))

    vector = state.hyperparameters.copy()
    vector[proposal.indices], forward = pending[0, :-1], pending[0, -1]
    active = find_nonzero(vector)
    is_clipped = np.abs(np.log(vector[active])).max() > MAX_ABS_LOG_VALUE - 1
    if is_clipped or index.violates_groups(vector[active], active):
        return state, rejection
    changes = index.unpack(vector), reverse - forward
    state, probability = metropolis.accept_or_reject(rng, target, state, changes)
    return state, TransitionInfo.for_proposal(NAME, probability)
