"""Summarize runs over seeds. Every ratio pairs runs with the same task and seed."""

import numpy as np
import pandas as pd

from benchmarks.markdown import format_cell
from benchmarks.metrics import Row
from benchmarks.scorecard.methods import ABLATION_PREFIX
from benchmarks.scorecard.tasks import ACCURACY_TASKS

METRICS = [
    *("total_draws", "cpu_seconds", "converged", "min_ess", "ess_per_second"),
    *("error", "misclassified", "peak_gb"),
]


def _compute_geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def _select_metrics(runs: pd.DataFrame) -> pd.DataFrame:
    """Keep the runs that finished, with a float column for every one of METRICS."""
    runs = runs.reindex(columns=["task", "seed", "method", "size", "exception", *METRICS])
    return runs[runs["exception"].isna()].astype(dict.fromkeys(METRICS, float))


def _compute_ratio(runs: pd.DataFrame, metric: str, reference_method: str) -> pd.Series:
    """Divide `metric` by that of `reference_method`, whose own rows get NaN."""
    is_reference = runs["method"] == reference_method
    reference = runs[metric].where(is_reference).groupby([runs["task"], runs["seed"]])
    return (runs[metric] / reference.transform("first")).mask(is_reference)


def _summarize_seeds(runs: pd.DataFrame) -> Row:
    converged = runs[runs["converged"] == 1]
    error = format_cell(runs["error"].mean())
    if pd.notna(misclassified := runs["misclassified"].mean()):
        error = f"{error} ({misclassified:.1%})".strip()
    return {
        "Task": f"`{runs['task'].iloc[0]}`",
        "Size": runs["size"].iloc[0],
        "Method": runs["method"].iloc[0],
        "Seeds": len(runs),
        "Converged": str(len(converged)) if runs["converged"].notna().any() else None,
        "Draws": runs["total_draws"].median(),
        "CPU s": (runs if converged.empty else converged)["cpu_seconds"].median(),
        "CPU s / bkm's": _compute_geometric_mean(runs["cpu_ratio"]),
        "Min ESS": _compute_geometric_mean(runs["min_ess"]),
        "ESS/s": _compute_geometric_mean(runs["ess_per_second"]),
        "bkm's ESS/s / this": 1 / _compute_geometric_mean(runs["speed_ratio_to_bkm"]),
        "rbf's ESS/s / this": 1 / _compute_geometric_mean(runs["speed_ratio_to_rbf"]),
        "Test error": error or None,
        "Error / bkm's": _compute_geometric_mean(runs["error_ratio"]),
        "Peak GB": runs["peak_gb"].max(),
    }


def build_scorecard(runs: pd.DataFrame) -> pd.DataFrame:
    """Return one row per task and method, ablations excluded."""
    runs = _select_metrics(runs)
    runs = runs[~runs["method"].str.startswith(ABLATION_PREFIX)]
    runs = runs.assign(
        cpu_ratio=_compute_ratio(runs, "cpu_seconds", "bkm"),
        speed_ratio_to_bkm=_compute_ratio(runs, "ess_per_second", "bkm"),
        speed_ratio_to_rbf=_compute_ratio(runs, "ess_per_second", "rbf"),
        error_ratio=_compute_ratio(runs, "error", "bkm"),
    )
    groups = runs.groupby(["task", "method"], sort=False)
    return pd.DataFrame([_summarize_seeds(group) for _, group in groups])


def _pivot_ratios(runs: pd.DataFrame, metric: str, reference_method: str) -> pd.DataFrame:
    """Return tasks × methods: the geometric mean over seeds of the ratio of `metric`."""
    runs = runs.assign(ratio=_compute_ratio(runs, metric, reference_method)).dropna(subset="ratio")
    ratios = runs.groupby(["task", "method"], sort=False)["ratio"].agg(_compute_geometric_mean)
    ratios = ratios.unstack().reindex(index=runs["task"].unique(), columns=runs["method"].unique())
    return ratios.rename(index="`{}`".format)


def build_ablation_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each ablation's ESS per CPU second, divided by that of `bkm`."""
    ratios = _pivot_ratios(_select_metrics(runs), "ess_per_second", "bkm")
    ratios = ratios[[name for name in ratios if name.startswith(ABLATION_PREFIX)]]
    return ratios.dropna(how="all").reset_index(names="Task")


def build_accuracy_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the accuracy tasks' errors divided by those of `rbf`, with two summary rows."""
    runs = _select_metrics(runs)
    ratios = _pivot_ratios(runs[runs["task"].isin(list(ACCURACY_TASKS))], "error", "rbf")
    if ratios.empty:
        return pd.DataFrame()
    summary = {"Geometric mean": ratios.apply(_compute_geometric_mean), "Worst": ratios.max()}
    return pd.concat([ratios, pd.DataFrame(summary).T]).reset_index(names="Task")
