"""The PyMC model's logp and dlogp, which `pm.sample` never compares with the sampled density."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bkm
from benchmarks.reference import ReferenceModel, select_draws
from benchmarks.reference.noise import compute_weights
from bkm.mcmc.hyperparameters import HyperparameterIndex
from bkm.pymc_model.simulation import draw_marginal
from tests.reference.cases import (
    MIXTURE,
    NORMAL,
    ONE_CHAIN,
    OVERDISPERSED,
    POISSON,
    build_collapsed_model,
    build_default_reference,
    build_skewed_noise,
    make_linear_terms,
    make_small_data,
    make_unlabelled_rows,
)
from tests.reference.engine import ACCURATE_SOLVER, compute_log_marginal_likelihood
from tests.reference.monte_carlo import MAX_Z_SCORE

ROW_COUNT = 15
LINEAR_TERMS = make_linear_terms(ROW_COUNT)


@pytest.mark.parametrize("is_default", [False, True], ids=["plain", "default"])
def test_dlogp_matches_finite_differences(is_default):
    X, y = make_small_data(NORMAL, ROW_COUNT, 3)
    options = {"scales": bkm.PerVariable(), "covariates": LINEAR_TERMS["covariates"]}
    if is_default:
        X[:, 0] = np.exp(3 * X[:, 0])
        # The basis is truncated by the tolerance, which would make the differences noisy.
        options |= {"solver": ACCURATE_SOLVER}
    else:
        options |= {"kernel": bkm.RBF(), "family": bkm.Normal()}
    model = bkm.regression(X, y, **options)
    names = ["nu", "amplitude", "sigma", "intercept", "beta"]
    logp = model.compile_logp(mode="FAST_COMPILE")
    dlogp = model.compile_dlogp([model[name] for name in names], mode="FAST_COMPILE")
    rng, point = np.random.default_rng(0), model.initial_point()
    if is_default:
        noise = build_skewed_noise(ROW_COUNT)
        point |= {n: np.array(x, dtype=point[n].dtype) for n, x in noise.items() if n != "sigma"}
    keys = [model.rvs_to_values[model[name]].name for name in names]
    point |= {key: point[key] + rng.normal(0, 0.3, point[key].shape) for key in keys}
    differences = [
        (logp(point | {key: point[key] + step}) - logp(point | {key: point[key] - step})) / 2e-5
        for key in keys
        for step in 1e-5 * np.eye(point[key].size).reshape(-1, *point[key].shape)
    ]
    assert_allclose(dlogp(point), differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("family", [NORMAL, POISSON], ids=["normal", "poisson"])
def test_logp_is_the_sampled_density_times_what_it_integrates_out(family):
    X, y = make_small_data(family, ROW_COUNT, 4)
    scales = bkm.SpikeSlab(list("aabc"), ["x4"], 2.0, 0.3, (1.5, 2.0), background=True)
    reference = ReferenceModel(X, family, scales=scales, kernel=bkm.Matern(0.5), **LINEAR_TERMS)
    model, pymc_model = build_collapsed_model(reference, y), reference.build_pymc_model(y)
    rng, index = np.random.default_rng(0), HyperparameterIndex(model.parameters.values())
    logp = pymc_model.compile_logp(mode="FAST_COMPILE")
    draws, differences = reference.draw_joint(rng, 12), []
    for i in range(12):
        values, draw = select_draws(draws, i), select_draws(draws, [i])
        values |= {"intercept": values["intercept"][0], "beta": values["beta"][:, 0]}
        values |= {"latent": values["eta"][:, 0], "slab_rate": rng.gamma(3)}
        values["inclusion_rate"] = rng.random()
        nu, k, vector = values["nu"], np.count_nonzero(values["nu"]), index.pack(values)
        sampled = compute_log_marginal_likelihood(model, values, model.solver)
        sampled += index.compute_log_prior(vector) - np.log(vector[vector > 0]).sum()

        if family is NORMAL:
            z, log_likelihood, marginal = y, 0, reference.compute_marginal_covariance(draw)[0]
        else:
            z = values["latent"]
            log_likelihood = reference.build_outcome_distribution(draw).logpmf(y).sum()
            marginal = reference.compute_predictor_covariance(draw)[0]
            marginal += family.nugget * np.eye(ROW_COUNT)
        basis = reference.coefficient_sd * reference.design_matrix
        gain = np.linalg.solve(marginal, basis).T
        linear = stats.multivariate_normal(gain @ (z - family.centre), np.eye(3) - gain @ basis)
        integrated = (
            linear.logpdf(model.linear.standardize_coefficients(values)[:, 0])
            + stats.gamma.logpdf(values["slab_rate"], 2 * k + 1, scale=1 / (0.3 + 2 * nu.sum()))
            + stats.beta.logpdf(values["inclusion_rate"], 1.5 + (k - 1), 2 + 2 - (k - 1))
            + log_likelihood
        )
        point = {x.name: np.array(values[x.name], dtype=x.dtype) for x in pymc_model.value_vars}
        differences.append(logp(point) - sampled - integrated)
    assert np.ptp(differences) < 1e-3


def compute_family_log_prior(values):
    """The prior density of the family's parameters that are no hyperparameters."""

    def compute_switched(value, median, spread):
        return stats.fisk.logpdf(value, 1 / spread, scale=median) if value else 0.0

    if "overdispersion" in values:
        return compute_switched(values["overdispersion"], 0.2, 1)
    return (
        compute_switched(values["tail_spread"], 0.55, 0.25)
        + stats.norm.logpdf(values["noise_skew"], 0, 1.5)
        + np.log(compute_weights(ROW_COUNT)[values["noise_component"]]).sum()
        + np.log(np.where(values["noise_feature"], 0.15 / 8, 0.85)).sum()
        + stats.norm.logpdf(values["noise_slope"], 0, 0.5).sum()
    )


