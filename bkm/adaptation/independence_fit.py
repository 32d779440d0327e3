"""Fitting the emulator's independence proposal, and deciding how much to use it."""

from dataclasses import replace
from itertools import islice, product

import numpy as np
from scipy.special import softmax

from bkm.adaptation.draws import SparseDraws
from bkm.adaptation.emulator_fit import EvaluationBuffer, fit_emulator
from bkm.adaptation.history import EXPLORATION_END, WarmupHistory
from bkm.arrays import Array
from bkm.mcmc.emulator_proposal import (
    RARE_PROBABILITY,
    CandidateDistribution,
    EmulatorIndependenceProposal,
)
from bkm.mcmc.hyperparameters import HyperparameterIndex
from bkm.mcmc.independence import NAME, step_independence
from bkm.mcmc.state import ChainState
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import FittedProposal, Tuning

MAX_DIMENSION = 40
"""The proposal covers at most this many entries: those that are most often active."""
CALIBRATION_DRAW_COUNT = 1500
HIGH_ACCEPTANCE = 0.5
"""An independence proposal that is accepted this often leaves little for other transitions."""


def adapt_emulator_proposal(
    rng: np.random.Generator,
    target: Target,
    state: ChainState,
    tuning: Tuning,
    history: WarmupHistory,
    evaluations: EvaluationBuffer,
) -> tuple[EmulatorIndependenceProposal | None, float]:
    """The proposal for the next window, and its share of the continuous transitions."""
    previous, is_last = tuning.emulator_proposal, history.progress == 1
    acceptance = history.get_mean(NAME, 0.0 if is_last else 0.3)
    if previous and history.progress > EXPLORATION_END and acceptance > HIGH_ACCEPTANCE:
        _evaluate_additions(rng, target, state, tuning.proposal, previous.indices)
    candidate_budget = int(np.clip(target.model.row_count // 5, 25, 300))
    proposal = fit_independence_proposal(
        rng,
        target.index,
        tuning.proposal,
        history.get_recent_draws(),
        evaluations,
        candidate_budget,
    )
    # Never end on an untested proposal, nor replace a good one by it.
    if is_last or acceptance > HIGH_ACCEPTANCE:
        trial = _measure_acceptance(rng, target, state, replace(tuning, emulator_proposal=proposal))
        proposal, acceptance = (
            (proposal, trial) if trial > 0.8 * acceptance else (previous, acceptance)
        )
    # Where the emulator errs an independence sampler sticks, and only local steps release it.
    share = min(0.35 + 0.6 * acceptance, 0.9) if acceptance > 0.12 else 0.15 * (not is_last)
    return (proposal, share) if proposal and share else (None, 0.0)


def fit_independence_proposal(
    rng: np.random.Generator,
    index: HyperparameterIndex,
    fitted: FittedProposal,
    draws: SparseDraws,
    evaluations: EvaluationBuffer,
    candidate_budget: int,
) -> EmulatorIndependenceProposal | None:
    """Fit to warm-up's evaluations and draws.

    A proposal may cost `candidate_budget` candidates, and the emulator grows with that.
    """
    indices, candidates = _build_candidates(index, fitted, draws)
    scalar_count = int(indices.searchsorted(index.scalar_count))
    points, results = evaluations.select_within(indices)
    max_size = 350 + 2 * candidate_budget
    emulator = fit_emulator(points, results, candidates.draw(rng, 600), scalar_count, max_size)
    if emulator is None:
        return None
    proposal = EmulatorIndependenceProposal(indices, candidates, emulator)
    for refits_candidates in True, True, False:
        points = proposal.candidates.draw(rng, CALIBRATION_DRAW_COUNT)
        _, log_weights = proposal.compute_log_weights(index, points)
        max_log_weight = np.quantile(log_weights, 1 - 1 / candidate_budget, method="lower")
        if not np.isfinite(max_log_weight):
            return None
        weights = softmax(np.minimum(log_weights, max_log_weight))
        if refits_candidates:
            candidates = _refit_candidates(proposal.candidates, points, weights)
            proposal = replace(proposal, candidates=candidates)
    # Rare entries together get up to RARE_PROBABILITY of the proposals.
    has_rare = proposal.candidates.has_rare_entry(points)
    rare_log_weight = float(np.log(np.clip(RARE_PROBABILITY / (weights @ has_rare + 1e-9), 1, 5)))
    log_weights = log_weights + rare_log_weight * has_rare
    bulk = np.quantile(log_weights, 0.8, weights=softmax(log_weights), method="inverted_cdf")
    log_ceiling = float(min(bulk, max_log_weight))
    floor = 0.03 * float(np.exp(np.minimum(log_weights - log_ceiling, 0)).mean())
    return replace(proposal, log_ceiling=log_ceiling, floor=floor, rare_log_weight=rare_log_weight)


def _build_candidates(
    index: HyperparameterIndex, fitted: FittedProposal, draws: SparseDraws
) -> tuple[Array, CandidateDistribution]:
    """The entries to cover, and a first q for them."""
    active_share, first = draws.compute_active_shares(), index.scalar_count
    is_covered = (active_share > 0) | ((index.groups >= 0) & (index.group_count <= MAX_DIMENSION))
    # A rarely active scalar is a step in the marginal likelihood, which the emulator would smooth.
    is_covered[:first] = active_share[:first] > 0.2
    covered = np.flatnonzero(is_covered)
    priority = np.where(covered < first, 2, active_share[covered])
    indices = np.sort(covered[np.argsort(-priority, kind="stable")[:MAX_DIMENSION]])
    covariance = np.diag(fitted.sd[indices] ** 2)
    core = fitted.core.select_entries(np.isin(fitted.core.indices, indices))
    positions, factors = (
        indices.searchsorted(core.indices),
        core.sd / core.covariance.diagonal() ** 0.5,
    )
    covariance[np.ix_(positions, positions)] = core.covariance * np.outer(factors, factors)
    share = active_share[indices]
    probability = np.where(share == 1, 1, np.clip(share, 0.02, 0.95))
    return indices, CandidateDistribution(probability, fitted.centre[indices], covariance)


def _refit_candidates(
    previous: CandidateDistribution, points: Array, weights: Array
) -> CandidateDistribution:
    """Move toward the moments of weighted points, as far as their effective number allows."""
    is_active = points > 0
    logs, mass = np.log(points + ~is_active), weights @ is_active + 1e-100
    data_weight = 1 / (1 + 15 * (weights**2 @ is_active + 1e-100) / mass**2)
    centre = previous.centre + data_weight * (weights @ logs / mass - previous.centre)
    deviations = (logs - centre) * is_active * np.sqrt(data_weight / mass)
    covariance = np.sqrt(np.outer(1 - data_weight, 1 - data_weight)) * previous.covariance
    covariance += (deviations.T * weights) @ deviations
    probability = np.clip(0.8 * mass + 0.2 * previous.active_probability, 0.004, 0.97)
    return CandidateDistribution(np.where(previous.is_certain, 1, probability), centre, covariance)


def _evaluate_additions(
    rng: np.random.Generator,
    target: Target,
    state: ChainState,
    fitted: FittedProposal,
    indices: Array,
) -> None:
    """Evaluate additions that the chain has seldom proposed. The target's monitor records them."""
    inactive = indices[state.hyperparameters[indices] == 0]
    for k, score in islice(product(inactive, (-0.8, 0.8)), 60):
        log_value = fitted.centre[k] + (score + rng.normal(0, 0.4)) * fitted.sd[k]
        target.evaluate_entries(state, k, np.exp(log_value))


def _measure_acceptance(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> float:
    """The mean acceptance probability over a short side chain."""
    state, total, step_count = replace(state, queue=None), 0.0, 24
    for _ in range(step_count):
        state, info = step_independence(rng, target, state, tuning)
        total += sum(probability for _, probability in info.acceptance_probabilities)
    return total / step_count
