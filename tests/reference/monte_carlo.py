"""Reference posteriors by importance sampling, and comparisons in Monte Carlo standard errors."""

import arviz as az
import numpy as np
from scipy import special

from benchmarks.reference.algebra import compute_normal_log_density

MAX_Z_SCORE = 4.0
"""A correct result exceeds it once in 16,000 comparisons."""


def draw_weighted_prior(reference, y, count, seed=0):
    """Prior draws and their log weights. A continuous outcome has η integrated out."""
    rng = np.random.default_rng(seed)
    if reference.family.kind == "real":
        draws = reference.draw_hyperparameters(rng, count)
        marginal = reference.compute_marginal_covariance(draws)
        return draws, compute_normal_log_density(
            y - reference.compute_marginal_mean(draws), marginal
        )
    draws = reference.draw_joint(rng, count)
    return draws, reference.build_outcome_distribution(draws).logpmf(y).sum(axis=1)


def estimate_weighted_mean(values, log_weights):
    """An importance sampling estimate and its standard error."""
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


def estimate_chain_mean(values):
    """A chain's mean and its standard error."""
    values = np.asarray(values, dtype=float)
    return values.mean(), values.std() / np.sqrt(az.ess(values[None], method="mean"))


def compute_z_score(first, second):
    """The difference of two (estimate, standard error) pairs, in standard errors."""
    return float((first[0] - second[0]) / np.hypot(first[1], second[1]))


def assert_agreement(z_scores):
    print({name: round(z, 1) for name, z in z_scores.items()})
    assert all(abs(z) < MAX_Z_SCORE for z in z_scores.values()), z_scores


def get_draws(fit):
    """The first chain's draws, by name."""
    return {name: x.values[0] for name, x in fit["posterior"].data_vars.items()}
