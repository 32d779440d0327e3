"""Error on the unlabelled rows when only a few are labelled, over random draws of the labels.

The error is the misclassification rate, or for `sine` the RMSE against y.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import sem
from sklearn.preprocessing import scale

import bkm
from benchmarks import fits, peers
from benchmarks.jobs import run_jobs
from benchmarks.markdown import print_table
from benchmarks.metrics import Row, compute_test_error, time_call
from models import datasets
from models.datasets import Dataset


def make_sine() -> Dataset:
    """y = sin x1 + x2 + N(0, 0.3²) on 8 normal columns, whose rows have no clusters."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 8))).add_prefix("x")
    return Dataset(X, (np.sin(X["x0"]) + X["x1"]).to_numpy() + rng.normal(0, 0.3, 400))


METHODS = ["default", "labels_alone", "GPrior", "LabelSpreading"]
# Task: data and the number of labels.
TASKS = {
    "moons": (datasets.moons, 6),
    "circles": (datasets.circles, 6),
    "mnist38": (partial(datasets.mnist, 3, 8), 10),
    "mnist49": (partial(datasets.mnist, 4, 9), 10),
    "mnist35": (partial(datasets.mnist, 3, 5), 10),
    "cancer": (datasets.cancer, 6),
    "golub": (partial(datasets.golub, split=False), 8),
    "sine": (make_sine, 10),
    "ring": (partial(datasets.probit, 400, 6), 10),
}


def draw_labels(data: Dataset, label_count: int, seed: int) -> Dataset:
    """Random labelled rows, redrawn until they hold both classes. The rest become test rows."""
    rng = np.random.default_rng(seed)
    while True:
        labelled = rng.permutation(len(data.y)) < label_count
        if np.ptp(data.y[labelled]):
            return data.hold_out(labelled)


def measure_error(data: Dataset, seed: int, method: str, draws: int | None) -> tuple[float, bool]:
    """The error rate, and whether the fit converged."""
    if method == "LabelSpreading":
        return np.mean(peers.predict_label_spreading(data) != data.y_test), True
    unlabelled = None if method == "labels_alone" else data.X_test
    prior = bkm.GPrior() if method == "GPrior" else None
    model = fits.build_model(data, prior=prior, unlabelled=unlabelled)
    idata = (
        fits.sample_short_chain(model, seed, draws, draws)
        if draws
        else fits.sample_model(model, seed)
    )
    mean = bkm.predict(idata, data.X_test, draws=draws or 200)["mean"].to_numpy()
    scores = compute_test_error(data, mean)
    return scores.get("misclassified", scores["error"]), bkm.convergence(idata).converged


def run_job(task: str, labels: int, method: str, seeds: range, draws: int | None) -> Row:
    data = TASKS[task][0]()
    if task == "cancer":  # its columns have different units, and LabelSpreading does not rescale
        data = Dataset(data.X.apply(scale), data.y, data.family)
    results, cost = time_call(
        lambda: [
            measure_error(draw_labels(data, labels, seed), seed, method, draws) for seed in seeds
        ]
    )
    errors, converged = zip(*results, strict=True)
    return {
        "error": np.mean(errors),
        "se": sem(errors),
        "converged": sum(converged),
        "cpu_seconds_per_fit": cost["cpu_seconds"] / len(seeds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--workers", type=int, default=2, help="concurrent jobs (default: 2)")
    parser.add_argument("--labels", nargs="+", type=int, help="default: each task's own count")
    parser.add_argument("--label-draws", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--draws", type=int, help="one chain, with this many warm-up and draws")
    options = parser.parse_args()
    grid = [
        {"task": task, "labels": labels, "method": method}
        for task in options.tasks
        for labels in options.labels or [TASKS[task][1]]
        for method in options.methods
    ]
    seeds = range(options.first_seed, options.first_seed + options.label_draws)
    table = run_jobs(partial(run_job, seeds=seeds, draws=options.draws), grid, options.workers)
    print_table(f"Mean error on the unlabelled rows over {options.label_draws} label draws", table)


if __name__ == "__main__":
    main()
