"""Variance shares, effect sizes and the overview, with kinship and on wide data."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bkm
from tests.conftest import SINGLE_CHAIN

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.integers(0, 3, (100, 3)) * [1, 10, 1], columns=["m1", "m2", "m3"])
X["fixed"] = 1
ROOT, AGE = rng.normal(size=(100, 5)), rng.normal(size=100)
PARTS = {
    "linear": X["m1"] - 0.1 * X["m2"],
    "precomputed": ROOT @ [0.6, -0.6, 0.6, 0, 0],
    "covariates": 0.7 * AGE,
    "noise": 0.5 * rng.normal(size=100),
}


@pytest.fixture(scope="module")
def kinship():
    kernel = bkm.Linear() + bkm.Precomputed(ROOT @ ROOT.T)
    y = sum(PARTS.values()).mask(X.index < 3)
    model = bkm.regression(X, y, kernel=kernel, covariates=pd.DataFrame({"age": AGE}))
    return bkm.sample(model, draws=60, tune=60, **SINGLE_CHAIN)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(40, 120))
    model = bkm.regression(x, 3 * x[:, 99] + 0.3 * rng.normal(size=40))
    return x, bkm.sample(model, draws=40, tune=60, **SINGLE_CHAIN)


def test_shares_match_the_simulated_components(kinship):
    table = bkm.variance_shares(kinship)
    variances = np.array([part.var() for part in PARTS.values()])
    assert list(table.index) == list(PARTS)
    np.testing.assert_allclose(table["mean"], variances / variances.sum(), atol=0.06)
    assert table["mean"].sum() == pytest.approx(1)


def test_clusters_have_a_share():
    rng, cluster = np.random.default_rng(2), np.arange(100) % 20
    y = 2 * rng.normal(size=20)[cluster] + PARTS["noise"]
    fit = bkm.sample(bkm.regression(X, y, clusters=cluster), draws=40, tune=60, **SINGLE_CHAIN)
    assert bkm.variance_shares(fit).loc["clusters", "mean"] > 0.8


def test_kernel_term_has_shares_only_if_its_kernel_is_a_sum():
    with pm.Model() as model:
        bkm.kernel_term("f", X)
        bkm.kernel_term("g", X, kernel=bkm.Linear() + bkm.RBF())
    idata = bkm.sample(model, draws=3, tune=3, **SINGLE_CHAIN)
    with pytest.raises(bkm.FitError, match=r"'f' has one.*bkm\.regression.*bkm\.predict_draws"):
        bkm.variance_shares(idata, term="f")
    assert list(bkm.variance_shares(idata, term="g").index) == ["linear", "rbf"]


def test_effect_sizes_are_least_squares_slopes_in_original_units(kinship):
    table = bkm.effect_sizes(kinship)
    f = bkm.predict_draws(kinship)["f"].mean(("chain", "draw")).values
    slopes = np.linalg.lstsq(X[3:].to_numpy(float), f[3:])[0]
    assert (abs(table["mean"][:3] - slopes[:3]) < 0.6 * table["sd"][:3]).all()
    assert list(table["lfsr"][["m1", "m2", "fixed"]]) == [0, 0, 1]
    assert table.loc["fixed", "mean"] == 0
    pd.testing.assert_frame_equal(bkm.effect_sizes(kinship, variables="m2"), table.loc[["m2"]])


@pytest.mark.parametrize("scale", ["link", "difference"])
def test_kinship_cancels_from_contrasts(kinship, scale):
    row = bkm.contrast(kinship, {"m1": 2}, {"m1": 0}, scale=scale).iloc[0]
    assert row["mean"] == pytest.approx(2, abs=3 * row["sd"])
    assert row["sd"] < 0.2


def test_kinship_alone_has_no_profiles():
    model = bkm.regression(X, PARTS["precomputed"] + AGE, kernel=bkm.Precomputed(ROOT @ ROOT.T))
    with pytest.raises(bkm.FitError, match="made-up rows"):
        bkm.overall_effect(bkm.sample(model, draws=5, tune=5, **SINGLE_CHAIN))


def test_wide_effect_sizes_reproduce_f(wide):
    x, fit = wide
    sizes = bkm.effect_sizes(fit)["mean"]
    f = bkm.predict_draws(fit)["f"].mean(("chain", "draw"))
    np.testing.assert_allclose((x - x.mean(axis=0)) @ sizes, f, atol=0.2)
    assert sizes.idxmax() == "x100"


def test_wide_summaries_keep_to_the_leading_variables(wide):
    shown = set(bkm.single_effects(wide[1], draws=3)["variable"])
    assert len(shown) == 20 and "x100" in shown


def test_overview_is_small_and_arviz_reads_it(wide, kinship):
    rows = set(az.summary(bkm.overview(wide[1], top=1)).index)
    expected = {"nu[x100]", "sigma", "intercept", "amplitude", "inclusion_rate"}
    expected |= {"slab_rate", "main_effect_odds", "main_effect_bandwidth", "noise_skew"}
    # These are left out if they never change, or if no column is warped.
    assert rows - {"background_nu", "model_size", "tail_spread", "warp_odds"} == expected
    assert "beta[age]" in az.summary(bkm.overview(kinship)).index
