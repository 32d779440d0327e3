"""Build, sample and score bkm on a `Dataset`.

Only the public API is used, so that the scorecard can run this module on another checkout.
"""

import logging
import warnings
from contextlib import suppress
from typing import Any

import pandas as pd
import pymc as pm
from xarray import DataTree

import bkm
from benchmarks.metrics import Row, compute_test_error, summarize_selection, time_call
from models.datasets import Dataset

logging.getLogger("pymc").setLevel(logging.ERROR)


def build_model(data: Dataset, **options: Any) -> pm.Model:
    """Call the builder for `data.family`. A continuous outcome gets bkm's default family."""
    options |= {"covariates": data.covariates, "clusters": data.clusters}
    if data.family in ("probit", "softmax"):
        return bkm.classification(data.X, data.y, **options)
    if data.family != "normal":
        options.setdefault("family", data.family)
    return bkm.regression(data.X, data.y, offset=data.offset, **options)


def get_plain_options(data: Dataset) -> Row:
    """The builder's options for the plain model: an RBF kernel under the literal family."""
    families = {"normal": "normal", "poisson": bkm.Poisson(overdispersed=False)}
    family = {"family": families[data.family]} if data.family in families else {}
    return {"kernel": bkm.RBF(), **family}


def build_plain_model(data: Dataset, **options: Any) -> pm.Model:
    return build_model(data, **get_plain_options(data) | options)


def sample_model(model: pm.Model, seed: int, **sample_options: Any) -> DataTree:
    """Run `bkm.sample` in this process."""
    return bkm.sample(model, cores=1, random_seed=seed, progressbar=False, **sample_options)


def sample_short_chain(
    model: pm.Model, seed: int, tune: int, draws: int, **sample_options: Any
) -> DataTree:
    """Run one chain with warnings suppressed, since it is not expected to converge."""
    with warnings.catch_warnings(action="ignore"):
        return sample_model(model, seed, **sample_options | dict(chains=1, tune=tune, draws=draws))


def time_prediction(idata: DataTree, X_new: pd.DataFrame) -> Row:
    """Time the prediction of `X_new` from 50 draws."""
    bkm.predict(idata, X_new[:200], draws=2)  # fills the compile cache
    return time_call(lambda: bkm.predict(idata, X_new, draws=50))[1]


def score_fit(data: Dataset, idata: DataTree) -> Row:
    """Return the selected variables, and the test error if `data` has test rows."""
    row: Row = {}
    with suppress(bkm.FitError):  # the model selects no variables
        row = summarize_selection(data, bkm.inclusion(idata)["pip"][data.X.columns].to_numpy())
    if data.X_test is None:
        return row
    predicted = bkm.predict(idata, data.X_test, draws=200 if len(data.y) < 8000 else "auto")
    row |= compute_test_error(data, predicted["mean"].to_numpy())
    if data.family == "normal":
        covered = (predicted["y_lower"] <= data.y_test) & (data.y_test <= predicted["y_upper"])
        row["coverage_95"] = covered.mean()
    return row


def check_convergence(idata: DataTree) -> Row:
    """Return the diagnostics of `bkm.convergence`, which uses identifiable quantities."""
    report = bkm.convergence(idata)
    return {"min_ess": report.ess, "rhat": report.rhat, "converged": report.converged}
