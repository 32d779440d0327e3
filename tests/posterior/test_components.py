"""Draws of each component against Henderson's mixed-model equations and `predict`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bkm
from bkm.posterior.components import predict_components
from tests.conftest import SINGLE_CHAIN

FIXTURES = Path(__file__).parents[1] / "fixtures"


def repeat_draw(fit, count):
    """A fit whose posterior is `count` copies of its first draw."""
    fit = fit.copy()
    posterior = fit["posterior"].to_dataset().isel(draw=np.zeros(count, int))
    fit["posterior"] = posterior.assign_coords(draw=np.arange(count))
    return fit


def test_breeding_values_and_cluster_effects_match_the_gaussian_conditional():
    rng, n, draw_count = np.random.default_rng(0), 40, 600
    markers, herd = rng.binomial(2, 0.3, (n, 60)), np.arange(n) % 5
    X, age = pd.DataFrame({"dose": rng.lognormal(size=n)}), rng.normal(50, 5, n)
    y = 0.3 * markers @ rng.normal(size=60) + herd + 0.1 * age + 0.5 * rng.normal(size=n)
    y[-5:], is_observed = np.nan, np.arange(n) < n - 5
    centred = markers - markers[is_observed].mean(axis=0)
    kinship = centred @ centred.T / np.mean(np.sum(centred[is_observed] ** 2, axis=1))
    options = dict(kernel=bkm.Precomputed(kinship), family="normal", clusters=herd)
    model = bkm.regression(X, y, covariates=pd.DataFrame({"age": age}), **options)
    fit = repeat_draw(bkm.sample(model, 1, tune=40, **SINGLE_CHAIN), draw_count)
    values = {name: x.values[0, 0] for name, x in fit["posterior"].data_vars.items()}

    covariances = {
        "kernel": values["amplitude"] ** 2 * kinship,
        "clusters": values["cluster_sd"] ** 2 * (herd[:, None] == herd),
    }
    total = sum(covariances.values()) + values["sigma"] ** 2 * np.eye(n)
    residual = (y - values["intercept"] - values["beta"] * age)[is_observed]
    components = predict_components(fit).isel(chain=0)
    assert set(components) == {"intercept", "covariates", *covariances}
    np.testing.assert_allclose(components["covariates"][0], values["beta"] * age)
    np.testing.assert_allclose(components["intercept"], values["intercept"])
    for name, covariance in covariances.items():
        gain = np.linalg.solve(total[is_observed][:, is_observed], covariance[is_observed]).T
        sd = np.sqrt(np.diag(covariance - gain @ covariance[is_observed]))
        error = components[name].mean("draw") - gain @ residual
        assert (abs(error) < 4 * sd / np.sqrt(draw_count)).all()
        np.testing.assert_allclose(
            components[name].std("draw"), sd, rtol=4 / np.sqrt(2 * draw_count)
        )


@pytest.mark.parametrize(
    ("name", "expected_names"),
    [
        ("adjusted", {"intercept", "covariates", "kernel", "clusters", "offset"}),
        ("sum_kernel", {"intercept", "rbf", "precomputed"}),
        ("levy", {"intercept", "kernel"}),
    ],
)
def test_the_components_sum_to_the_mean_of_predict_draws(name, expected_names):
    fit = bkm.load(FIXTURES / f"{name}.nc")
    components, expected = predict_components(fit, draws=1), bkm.predict_draws(fit, draws=1)["mu"]
    assert set(components) == expected_names
    np.testing.assert_allclose(sum(components.values()), expected, atol=1e-12)
    assert components.indexes["row"].equals(expected.indexes["row"])


def test_main_effects_count_toward_the_kernel():
    rng = np.random.default_rng(0)
    X, age = rng.normal(size=(40, 2)), pd.DataFrame({"age": rng.normal(size=40)})
    y = X[:, 0] + age["age"] ** 2 + 0.2 * rng.normal(size=40)
    fit = bkm.sample(bkm.regression(X, y, covariates=age), 1, tune=30, **SINGLE_CHAIN)
    components, expected = (x(fit, X[:3], age[:3]) for x in (predict_components, bkm.predict_draws))
    assert set(components) == {"intercept", "covariates", "covariate_curves", "kernel"}
    np.testing.assert_allclose(components["kernel"], expected["f"])
    np.testing.assert_allclose(sum(components.values()), expected["mu"])


def test_classes_pooled_fits_and_kernel_terms_keep_the_dimensions_of_predict_draws():
    for name in "softmax", "pooled", "term":
        fit = bkm.load(FIXTURES / f"{name}.nc")
        components, expected = predict_components(fit), bkm.predict_draws(fit)["f"]
        assert components["kernel"].sizes == expected.sizes
        np.testing.assert_allclose(components["kernel"][0, 0], expected[0, 0])
        assert ("intercept" in components) == (name != "term")
