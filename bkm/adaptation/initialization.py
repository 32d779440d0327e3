"""Where a chain starts, and with which tuning."""

from copy import deepcopy
from dataclasses import replace
from typing import cast

import numpy as np

from bkm.adaptation.emulator_fit import EvaluationBuffer
from bkm.adaptation.history import WarmupHistory
from bkm.adaptation.problem import SamplingProblem
from bkm.adaptation.proposal_fit import build_initial_proposal
from bkm.adaptation.settings import SamplerSettings
from bkm.adaptation.step_sizes import INITIAL_STEP_SIZES
from bkm.adaptation.surrogates import SolverChoice, adapt_coarse_solver, allows_coarse_solver
from bkm.adaptation.warmup import Warmup, WarmupState
from bkm.adaptation.workload import Workload, get_continuous_bounds, get_discrete_bounds
from bkm.arrays import Array, Values
from bkm.mcmc.orthant import draw_seed
from bkm.mcmc.sites import Sites
from bkm.mcmc.state import ChainState
from bkm.mcmc.tuning import SweepSchedule, Tuning
from bkm.model import ChainStart, CollapsedModel
from bkm.parameters import Role

DISPERSION = 1.5
"""Of the chains' starts on tall data, in posterior sds."""


def draw_dispersed_values(rng: np.random.Generator, model: CollapsedModel) -> Values:
    values: Values = {}
    for term in model.terms:
        values |= term.draw_initial_values(rng)
    for name, parameter in model.parameters.items():
        if name not in values and parameter.role is Role.HYPERPARAMETER:
            values[name] = parameter.distribution.typical_value * rng.lognormal(0, 0.5)
        elif name not in values:
            values[name] = parameter.distribution.draw(rng, parameter.shape or None)
    values |= model.family.adjust_initial_values(model.y, values)
    return values | {
        name: x.distribution.clip_initial_value(values[name])
        for name, x in model.parameters.items()
    }


def select_pilot_rows(
    rng: np.random.Generator, model: CollapsedModel, settings: SamplerSettings
) -> Array:
    rows = rng.permutation(model.row_count)[: settings.pilot_row_count]
    # A rare column must vary in the subsample too: the kernel of a constant is undefined.
    rare = model.rows.values[:, np.ptp(model.rows.values[rows], axis=0) == 0]
    return np.r_[rows, np.setdiff1d((rare != rare[rows[0]]).argmax(axis=0), rows)]


def draw_near_start(
    rng: np.random.Generator, problem: SamplingProblem, start: ChainStart
) -> Values:
    """Overdispersed values near `start`, since an approximation of tall data holds only there."""
    if not len(start.draws):
        return start.values
    vector, logs = problem.index.pack(start.values), np.log(start.draws)
    centre, is_active = logs.mean(axis=0), vector[start.indices] > 0
    vector[start.indices] = is_active * np.exp(centre + DISPERSION * (rng.choice(logs) - centre))
    return start.values | problem.index.unpack(vector)


def initialize_chain(
    rng: np.random.Generator,
    problem: SamplingProblem,
    values: Values,
    tune: int,
    is_near_mode: bool,
) -> tuple[ChainState, Tuning, WarmupState]:
    """A chain at these values. If a pilot found them, warm-up skips its initial phase."""
    model, index = problem.model, problem.index
    is_emulated = not (problem.has_auxiliary_terms or problem.has_external_nuts)
    is_emulated &= "emulator" not in problem.settings.disabled
    holds_noise = model.has_family_update and not model.has_latent and tune > 0 and not is_near_mode
    state = WarmupState(
        WarmupHistory(tune, index.size),
        Workload(1.1, 1.0) if is_near_mode else Workload(updates_family=not holds_noise),
        SolverChoice(model.solver, uses_coarse=tune > 0 and allows_coarse_solver(problem)),
        screening_weights=np.zeros(index.size),
        evaluations=EvaluationBuffer.allocate(index.size) if tune and is_emulated else None,
    )
    if model.start:
        state.workload = replace(
            state.workload, acceptance_rates={"family": model.start.family_change_rate}
        )
        state.screening_weights = index.pack_subset(model.start.screening_weights)
        if state.evaluations and model.start.evaluations:
            state.evaluations = deepcopy(cast(EvaluationBuffer, model.start.evaluations))
        continuous, _ = get_continuous_bounds(problem, None, state.workload)
        discrete = max(get_discrete_bounds(problem, None, state.workload)[0], 1.0)
        state.workload = replace(state.workload, continuous=continuous, discrete=discrete)
    warmup, proposal = Warmup(problem, state), build_initial_proposal(index, index.pack(values))
    schedule = SweepSchedule({}, {}, 0, [])
    tuning = Tuning(schedule, proposal, INITIAL_STEP_SIZES, model.solver, is_exact=False)
    if problem.likelihood:
        eta = np.zeros((model.row_count, model.family.output_count))
        sites = Sites(eta, *problem.likelihood.compute_derivatives(eta, values))
        tuning = replace(tuning, sites=sites)
    tuning = warmup.select_solvers(tuning)
    white_noise = draw_seed(rng) if problem.orthant else np.zeros(0)
    chain = warmup.build_target(tuning).initialize_state(values, white_noise)
    if problem.likelihood:
        shape = chain.evaluation.factorization.conditional.shape
        chain = replace(chain, white_noise=rng.standard_normal(shape))
        chain, tuning = warmup.refit_laplace_sites(chain, tuning, step_count=5)
    if is_near_mode:
        if model.start and len(model.start.draws):
            tuning = warmup.restart_history(chain, tuning, model.start.indices, model.start.draws)
        else:
            chain, tuning = warmup.restart_at_mode(rng, chain, tuning)
        state.solvers = adapt_coarse_solver(
            problem, chain, state.solvers, state.workload, state.history
        )
    tuning = warmup.select_solvers(replace(tuning, is_exact=is_near_mode or not tune))
    chain = problem.build_target(tuning).initialize_state(chain.values, chain.white_noise)
    return chain, tuning, state
