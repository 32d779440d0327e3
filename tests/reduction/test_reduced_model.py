"""A reduced model's algebra, against the dense solver on all rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bkm
from bkm.adaptation.initialization import draw_dispersed_values
from bkm.predictor import Predictor, Query
from bkm.reduction import ReducedModel, can_reduce, reduce_rows
from bkm.reduction import basis as basis_module
from bkm.reduction.basis import BasisDefinition, RowBasis, select_knots
from bkm.reduction.model import truncate_basis
from bkm.solvers import DenseSolver
from tests.reference.engine import assert_gradient_matches
from tests.reference.monte_carlo import MAX_Z_SCORE

ROW_COUNT = 500
RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.uniform(size=ROW_COUNT), "b": RNG.lognormal(size=ROW_COUNT)})
COVARIATES = pd.DataFrame({"age": RNG.normal(size=ROW_COUNT), "a": X["a"]})
Y = np.sin(3 * X["a"]) * np.log(X["b"]) + COVARIATES["age"] ** 2 + RNG.normal(size=ROW_COUNT)
OUTLIER_COMPONENTS = np.where(np.arange(ROW_COUNT) % 200, 6, 13).astype(np.int8)
NOISES = {
    "normal": {},
    "outliers": {"noise_component": OUTLIER_COMPONENTS},
    "skewed": {
        "tail_spread": 0.4,
        "noise_skew": 1.0,
        "noise_component": RNG.integers(3, 10, ROW_COUNT),
        "noise_feature": np.array([1, 0, 0]),
    },
}
CLUSTERS = {"none": None, "few": np.arange(ROW_COUNT) % 7, "many": np.arange(ROW_COUNT) % 430}
CASES = [(name, True, "none") for name in NOISES] + [("skewed", False, "none")]
CASES += [("normal", True, "many"), ("outliers", False, "few"), ("skewed", True, "many")]


def get_collapsed(**options):
    return bkm.regression(X, Y, covariates=COVARIATES, **options)["intercept"].tag.group.collapsed


@pytest.fixture(params=CASES, ids=str)
def case(request, monkeypatch):
    """The dense model, the reduced one, and values that its basis was not built from."""
    noise, is_stored, clusters = request.param
    monkeypatch.setattr(basis_module, "MAX_STORED_BYTES", 1e9 * is_stored)
    model = get_collapsed(clusters=CLUSTERS[clusters])
    values = draw_dispersed_values(np.random.default_rng(1), model)
    values |= {"nu": np.array([0.3, 0.2]), "curve_nu": np.array([0.3]), "amplitude": 1.5}
    values |= {"sigma": 1.0, "main_effect_bandwidth": 1.2, "intercept": 0.5, "beta": [0.1, 0.3]}
    rows = np.arange(ROW_COUNT)
    definition = BasisDefinition([values, values | {"warp_odds": 1.0}], rows, 1e-4)
    basis = RowBasis(model, definition, select_knots(model, definition, rows, ROW_COUNT))
    values = values | NOISES[noise] | {"nu": np.array([0.2, 0.1]), "sigma": 0.9}
    reduction = reduce_rows(basis).average_posterior([values])
    assert len(reduction.knots) < ROW_COUNT / 3
    dense = get_collapsed(solver=DenseSolver(), clusters=CLUSTERS[clusters])
    return dense, ReducedModel(model, reduction), values


def test_the_likelihood_and_row_level_results_match(case):
    *models, values = case
    dense, reduced = (model.evaluate(values).factorization for model in models)
    assert reduced.log_marginal_likelihood == pytest.approx(dense.log_marginal_likelihood, abs=0.01)
    assert_allclose(reduced.compute_posterior_mean(), dense.compute_posterior_mean(), atol=0.003)
    for actual, expected in zip(
        reduced.compute_loo_moments(), dense.compute_loo_moments(), strict=True
    ):
        assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("case", CASES[:4], indirect=True, ids=str)
def test_the_gradient_matches_finite_differences(case):
    _, reduced, values = case
    indices = {"sigma": ..., "amplitude": ..., "nu": ...}
    assert_gradient_matches(np.random.default_rng(0), reduced, values, indices)


@pytest.mark.parametrize("case", CASES[:1], indirect=True, ids=str)
def test_a_truncated_basis_has_the_gram_matrix_of_a_pass_over_the_rows(case):
    truncated = truncate_basis(case[1], 30)
    assert_allclose(
        truncated.reduction.gram, reduce_rows(truncated.basis).reduction.gram, atol=1e-4
    )


def test_predictions_given_a_draw_match(case):
    *models, values = case
    rows = models[0].rows.take(np.arange(20))
    rows = replace(rows, values=0.9 * rows.values)
    dense, reduced = (Predictor(x, values).compute_moments(Query(x, rows)) for x in models)
    assert_allclose(reduced[0], dense[0], atol=0.005)
    assert_allclose(reduced[1], dense[1], rtol=0.02)


def test_draws_at_the_rows_have_the_dense_moments(case):
    dense, reduced, values = case
    expected, rng = dense.evaluate(values).factorization, np.random.default_rng(0)
    factorization, count = reduced.evaluate(values).factorization, 300
    draws = np.array([factorization.draw_predictor(rng)[0][:5, 0] for _ in range(count)])
    mean, variance = expected.compute_moments(dense.prepare_inputs(dense.rows.take(np.arange(5))))
    scores = (draws - mean[:, 0]) / np.sqrt(variance[:, 0])
    assert np.abs(scores.mean(axis=0)).max() < MAX_Z_SCORE / np.sqrt(count)
    assert np.abs(scores.var(axis=0) - 1).max() < MAX_Z_SCORE * np.sqrt(2 / count)


def test_the_map_of_white_noise_has_the_dense_moments_and_its_own_transpose(case):
    *models, values = case
    dense, reduced = (model.evaluate(values).factorization.conditional for model in models)
    gradient = np.random.default_rng(0).normal(size=(ROW_COUNT, 1))
    expected, actual = (x.compute_vjp(gradient) for x in (dense, reduced))
    assert np.linalg.norm(actual) == pytest.approx(np.linalg.norm(expected), rel=0.005)
    mean, shifted = (reduced.map_to_posterior(x * actual)[0] for x in (0, 1))
    assert_allclose(mean, dense.map_to_posterior(0 * expected)[0], atol=0.003)
    assert np.vdot(gradient, shifted - mean) == pytest.approx(np.vdot(actual, actual), rel=1e-5)


def test_projections_of_further_columns_match(case):
    *models, values = case
    columns = np.column_stack([np.random.default_rng(2).normal(size=ROW_COUNT), X["a"] ** 2])
    dense, reduced = (model.project_columns(values, columns) for model in models)
    assert_allclose(reduced.information, dense.information, rtol=0.005, atol=0.01)
    assert_allclose(reduced.scores, dense.scores, rtol=0.005, atol=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"clusters": pd.DataFrame({"a": CLUSTERS["few"], "b": CLUSTERS["many"]})},
        {"prior": bkm.GaussianProcess(max_rank=50)},
        {"prior": bkm.GPrior()},
        {"solver": DenseSolver()},
        {"unlabelled": X},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_models_are_not_reduced(options):
    model = get_collapsed(**options)
    assert not can_reduce(model, draw_dispersed_values(np.random.default_rng(0), model))
