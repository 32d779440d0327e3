"""What a task measures on bkm. Each function takes (data, seed, model_options, sample_options)."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
from xarray import DataTree

import bkm
from benchmarks import fits
from benchmarks.metrics import (
    Row,
    compute_diagnostics,
    measure_peak_memory,
    summarize_selection,
    time_call,
)
from models.datasets import Dataset

FIRST_DRAW_SCRIPT = """
import sys, numpy, bkm
data = numpy.load(sys.argv[1])
model = bkm.regression(data["X"], data["y"])
bkm.sample(model, tune=0, draws=1, chains=1, cores=1, random_seed=1, progressbar=False)
"""


def _diagnose_fit(idata: DataTree, prior: object) -> Row:
    report, posterior = fits.check_convergence(idata), idata["posterior"]
    if isinstance(prior, bkm.Diffusion):  # it has no scale per variable
        return report
    sigma = posterior["sigma"].to_numpy() if "sigma" in posterior else None
    row = compute_diagnostics(posterior["nu"].to_numpy(), posterior["included"].to_numpy(), sigma)
    return row | {"converged": row["converged"] and report["converged"]}


def _summarize_sampler(idata: DataTree) -> Row:
    sizes, statistics = idata["posterior"].sizes, idata["sample_stats"]
    row: Row = {"total_draws": sizes["chain"] * sizes["draw"]}
    if "rank" in statistics:
        row["rank"] = float(statistics["rank"].median())
    if "diverging" in statistics:
        row["diverging"] = float(statistics["diverging"].mean())
    if "log_likelihood" in idata.children:
        with warnings.catch_warnings(action="ignore"):  # max_pareto_k reports the same
            loo = az.loo(idata)
        row |= {"elpd": float(loo.elpd), "max_pareto_k": float(loo.pareto_k.max())}
    return row


def time_summaries(data: Dataset, idata: DataTree) -> Row:
    """CPU seconds for the standard effect tables together, and for predicting 100,000 rows."""
    tables = bkm.overall_effect, bkm.single_effects, bkm.interaction_effects, bkm.response_curves
    calls = {
        "effects_seconds": lambda: [compute(idata) for compute in tables],
        "predict_seconds": lambda: bkm.predict(idata, data.X[:100_000]),
    }
    return {name: time_call(call)[1]["cpu_seconds"] for name, call in calls.items()}


def measure_fit(
    data: Dataset, seed: int, model_options: Row, sample_options: Row, times_summaries: bool = False
) -> Row:
    """Time `bkm.sample` with a warm compile cache, then score and diagnose the fit."""
    warm_up_options = sample_options | {"tune": 10, "draws": 10}
    subset = data.select_first_rows(1000)
    fits.sample_short_chain(fits.build_model(subset, **model_options), seed, **warm_up_options)
    model = fits.build_model(data, **model_options)
    idata, cost = time_call(lambda: fits.sample_model(model, seed, **sample_options))
    # Memory is read first, so that it excludes the benchmark's own diagnostics.
    row = cost | fits.score_fit(data, idata) | measure_peak_memory()
    row |= time_summaries(data, idata) if times_summaries else {}
    return row | _diagnose_fit(idata, model_options.get("prior")) | _summarize_sampler(idata)


def measure_prediction(data: Dataset, seed: int, model_options: Row, sample_options: Row) -> Row:
    """Time the prediction of the test rows from 50 draws."""
    model = fits.build_model(data, **model_options)
    idata = fits.sample_short_chain(model, seed, **{"tune": 200, "draws": 50} | sample_options)
    return fits.time_prediction(idata, data.X_test)


def measure_cold_start(data: Dataset, seed: int, model_options: Row, sample_options: Row) -> Row:
    """Time import, build and first draw in a new interpreter with empty compile caches."""
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := f"{directory}/data.npz", X=data.X, y=data.y)
        environment = os.environ | {
            "NUMBA_CACHE_DIR": f"{directory}/numba",
            "PYTENSOR_FLAGS": f"base_compiledir={directory}/pytensor",
            "PYTHONPATH": str(Path(bkm.__file__).parents[1]),  # the checkout under test
        }
        command = [sys.executable, "-P", "-W", "ignore", "-c", FIRST_DRAW_SCRIPT, path]
        return time_call(lambda: subprocess.run(command, env=environment, check=True))[1]


def measure_kernel_term(
    data: Dataset, seed: int, model_options: Row, sample_options: Row, sample: Callable = pm.sample
) -> Row:
    """Time `sample`, by default PyMC's, on a normal likelihood around `bkm.kernel_term`."""
    with pm.Model():
        mean = pm.Normal("intercept") + bkm.kernel_term("f", data.X, **model_options)
        y = (data.y - data.y.mean()) / data.y.std()
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        sample = partial(sample, chains=4, cores=1, random_seed=seed, progressbar=False)
        sample(tune=10, draws=10, chains=1)  # fills the compile cache
        idata, cost = time_call(lambda: sample(**sample_options))
    nu, included, sigma = (
        idata["posterior"][name].to_numpy() for name in ("f_nu", "f_included", "sigma")
    )
    pip = bkm.inclusion(idata, term="f")["pip"][data.X.columns].to_numpy()
    return (
        cost
        | {"total_draws": sigma.size}
        | compute_diagnostics(nu, included, sigma)
        | summarize_selection(data, pip)
    )
