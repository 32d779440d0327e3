"""Choosing how tall data are approximated, once for all chains."""

import logging

import numpy as np

from bkm.adaptation.factor_fit import fit_factor_approximation, is_rough
from bkm.adaptation.initialization import draw_dispersed_values
from bkm.adaptation.local_fit import can_localize, fit_local_approximation
from bkm.adaptation.reduction_builder import ReductionBuilder
from bkm.adaptation.reduction_fit import fit_reduction
from bkm.adaptation.sampler import run_pilot
from bkm.adaptation.settings import SamplerSettings
from bkm.arrays import Values
from bkm.mcmc.hyperparameters import HyperparameterIndex
from bkm.model import NUMERICAL_ERRORS, CollapsedModel
from bkm.reduction import Reduction, TallApproximation, can_reduce
from bkm.reduction.row_pass import TaskMapper

log = logging.getLogger("bkm")

SEED = 770_531


def can_approximate(model: CollapsedModel, settings: SamplerSettings) -> bool:
    return (
        model.row_count > settings.max_rows_without_approximation
        and "sufficient_statistics" not in settings.disabled
        and model.can_subsample
        and can_reduce(model, draw_dispersed_values(np.random.default_rng(SEED), model))
    )


def fit_tall_approximation(
    model: CollapsedModel, settings: SamplerSettings, map_tasks: TaskMapper | None = None
) -> TallApproximation | None:
    """A certified reduction, or else a cheaper solver. It depends on the model alone."""
    if not can_approximate(model, settings):
        return None
    rng = np.random.default_rng(SEED)
    values = draw_dispersed_values(rng, model)
    try:
        with np.errstate(all="ignore"):
            draws = [values | draw for draw in run_pilot(rng, model, settings)[-20:]]
            builder = ReductionBuilder(rng, model, map_tasks)
            if isinstance(found := fit_reduction(builder, settings, draws), Reduction):
                return found
            return _fit_solver(builder, settings, _select_draws(model, draws, found))
    except NUMERICAL_ERRORS as error:  # as with noise-free data, which need every direction
        log.info("Approximating the rows failed with %r, so a factor of them all is used.", error)
        return None


def _select_draws(
    model: CollapsedModel, pilot: list[Values], searched: list[Values]
) -> list[Values]:
    """The search has seen all rows, but on too few knots it may have strayed."""
    if model.has_latent:
        return searched
    index = HyperparameterIndex(model.parameters.values())

    def compute_log_likelihood(draws: list[Values]) -> float:
        values = searched[-1] | index.unpack(index.pack(draws[-1]))  # under one noise
        return model.evaluate(values).factorization.log_marginal_likelihood

    return max(pilot, searched, key=compute_log_likelihood)


def _fit_solver(
    builder: ReductionBuilder, settings: SamplerSettings, draws: list[Values]
) -> TallApproximation | None:
    """The factor's chain may find a roughness that these draws lack."""
    model, values, factor = builder.model, draws[-1], None
    if not is_rough(model, values):
        factor = fit_factor_approximation(builder, settings, draws)
        if not is_rough(model, values := factor.start.values):
            return factor
    if "vecchia" in settings.disabled or not can_localize(model):
        return factor
    return fit_local_approximation(builder.rng, model, settings, values)
