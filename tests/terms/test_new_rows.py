"""Predictions under a warp, main effects, curves and a graph, against the reference model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.reference import select_draws
from benchmarks.reference.algebra import compute_gram_matrix
from benchmarks.reference.noise import compute_noise_moments
from bkm.predictor import Predictor, Query
from tests.reference.cases import (
    MIXTURE,
    build_collapsed_model,
    build_default_reference,
    make_unlabelled_rows,
)

ROW_COUNT = 20


@pytest.mark.parametrize("has_graph", [False, True])
def test_moments_match_the_dense_conditional(has_graph):
    # Some new rows are far outside the fitted ones, where the tails are compressed.
    X_new = np.array([[0.5, 0.1], [3, -1], [-2, 4.5], [2000, -7]])
    covariates_new = np.array([[1, 2], [0, 0.1], [12, 30], [-9, 5000]])
    unlabelled = make_unlabelled_rows(2) if has_graph else None
    X_new = unlabelled[:4] if has_graph else X_new
    reference, y = build_default_reference(MIXTURE, ROW_COUNT, unlabelled=unlabelled)
    model, n = build_collapsed_model(reference, y), ROW_COUNT
    query = Query(model, model.data.schema.read(X_new, covariates_new))
    draws = reference.draw_joint(np.random.default_rng(0), 12)
    draws["sigma"] += 0.2
    joint = reference.compute_function_covariance(draws, X_new)
    joint += compute_gram_matrix(reference.compute_curve_features(draws, covariates_new))
    noise_mean, noise_sd = compute_noise_moments(draws, reference.columns)
    for i, covariance in enumerate(joint):
        values = select_draws(draws, i)
        values |= {"intercept": values["intercept"][0], "beta": values["beta"][:, 0]}
        linear = values["intercept"] + np.r_[reference.covariates, covariates_new] @ values["beta"]
        gain = covariance[n:, :n] @ np.linalg.inv(covariance[:n, :n] + np.diag(noise_sd[i] ** 2))
        mean, variance = Predictor(model, values, tolerance=1e-12).compute_moments(query)
        assert_allclose(mean[:, 0], linear[n:] + gain @ (y - noise_mean[i] - linear[:n]), atol=1e-4)
        expected = (covariance[n:, n:] - gain @ covariance[:n, n:]).diagonal()
        assert_allclose(variance[:, 0], expected, rtol=1e-4, atol=1e-5)
