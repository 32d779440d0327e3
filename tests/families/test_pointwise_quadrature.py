"""Each family's leave-one-out integral against quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bkm


def compute_poisson_pmf(y, eta):
    return stats.poisson.pmf(y, np.exp(eta))


def compute_negative_binomial_pmf(y, eta):
    return stats.nbinom.pmf(y, 3, 3 / (3 + np.exp(eta)))


@pytest.mark.parametrize(
    ("family", "outcomes", "density", "tolerance"),
    [
        (bkm.Normal(), [0.3, -2, 4], lambda y, eta: stats.norm.pdf(y, eta, 0.7), 1e-6),
        (bkm.StudentT(), [0.3, -2, 30], lambda y, eta: stats.t.pdf(y, 4, eta, 0.7), 1e-3),
        (bkm.StudentT(df=1.0), [0.3, -2, 30], lambda y, eta: stats.t.pdf(y, 1, eta, 0.7), 1e-3),
        (bkm.Probit(), [0, 1], lambda y, eta: special.ndtr((2 * y - 1) * eta), 1e-6),
        (bkm.Poisson(overdispersed=False), [0, 3, 40], compute_poisson_pmf, 5e-3),
        (bkm.Poisson(), [0, 3, 40], compute_negative_binomial_pmf, 5e-3),
        (bkm.NegativeBinomial(), [0, 3, 40], compute_negative_binomial_pmf, 5e-3),
    ],
    ids=["normal", "t4", "t1", "probit", "poisson", "overdispersed", "negative_binomial"],
)
@pytest.mark.parametrize("variance", [0.02, 0.5, 4.0])
def test_pointwise_matches_quadrature(family, outcomes, density, tolerance, variance):
    y, column = np.array(outcomes, dtype=float), np.ones((len(outcomes), 1))
    actual = family.compute_pointwise(
        y,
        0.4 * column,
        variance * column,
        {"sigma": 0.7, "dispersion": 3.0, "overdispersion": 1 / 3},
    )
    eta = np.linspace(-25, 35, 30_001)
    integrand = density(y[:, None], eta) * stats.norm.pdf(eta, 0.4, np.sqrt(variance))
    assert_allclose(actual, np.log(integrate.simpson(integrand, x=eta)), atol=tolerance)


@pytest.mark.parametrize("family", [bkm.Poisson(overdispersed=False), bkm.Poisson()])
@pytest.mark.parametrize(("mean", "sd"), [(1000, 300), (100, 10), (-100, 10), (-1000, 300)])
def test_pointwise_is_accurate_for_a_distant_cavity(family, mean, sd):
    y, column, values = np.array([3.0, 400.0]), np.ones((2, 1)), {"overdispersion": 1 / 3}
    actual = family.compute_pointwise(y, mean * column, sd**2 * column, values)
    density = compute_negative_binomial_pmf if family.overdispersed else compute_poisson_pmf
    eta = np.linspace(-25, 35, 30_001)
    integrand = density(y[:, None], eta) * stats.norm.pdf(eta, mean, sd)
    assert_allclose(actual, np.log(integrate.simpson(integrand, x=eta)), atol=0.02)


@pytest.mark.parametrize("variance", [0.02, 0.5, 4.0])
def test_softmax_pointwise_matches_quadrature(variance):
    family, mean = bkm.Softmax(), np.array([1.5, -0.5])
    nodes, weights = special.roots_hermitenorm(40)
    eta = mean + np.sqrt(variance) * np.stack(np.meshgrid(nodes, nodes), axis=-1)
    probabilities = special.softmax(eta @ family.contrasts, axis=-1)
    expected = np.einsum("i,j,ijc->c", weights, weights, probabilities) / (2 * np.pi)
    actual = family.compute_pointwise(
        np.arange(3), np.tile(mean, (3, 1)), np.full((3, 1), variance), {}
    )
    assert_allclose(actual, np.log(expected), atol=0.02)
