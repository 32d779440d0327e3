"""Debiased effects against a dense Gaussian computation, and against unpenalised regression."""

import inspect

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import bkm
from bkm.posterior.debiasing import Debiaser
from bkm.posterior.draws import open_fit
from bkm.posterior.profile_responses import ProfileQuery
from bkm.solvers import DenseSolver
from tests.reference.cases import ONE_CHAIN

STATISTICS = ["mean", "sd", "lower", "upper"]
NO_KERNEL = {"kernel": bkm.RBF(), "scales": bkm.Fixed(0.0)}
"""f is 0, as when selection leaves every variable out."""


class ConstantNoise:
    """A generator whose normal variates are `value` at row `index`, and otherwise 0."""

    def __init__(self, index, value):
        self.index, self.value = index, value

    def standard_normal(self, shape):
        return self.value * (np.arange(shape[0]) == self.index)[:, None] * np.ones(shape)


def sample_model(model, draws=30, tune=20):
    return bkm.sample(model, draws, tune=tune, random_seed=1, **ONE_CHAIN)


@pytest.mark.parametrize(("column_count", "moved_count"), [(3, 1), (19, 19), (60, 60), (60, 45)])
def test_shift_matches_a_dense_model_with_the_linear_term(column_count, moved_count):
    rng, n = np.random.default_rng(0), 20
    x, age, clusters = rng.normal(size=(n, column_count)), rng.normal(size=n), np.arange(n) % 4
    y, nu = np.sin(x[:, 0]) + age + rng.normal(size=n), 0.5 / column_count
    options = {"kernel": bkm.RBF(), "scales": bkm.Fixed(nu), "solver": DenseSolver()}
    model = bkm.regression(x, y, family="normal", covariates=age, clusters=clusters, **options)
    (fit,) = open_fit(sample_model(model, 1, 0))
    values, unit = fit.get_values(0, 0), fit.model.family.unit
    profiles = np.zeros((2, column_count))
    profiles[:, :moved_count] = rng.normal(size=(2, moved_count))

    u = fit.model.data.schema.variables.standardise(np.vstack([x, profiles]))
    centring = np.eye(n + 2) - np.r_[np.ones(n), 0, 0] / n
    kernel = centring @ np.exp(-nu * ((u[:, None] - u) ** 2).sum(axis=2)) @ centring.T
    kernel *= values["amplitude"] ** 2 / kernel.diagonal()[:n].mean()
    design = fit.model.linear.design_matrix
    rest = design @ design.T + values["cluster_sd"] ** 2 * (clusters[:, None] == clusters)
    rest += values["sigma"] ** 2 * np.eye(n)
    linear = (2 * unit) ** 2 / max(1, moved_count / 4) * u[:, :moved_count] @ u[:, :moved_count].T
    sigmoids = unit * np.tanh(2 * u[:, : min(moved_count, 10)])
    linear += sigmoids @ sigmoids.T

    def compute_contrast_moments(prior):
        cross, weights = prior[n, :n] - prior[n + 1, :n], np.array([1, -1])
        solved = np.linalg.solve(prior[:n, :n] + rest, cross)
        return np.array(
            [solved @ (y - y.mean()), weights @ prior[n:, n:] @ weights - solved @ cross]
        )

    query = ProfileQuery(fit.model, profiles, np.zeros(0, int))
    debiaser = Debiaser(fit, profiles, np.zeros(2), query.build_moved_inputs())

    def compute_shift(index, value):
        ((shift, _),) = debiaser.draw_shifts(ConstantNoise(index, value), values)
        return shift[0, 0] - shift[1, 0]

    mean = compute_shift(0, 0)
    variance = sum((compute_shift(k, 1) - mean) ** 2 for k in range(min(moved_count, n + 2) + 10))
    expected = compute_contrast_moments(kernel + linear) - compute_contrast_moments(kernel)
    np.testing.assert_allclose([mean, variance], expected, rtol=1e-6)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(150, 2)), columns=["a", "b"])
    age = pd.DataFrame({"age": 0.7 * X["a"] + rng.normal(size=150)})
    eta = 0.2 * X["a"] + 0.3 * age["age"]
    outcomes = {"real": eta + rng.normal(size=150), "count": rng.poisson(np.exp(eta))}
    return X, age, outcomes | {"class": (outcomes["real"] > 0).astype(int)}


