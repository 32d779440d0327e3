"""PyMC distributions, as the sampler evaluates them and as the model declares them again."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from bkm.parameters import Parameter
from bkm.pymc_model.variables import declare_parameter
from bkm.spec import from_json, to_json
from bkm.user_prior import SCIPY_EQUIVALENTS, read_user_prior

DISTRIBUTIONS = [
    pm.Beta.dist(3, 4),
    pm.Exponential.dist(4),
    pm.Gamma.dist(mu=2, sigma=0.5),
    pm.HalfCauchy.dist(2),
    pm.HalfNormal.dist(50),
    pm.HalfStudentT.dist(nu=3, sigma=2),
    pm.InverseGamma.dist(3, 4),
    pm.LogNormal.dist(1, 0.5),
    pm.Pareto.dist(3, 4),
    pm.Triangular.dist(1, 4, 2),
    pm.Uniform.dist(1, 3),
    pm.Wald.dist(mu=3, lam=4),
    pm.Weibull.dist(3, 4),
    pm.TruncatedNormal.dist(1, 2, lower=0),
    pm.Truncated.dist(pm.Cauchy.dist(1, 2), 0.5, 4),
    pm.Truncated.dist(pm.Laplace.dist(1, 2), lower=0),
    pm.Truncated.dist(pm.Logistic.dist(1, 2), lower=0),
    pm.Truncated.dist(pm.StudentT.dist(3, mu=1, sigma=2), lower=0),
]


def test_every_supported_distribution_is_tested():
    assert {read_user_prior(x, "prior").name for x in DISTRIBUTIONS} == set(SCIPY_EQUIVALENTS)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS, ids=lambda x: read_user_prior(x, "").name)
def test_density_and_quantiles_are_those_of_pymc(distribution):
    prior = from_json(to_json(read_user_prior(distribution, "prior")))
    x = prior.compute_quantile(np.array([0.1, 0.45, 0.9]))
    expected = pm.logp(distribution, x).eval(mode="FAST_COMPILE")
    assert_allclose(prior.compute_log_density(np.log(x)) - np.log(x), expected, atol=1e-6)
    mass = integrate.fixed_quad(lambda t: np.exp(prior.compute_log_density(t)), *np.log(x[1:]))[0]
    assert mass == pytest.approx(0.45, abs=1e-3)
    with pm.Model():
        declared = declare_parameter("x", Parameter("x", prior), {})
    assert_allclose(pm.logp(declared, x).eval(mode="FAST_COMPILE"), expected, atol=1e-6)


def test_gradient_matches_the_formula():
    prior = read_user_prior(pm.Gamma.dist(3, 2), "prior")
    assert prior.compute_gradient(0.7) == pytest.approx(3 - 2 * np.exp(0.7), abs=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Poisson.dist(3), "must be one of PyMC's"),
        (lambda: 2 * pm.HalfNormal.dist(3), "must be one of PyMC's"),
        (lambda: pm.HalfNormal.dist([1, 2]), "scalar"),
        (lambda: pm.HalfNormal.dist(pm.Exponential.dist(1)), "must be numbers"),
        (lambda: pm.HalfNormal.dist(-1), "not a valid"),
        (lambda: pm.HalfNormal("named"), "model variable 'named'"),
        (lambda: 3.0, "must be a distribution"),
    ],
)
def test_unsupported_priors_are_refused(build, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        read_user_prior(build(), "prior")
