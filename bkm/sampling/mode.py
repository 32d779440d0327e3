"""A quick point fit."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm.adaptation import Sampler, SamplerSettings
from bkm.adaptation.site_fit import fit_laplace_sites
from bkm.arrays import Array, Values
from bkm.families import LatentFamily
from bkm.families.base import LATENT
from bkm.mcmc.state import ChainState
from bkm.mcmc.target import Target
from bkm.parameters import convert_to_recorded
from bkm.pymc_model.variable_group import is_bkm_variable
from bkm.sampling.trace import assemble_fit

SEARCH_LENGTH = 100


def map_estimate(
    model: pm.Model, *, fixed: Mapping[str, float] | None = None, random_seed: int = 0
) -> DataTree:
    """The posterior mode of f, at the best hyperparameters that a short search finds.

    A short chain picks the variables (and atoms); the log scales, amplitude and noise are then
    optimised with f integrated out. `fixed` holds some of them at given values, such as
    {"amplitude": 2.0, "sigma": 0.5}. The result is a fit with one draw, which `predict` accepts;
    its intervals take the hyperparameters as known.
    """
    groups = {x.tag.group for x in model.free_RVs if is_bkm_variable(x)}
    if len(groups) != 1 or (group := groups.pop()).prefix:
        raise ValueError("map_estimate takes a model from bkm.regression or bkm.classification.")
    collapsed, fixed = group.collapsed, dict(fixed or {})
    sampler = Sampler(collapsed, SamplerSettings(disabled=("orthant",)))  # sites find the mode
    names = list(sampler.problem.index.scalars)
    if invalid := [name for name, value in fixed.items() if name not in names or not value > 0]:
        raise ValueError(f"fixed takes positive values for {names}, not {invalid}.")

    with threadpool_limits(1), np.errstate(all="ignore"):
        sampler.set_values(_search_active_set(np.random.default_rng(random_seed), sampler) | fixed)
        target = sampler.build_target()
        sampler.set_values(
            _maximize_density(target.surrogate or target, sampler.state, fixed).values
        )
        state = sampler.state
        if target.approximation:
            state, _ = fit_laplace_sites(target, state, step_count=30)

    factorization, family = state.evaluation.factorization, collapsed.family
    coefficients = factorization.get_coefficient_means()[0]
    values = state.values | collapsed.linear.unstandardize_coefficients(coefficients)
    if isinstance(family, LatentFamily):
        # The latent vector whose Gaussian conditional has this mode.
        eta = factorization.compute_posterior_mean() + collapsed.mean_offset
        variance = family.build_observations(collapsed.y, {LATENT: eta}).variance[:, None]
        latent = eta + variance * family.derivatives(collapsed.y, eta, values)[0]
        values[LATENT] = latent.reshape(collapsed.latent_shape)
    values = group.complete_draw(np.random.default_rng(random_seed), values)
    recorded = convert_to_recorded(collapsed.parameters.values(), values)
    values = recorded | group.compute_deterministics(values)
    posterior = {name: np.asarray(value)[None, None] for name, value in values.items()}
    return assemble_fit(model, {"posterior": posterior})


def _search_active_set(rng: np.random.Generator, sampler: Sampler) -> Values:
    """A draw from the most visited active set: densities in other dimensions do not compare."""
    sampler.start(rng, SEARCH_LENGTH)
    visits = []
    for _ in range(SEARCH_LENGTH):
        sampler.step(rng)
        visits.append((tuple(sampler.state.hyperparameters.nonzero()[0]), sampler.state.values))
    active_sets = [active for active, _ in visits[SEARCH_LENGTH // 2 :]]
    return dict(visits)[max(active_sets, key=active_sets.count)]


def _maximize_density(target: Target, start: ChainState, fixed: Mapping[str, float]) -> ChainState:
    """Maximise over the logs of the hyperparameters that are active and not `fixed`."""
    state = target.convert(start) or start
    is_fixed = target.index.pack_subset(dict(fixed)) > 0
    indices = np.flatnonzero((state.hyperparameters > 0) & ~is_fixed)

    def evaluate_logs(logs: Array) -> ChainState | None:
        # An amplitude would otherwise follow the odds that split it.
        held = {name: state.values[name] for name in fixed}
        return target.evaluate(
            target.replace_entries(state, indices, np.exp(logs)) | held, state, True
        )

    def compute_loss(logs: Array) -> float:
        new = evaluate_logs(logs)
        return -new.log_density - new.evaluation.transport_log_ratio if new else 1e300

    if not len(indices):
        return state
    # Wide finite differences smooth over the discontinuities that a change of rank makes.
    options = {"eps": 0.02, "maxiter": 25, "ftol": 1e-6}
    initial_logs = np.log(state.hyperparameters[indices])
    best = minimize(compute_loss, initial_logs, method="L-BFGS-B", options=options)
    return evaluate_logs(best.x) or state
