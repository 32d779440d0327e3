"""Columns of a `pm.Data` are named by its coords."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bkm
from tests.reference.cases import ONE_CHAIN

COLUMNS = ["lead", "zinc"]
PYTHON_BACKEND = {"mode": "FAST_COMPILE"}
rng = np.random.default_rng(0)
X = rng.normal(size=(20, 2))
y = X[:, 1] + 0.2 * rng.normal(size=20)


@pytest.mark.parametrize(
    ("builder", "outcome"),
    [(bkm.regression, y), (bkm.classification, y > 0)],
    ids=["real", "class"],
)
def test_builders_name_variables_and_covariates(builder, outcome):
    with pm.Model(coords={"metal": COLUMNS, "adjuster": ["age"]}):
        exposures = pm.Data("exposures", X, dims=("subject", "metal"))
        covariates = pm.Data("adjusters", X[:, :1] ** 2, dims=("subject", "adjuster"))
        model = builder(exposures, pd.Series(outcome, range(100, 120)), covariates=covariates)
    idata = bkm.sample(model, 2, tune=2, **ONE_CHAIN)
    assert sorted(bkm.inclusion(idata).index) == COLUMNS
    assert list(idata["posterior"]["covariate"]) == ["age"]


@pytest.mark.filterwarnings("ignore:.*frozen|.*freez")
def test_term_is_named_and_follows_set_data():
    with pm.Model(coords={"subject": range(20), "metal": COLUMNS}) as model:
        f = bkm.kernel_term("f", pm.Data("exposures", X, dims=("subject", "metal")))
        pm.Normal("y", f, 0.2, observed=y)
        idata = bkm.sample(
            model, 20, tune=30, random_seed=1, compile_kwargs=PYTHON_BACKEND, **ONE_CHAIN
        )
        pm.set_data({"exposures": -X[:7]}, coords={"subject": range(7)})
        predictive = pm.sample_posterior_predictive(
            idata, var_names=["f"], progressbar=False, compile_kwargs=PYTHON_BACKEND
        )["posterior_predictive"]["f"]
    assert bkm.inclusion(idata).loc["zinc", "pip"] == 1
    expected = bkm.predict(idata, pd.DataFrame(-X[:7], columns=COLUMNS)[COLUMNS[::-1]])["mean"]
    np.testing.assert_allclose(predictive.mean(("chain", "draw")), expected, atol=0.2)


def test_dimension_without_coords_keeps_default_names():
    with pm.Model() as model:
        bkm.kernel_term("f", pm.Data("exposures", X, dims=("subject", "metal")))
    assert ("x1", "x2") in model.coords.values()
