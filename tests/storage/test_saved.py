"""Saved fits: they load as they are on disk, and foreign or damaged ones are named as such."""

import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pytest

import bkm

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAVED = FIXTURES / "gaussian_process.nc"


def test_a_new_process_predicts_the_same(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 3))
    model = bkm.regression(
        X[:, :2], np.sin(X).sum(axis=1), covariates=X[:, 2], clusters=[*"abc"] * 10
    )
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
    fit = bkm.sample(model, 10, tune=10, chains=1, **options)
    fit.to_netcdf(tmp_path / "fit.nc")
    script = (
        "import arviz as az, bkm, numpy as np\n"
        "np.save('out.npy', [bkm.predict(load('fit.nc')) for load in (bkm.load, az.from_netcdf)])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), [bkm.predict(fit)] * 2)


@pytest.mark.parametrize(
    ("group", "name", "value", "message"),
    [
        ("constant_data", "format", 3, "Upgrade bkm"),
        ("constant_data", "X", 0, "damaged"),
        ("posterior", "sigma", np.nan, "damaged"),
    ],
)
def test_newer_or_altered_fits_are_refused(group, name, value, message):
    fit = bkm.load(SAVED)
    fit[group][name] = fit[group][name] * 0 + value
    with pytest.raises(bkm.FitError, match=message):
        bkm.predict(fit)


@pytest.mark.parametrize("header", ["{", '{"$spec": "Popen", "settings": {}}'])
def test_a_header_builds_only_known_specifications(header):
    fit = bkm.load(SAVED)
    fit["constant_data"] = fit["constant_data"].to_dataset().assign_coords(specification=[header])
    with pytest.raises(bkm.FitError, match="damaged"):
        bkm.predict(fit)


@pytest.mark.parametrize("group", ["posterior", "constant_data"])
def test_a_missing_group_is_named(group):
    with pytest.raises(bkm.FitError, match=group):
        bkm.predict(bkm.load(SAVED).drop_nodes(group))


@pytest.mark.parametrize("size", [0, 100, 10_000])
def test_a_truncated_file_is_refused(size, tmp_path):
    (tmp_path / "fit.nc").write_bytes(SAVED.read_bytes()[:size])
    with pytest.raises(bkm.FitError, match="damaged"):
        bkm.load(tmp_path / "fit.nc")


def test_loading_ignores_a_handle_on_an_earlier_version_of_the_file(tmp_path):
    path, fit = tmp_path / "fit.nc", bkm.load(SAVED)
    fit.isel(draw=[0]).to_netcdf(path)
    with az.from_netcdf(path) as earlier:
        assert earlier["posterior"]["sigma"].values.size == 1
        fit.to_netcdf(tmp_path / "next.nc")
        (tmp_path / "next.nc").replace(path)
        assert bkm.load(path)["posterior"].equals(fit["posterior"])


def test_a_directory_that_is_no_zarr_store_is_named(tmp_path):
    with pytest.raises(bkm.FitError, match="not a zarr store"):
        bkm.load(tmp_path)


def test_a_zarr_store_with_the_pickle_codec_is_refused(tmp_path):
    pytest.importorskip("zarr")
    (tmp_path / ".zgroup").write_text('{"zarr_format": 2}')
    (tmp_path / "sigma").mkdir()
    (tmp_path / "sigma" / ".zarray").write_text('{"filters": [{"id": "pickle"}]}')
    with pytest.raises(bkm.FitError, match="pickle codec"):
        bkm.load(tmp_path)
