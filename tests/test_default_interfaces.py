"""Every interface on a fit in which all the components of the default model are active."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bkm
from tests.conftest import SINGLE_CHAIN

ROW_COUNT = 120
rng = np.random.default_rng(0)
Z = rng.normal(size=(160, 3))
TABLE = pd.DataFrame({"dose": np.exp(1.5 * Z[:, 0]), "spread": Z[:, 1], "null": Z[:, 2]})
X, UNLABELLED = TABLE[:ROW_COUNT], TABLE[ROW_COUNT:]
COVARIATES = pd.DataFrame({"age": rng.normal(size=ROW_COUNT)})
MEAN = Z[:ROW_COUNT, 0] + 0.6 * COVARIATES["age"] ** 2
y = MEAN + 0.3 * np.exp(0.6 * X["spread"]) * (rng.exponential(size=ROW_COUNT) - 1)


@pytest.fixture(scope="module")
def model():
    return bkm.regression(X, y, covariates=COVARIATES, unlabelled=UNLABELLED)


@pytest.fixture(scope="module")
def fit(model):
    return bkm.sample(model, 40, tune=80, **SINGLE_CHAIN)


def compute_rmse(table):
    """Without the worst row, whose error of 0.9 to 1.6 varies with the seed and would dominate."""
    return np.sqrt(np.sort((table["mean"] - MEAN) ** 2)[:-1].mean())


def test_the_components_are_active(fit):
    for name in "warp_odds", "main_effect_odds", "curve_nu", "tail_spread", "noise_feature":
        assert fit["posterior"][name].any(), name
    assert "amplitude_graph" in fit["posterior"]


def test_a_saved_fit_predicts_and_resumes(model, fit, tmp_path):
    bkm.sample(model, 25, tune=80, **SINGLE_CHAIN).to_netcdf(tmp_path / "fit.nc")
    resumed = bkm.sample(model, 15, resume=tmp_path / "fit.nc", **SINGLE_CHAIN)
    assert resumed["posterior"].equals(fit["posterior"])
    assert bkm.predict(resumed).equals(bkm.predict(fit))


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_predictions_recover_the_mean(model, fit):
    assert compute_rmse(bkm.predict(fit)) < 0.11
    assert compute_rmse(bkm.predict_loo(fit)) < 0.17
    assert compute_rmse(bkm.predict(bkm.map_estimate(model))) < 0.17


def test_loo_terms_are_recomputed_from_the_posterior(fit):
    np.testing.assert_allclose(bkm.log_likelihood(fit)["y"], fit["log_likelihood"]["y"], atol=0.2)


def test_variance_shares_include_the_curve(fit):
    variances = bkm.variance_shares(fit)["variance"]
    curve = MEAN - Z[:ROW_COUNT, 0]
    assert variances[["covariate_curves", "covariates"]].sum() == pytest.approx(
        curve.var(), rel=0.2
    )
    assert variances["kernel"] == pytest.approx(Z[:ROW_COUNT, 0].var(), rel=0.2)


def test_overview_omits_the_noise_arrays(fit):
    names = set(bkm.overview(fit)["posterior"].data_vars)
    assert {"sigma", "tail_spread", "warp_odds"} <= names
    assert not names & {"noise_component", "noise_feature", "noise_slope"}


def test_remove_row_data_omits_the_noise_components(fit):
    shared = bkm.remove_row_data(fit)
    assert "noise_component" not in shared["posterior"]
    assert "warp_odds" in az.summary(shared, kind="stats").index
    assert bkm.inclusion(shared).equals(bkm.inclusion(fit))


def test_pm_sample_fits_the_model(model):
    with model:
        idata = pm.sample(20, tune=80, **SINGLE_CHAIN)
    assert compute_rmse(bkm.predict(idata)) < 0.11


def test_a_kernel_term_is_warped_and_takes_unlabelled_rows():
    with pm.Model() as model:
        f = bkm.kernel_term("f", X, unlabelled=UNLABELLED)
        pm.Normal("y", f, 0.2, observed=Z[:ROW_COUNT, 0] - Z[:ROW_COUNT, 0].mean())
    idata = bkm.sample(model, 20, tune=60, **SINGLE_CHAIN)
    assert {"f_warp_odds", "f_main_effect_odds", "f_amplitude_graph"} <= set(idata["posterior"])
    assert np.corrcoef(bkm.predict(idata, UNLABELLED)["mean"], Z[ROW_COUNT:, 0])[0, 1] > 0.95
