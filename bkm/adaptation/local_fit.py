"""Finding the scales under which a Vecchia solver chooses its neighbours."""

from dataclasses import replace
from typing import Any

import numpy as np

from bkm.adaptation.rounds import run_round
from bkm.adaptation.settings import SamplerSettings
from bkm.arrays import Values
from bkm.families import NormalMixture
from bkm.families.matched_mixture import MatchedMixture
from bkm.families.noise_parameters import select_noise_values
from bkm.model import ChainStart, CollapsedModel
from bkm.observations import Cavities
from bkm.reduction import SolverApproximation
from bkm.solvers import VecchiaSolver

MAX_ROUND_COUNT, ROUND_LENGTH, LAST_ROUND_LENGTH = 5, 7, 55
"""The last round also makes the evaluations that every chain's emulator starts from."""
MAX_METRIC_CHANGE = 0.5
"""The search ends once a round changes log ν by less than this, on average over the variables."""
CAVITY_UPDATE_COUNT, NOISE_SWEEP_COUNT = 5, 8


def can_localize(model: CollapsedModel) -> bool:
    """Whether a model that `can_reduce` also has independent Gaussian noise and a single kernel."""
    return not (model.has_latent or model.cluster_terms) and len(model.kernel_term.parts) == 1


def build_local_solver(model: CollapsedModel, values: Values) -> VecchiaSolver:
    """The solver whose neighbours are nearest under these values' scales."""
    scaled = model.kernel_term.scale_inputs(values)
    nu = scaled.nu if len(scaled.active_columns) else np.ones(len(scaled.nu))
    return VecchiaSolver(nu.tolist(), float(scaled.common_scale), float(scaled.warp_weight))


def fit_local_approximation(
    rng: np.random.Generator, model: CollapsedModel, settings: SamplerSettings, values: Values
) -> SolverApproximation:
    """Alternate a short chain with a fit of the neighbours and the noise to its last draw.

    The noise starts normal and even, since heavy tails would absorb what the pilot could not fit.
    """
    plain = model.family.adjust_initial_values(model.y, values)
    start = ChainStart(values | plain | {"sigma": values["sigma"]})
    approximation = SolverApproximation(model.solver, start)
    for number in range(MAX_ROUND_COUNT):
        previous, solver = approximation.solver, build_local_solver(model, start.values)
        is_last = number == MAX_ROUND_COUNT - 1 or (number > 1 and _is_near(previous, solver))
        approximation = _fit_cavities(rng, model, replace(approximation, solver=solver), number > 0)
        length = LAST_ROUND_LENGTH if is_last else ROUND_LENGTH
        local = approximation.build_model(model)
        result = run_round(rng, local, settings, approximation.start, length)
        approximation = replace(approximation, start=(start := result.start))
        if is_last:
            break
    finer = replace(approximation, solver=replace(solver, neighbor_count=2 * solver.neighbor_count))
    measure_error = result.build_error_measure(finer.build_model(model), 7)
    return replace(approximation, error=measure_error(approximation.build_model(model)))


def _is_near(first: Any, second: VecchiaSolver) -> bool:
    """Scales that are too small to affect the neighbours do not count."""
    before, after = (np.log(np.array(x.nu) + 0.05) for x in (first, second))
    return np.abs(before - after).mean() < MAX_METRIC_CHANGE


def _fit_cavities(
    rng: np.random.Generator,
    model: CollapsedModel,
    approximation: SolverApproximation,
    fits_noise: bool,
) -> SolverApproximation:
    """The cavities at the start. A mixture's alternate with sweeps on its noise, and are damped."""
    values, cavities, mixture = approximation.start.values, None, model.family
    is_matched = isinstance(mixture, NormalMixture) and model.has_family_update
    for _ in range(CAVITY_UPDATE_COUNT if is_matched and fits_noise else 1):
        evaluation = approximation.build_model(model).evaluate(values)
        new = model.compute_cavities(evaluation.factorization)
        old = cavities or new
        cavities = Cavities((old.mean + new.mean) / 2, (old.variance + new.variance) / 2)
        approximation = replace(approximation, cavities=cavities)
        if is_matched:
            shape = select_noise_values(values)
            family = MatchedMixture.from_mixture(mixture, model.y, cavities, shape)
            for _ in range(NOISE_SWEEP_COUNT * fits_noise):
                shape = family.draw_shape(rng, shape)
            values, approximation = values | shape, replace(approximation, noise_shape=shape)
    return replace(approximation, start=replace(approximation.start, values=values))
