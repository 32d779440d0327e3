"""Interaction shares against a functional ANOVA on a full grid."""

from itertools import combinations, product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bkm
from bkm.plots.interactions import plot_interaction_shares
from bkm.posterior.anova import draw_point_pairs, estimate_interaction_variances
from bkm.posterior.interactions import compute_interaction_shares
from tests.conftest import SINGLE_CHAIN

FIXTURES = Path(__file__).parents[1] / "fixtures"
COLUMNS = ["first", "second", "mean", "sd", "lower", "upper"]


def compute_grid_variances(values, weights):
    """For each pair of axes, the variance left after removing both axes' weighted means."""
    joint_weights = np.prod(np.meshgrid(*weights, indexing="ij"), axis=0)
    variances = []
    for pair in combinations(range(values.ndim), 2):
        residual = values
        for axis in pair:
            residual = residual - np.average(residual, axis, weights[axis], keepdims=True)
        variances.append(np.sum(joint_weights * residual**2))
    total = np.sum(joint_weights * (values - np.sum(joint_weights * values)) ** 2)
    return np.array(variances), total


def sample_fit(model, draws=20):
    return bkm.sample(model, draws, tune=60, **SINGLE_CHAIN)


@pytest.fixture(scope="module")
def discrete_fit():
    """Skewed, correlated and categorical columns with few values, so the grid is exact."""
    rng, n = np.random.default_rng(3), 120
    z = 0.7 * rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, 2))
    X = pd.DataFrame(np.exp(z.clip(-2, 2).round() / 2), columns=["a", "b"])
    X["site"] = rng.choice([*"uvw"], n, p=[0.5, 0.3, 0.2])
    f = X["a"] * np.where(X["site"] == "u", 1.5, -1) + 2 * np.log(X["b"])
    return X, f, sample_fit(bkm.regression(X, f + 0.03 * rng.normal(size=n)))


def test_variances_match_gauss_legendre_quadrature():
    def compute_function(x):
        return np.sin(3 * x[0]) * np.exp(x[1]) + 8 * x[0] * x[1] * x[2] ** 2 + np.cos(5 * x[3])

    nodes, weights = np.polynomial.legendre.leggauss(12)
    values = compute_function(np.meshgrid(*[(nodes + 1) / 2] * 4, indexing="ij"))
    expected, _ = compute_grid_variances(values, [weights / 2] * 4)
    points = draw_point_pairs(np.random.default_rng(0), 4, 2**15)
    actual = estimate_interaction_variances(
        lambda x: compute_function(x)[:, None], points, np.eye(4, dtype=bool)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.01, atol=1e-20)


def test_points_beyond_the_sobol_net_are_uniform_and_independent():
    points = draw_point_pairs(np.random.default_rng(0), 40, 4096).reshape(80, -1)
    np.testing.assert_allclose(points.mean(axis=1), 0.5, atol=0.02)
    np.testing.assert_allclose(np.corrcoef(points), np.eye(80), atol=0.07)


def test_shares_match_the_anova_of_the_true_function_and_of_predict_draws(discrete_fit):
    X, _, fit = discrete_fit
    marginals = [X[name].value_counts(normalize=True) for name in X]
    weights, shape = [x.to_numpy() for x in marginals], [len(x) for x in marginals]
    grid = pd.DataFrame(product(*(x.index for x in marginals)), columns=X.columns)
    truth = grid["a"] * np.where(grid["site"] == "u", 1.5, -1) + 2 * np.log(grid["b"])

    def compute_shares(values):
        return np.divide(*compute_grid_variances(np.reshape(values, shape), weights))

    table = compute_interaction_shares(fit, points=2048)
    assert list(table.columns) == COLUMNS
    assert table.loc[0, ["first", "second"]].tolist() == ["a", "site"]
    actual = table.set_index(["first", "second"])["mean"][list(combinations(X, 2))]
    predicted = np.mean([*map(compute_shares, bkm.predict_draws(fit, grid)["f"].values[0])], axis=0)
    np.testing.assert_allclose(actual, predicted, atol=0.006)
    np.testing.assert_allclose(actual, compute_shares(truth.to_numpy()), atol=0.02)


def test_a_survey_weights_the_marginal_distributions():
    rng, n = np.random.default_rng(0), 80
    X = pd.DataFrame(rng.integers(2, size=(n, 2)), columns=["a", "b"])
    weights = 1 + 8 * X["a"] * X["b"]
    design = bkm.SurveyDesign(weights, design_effect=1)
    y = X["a"] * X["b"] + 0.02 * rng.normal(size=n)
    table = compute_interaction_shares(sample_fit(bkm.regression(X, y, design=design), draws=8))
    a, b = np.average(X, axis=0, weights=weights)
    # For independent Bernoulli variables; without the weights the share would be near 1/3.
    assert table["mean"][0] == pytest.approx((1 - a) * (1 - b) / (1 - a * b), abs=0.02)