@pytest.fixture(scope="module")
def fit(data):
    X, age, outcomes = data
    model = bkm.regression(X, outcomes["real"], family="normal", covariates=age, **NO_KERNEL)
    return sample_model(model, 400)


def assert_matches_regression(row, estimate, standard_error):
    """The tolerances are four Monte Carlo errors of 400 draws."""
    assert row["mean"] == pytest.approx(estimate, abs=0.2 * standard_error)
    assert row["sd"] == pytest.approx(standard_error, rel=0.14)


def test_effects_of_excluded_variables_match_least_squares(data, fit):
    X, age, outcomes = data
    table = bkm.contrast(fit, [[1, 0], [1, 1], [0, 0]], [0, 0])
    for index, names in enumerate([["a"], ["a", "b"]]):
        result = sm.OLS(outcomes["real"], sm.add_constant(X[names].join(age))).fit()
        test = result.t_test(" + ".join(names) + " = 0")
        assert_matches_regression(table.iloc[index], test.effect.item(), test.sd.item())
    assert (table.loc[2, STATISTICS] == 0).all()
    shrunk = bkm.contrast(fit, [1, 0], [0, 0], method="model_averaged", draws=5)
    assert (shrunk[STATISTICS] == 0).all(axis=None)


@pytest.mark.parametrize("kind", ["count", "class"])
def test_effects_of_excluded_variables_match_a_generalized_linear_model(data, kind):
    X, age, outcomes = data
    y, options = outcomes[kind], {"covariates": age, **NO_KERNEL}
    if kind == "count":
        model = bkm.regression(X, y, family=bkm.Poisson(overdispersed=False), **options)
    else:
        model = bkm.classification(X, y, **options)
    idata = sample_model(model, 400, 10)
    regression = sm.Poisson if kind == "count" else sm.Probit
    result = regression(y, sm.add_constant(X[["a"]].join(age))).fit(disp=False)
    row = bkm.contrast(idata, [1, 0], [0, 0]).iloc[0]
    assert_matches_regression(row, result.params["a"], result.bse["a"])
    high, low = (result.predict(np.column_stack([np.ones(150), [a] * 150, age])) for a in (1, 0))
    row = bkm.contrast(idata, [1, 0], [0, 0], scale="difference").iloc[0]
    assert row["mean"] == pytest.approx((high - low).mean(), abs=0.2 * row["sd"])


def test_a_covariate_that_repeats_the_variable_is_counted_once(data):
    X, _, outcomes = data
    model = bkm.regression(X, outcomes["real"], family="normal", covariates=X[["a"]], **NO_KERNEL)
    result = sm.OLS(outcomes["real"], sm.add_constant(X[["a"]])).fit()
    row = bkm.contrast(sample_model(model, 400), [1, 0], [0, 0]).iloc[0]
    assert_matches_regression(row, result.params["a"], result.bse["a"])


def test_the_reference_row_is_exactly_null(fit):
    assert (bkm.overall_effect(fit, draws=5).loc[0.5, STATISTICS] == 0).all()


def test_an_unknown_method_is_refused(fit):
    with pytest.raises(ValueError, match=r"method must be one of.*'model_averaged'"):
        bkm.single_effects(fit, method="averaged")


@pytest.mark.parametrize(
    "function",
    [
        bkm.contrast,
        bkm.overall_effect,
        bkm.single_effects,
        bkm.interaction_effects,
        bkm.response_curves,
        bkm.response_surface,
        bkm.compute_pairwise_surfaces,
        bkm.plot_single_effects,
    ],
)
def test_an_unknown_keyword_names_the_public_function(fit, function):
    assert inspect.signature(function).parameters["method"].default == "debiased"
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\).*Did you mean 'method'"):
        function(fit, metod="debiased")