@pytest.mark.parametrize("family", [MIXTURE, OVERDISPERSED], ids=["mixture", "overdispersed"])
def test_logp_of_the_default_model_is_the_sampled_density(family):
    scales = bkm.SpikeSlab(slab_scale=0.3, inclusion_prior=(1.5, 2.0), slab_tail=2.0)
    options = {"scales": scales, "unlabelled": make_unlabelled_rows(2)}
    reference, y = build_default_reference(family, ROW_COUNT, **options)
    model, pymc_model = build_collapsed_model(reference, y), reference.build_pymc_model(y)
    rng, index = np.random.default_rng(0), HyperparameterIndex(model.parameters.values())
    logp = pymc_model.compile_logp(mode="FAST_COMPILE")
    draws, differences = reference.draw_joint(rng, 12), []
    for i in range(12):
        values, draw = select_draws(draws, i), select_draws(draws, [i])
        values |= {"intercept": values["intercept"][0], "beta": values["beta"][:, 0]}
        values["latent"], vector = values["eta"][:, 0], index.pack_subset(values)
        expected = compute_log_marginal_likelihood(model, values, model.solver)
        expected += index.compute_log_prior(index.pack(values)) - np.log(vector[vector > 0]).sum()
        expected += compute_family_log_prior(values)
        if family is OVERDISPERSED:
            expected += reference.build_outcome_distribution(draw).logpmf(y).sum()

        # The sampler integrates out the linear coefficients and both slabs' parents.
        basis, rest = model.linear.design_matrix, model.condition_on_draw(values).factorization
        mean = model.evaluate(values).factorization.get_coefficient_means()[0][:, 0]
        precision = np.eye(3) + basis.T @ rest.solve(basis)
        linear = stats.multivariate_normal(mean, stats.Covariance.from_precision(precision))
        expected += linear.logpdf(model.linear.standardize_coefficients(values)[:, 0])
        for prefix, tail, slab_scale, (a, b) in ("", 2, 0.3, (1.5, 2)), ("curve_", 1, 0.05, (1, 3)):
            nu, shape = values[prefix + "nu"], scales.slab_shape
            k, rate, inclusion_rate = np.count_nonzero(nu), rng.gamma(3), rng.random()
            values |= {prefix + "slab_rate": rate, prefix + "inclusion_rate": inclusion_rate}
            expected += stats.gamma.logpdf(
                rate, shape * k + tail, 0, 1 / (slab_scale + shape * nu.sum())
            )
            expected += stats.beta.logpdf(inclusion_rate, a + k, b + 2 - k)
        point = {x.name: np.array(values[x.name], dtype=x.dtype) for x in pymc_model.value_vars}
        if expected > -1e9:  # beyond, rounding error alone nears the tolerance
            differences.append(logp(point) - expected)
    assert len(differences) > 9 and np.ptp(differences) < 1e-3


def test_prior_outcomes_have_the_mean_and_variance_of_the_density():
    reference, y = build_default_reference(MIXTURE, ROW_COUNT)
    draws = reference.draw_hyperparameters(np.random.default_rng(0), 1)
    draws |= {name: np.array([x]) for name, x in build_skewed_noise(ROW_COUNT).items()}
    draws |= {"amplitude": np.array([0.3]), "nu": np.ones((1, 2)), "curve_nu": np.full((1, 2), 0.1)}
    values = select_draws(draws, 0) | {"intercept": MIXTURE.centre, "beta": np.zeros(2)}
    model, rng, count = build_collapsed_model(reference, y), np.random.default_rng(1), 400
    outcomes = np.array([draw_marginal(rng, model, values) for _ in range(count)])
    linear = reference.coefficient_sd**2 * (reference.design_matrix**2).sum(axis=1)
    variance = reference.compute_marginal_covariance(draws)[0].diagonal() - linear
    scores = (outcomes - reference.compute_marginal_mean(draws)) / np.sqrt(variance)
    assert np.abs(scores.mean(axis=0)).max() < MAX_Z_SCORE / np.sqrt(count)
    assert np.abs(scores.var(axis=0) - 1).max() < MAX_Z_SCORE * np.sqrt(2 / count)


@pytest.mark.parametrize("family", [MIXTURE, OVERDISPERSED], ids=["mixture", "overdispersed"])
def test_the_default_model_has_prior_and_posterior_predictive_draws(family):
    reference, y = build_default_reference(family, ROW_COUNT, unlabelled=make_unlabelled_rows(2))
    options = {"random_seed": 1, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    with reference.build_pymc_model(y) as model:
        prior = pm.sample_prior_predictive(20, **options)["prior_predictive"]["y"]
        fit = bkm.sample(model, 10, tune=20, random_seed=1, **ONE_CHAIN)
        posterior = pm.sample_posterior_predictive(fit, progressbar=False, **options)
    for outcomes, count in (prior, 20), (posterior["posterior_predictive"]["y"], 10):
        assert outcomes.shape == (1, count, ROW_COUNT)
        assert np.isfinite(outcomes).all() and outcomes.std("draw").max() > 0