def test_a_linear_kernel_has_no_interactions(discrete_fit):
    X, f, _ = discrete_fit
    fit = sample_fit(bkm.regression(X, f, kernel=bkm.Linear(), family="normal"), draws=4)
    assert bkm.inclusion(fit)["pip"].sum() >= 2
    assert compute_interaction_shares(fit)["upper"].max() < 1e-20


def test_a_subset_of_variables_keeps_its_share_of_the_whole_variance(discrete_fit):
    fit = discrete_fit[2]
    subset = compute_interaction_shares(fit, variables=["site", "a"])
    assert subset[["first", "second"]].values.tolist() == [["site", "a"]]
    assert subset["mean"][0] == pytest.approx(compute_interaction_shares(fit)["mean"][0], abs=0.01)


def test_wide_data_list_the_pairs_of_the_leading_variables():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(80, 120))).add_prefix("x")
    y = X["x7"] * X["x90"] + X["x7"] + X["x90"] + 0.2 * rng.normal(size=80)
    table = compute_interaction_shares(sample_fit(bkm.regression(X, y), draws=10))
    assert len(table) == 20 * 19 // 2
    assert table.loc[0, ["first", "second"]].tolist() == ["x7", "x90"]
    assert 0.2 < table["mean"][0] < 0.5


def test_the_leading_pair_keeps_its_precision_when_every_variable_is_included():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(100, 24))).add_prefix("x")
    y = X["x7"] * X["x20"] + X["x7"] + X["x20"] + 0.2 * rng.normal(size=100)
    scales = bkm.Fixed(np.where(X.columns.isin(["x7", "x20"]), 0.1, 1e-4))
    fit = sample_fit(bkm.regression(X, y, scales=scales, family="normal"), draws=12)
    actual = compute_interaction_shares(fit).iloc[0]
    expected = compute_interaction_shares(fit, variables=["x7", "x20"], points=2048).iloc[0]
    assert (actual["first"], actual["second"]) == ("x7", "x20")
    assert actual["mean"] == pytest.approx(expected["mean"], rel=0.15)
    assert actual["sd"] < 0.25 * expected["mean"]


@pytest.mark.parametrize(
    "name",
    [
        *("g_prior", "gaussian_measure", "dirichlet_process", "levy", "diffusion", "probit"),
        *("counts", "softmax", "pooled", "sum_kernel", "term"),
    ],
)
def test_a_share_is_positive_exactly_if_a_draw_includes_both_variables(name):
    fit = bkm.load(FIXTURES / f"{name}.nc")
    included = fit["posterior"]["f_included" if name == "term" else "included"]
    included = pd.DataFrame(included.values.reshape(-1, 3), columns=["dose", "age", "site"])
    table = compute_interaction_shares(fit)
    assert list(table.columns) == COLUMNS and len(table) == 3
    for row in table.itertuples():
        assert (row.mean > 0) == included[[row.first, row.second]].all(axis=1).any()
        assert 0 <= row.lower <= row.upper <= 1


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("precomputed_array", {}, bkm.FitError, "precomputed kernel"),
        ("adjusted", {}, bkm.DataError, "at least two variables"),
        ("probit", {"variables": ["dose", "dos"]}, bkm.DataError, "no variables"),
        ("probit", {"points": 100}, ValueError, "power of 2"),
        ("probit", {"ci_prob": 95}, ValueError, "ci_prob"),
    ],
)
def test_bad_input_is_named(name, options, error, message):
    with pytest.raises(error, match=message):
        compute_interaction_shares(bkm.load(FIXTURES / f"{name}.nc"), **options)


def test_a_fit_without_row_data_is_refused(discrete_fit):
    with pytest.raises(bkm.FitError, match="remove_row_data"):
        compute_interaction_shares(bkm.remove_row_data(discrete_fit[2]))


def test_the_plot_shows_the_leading_pairs_under_their_display_names(discrete_fit):
    fit = discrete_fit[2]
    ax = plot_interaction_shares(fit, top=2, draws=5, labels={"a": "Lead"})
    np.testing.assert_array_equal(
        ax.lines[0].get_xdata(), compute_interaction_shares(fit, draws=5)["mean"][:2]
    )
    assert ax.get_yticklabels()[0].get_text() == "Lead × site"
    assert ax.get_ylabel() == "Pair (2 of 3)"
    plt.close(ax.figure)
