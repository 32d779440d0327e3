"""The default model on data that mislead the plain RBF model. Each data set has a known truth."""

import numpy as np
import pandas as pd
import pytest

import bkm
from benchmarks.robustness import simulate_data
from tests.conftest import SERIAL


def sample_model(model, chains=1):
    return bkm.sample(model, 100, tune=100, chains=chains, **SERIAL)


def get_pips(idata):
    return bkm.inclusion(idata)["pip"]


@pytest.fixture(scope="module")
def skewed_fit():
    """Log-normal y, independent of X."""
    data = simulate_data("skewed", 0, 0.0)
    return data, sample_model(bkm.regression(**data))


@pytest.fixture(scope="module")
def uneven_fit():
    """Mean 0, and noise of sd exp(0.7 x1)."""
    return sample_model(bkm.regression(**simulate_data("uneven", 0, 0.0)))


def test_skewed_noise_includes_no_variable(skewed_fit):
    _, idata = skewed_fit
    assert get_pips(idata).max() < 0.5
    assert idata.posterior["noise_skew"].min() > 0


def test_predict_gives_the_mean_under_skewed_noise(skewed_fit):
    data, idata = skewed_fit
    predicted = bkm.predict(idata, data["X"][:20]).mean()
    assert predicted["mean"] == pytest.approx(np.exp(0.5), abs=0.3)  # the median is 1
    assert predicted["y_upper"] - predicted["mean"] > 2 * (predicted["mean"] - predicted["y_lower"])


@pytest.mark.parametrize("outlier", [12.0, 9999.0])
def test_an_outlier_in_y_changes_neither_selection_nor_prediction(outlier):
    data = simulate_data("normal", 0, 1.0)
    data["y"][0] = outlier
    idata = sample_model(bkm.regression(**data))
    pips = get_pips(idata)
    assert pips["x2"] > 0.95 and pips.drop("x2").max() < 0.5
    errors = bkm.predict(idata)["mean"] - np.sin(1.5 * data["X"][:, 1])
    assert np.sqrt(np.mean(errors**2)) < 0.3


def test_uneven_noise_includes_no_variable(uneven_fit):
    """In a long run x2 has probability 0.45 by chance, and x1, which sets the variance, 0.1."""
    pips = get_pips(uneven_fit)
    assert pips.drop("x2").max() < 0.5 and pips["x2"] < 0.9


def test_prediction_intervals_widen_with_the_noise(uneven_fit):
    x1 = np.array([-1.5, 0.0, 1.5])
    predicted = bkm.predict(uneven_fit, np.c_[x1, np.zeros((3, 5))])
    widths = predicted["y_upper"] - predicted["y_lower"]
    np.testing.assert_allclose(widths, 2 * 1.96 * np.exp(0.7 * x1), rtol=0.35)


def test_overdispersed_counts_include_no_variable():
    idata = sample_model(bkm.regression(**simulate_data("overdispersed", 0, 0.0), family="poisson"))
    assert get_pips(idata).max() < 0.5
    assert idata.posterior["overdispersion"].mean() == pytest.approx(0.5, abs=0.2)


def test_a_curved_confounder_is_not_attributed_to_an_exposure():
    idata = sample_model(bkm.regression(**simulate_data("curved_confounder", 0, 0.0)))
    assert get_pips(idata).max() < 0.5
    assert (idata.posterior["curve_nu"] > 0).all()


def test_an_outlying_cell_does_not_hide_its_variable():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 6))
    y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.5 * rng.normal(size=150)
    X[0, 0] = 9999
    idata = sample_model(bkm.regression(X, y))
    assert get_pips(idata)["x1"] == 1
    contrast = bkm.contrast(idata, {"x1": 0.7}, {"x1": -0.7}).iloc[0]
    assert contrast["mean"] == pytest.approx(2 * np.sin(1.4), abs=0.3)


def test_chains_agree_on_twelve_categories_coded_as_numbers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 5))).add_prefix("x").assign(code=np.arange(150) % 12)
    means = rng.normal(size=12)[X["code"]]
    idata = sample_model(bkm.regression(X, means + 0.5 * rng.normal(size=150)), chains=4)
    assert get_pips(idata)["code"] == 1 and get_pips(idata).drop("code").max() < 0.5
    chain_means = bkm.predict_draws(idata, X[:12], draws=160)["mu"].mean("draw")
    assert np.ptp(chain_means.values, axis=0).max() < 0.2
    assert np.sqrt(np.mean((chain_means - means[:12]) ** 2)) < 0.25


def test_unlabelled_rows_do_no_harm():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 8))
    f = np.sin(X[:, 0]) + X[:, 1]
    y, errors = f[:100] + 0.3 * rng.normal(size=100), []
    for unlabelled in None, X[100:]:
        idata = sample_model(bkm.regression(X[:100], y, unlabelled=unlabelled))
        errors.append(np.sqrt(np.mean((bkm.predict(idata, X[100:])["mean"] - f[100:]) ** 2)))
    assert errors[1] < min(1.1 * errors[0], 0.2)
    assert list(get_pips(idata).index[get_pips(idata) > 0.5]) == ["x1", "x2"]


def test_the_dense_linear_part_predicts_many_weak_effects_as_well_as_the_best_ridge():
    rng = np.random.default_rng(4)
    X, slopes = rng.normal(size=(600, 30)), rng.normal(0, 0.2, 30)
    y = X[:100] @ slopes + rng.normal(size=100)
    model = bkm.regression(X[:100], y, dense_linear=True)
    fit = bkm.sample(model, 40, tune=40, chains=1, **SERIAL)
    predicted = bkm.predict(fit, X[100:])["mean"].to_numpy()
    oracle = np.linalg.solve(X[:100].T @ X[:100] + np.eye(30) / 0.2**2, X[:100].T @ y)
    truth = X[100:] @ slopes
    assert np.std(predicted - truth) < 1.1 * np.std(X[100:] @ oracle - truth)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 2),
        ({"scales": bkm.SpikeSlab(always=["x1"])}, 2),
        ({"scales": bkm.SpikeSlab(slab_tail=1.0)}, 1),
        ({"kernel": bkm.RBF()}, 1),
        ({"prior": bkm.GPrior()}, 1),
    ],
)
def test_only_the_default_kernel_with_main_effects_lightens_the_slab_tail(options, expected):
    X = np.random.default_rng(0).normal(size=(20, 2))
    parameters = bkm.regression(X, X[:, 0], **options)["intercept"].tag.group.collapsed.parameters
    prior = parameters["slab_rate"].distribution
    assert (prior.shape, prior.rate) == (expected, 0.07)
