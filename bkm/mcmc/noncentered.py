"""Interweaving: transitions in the prior's white noise u, with η = map_to_prior(u).

They serve posteriors that no Gaussian resembles. With few or separable labels the data fix η's
signs but not its size, and the sites misjudge other amplitudes and other active sets. Given u the
target is prior × likelihood, in which the sites play no part.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bkm.arrays import Array
from bkm.mcmc.add_delete import propose_add_delete
from bkm.mcmc.continuous import propose_pcn
from bkm.mcmc.metropolis import MetropolisHastings, compute_acceptance_probability
from bkm.mcmc.sites import Likelihood
from bkm.mcmc.state import ChainState, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Tuning
from bkm.model import ModelEvaluation


@dataclass(frozen=True)
class NoncenteredUpdate:
    """Convert ξ to u, rescale η, take `slice_count` slice steps, and draw ξ given u.

    Where there are slice steps and the outcome is a class, the hyperparameters also move at
    fixed u. Both need a likelihood that is weak beside the prior.
    """

    slice_count: int

    def __call__(
        self, rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
    ) -> TransitionResult:
        approximation = target.approximation
        assert approximation
        likelihood = approximation.likelihood
        noncentered = replace(target, compute_correction=partial(_replace_sites, likelihood))
        u = state.evaluation.factorization.conditional.convert_to_noncentered(state.white_noise)
        moved = noncentered.reuse(state.evaluation, replace(state, white_noise=u))
        if moved is None:
            return state, TransitionInfo.for_proposal("noncentered", 0.0)
        moved, probability = _rescale_predictor(
            rng, noncentered, moved, tuning.step_sizes["noncentered"]
        )
        if self.slice_count and target.model.family.kind == "class":
            propose = propose_add_delete if target.index.group_count else propose_pcn
            moved, _ = MetropolisHastings("", propose)(rng, noncentered, moved, tuning)
        for _ in range(self.slice_count):
            moved = _step_elliptical_slice(rng, likelihood, moved)

        conditional = moved.evaluation.factorization.conditional
        white = conditional.draw_centered(rng, moved.white_noise)
        eta, _ = conditional.map_to_posterior(white)
        # When the model misfits grossly, u is huge, and rounding error spoils the conversion to ξ.
        if not np.allclose(eta, conditional.map_to_prior(moved.white_noise), rtol=1e-3, atol=1e-3):
            return state, TransitionInfo.for_proposal("noncentered", 0.0)
        correction = approximation.compute_log_ratio(eta, moved.values)
        state = replace(moved, white_noise=white, log_likelihood_correction=correction)
        return state, TransitionInfo.for_proposal("noncentered", probability)


def _replace_sites(likelihood: Likelihood, evaluation: ModelEvaluation, u: Array) -> float:
    """The correction that turns the sites' marginal likelihood into the likelihood of η(u)."""
    factorization = evaluation.factorization
    eta = factorization.conditional.map_to_prior(u)
    log_likelihood = likelihood.compute_log_density(eta, evaluation.values)
    return log_likelihood - factorization.log_marginal_likelihood


def _rescale_predictor(
    rng: np.random.Generator, target: Target, state: ChainState, step_size: float
) -> tuple[ChainState, float]:
    """Multiply the amplitudes and the linear coefficients b by one log-normal factor, and so η.

    The ratio gains b's normal prior and the Jacobian factor^size(b).
    """
    rows, u = state.evaluation.factorization.conditional.fixed_rows, state.white_noise.copy()
    log_factor, before = rng.normal(0, step_size), state.white_noise[rows]
    u[rows] = after = before * np.exp(log_factor)
    changed = {n: state.values[n] * np.exp(log_factor) for n in target.model.amplitude_names}
    if not (proposed := target.evaluate(changed, replace(state, white_noise=u))):
        return state, 0.0
    log_ratio = before.size * log_factor - 0.5 * float(np.vdot(after + before, after - before))
    probability = compute_acceptance_probability(
        proposed.log_density - state.log_density + log_ratio
    )
    return proposed if rng.random() < probability else state, probability


def _step_elliptical_slice(
    rng: np.random.Generator, likelihood: Likelihood, state: ChainState
) -> ChainState:
    """Elliptical slice sampling of u under its prior N(0, I)."""
    conditional, u = state.evaluation.factorization.conditional, state.white_noise
    auxiliary = rng.standard_normal(u.shape)
    threshold = state.log_marginal_likelihood + state.log_likelihood_correction - rng.exponential()
    eta, auxiliary_eta = conditional.map_to_prior(u), conditional.map_to_prior(auxiliary)
    angle = rng.uniform(0, 2 * np.pi)
    lower, upper = angle - 2 * np.pi, angle
    while upper - lower > 1e-9:
        cos, sin = np.cos(angle), np.sin(angle)
        log_likelihood = likelihood.compute_log_density(
            cos * eta + sin * auxiliary_eta, state.values
        )
        if log_likelihood > threshold:
            correction = log_likelihood - state.log_marginal_likelihood
            white = cos * u + sin * auxiliary
            return replace(state, white_noise=white, log_likelihood_correction=correction)
        lower, upper = (angle, upper) if angle < 0 else (lower, angle)
        angle = rng.uniform(lower, upper)
    return state
