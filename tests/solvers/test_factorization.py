"""The marginal likelihood and its conditionals against closed forms."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bkm.covariances import (
    DEFAULT_TOLERANCE,
    Accuracy,
    ClusterCovariance,
    Clusters,
    ExplicitCovariance,
)
from bkm.observations import PseudoObservations
from bkm.solvers import Factorization
from bkm.terms.linear import LinearCovariance

ROW_COUNT = 14
ACCURACY = Accuracy(DEFAULT_TOLERANCE, 1.0)


class GivenCovariance(ExplicitCovariance):
    def __init__(self, features, diagonal=0.0, matrix=None):
        self.features, self.diagonal, self.matrix = features, diagonal, matrix


@pytest.fixture(
    params=list(product(("matrix", "factor", "diagonal"), (False, True), (1, 2))), ids=str
)
def case(request):
    """A factorisation, the covariance of its η, and that of its z."""
    (kind, has_clusters, output_count), n = request.param, ROW_COUNT
    rng = np.random.default_rng(1)
    features, linear = rng.standard_normal((n, 5)), rng.standard_normal((n, 2))
    diagonal = rng.random(n) if kind == "diagonal" else 0.0
    form = GivenCovariance(features, diagonal)
    if kind == "matrix":
        form = GivenCovariance(features[:, :0], matrix=features @ features.T)
    z = rng.standard_normal((n, output_count))
    observations = PseudoObservations(z, rng.uniform(0.2, 2, n), 0.05)
    codes = rng.integers(4, size=n)
    prior = features @ features.T + linear @ linear.T + np.eye(n) * (diagonal + 0.05)
    prior += has_clusters * 0.8**2 * (codes[:, None] == codes)
    clusters = [ClusterCovariance(Clusters(codes, 4), 0.8)] if has_clusters else []
    forms = [LinearCovariance(linear), form, *clusters]
    return (
        Factorization(forms, observations, ACCURACY),
        prior,
        prior + np.diag(observations.variance),
    )


def test_log_marginal_likelihood_is_the_multivariate_normal(case):
    factorization, _, marginal = case
    expected = stats.multivariate_normal(cov=marginal).logpdf(factorization.observations.z.T)
    assert_allclose(factorization.log_marginal_likelihood, np.sum(expected), rtol=1e-11)


def test_tall_factors_give_the_same_by_blocks_of_rows(monkeypatch):
    rng, n = np.random.default_rng(2), 9000
    observations = PseudoObservations(rng.standard_normal((n, 2)), rng.uniform(0.2, 2, n))
    factor = GivenCovariance(rng.standard_normal((n, 5)), rng.random(n))

    def compute_results(is_streamed):
        forms = [LinearCovariance(np.ones((n, 1))), factor]
        factorization = Factorization(forms, observations, ACCURACY)
        assert factorization._system.is_streamed == is_streamed
        return factorization.log_marginal_likelihood, np.hstack(factorization.compute_loo_moments())

    actual = compute_results(is_streamed=True)
    monkeypatch.setattr("bkm.solvers.system.BLOCK_SIZE", n)
    expected = compute_results(is_streamed=False)
    assert_allclose(actual[0], expected[0], rtol=1e-12)
    assert_allclose(actual[1], expected[1], rtol=0, atol=1e-10)


def test_loo_moments_condition_on_the_other_rows(case):
    factorization, prior, marginal = case
    mean, variance = factorization.compute_loo_moments()
    for i in range(ROW_COUNT):
        others = np.arange(ROW_COUNT) != i
        gain = np.linalg.solve(marginal[others][:, others], prior[others, i])
        assert_allclose(mean[i], gain @ factorization.observations.z[others], atol=1e-10)
        assert_allclose(variance[i], prior[i, i] - gain @ prior[others, i], atol=1e-10)


def test_conditional_maps_white_noise_to_the_posterior(case):
    (factorization, prior, marginal), n = case, ROW_COUNT
    conditional, z = factorization.conditional, factorization.observations.z
    (size, output_count), linear = conditional.shape, factorization.forms[0].features
    zero_and_basis = np.repeat(np.eye(size + 1, size, -1)[:, :, None], output_count, axis=2)
    images = np.array([np.vstack(conditional.map_to_posterior(x)) for x in zero_and_basis])
    root = (images[1:] - images[0])[..., 0].T
    joint = np.block([[prior, linear], [linear.T, np.eye(2)]])
    gain = np.linalg.solve(marginal, joint[:n]).T
    assert_allclose(images[0], gain @ z, atol=1e-10)
    assert_allclose(factorization.compute_posterior_mean(), gain[:n] @ z, atol=1e-10)
    assert_allclose(root @ root.T, joint - gain @ joint[:n], atol=1e-7)
    assert_allclose(conditional.compute_vjp(z), root[:n].T @ z, atol=1e-10)
