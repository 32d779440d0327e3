"""The Vecchia solver against the dense one, on a rough function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bkm
from bkm.adaptation.initialization import draw_dispersed_values
from bkm.inputs.neighbors import BLOCK_SIZE, Neighborhoods
from bkm.predictor import Predictor, Query
from bkm.solvers import DenseSolver, VecchiaSolver
from tests.reference.monte_carlo import MAX_Z_SCORE

NU = [4.0, 2.0, 0.0]


def build_case(row_count, neighbor_count, kernel=None, noise_sd=0.2):
    """Models under the Vecchia and the dense solver, and values with uneven noise."""
    rng = np.random.default_rng(0)
    X, age = rng.uniform(size=(row_count, 3)), rng.normal(size=(row_count, 1))
    y = np.sin(14 * X[:, 0]) * np.cos(9 * X[:, 1]) + noise_sd * rng.normal(size=row_count)
    options = {"covariates": age, "kernel": kernel, "main_effects": True}
    models = [
        bkm.regression(X, y, solver=solver, **options)["intercept"].tag.group.collapsed
        for solver in (VecchiaSolver(NU, neighbor_count=neighbor_count), DenseSolver())
    ]
    values = draw_dispersed_values(rng, models[0]) | {"nu": np.array(NU), "amplitude": 0.8}
    values |= {"sigma": noise_sd, "noise_feature": np.array([1, 0, 0]), "beta": [0.0]}
    return models, values | {"noise_slope": np.full(3, 0.2), "intercept": 0.0}


@pytest.mark.parametrize("row_count", [20, 64, 333])
def test_every_row_is_in_one_block_and_neighbors_come_earlier(row_count):
    points = np.random.default_rng(0).integers(4, size=(row_count, 2)).astype(float)
    neighbors, blocks = np.hsplit(Neighborhoods(points, 40).groups, [40])
    assert sorted(blocks.ravel()[:row_count]) == list(range(row_count))
    for number, own in enumerate(neighbors):
        assert len(set(own) - {-1}) == (own >= 0).sum() <= BLOCK_SIZE * number
        assert set(own) - {-1} <= set(blocks[:number].ravel())


@pytest.mark.parametrize("kernel", [None, bkm.Matern(1.5), bkm.Polynomial(2)], ids=repr)
def test_it_is_dense_if_every_earlier_row_is_a_neighbor(kernel):
    """But for the normaliser, in which the remainder is not centred."""
    models, values = build_case(150, 150, kernel)
    vecchia, dense = (model.evaluate(values).factorization for model in models)
    ratio = dense.forms[1].scale / vecchia.forms[1].scale
    assert ratio == pytest.approx(1, abs=0.02)
    odds = values["main_effect_odds"]
    values |= {"amplitude": 0.8 * np.sqrt((ratio**2 + odds) / (1 + odds))}
    vecchia = models[0].evaluate(values | {"main_effect_odds": odds / ratio**2}).factorization
    assert vecchia.log_marginal_likelihood == pytest.approx(dense.log_marginal_likelihood, abs=0.01)
    for actual, expected in zip(
        vecchia.compute_loo_moments(), dense.compute_loo_moments(), strict=True
    ):
        assert_allclose(actual, expected, atol=0.005)


@pytest.mark.parametrize("noise_sd", [0.2, 1.0])
def test_likelihood_ratios_loo_and_predictions_are_near_dense(noise_sd):
    models, values = build_case(1200, 64, noise_sd=noise_sd)
    changed = values | {"nu": 1.1 * values["nu"]}
    ratios = [
        np.diff(
            [x.evaluate(own).factorization.log_marginal_likelihood for own in (values, changed)]
        )
        for x in models
    ]
    print("log likelihood ratios", ratios)
    assert ratios[0] == pytest.approx(ratios[1], abs=1)
    vecchia, dense = (x.evaluate(values).factorization.compute_loo_moments() for x in models)
    assert np.mean((vecchia[0] - dense[0]) ** 2) < 0.02 * noise_sd**2
    rows = models[0].rows.take(np.arange(200))
    rows.values[:] = rows.values[::-1, [1, 0, 2]]
    vecchia, dense = (
        x.evaluate(values).factorization.compute_moments(x.prepare_inputs(rows)) for x in models
    )
    errors = np.abs(vecchia[0] - dense[0]) / np.sqrt(dense[1])
    print("errors in posterior sds", errors.mean(), errors.max())
    assert errors.mean() < 0.15
    assert errors.max() < 0.7
    assert_allclose(vecchia[1], dense[1], rtol=0.3)


def test_joint_draws_have_the_dense_moments_for_a_row_a_contrast_and_a_mean():
    models, values = build_case(700, 64)
    rows = models[0].rows.take(np.arange(60))
    rows.values[1] = rows.values[0] + 0.02
    weights = np.array([np.eye(60)[0], np.eye(60)[1] - np.eye(60)[0], np.full(60, 1 / 60)])
    rng, count, draws = np.random.default_rng(0), 120, []
    for model in models:
        factorization, inputs = model.evaluate(values).factorization, model.prepare_inputs(rows)
        draws.append(
            np.array(
                [weights @ sum(factorization.draw_terms(rng, inputs))[:, 0] for _ in range(count)]
            )
        )
    sds = np.std(draws, axis=1)
    assert (
        np.abs(np.diff(np.mean(draws, axis=1), axis=0)) < MAX_Z_SCORE * sds[1] * (2 / count) ** 0.5
    ).all()
    assert np.abs(np.log(sds[0] / sds[1])).max() < MAX_Z_SCORE / np.sqrt(count)


def test_a_prediction_does_not_depend_on_the_other_new_rows():
    (model, _), values = build_case(700, 64)
    predictor, query = Predictor(model, values), Query(model, model.rows.take(np.arange(40)))
    together, alone = (
        predictor.compute_moments(query),
        predictor.compute_moments(query, slice(7, 8)),
    )
    assert_allclose([x[7] for x in together], [x[0] for x in alone])


def test_loo_moments_stay_near_dense_with_many_variables():
    """There the likelihood's own precision matrix predicts a row far worse than its cell does."""
    rng, nu = np.random.default_rng(0), [0.15] * 6
    X = rng.normal(size=(1500, 6))
    y = np.sin(X[:, :3].sum(axis=1)) * np.cos(X[:, 3:].sum(axis=1) / 2)
    errors = []
    for solver in VecchiaSolver(nu), DenseSolver():
        model = bkm.regression(X, y, kernel=bkm.RBF(), family="normal", solver=solver)
        model = model["intercept"].tag.group.collapsed
        values = {"nu": np.array(nu), "amplitude": 0.6, "sigma": 0.02}
        factorization = model.evaluate(draw_dispersed_values(rng, model) | values).factorization
        errors.append(np.std(y - model.compute_cavities(factorization).mean[:, 0]))
    print("errors", errors)
    assert errors[0] < 1.3 * errors[1]
