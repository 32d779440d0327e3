"""Updates of the white noise ξ, at fixed hyperparameters. See `bkm.mcmc.sites`."""

from dataclasses import replace

import numpy as np

from bkm.mcmc.metropolis import compute_acceptance_probability
from bkm.mcmc.orthant import draw_seed
from bkm.mcmc.state import ChainState, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Tuning

MAX_STEP_COUNT = 12


def step_latent(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> TransitionResult:
    """Split HMC on N(ξ | 0, I) · r(T(ξ)): exact rotations for the normal, and kicks by ∇ log r.

    The trajectory is about a quarter turn, which would give an independent draw if r were flat.
    """
    approximation, values = target.approximation, state.values
    assert approximation
    factorization, step_size = state.evaluation.factorization, tuning.step_sizes["latent"]
    conditional, observations = factorization.conditional, factorization.row_observations
    step_count = min(round(np.pi / 2 / step_size), MAX_STEP_COUNT)
    angle = step_size * rng.uniform(0.7, 1.2)
    white, momentum = state.white_noise, rng.standard_normal(state.white_noise.shape)
    initial_energy = 0.5 * (np.vdot(white, white) + np.vdot(momentum, momentum))
    # Half rotations at both ends, so that no gradient is needed there.
    for step in range(step_count + 1):
        rotation = angle / 2 if step in (0, step_count) else angle
        cos, sin = np.cos(rotation), np.sin(rotation)
        white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
        eta, _ = conditional.map_to_posterior(white)
        if step < step_count:
            site_gradient = (observations.z - eta) / observations.variance[:, None]
            gradient = approximation.likelihood.compute_gradient(eta, values) - site_gradient
            momentum += angle * conditional.compute_vjp(gradient)
    correction = approximation.compute_log_ratio(eta, values)
    energy = 0.5 * (np.vdot(white, white) + np.vdot(momentum, momentum))
    log_ratio = correction - state.log_likelihood_correction + initial_energy - energy
    probability = compute_acceptance_probability(log_ratio)
    if rng.random() < probability:
        state = replace(
            state, white_noise=white, log_likelihood_correction=correction, surrogate_state=None
        )
    return state, TransitionInfo.for_proposal("latent", probability)


def step_particles(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> TransitionResult:
    """Propose a fresh seed for the particles of `bkm.mcmc.orthant`."""
    proposed = target.reuse(state.evaluation, replace(state, white_noise=draw_seed(rng)))
    log_ratio = proposed.log_density - state.log_density if proposed else -np.inf
    probability = compute_acceptance_probability(log_ratio)
    state = proposed if proposed and rng.random() < probability else state
    return state, TransitionInfo.for_proposal("particles", probability)
