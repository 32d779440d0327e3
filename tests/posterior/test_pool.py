"""Pooling fits to multiply imputed data."""

import arviz as az
import numpy as np
import pandas as pd
import pytest

import bkm
from tests.conftest import SINGLE_CHAIN

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"])
Y = 2 * X["a"] + 0.2 * rng.normal(size=40)


def fit(X=X, y=Y, draws=5, **options):
    return bkm.sample(bkm.regression(X, y, **options), draws=draws, tune=draws, **SINGLE_CHAIN)


@pytest.fixture(scope="module")
def fits():
    """Slopes of 2 and of 1, from runs of unequal length."""
    return [fit(draws=40), fit(X * 2, draws=80)]


def test_members_count_equally(fits):
    pooled = bkm.pool(fits)
    row = bkm.contrast(pooled, {"a": 1}, {"a": 0}).iloc[0]
    assert row["mean"] == pytest.approx(1.5, abs=0.1)
    assert row["lower"] < 1.1 and row["upper"] > 1.8
    assert bkm.effect_sizes(pooled).loc["a", "mean"] == pytest.approx(1.5, abs=0.1)
    pips = np.mean([bkm.inclusion(each)["pip"] for each in fits], axis=0)
    np.testing.assert_allclose(bkm.prior_sensitivity(pooled)["pip"][:2], pips)


def test_quantiles_span_all_the_sets(fits):
    table = bkm.overall_effect(bkm.pool(fits), draws=2)
    assert table.loc[0.75, "at_a"] == pytest.approx(np.quantile([X["a"], 2 * X["a"]], 0.75))


def test_arviz_sees_stacked_chains_and_convergence_sees_members(fits):
    pooled = bkm.pool(fits)
    assert pooled["posterior"]["sigma"].shape == (2, 40)
    assert "nu[a]" in az.summary(bkm.overview(pooled)).index
    assert bkm.convergence(pooled).rhat == max(bkm.convergence(each).rhat for each in fits)
    assert all(each.parent is None for each in fits)


@pytest.fixture(scope="module")
def pooled_and_loaded(fits, tmp_path_factory):
    pooled, path = bkm.pool([bkm.pool(fits[:1]), fits[1]]), tmp_path_factory.mktemp("pool") / "a.nc"
    pooled.to_netcdf(path)
    return pooled, bkm.load(path)


@pytest.mark.parametrize(
    "summary", [bkm.inclusion, bkm.predict, bkm.response_curves, bkm.variance_shares]
)
def test_a_saved_pool_gives_the_same_tables(pooled_and_loaded, summary):
    pooled, loaded = pooled_and_loaded
    pd.testing.assert_frame_equal(summary(loaded), summary(pooled))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": Y + 1}, "outcomes"),
        ({"X": X.rename(columns={"b": "c"})}, "variables"),
        ({"kernel": bkm.Linear()}, "models"),
        ({"covariates": X["b"].rename("age") ** 2}, "covariates"),
    ],
)
def test_unlike_fits_are_refused(fits, change, message):
    with pytest.raises(bkm.FitError, match=f"1 and 2 differ in their {message}"):
        bkm.pool([fits[0], fit(**change)])


def test_pool_needs_a_list_of_fits(fits):
    for wrong, message in (fits[0], "list of fits"), ([], "at least one"), ([X], "DataFrame"):
        with pytest.raises(bkm.FitError, match=message):
            bkm.pool(wrong)


def test_imputations_may_differ_in_what_is_warped_or_curved():
    doses = pd.DataFrame({"dose": np.arange(40) % 3.0, "age": np.linspace(20, 60, 40)})
    imputed_rows, imputed_doses = X.copy(), doses.copy()
    imputed_rows.loc[0, "b"], imputed_doses.loc[0, "dose"] = 30, 0.5
    members = [fit(covariates=doses), fit(imputed_rows, covariates=imputed_doses)]
    assert ["warp_odds" in member["posterior"] for member in members] == [False, True]
    assert [member["posterior"].sizes["curve_feature"] for member in members] == [1, 2]
    pooled = bkm.pool(members)
    assert np.isfinite(az.summary(pooled, kind="stats")["mean"]).all()
    assert np.isfinite(bkm.predict(pooled, X[:3], doses[:3])).all(axis=None)
    assert bkm.inclusion(bkm.remove_row_data(pooled)).equals(bkm.inclusion(pooled))
