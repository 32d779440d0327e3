"""The Nyström factor on fixed knots, which a binding `max_rank` makes part of the model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bkm
from benchmarks.reference import ReferenceModel
from bkm.inputs.columns import select_inducing_indices
from tests.reference.cases import KERNELS, NORMAL, build_collapsed_model
from tests.reference.engine import compute_log_marginal_likelihood

VALUES = {"nu": np.array([0.9, 0.3, 0.2]), "amplitude": 1.5, "sigma": 0.5}


def build_capped_model(kernel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=400)
    prior = bkm.GaussianProcess(max_rank=2 if isinstance(kernel, bkm.Linear) else 6)
    return build_collapsed_model(ReferenceModel(X, NORMAL, prior, bkm.PerVariable(), kernel), y)


def evaluate_multiplied(model, name, factor):
    values = VALUES | {name: VALUES[name] * factor}
    return compute_log_marginal_likelihood(model, values, model.solver)


def test_marginal_likelihood_is_continuous():
    model = build_capped_model(bkm.RBF())
    path = [evaluate_multiplied(model, "nu", [x, 1, 1]) for x in np.geomspace(0.3, 3, 200)]
    # Curvature leaves fourth differences near 0, and a discontinuity does not.
    assert np.abs(np.diff(path, 4)).max() < 0.001


def test_knots_are_distinct_when_the_first_columns_hardly_vary():
    X = np.random.default_rng(0).normal(size=(300, 62))
    X[:, :60] = X[:, [0]] > 0
    model = build_collapsed_model(ReferenceModel(X, NORMAL), X[:, -1])
    assert len(set(select_inducing_indices(model.kernel_term.inputs.x, 40))) == 40


def test_covariance_is_the_projection_on_the_knots_plus_the_residual_diagonal():
    form = build_capped_model(bkm.RBF()).evaluate(VALUES).factorization.forms[1]
    points, pivots = form.nystrom.scaled.points, form.nystrom.pivots
    kernel = np.exp(-((points[:, None] - points) ** 2).sum(axis=2))
    contrast = np.eye(400) - np.eye(400)[form.nystrom.anchor]
    kernel = contrast @ kernel @ contrast.T
    projected = kernel[:, pivots] @ np.linalg.solve(kernel[np.ix_(pivots, pivots)], kernel[pivots])
    centring = np.eye(400) - 1 / 400
    expected = centring @ projected @ centring + np.diag((kernel - projected).diagonal())
    actual = form.features @ form.features.T + np.diag(form.diagonal)
    assert_allclose(actual, expected * 400 * 1.5**2 / expected.trace(), atol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_gradient_matches_finite_differences(kernel):
    model = build_capped_model(kernel)
    evaluation = model.evaluate(VALUES)
    assert evaluation.factorization.is_rank_capped
    gradient = model.compute_gradient(evaluation)
    for name, step in [("amplitude", 1.0), ("sigma", 1.0), *(("nu", e) for e in np.eye(3))]:
        upper, lower = (evaluate_multiplied(model, name, np.exp(h * step)) for h in (1e-3, -1e-3))
        assert_allclose(np.sum(gradient[name] * step), (upper - lower) / 2e-3, rtol=1e-3, atol=1e-3)
