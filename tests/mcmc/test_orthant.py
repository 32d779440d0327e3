"""The probit marginal likelihood as an orthant probability, against independent integrals."""

from unittest.mock import patch

import numpy as np
import pytest
from scipy import stats

from bkm.linalg.orthant import OrthantSampler, OrthantSites, filter_constraints
from bkm.mcmc import orthant
from tests.reference.drift import DriftCase, measure_drifts
from tests.reference.drift_cases import MODELS
from tests.reference.faults import always_accept, patch_result
from tests.reference.monte_carlo import MAX_Z_SCORE


def make_gaussian(size, seed=0):
    rng = np.random.default_rng(seed)
    loadings = 2 * rng.normal(size=(size, 3)) + 1
    return 0.5 * rng.normal(size=size), loadings @ loadings.T + np.eye(size)


@pytest.mark.parametrize("has_poor_sites", [False, True])
def test_weighted_particles_match_rejection_sampling(has_poor_sites):
    (mean, covariance), rng = make_gaussian(6), np.random.default_rng(1)
    proposals = rng.multivariate_normal(mean, covariance, 600_000)
    expected = (proposals > 0).all(axis=1) * np.vstack([np.ones(len(proposals)), proposals.T])
    _, sites = filter_constraints(mean, covariance)
    if has_poor_sites:
        sites = OrthantSites(sites.centre - 1, 4 * sites.variance)
    z, log_weights = OrthantSampler(mean, covariance, sites).draw_particles(rng, 40_000)
    actual = np.exp(log_weights) * np.vstack([np.ones(len(log_weights)), z])
    assert (z > 0).all()
    assert abs(stats.ttest_ind(actual, expected, axis=1, equal_var=False)[0]).max() < MAX_Z_SCORE


def test_the_approximation_spans_several_panels_and_is_exact_for_independent_entries():
    mean, variance = np.linspace(-40, 40, 101), np.linspace(1, 2, 101)
    log_probability, _ = filter_constraints(mean, np.diag(variance))
    assert log_probability == pytest.approx(stats.norm.logcdf(mean / variance**0.5).sum())


def test_the_approximation_is_near_the_probability_of_equally_correlated_entries():
    """With correlation ½ and mean 0, n entries are all positive with probability 1 / (n + 1)."""
    mean, covariance = np.zeros(99), 1 + np.eye(99)
    log_probability, sites = filter_constraints(mean, covariance)
    assert log_probability == pytest.approx(-np.log(100), abs=0.5)
    sampler = OrthantSampler(mean, covariance, sites)
    weights = np.exp(sampler.draw_particles(np.random.default_rng(0), 4000)[1])
    assert abs(stats.ttest_1samp(weights, 0.01)[0]) < MAX_Z_SCORE


@pytest.mark.parametrize(
    ("transition", "deciding_module"),
    [("delayed:pcn+add_delete", "delayed_acceptance"), ("particles", "latent")],
)
def test_the_chain_is_exact_under_a_poor_approximation_and_one_particle(
    transition, deciding_module
):
    def distort_sites(result, mean, covariance):
        log_probability, sites = result
        log_probability += 0.7 * np.log(covariance.trace())
        return log_probability, OrthantSites(sites.centre, 3 * sites.variance)

    case = DriftCase("orthant", transition, 700, 3, always_accept(deciding_module))
    with (
        patch_result(orthant, "filter_constraints", distort_sites),
        patch.object(orthant, "PARTICLE_COUNT", 1),
    ):
        *_, drift = measure_drifts(case, MODELS[case.model])
        assert drift < MAX_Z_SCORE
        with case.fault():
            assert any(drift > MAX_Z_SCORE for drift in measure_drifts(case, MODELS[case.model]))
