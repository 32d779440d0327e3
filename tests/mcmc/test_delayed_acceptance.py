"""What delayed acceptance carries from one transition to the next."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bkm
from benchmarks.reference import ReferenceModel
from bkm.adaptation import Sampler
from bkm.mcmc import delayed_acceptance
from bkm.mcmc.delayed_acceptance import DelayedAcceptance
from bkm.solvers import CheapestSolver
from tests.reference.cases import NORMAL, build_collapsed_model, make_small_data
from tests.reference.tunings import fit_emulator_and_distort_noise


def start_sampler(rng, prior, kernel):
    X, y = make_small_data(NORMAL, 12)
    reference = ReferenceModel(X, NORMAL, prior, bkm.SpikeSlab(always=["x1"]), kernel)
    sampler = Sampler(build_collapsed_model(reference, y))
    sampler.start(rng, 0)
    return sampler


def test_a_queued_proposal_is_consumed_whether_or_not_it_is_accepted():
    rng = np.random.default_rng(0)
    sampler = start_sampler(rng, bkm.GaussianProcess(), bkm.RBF())
    tuning = fit_emulator_and_distort_noise(rng, sampler.problem, sampler.tuning, None)
    target = sampler.problem.build_target(tuning)
    transition = DelayedAcceptance([sampler.problem.sweep.transitions["emulator"]])
    state, results = transition(rng, target, sampler.state, tuning)[0], set()
    for _ in range(400):
        previous, (state, info) = state, transition(rng, target, state, tuning)
        if len(previous.queue.pending):
            assert_array_equal(state.queue.pending, previous.queue.pending[1:])
            is_accepted = state.evaluation is not previous.evaluation
            results.add((len(info.acceptance_probabilities), is_accepted))
    # Rejected by the surrogate, rejected by the exact target, and accepted.
    assert results == {(1, False), (2, False), (2, True)}


def test_an_exact_surrogate_is_never_rejected_under_transport():
    """A transport between equal factors has log ratio 0, and must not expose an earlier one."""
    rng = np.random.default_rng(0)
    sampler = start_sampler(rng, bkm.GPrior(rank=1), bkm.Linear())
    tuning = replace(sampler.tuning, surrogate_solver=CheapestSolver())
    target, state = sampler.problem.build_target(tuning), sampler.state
    transition, probabilities = DelayedAcceptance([sampler.problem.sweep.transitions["pcn"]]), []
    for _ in range(200):
        state, info = transition(rng, target, state, tuning)
        probabilities += [
            p for n, p in info.acceptance_probabilities if n == delayed_acceptance.NAME
        ]
    assert len(probabilities) > 50
    assert min(probabilities) == pytest.approx(1, abs=1e-6)
