"""The rules within groups, group names, and several columns of clusters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bkm
from tests.conftest import SINGLE_CHAIN

ROW_COUNT = 90
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 5)), columns=list("abcde"))
GROUPS = {"metals": ["a", "b", "c"], "rest": ["d", "e"]}
y = X["a"] - X["b"] + 0.5 * rng.normal(size=ROW_COUNT)
CLUSTERS = pd.DataFrame(
    {"site": np.arange(ROW_COUNT) % 4, "lab/run": rng.integers(9, size=ROW_COUNT)}
)
PLAIN = {"kernel": bkm.RBF(), "family": "normal"}


def fit_rule(rule):
    model = bkm.regression(X, y, scales=bkm.SpikeSlab(GROUPS, within_group=rule), **PLAIN)
    return bkm.sample(model, 60, tune=60, **SINGLE_CHAIN)


def test_any_finds_both_members_and_takes_group_names():
    fit = fit_rule("any")
    table = bkm.inclusion(fit)
    assert (table["pip"][["a", "b"]] == 1).all() and table["pip"]["c"] < 0.5
    assert (table["group_pip"][:3] == 1).all() and table["group_pip"]["d"] < 0.5
    effects = bkm.single_effects(fit, variables=["metals", "e"], others_at=0.5, draws=5)
    assert effects["variable"].tolist() == ["a", "b", "c", "e"]
    with pytest.raises(bkm.DataError, match="Its groups are 'metals', 'rest'"):
        bkm.overall_effect(fit, variables="metal")


def test_all_switches_the_members_together():
    fit = fit_rule("all")
    included = fit["posterior"]["included"].values[0]
    assert included[:, :3].all() and (included[:, 3] == included[:, 4]).all()
    assert bkm.prior_sensitivity(fit, variables="metals")["pip"].round(9).eq(1).all()
    assert bkm.inclusion(bkm.remove_row_data(fit)).equals(bkm.inclusion(fit))


@pytest.mark.parametrize(
    "options", [{"groups": GROUPS, "within_group": "some"}, {"within_group": "any"}]
)
def test_an_invalid_rule_is_refused(options):
    with pytest.raises(ValueError, match="within_group"):
        bkm.SpikeSlab(**options)


def test_cluster_effects_and_new_clusters_agree_with_dense_algebra(tmp_path):
    outcome = y + CLUSTERS["site"] - 0.3 * CLUSTERS["lab/run"]
    family = bkm.Normal(centre=0.0, scale=1.0)
    model = bkm.regression(X, outcome, clusters=CLUSTERS, family=family, scales=bkm.Fixed(0.0))
    sds = {"cluster_sd_site": 1.0, "cluster_sd_lab_run": 0.5, "sigma": 1.5}
    point = bkm.map_estimate(model, fixed=sds).isel(draw=[0] * 400)
    point.to_netcdf(tmp_path / "fit.nc")
    table = bkm.get_cluster_effects(bkm.load(tmp_path / "fit.nc"))

    Z = np.hstack([np.eye(4)[CLUSTERS["site"]], np.eye(9)[CLUSTERS["lab/run"]]])
    covariance = np.linalg.inv(Z.T @ Z / 1.5**2 + np.diag([1] * 4 + [4] * 9))
    mean = covariance @ Z.T @ (outcome - point["posterior"]["intercept"].values[0, 0]) / 1.5**2
    assert table.index[4] == ("lab/run", 0) and table["row_count"].tolist() == Z.sum(0).tolist()
    assert_allclose((table["mean"] - mean) / np.sqrt(covariance.diagonal() / 400), 0, atol=4)
    assert_allclose(table["sd"], np.sqrt(covariance.diagonal()), rtol=4 / np.sqrt(800))
    new = bkm.predict(point, X[:2], clusters={"lab/run": [99, 0], "site": [99, 99]}, draws=1)
    assert_allclose(new["sd"] ** 2, [1.25, 1 + covariance[4, 4]], rtol=1e-3)
