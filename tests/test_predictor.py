"""Predictions against the dense Gaussian process formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge

import bkm
from benchmarks.reference import ReferenceModel, select_draws
from benchmarks.reference.algebra import (
    center_covariance,
    compute_kernel_matrix,
    normalize_covariance,
    standardize_columns,
)
from bkm.predictor import Predictor, Query
from tests.reference.cases import LEVY, NORMAL, STICKS, build_collapsed_model, make_small_data

N, NEW = 16, 5
NU = np.array([0.5, 0.2])


def compute_unit_covariance(kernel, x):
    """Unit covariance over all rows, centred and scaled over the first N."""
    matrix = kernel.matrix if isinstance(kernel, bkm.Precomputed) else None
    matrix = compute_kernel_matrix(kernel, x, x, NU) if matrix is None else matrix
    return normalize_covariance(center_covariance(matrix, N), N)


@pytest.fixture(params=["rbf", "matern", "sum", "precomputed"])
def case(request):
    """A predictor, a query, and the exact mean and covariance of η at its rows."""
    rng = np.random.default_rng(4)
    X, y = make_small_data(NORMAL, N + NEW)
    y[N:], covariate = np.nan, rng.normal(1, 2, (N + NEW, 1))
    clusters = np.r_[np.arange(N) % 4, 0, 0, 3, 8, 8]
    kernel = {
        "rbf": bkm.RBF(),
        "matern": bkm.Matern(0.5),
        "sum": bkm.RBF() + bkm.Polynomial(2),
        "precomputed": bkm.RBF() + bkm.Precomputed(np.cov(rng.standard_normal((N + NEW, 40)))),
    }[request.param]
    options = {"covariates": covariate, "clusters": clusters, "kernel": kernel}
    pymc_model = bkm.regression(pd.DataFrame(X), y, family=NORMAL, scales=bkm.Fixed(NU), **options)
    model = pymc_model["intercept"].tag.group.collapsed
    amplitudes = dict(zip(model.amplitude_names, [1.3, 0.6], strict=False))
    values = {"sigma": 0.4, "cluster_sd": 0.7, "intercept": 0.3, "beta": np.array([-0.2])}

    x, parts = standardize_columns(X, X[:N]), zip(amplitudes.values(), kernel.parts, strict=True)
    prior = sum(amplitude**2 * compute_unit_covariance(part, x) for amplitude, part in parts)
    prior += 0.7**2 * (clusters[:, None] == clusters)
    linear = 0.3 - 0.2 * covariate[:, 0]
    gain = np.linalg.solve(prior[:N, :N] + 0.4**2 * np.eye(N), prior[:N, N:]).T
    rows = model.data.schema.read(pd.DataFrame(X)[N:], covariate[N:], clusters[N:])
    return (
        Predictor(model, values | amplitudes, 1e-10),
        Query(model, rows),
        linear[N:] + gain @ (y - linear)[:N],
        prior[N:, N:] - gain @ prior[:N, N:],
    )


def test_moments(case):
    predictor, query, mean, covariance = case
    actual = predictor.compute_moments(query)
    assert_allclose(actual[0][:, 0], mean, atol=1e-6)
    assert_allclose(actual[1][:, 0], covariance.diagonal(), atol=1e-6)


@pytest.mark.parametrize("kernel", [bkm.RBF(), bkm.Matern(1.5), bkm.Polynomial(2)], ids=repr)
def test_moments_of_a_rough_function_come_from_the_full_matrix(kernel):
    (X, y), nu = make_small_data(NORMAL, N + NEW, 5), np.linspace(0.1, 0.5, 5)
    pymc_model = bkm.regression(X[:N], y[:N], kernel=kernel, family=NORMAL, scales=bkm.Fixed(nu))
    model, x = pymc_model["intercept"].tag.group.collapsed, standardize_columns(X, X[:N])
    prior = center_covariance(compute_kernel_matrix(kernel, x, x, nu), N)
    prior = 1.3**2 * normalize_covariance(prior, N)
    gain = np.linalg.solve(prior[:N, :N] + 0.4**2 * np.eye(N), prior[:N, N:]).T
    predictor = Predictor(model, {"amplitude": 1.3, "sigma": 0.4, "intercept": 0.3})
    mean, variance = predictor.compute_moments(Query(model, model.data.schema.read(X[N:])))
    assert_allclose(mean[:, 0], 0.3 + gain @ (y[:N] - 0.3), atol=1e-9)
    assert_allclose(variance[:, 0], np.diag(prior[N:, N:] - gain @ prior[:N, N:]), atol=1e-9)


def test_joint_draws(case):
    predictor, query, mean, covariance = case
    rng, count = np.random.default_rng(0), 1000
    draws = np.array([predictor.draw(rng, query)[1][:, 0] for _ in range(count)])
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4 / np.sqrt(count)
    errors = (white @ white.T / count - np.eye(NEW)) / np.sqrt((1 + np.eye(NEW)) / count)
    assert np.abs(errors).max() < 4


@pytest.mark.parametrize(
    "prior",
    [bkm.GPrior(), bkm.GaussianMeasure(), bkm.DirichletProcess(data_atoms=True, **STICKS), LEVY],
    ids=lambda prior: type(prior).__name__,
)
def test_other_priors_give_their_conditional_at_the_training_rows(prior):
    X, y = make_small_data(NORMAL, N)
    reference = ReferenceModel(X, NORMAL, prior, bkm.Fixed(NU))
    draws = reference.draw_hyperparameters(np.random.default_rng(1), 1) | {
        "atom_count": np.array([3])
    }
    model, matrix = (
        build_collapsed_model(reference, y),
        reference.compute_function_covariance(draws)[0],
    )
    values = select_draws(draws, 0) | {"sigma": 0.4, "intercept": 0.3}
    mean, variance = Predictor(model, values, 1e-10).compute_moments(Query(model, model.rows))
    gain = np.linalg.solve(matrix + 0.4**2 * np.eye(N), matrix)
    assert_allclose(mean[:, 0], 0.3 + gain @ (y - 0.3), atol=1e-5)
    assert_allclose(variance[:, 0], 0.4**2 * gain.diagonal(), atol=1e-5)


def test_the_mode_is_kernel_ridge_regression():
    X, y = make_small_data(NORMAL, N + NEW)
    model = bkm.regression(
        X[:N], y[:N], kernel=bkm.RBF(), family=bkm.Normal(), scales=bkm.Fixed(NU)
    )
    fit = bkm.map_estimate(model, fixed={"amplitude": 1.3, "sigma": 0.4})
    matrix = compute_unit_covariance(bkm.RBF(), standardize_columns(X, X[:N]))
    ridge = KernelRidge((0.4 / 1.3) ** 2, kernel="precomputed")
    expected = y[:N].mean() + ridge.fit(matrix[:N, :N], y[:N] - y[:N].mean()).predict(matrix[:, :N])
    assert_allclose(bkm.predict(fit, X)["mean"], expected, atol=1e-6)
