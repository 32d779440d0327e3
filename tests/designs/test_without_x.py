"""Models that are built with X=None."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bkm
from tests.conftest import SINGLE_CHAIN

ROW_COUNT = 60
rng = np.random.default_rng(0)
INDEX = pd.Index([f"line {i}" for i in range(ROW_COUNT)])
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), INDEX, ["a", "b"])
COVARIATES = pd.DataFrame({"age": rng.normal(size=ROW_COUNT)}, INDEX)
y = 2 * X["a"] + COVARIATES["age"] + 0.5 * rng.normal(size=ROW_COUNT)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_the_null_model_is_least_squares_and_loses_to_the_full_one(tmp_path):
    options = {"covariates": COVARIATES[::-1], "family": "normal", "curved_covariates": False}
    null, full = (
        bkm.sample(bkm.regression(table, y, **options), 50, tune=30, **SINGLE_CHAIN)
        for table in (None, X)
    )
    assert az.compare({"null": null, "full": full}).index[0] == "full"
    null.to_netcdf(tmp_path / "fit.nc")
    table = bkm.predict(bkm.load(tmp_path / "fit.nc"), covariates={"age": [-1.0, 1.0]})
    expected = np.polyval(np.polyfit(COVARIATES["age"], y, 1), [-1, 1])
    assert_allclose((table["mean"] - expected) / table["sd"], 0, atol=4 / np.sqrt(50))
    with pytest.raises(bkm.FitError, match="X=None"):
        bkm.single_effects(null)


def test_a_kinship_model_needs_no_x():
    kernel, fixed = bkm.Precomputed(X @ X.T), {"amplitude": 2.0, "sigma": 1.0}
    without_x, with_x = (
        bkm.map_estimate(bkm.regression(table, y[:50], kernel=kernel, family="normal"), fixed=fixed)
        for table in (None, X[:50])
    )
    assert_allclose(bkm.predict(without_x, X.iloc[50:, :0]), bkm.predict(with_x, X[50:]))


@pytest.mark.parametrize(
    "options", [{"kernel": bkm.RBF()}, {"prior": bkm.GPrior()}, {"modifiers": X}]
)
def test_what_needs_variables_is_refused(options):
    with pytest.raises(ValueError, match=r"X=None|X is None"):
        bkm.regression(None, y, **options)
