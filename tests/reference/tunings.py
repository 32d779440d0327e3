"""Deliberately poor proposals and surrogates, under which an acceptance ratio matters.

Each function is an `adjust_tuning` of a `DriftCase`.
"""

from dataclasses import dataclass, replace

import numpy as np

from bkm.adaptation import Sampler
from bkm.mcmc.skewed_student_t import SkewedStudentT
from bkm.solvers import CheapestSolver


@dataclass(frozen=True)
class DistortedSolver(CheapestSolver):
    """Four times the noise sd, and z times `outcome_factor`. Six rows have no coarse factor."""

    outcome_factor: float = 1.0

    def factorize(self, covariances, observations):
        z, variance = self.outcome_factor * observations.z, 16 * observations.variance
        return super().factorize(covariances, replace(observations, z=z, variance=variance))


def shift_proposal(rng, problem, tuning, draws):
    """A proposal that fits the target has a Hastings ratio too near 1 to test."""
    core = replace(tuning.proposal.core, median=tuning.proposal.core.median + 1)
    return replace(tuning, proposal=replace(tuning.proposal, core=core))


def skew_proposal(rng, problem, tuning, draws):
    """A skewed core with one ν in it, which the other two follow."""
    indices = np.arange(problem.index.scalar_count + 1)
    ones = np.ones(len(indices))
    core = SkewedStudentT(indices, -0.5 * ones, 0.6 * ones, -0.9 * ones, ones, 2 * np.diag(ones))
    return replace(tuning, proposal=replace(tuning.proposal, core=core))


def lengthen_paths(rng, problem, tuning, draws):
    """Paths of several switches, at unequal rates whose totals exceed 1."""
    rates = {"add_rates": np.array([0.9, 0.2, 0.6]), "delete_rates": np.array([0.4, 0.9, 0.7])}
    step_sizes = tuning.step_sizes | {"add_delete": 1.5}
    return replace(tuning, proposal=replace(tuning.proposal, **rates), step_sizes=step_sizes)


def distort_noise(rng, problem, tuning, draws):
    return replace(tuning, surrogate_solver=DistortedSolver(tolerance=5.0))


def distort_outcome(rng, problem, tuning, draws):
    return replace(tuning, surrogate_solver=DistortedSolver(20.0, tolerance=5.0))


def fit_emulator(rng, problem, tuning, draws):
    """An emulator proposal that fits one data set, and so is poor for the others."""
    sampler = Sampler(problem.model, problem.settings)
    sampler.start(rng, 60)
    for _ in range(45):
        sampler.step(rng)
    proposal = sampler.tuning.emulator_proposal
    with_rare_entry = np.r_[proposal.candidates.active_probability[:-1], 0.09]
    candidates = replace(proposal.candidates, active_probability=with_rare_entry)
    proposal = replace(proposal, candidates=candidates, rare_log_weight=1.5)
    return replace(tuning, emulator_proposal=proposal)


def fit_emulator_and_distort_noise(rng, problem, tuning, draws):
    return distort_noise(rng, problem, fit_emulator(rng, problem, tuning, draws), draws)
