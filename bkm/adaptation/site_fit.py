"""Fitting Gaussian sites to a non-Gaussian likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from bkm.arrays import Array, Values
from bkm.mcmc.sites import SiteApproximation, Sites
from bkm.mcmc.state import ChainState
from bkm.mcmc.target import Target
from bkm.records import Record

MAX_LOG_RATE_OFFSET = 20.0
"""Of a site's peak above η. An event at a low rate has a nearly linear log-likelihood, whose
quadratic expansion peaks so high and far that the amplitude would run away to reach it."""


@dataclass(frozen=True)
class SiteAverage(Record):
    """The mean over `count` draws of η and of the likelihood's derivatives there."""

    sites: Sites
    count: int


def fit_laplace_sites(
    target: Target, state: ChainState, step_count: int
) -> tuple[ChainState, Sites]:
    """Sites nearer the Laplace approximation, and the state under them with no correction."""
    assert target.approximation
    approximation = target.approximation
    for _ in range(step_count):
        approximation = replace(approximation, sites=_step_newton(approximation, state))
        gaussian = Target(target.model, target.index, target.solver, approximation)
        state = gaussian.initialize_state(state.values, state.white_noise, state.queue)
    return state, approximation.sites


def _step_newton(approximation: SiteApproximation, state: ChainState) -> Sites:
    """Sites one damped Newton step nearer the Laplace approximation."""
    likelihood, eta, values = approximation.likelihood, approximation.sites.eta, state.values
    step = state.evaluation.factorization.compute_posterior_mean() - eta
    log_likelihood = likelihood.compute_log_density(eta, values)
    threshold = log_likelihood - 10 - 0.1 * abs(log_likelihood)
    for _ in range(30):
        if likelihood.compute_log_density(eta + step, values) > threshold:
            break
        step /= 2
    gradient, curvature = likelihood.compute_derivatives(eta + step, values)
    if approximation.model.family.kind in ("count", "time"):
        curvature = np.maximum(curvature, gradient[:, 0] / MAX_LOG_RATE_OFFSET)
    return Sites(eta + step, gradient, curvature)


def recenter_sites(approximation: SiteApproximation, state: ChainState) -> tuple[Sites, Array]:
    """Sites for a likelihood that other step methods have changed, and the ξ that keeps η as it is.

    Raising z by δ adds Cov(η)·w δ to η's mean, and taking T'(w δ) from ξ removes just that.
    """
    gradient = approximation.likelihood.compute_gradient(approximation.sites.eta, state.values)
    conditional = state.evaluation.factorization.conditional
    white_noise = state.white_noise - conditional.compute_vjp(
        gradient - approximation.sites.gradient
    )
    return replace(approximation.sites, gradient=gradient), white_noise


def find_exact_sites(approximation: SiteApproximation, values: Values) -> Sites | None:
    """Sites equal to the likelihood, if its curvature is the same at two points far apart.

    A poor guess slows the chain, as any poor sites do, and does not change what it samples.
    """
    likelihood, eta = approximation.likelihood, approximation.sites.eta
    gradient, curvature = likelihood.compute_derivatives(eta, values)
    if not (curvature >= 0).all() or not curvature.any():
        return None
    _, shifted = likelihood.compute_derivatives(eta + curvature.mean() ** -0.5, values)
    is_quadratic = np.allclose(curvature, shifted, rtol=1e-5, atol=0)
    return Sites(eta, gradient, curvature) if is_quadratic else None


def transfer_state(
    rng: np.random.Generator, target: Target, state: ChainState
) -> ChainState | None:
    """The same η under `target`, whose sites differ. None if rounding error changes η.

    ξ is converted to the prior's white noise, which the sites do not affect, and drawn given that.
    """
    assert target.approximation
    evaluation, values = state.evaluation, state.values
    before = evaluation.factorization.conditional
    factorization = target.model.replace_observations(
        evaluation.factorization, target.approximation.build_observations(values), values
    )
    after = factorization.conditional
    after.root = before.root  # it depends on the covariances alone
    white_noise = after.draw_centered(rng, before.convert_to_noncentered(state.white_noise))
    eta, new_eta = (
        before.map_to_posterior(state.white_noise)[0],
        after.map_to_posterior(white_noise)[0],
    )
    if not np.abs(new_eta - eta).max() <= 1e-6 * np.abs(eta).max():
        return None
    evaluation = replace(evaluation, factorization=factorization)
    return target.reuse(evaluation, replace(state, white_noise=white_noise))


def update_average(
    average: SiteAverage | None, approximation: SiteApproximation, eta: Array, values: Values
) -> SiteAverage:
    """Add the draw η, in the units of the sites in use."""
    gradient, curvature = approximation.likelihood.compute_derivatives(eta, values)
    draw = replace(approximation.sites, eta=eta, gradient=gradient, curvature=curvature)
    draw = _scale_sites(draw, 1 / approximation.compute_scale(values))
    if average is None:
        return SiteAverage(draw, 1)
    mean, count = average.sites, average.count + 1
    updated = replace(
        mean,
        eta=mean.eta + (draw.eta - mean.eta) / count,
        gradient=mean.gradient + (draw.gradient - mean.gradient) / count,
        curvature=mean.curvature + (draw.curvature - mean.curvature) / count,
    )
    return SiteAverage(updated, count)


def fit_scaling(sds: Array, norms: Array) -> tuple[float, float]:
    """`reference_sd` and `exponent` for sites, from draws of η's prior sd and of its norm."""
    log_sds, log_ratios = np.log(sds), np.log(norms / sds)
    centred = log_sds - log_sds.mean()
    # A regression of log norm on log sd, shrunk toward 1 while the draws say little.
    slope = centred @ log_ratios / (centred @ centred + 10 * log_ratios.var() + 1e-9)
    exponent = 1 + min(float(slope), 0)
    # Slight scaling costs more mixing than it brings.
    return float(np.exp(log_sds.mean())), exponent if exponent * log_sds.mean() > 0.9 else 0.0


def set_scaling(sites: Sites, reference_sd: float, exponent: float) -> Sites:
    """Sites with this scaling, which agree with the given ones at `reference_sd`."""
    scaled = _scale_sites(sites, (reference_sd / sites.reference_sd) ** sites.exponent)
    return replace(scaled, reference_sd=reference_sd, exponent=exponent)


def _scale_sites(sites: Sites, factor: float) -> Sites:
    """The same sites, for η times this factor."""
    gradient, curvature = sites.gradient / factor, sites.curvature / factor**2
    return replace(sites, eta=sites.eta * factor, gradient=gradient, curvature=curvature)
