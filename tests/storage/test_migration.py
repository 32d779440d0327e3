"""Fits of format 1 predict as they did through every entry point, and are never resumed."""

import shutil
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest

import bkm
from bkm.storage import migrate_fit
from tests.fixtures.make import CASES, MODELS, NAMES, NEW

FIXTURES = Path(__file__).parents[1] / "fixtures"
LOADERS = pytest.mark.parametrize("load", [bkm.load, az.from_netcdf], ids=["bkm", "arviz"])


@LOADERS
@pytest.mark.parametrize("kind", MODELS)
def test_every_prior_predicts_as_it_did(kind, load):
    fit, expected = load(FIXTURES / f"{kind}.nc"), pd.read_csv(FIXTURES / f"{kind}.csv")
    # The margin allows a low-rank factor to choose other pivots.
    columns = ["mean", "sd"]
    np.testing.assert_allclose(bkm.predict(fit, expected)[columns], expected[columns], atol=0.01)
    if kind == "diffusion":
        with pytest.raises(bkm.FitError, match="selects no variables"):
            bkm.inclusion(fit)
    else:
        assert list(bkm.inclusion(fit).index) == ["dose", "age", "site"]


@LOADERS
@pytest.mark.parametrize("kind", CASES)
def test_every_kind_of_data_predicts_as_it_did(kind, load):
    prediction = bkm.predict(load(FIXTURES / f"{kind}.nc"), **CASES[kind][1])
    expected = pd.read_csv(FIXTURES / f"{kind}.csv")
    np.testing.assert_allclose(prediction.iloc[:, :2], expected, atol=1e-6)


def test_migration_is_idempotent_and_leaves_its_argument_unchanged(tmp_path):
    original = az.from_netcdf(FIXTURES / "pooled.nc")
    migrated = migrate_fit(original)
    assert original["imputations/fit_2/constant_data/format"].item() == 1
    assert migrated["imputations/fit_2/constant_data/format"].item() == 2
    assert migrated.groups == original.groups
    migrated.to_netcdf(tmp_path / "fit.nc")
    assert bkm.load(tmp_path / "fit.nc").equals(migrated)


def test_fits_of_both_formats_pool():
    (model,) = CASES["precomputed_labelled"][0]()
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
    current = bkm.sample(model, 3, tune=2, chains=1, **options)
    pooled = bkm.pool([az.from_netcdf(FIXTURES / "precomputed_labelled.nc"), current])
    assert pooled["imputations/fit_1/constant_data/format"].item() == 2
    assert len(bkm.predict(pooled, NEW.set_axis(NAMES[24:]))) == 3


def test_altered_data_of_format_1_are_refused():
    fit = az.from_netcdf(FIXTURES / "counts.nc")
    fit["constant_data"]["X"] = fit["constant_data"]["X"] + 1
    with pytest.raises(bkm.FitError, match="damaged"):
        bkm.predict(fit)


@pytest.mark.parametrize(
    ("keyword", "load"),
    [("checkpoint", Path), ("resume", Path), ("resume", bkm.load), ("resume", az.from_netcdf)],
)
def test_chains_of_format_1_are_not_resumed(keyword, load, tmp_path):
    path = shutil.copy(FIXTURES / "counts.nc", tmp_path)
    (model,) = CASES["counts"][0]()
    with pytest.raises(bkm.FitError, match="format 1 by an earlier release"):
        bkm.sample(model, 5, cores=1, quiet=True, **{keyword: load(path)})
    assert Path(path).read_bytes() == (FIXTURES / "counts.nc").read_bytes()


def test_format_1_gets_the_current_names_and_beta_sticks():
    original = az.from_netcdf(FIXTURES / "dirichlet_process.nc")
    fit, old = migrate_fit(original), original["posterior"]
    assert set(old) ^ set(fit["posterior"]) == {"fitted", "atom_weight"}
    sticks, weights = fit["posterior"]["stick"], fit["posterior"]["atom_weight"]
    np.testing.assert_allclose(sticks, 1 - np.exp(-old["stick"] / old["alpha"]))
    np.testing.assert_allclose(weights[..., -1], fit["sample_stats"]["leftover"])
    assert fit["sample_stats"]["acceptance_rate"].equals(original["sample_stats"]["accept"])
    assert migrate_fit(fit).equals(fit)
    assert "feature" in bkm.load(FIXTURES / "pooled.nc")["posterior"]["nu"].dims


def test_a_current_fit_keeps_a_users_dimension_named_variable():
    fit = bkm.load(FIXTURES / "gaussian_process.nc")
    fit["posterior"]["own"] = ("variable", [1.0, 2.0])
    assert migrate_fit(fit).equals(fit)
