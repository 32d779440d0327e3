"""Metrics of cost, convergence and test error, shared by bkm and its peers.

Speed is the minimum bulk ESS among the noise sd, the scale of each variable with inclusion
probability above ½, and the model size, per CPU second of sampling, warm-up included.
A run has converged when those have R-hat ≤ 1.01 and bulk ESS ≥ 400, and every inclusion
probability has a Monte Carlo error ≤ 0.025.
"""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import arviz as az
import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

from models.datasets import Dataset

type Row = dict[str, Any]

MAX_RHAT, MIN_ESS, MAX_MCSE = 1.01, 400, 0.025


def time_call[T](call: Callable[[], T]) -> tuple[T, Row]:
    """Return the result of `call`, and its wall and CPU seconds, finished children included."""

    def read_clocks() -> np.ndarray:
        times = os.times()
        cpu_seconds = time.process_time() + times.children_user + times.children_system
        return np.array([cpu_seconds, time.perf_counter()])

    start = read_clocks()
    result = call()
    cpu_seconds, wall_seconds = read_clocks() - start
    return result, {"cpu_seconds": cpu_seconds, "wall_seconds": wall_seconds}


def measure_peak_memory() -> Row:
    """Return the peak resident set size of this process or of any one finished child."""
    scopes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(scope).ru_maxrss for scope in scopes)
    return {"peak_gb": peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)}


def _select_varying(traces: Iterable[np.ndarray | None]) -> list[np.ndarray]:
    varying = [trace.astype(float) for trace in traces if trace is not None and _is_varying(trace)]
    # R-hat needs two chains, so a single chain is split in half.
    return [x[0, x.size % 2 :].reshape(2, -1) if len(x) == 1 else x for x in varying]


def _is_varying(trace: np.ndarray) -> bool:
    return trace.max() > trace.min()


def compute_diagnostics(nu: np.ndarray, included: np.ndarray, sigma: np.ndarray | None) -> Row:
    """Diagnose `nu` and `included` (chain, draw, variable) and `sigma` (chain, draw)."""
    nu, included = np.moveaxis(nu, -1, 0), np.moveaxis(included, -1, 0)
    selected_scales = nu[included.mean(axis=(1, 2)) > 0.5]
    monitored = _select_varying([sigma, included.sum(axis=0), *selected_scales])
    ess = min((float(az.ess(trace, method="bulk")) for trace in monitored), default=np.nan)
    rhat = max((float(az.rhat(trace)) for trace in monitored), default=np.nan)
    mcse = max((float(az.mcse(trace)) for trace in _select_varying(included)), default=0.0)
    converged = rhat <= MAX_RHAT and ess >= MIN_ESS and mcse <= MAX_MCSE
    return {"min_ess": ess, "rhat": rhat, "converged": converged}


def summarize_selection(data: Dataset, pip: np.ndarray) -> Row:
    """List the variables with `pip` above ½, and compare them with `data.true_variables`."""
    selected = list(data.X.columns[pip > 0.5])
    row: Row = {
        "selected": " ".join(selected) if len(selected) <= 10 else f"{len(selected)} variables",
        "top_variable": data.X.columns[pip.argmax()],
    }
    if data.true_variables:
        row["min_true_pip"] = pip[data.X.columns.isin(data.true_variables)].min()
        row["false_positives"] = len(set(selected) - set(data.true_variables))
    return row


def compute_test_error(data: Dataset, mean: np.ndarray) -> Row:
    """Score `mean`, an estimate of E[y | x] at the test rows.

    The error is the log loss for two classes; otherwise the RMSE against f, or y if f is unknown.
    """
    if data.family == "probit":
        misclassified = (mean > 0.5) != data.y_test
        return {"error": log_loss(data.y_test, mean), "misclassified": misclassified.mean()}
    target = data.y_test if data.f_test is None else data.f_test
    return {"error": root_mean_squared_error(target, mean)}
