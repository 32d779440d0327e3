"""Unlabelled rows help, scale, and are refused by priors that cannot use them."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles, make_moons

import bkm
from bkm.covariances import Accuracy
from tests.conftest import SINGLE_CHAIN

QUICK = {"chains": 1, "progressbar": False, "compute_convergence_checks": False, "random_seed": 1}


def few_labels(y):
    return np.r_[np.flatnonzero(y == 0)[:3], np.flatnonzero(y == 1)[:3]]


def error(model, X, y, draws=80, tune=80):
    idata = bkm.sample(model, draws, tune=tune, **QUICK)
    return np.mean((bkm.predict(idata, X, draws=draws // 2)["mean"] > 0.5) != y)


def test_six_labels_and_the_default_classify_new_rows_of_two_moons():
    X, y = make_moons(300, noise=0.08, random_state=4)
    known, new = few_labels(y), make_moons(200, noise=0.08, random_state=5)
    model = bkm.classification(X[known], y[known], unlabelled=X)
    assert error(model, *new) < 0.03
    others = [start + few_labels(y[start:]) for start in (0, 20, 40)]
    # From labels alone many probabilities are near ½, and a short chain's error is mostly noise.
    alone = [error(bkm.classification(X[k], y[k]), *new, draws=1000, tune=200) for k in others]
    assert np.mean(alone) > 0.1


def test_the_g_prior_learns_circles_from_unlabelled_rows():
    X, y = make_circles(200, noise=0.05, factor=0.5, random_state=0)
    gains = []
    for start in range(0, 80, 20):  # the gain is on average over label draws, not for each
        known = start + few_labels(y[start:])
        alone = bkm.classification(X[known], y[known])
        helped = bkm.classification(X[known], y[known], prior=bkm.GPrior(), unlabelled=X)
        gains.append(error(alone, X, y) - error(helped, X, y))
    assert np.mean(gains) > 0.05


def test_the_normalised_g_prior_matches_its_dense_construction():
    X, y = make_moons(120, noise=0.08, random_state=0)
    known, rank = few_labels(y), 5
    model = bkm.classification(X[known], y[known], prior=bkm.GPrior(), unlabelled=X[20:])
    collapsed = model["intercept"].tag.group.collapsed
    x, total_nu = collapsed.kernel_term.inputs.x, collapsed.specification.scales.median
    kernel = np.exp(-total_nu / 2 * cdist(x, x, "sqeuclidean"))
    assert kernel[kernel < 1].mean() == pytest.approx(0.06, rel=0.01)

    degrees, centring = kernel.mean(axis=0), np.eye(len(x)) - 1 / len(x)
    root_weights = (degrees / degrees.mean() + 0.2) ** -0.5
    kernel = centring @ kernel @ centring
    values, vectors = np.linalg.eigh(kernel * np.outer(root_weights, root_weights))
    values, directions = values[-rank:], root_weights[:, None] * vectors[:, -rank:]
    directions = kernel @ np.linalg.solve(kernel + 0.05 * values[0] * np.eye(len(x)), directions)
    variances = values / (values + 0.01 * values[-1])
    features = directions / directions.std(axis=0) * np.sqrt(variances / variances.sum())

    draw = {"total_nu": total_nu, "amplitude": 1.0, "coefficient_precision": np.ones(1)}
    (covariance,) = collapsed.kernel_term.build_covariances(draw | {"warp_odds": 0.0})
    actual = covariance.build_factor(Accuracy(1e-4, 1.0)).extend(x).features
    np.testing.assert_allclose(actual @ actual.T, features @ features.T, atol=0.01)


def test_normalising_the_g_prior_separates_two_moons():
    X, y = make_moons(200, noise=0.06, random_state=0)
    errors = np.zeros(2)
    for start, normalised in product(range(0, 60, 20), (False, True)):
        known, prior = start + few_labels(y[start:]), bkm.GPrior(normalised=normalised)
        model = bkm.classification(X[known], y[known], prior=prior, unlabelled=X)
        errors[int(normalised)] += error(model, X, y, draws=40, tune=30) / 3
    assert errors[1] < 0.1 < errors[0]


@pytest.mark.parametrize("prior", [None, bkm.GPrior(), bkm.DirichletProcess(truncation=10)])
def test_ten_thousand_unlabelled_rows_make_no_square_array(prior):
    X, y = make_moons(10_000, noise=0.06, random_state=0)
    known = few_labels(y)
    tracemalloc.start()
    model = bkm.classification(X[known], y[known], prior=prior, unlabelled=X)
    predicted = bkm.predict(bkm.sample(model, 2, tune=0, **QUICK), X[:50])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) ** 2 / 3
    assert np.isfinite(predicted.to_numpy()).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prior": bkm.GaussianProcess(), "unlabelled": np.eye(2)}, "cannot learn from unlabelled"),
        ({"prior": bkm.Levy(), "unlabelled": np.eye(2)}, "cannot learn from unlabelled"),
        ({"prior": bkm.Diffusion(), "scales": bkm.SpikeSlab()}, "cannot learn SpikeSlab"),
        ({"prior": bkm.Diffusion(), "kernel": bkm.Linear()}, "kernel of its own"),
        ({"prior": bkm.GPrior(), "kernel": bkm.RBF() + bkm.Linear()}, "go with GaussianProcess"),
    ],
)
def test_undefined_combinations_are_refused_when_built(options, words):
    with pytest.raises(ValueError, match=words):
        bkm.classification(*make_moons(20, random_state=0), **options)


@pytest.mark.parametrize(
    ("prior", "words"),
    [(bkm.Levy(max_kernels=3), "max_kernels"), (bkm.DirichletProcess(truncation=3), "truncation")],
)
def test_a_truncation_that_binds_is_reported(prior, words):
    X, y = make_moons(30, noise=0.1, random_state=0)
    idata = bkm.sample(bkm.regression(X, y + X[:, 0], prior=prior), 20, tune=20, **QUICK)
    assert words in str(bkm.convergence(idata))


def test_columns_that_vary_only_among_the_unlabelled_rows_are_never_included():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 12))
    X[:10, 1:] = 0.0
    model = bkm.classification(X[:10], X[:10, 0] > 0, unlabelled=X[10:])
    fit = bkm.sample(model, 30, tune=30, **SINGLE_CHAIN)
    assert not bkm.inclusion(fit)["pip"].drop("x1").any()
    assert np.isfinite(bkm.predict(fit, X[10:])["mean"]).all()
