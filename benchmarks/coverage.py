"""Coverage of the effect tables' 95% intervals under both methods, over simulated data sets.

Each data set has 100 rows and N(0, 1) noise, and is fitted by one short chain of the default model.
Single effects move a variable between its quartiles, and the overall effect moves all of them.
Widths are relative to least squares on all columns, where the truth is linear in them.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import bkm
from benchmarks.markdown import print_table
from benchmarks.metrics import Row

ROW_COUNT = 100
METHODS = ("debiased", "model_averaged")
TRUTHS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "weak": (15, lambda x: 0.15 * x[..., :8].sum(axis=-1)),
    "saturating": (6, lambda x: np.tanh(2 * x[..., 0])),
    "log-normal": (6, lambda x: 0.5 * np.log(x[..., 0]) / 1.5),
}
"""For each kind of data set, its number of columns and E[y | x]."""


def simulate_data(kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    column_count, compute_truth = TRUTHS[kind]
    x = rng.normal(size=(ROW_COUNT, column_count))
    x = np.exp(1.5 * x) if kind == "log-normal" else x
    return x, compute_truth(x) + rng.normal(size=ROW_COUNT)


def compute_least_squares_widths(x: np.ndarray, y: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The widths (k,) of the 95% t intervals for changes (k, p) · slopes."""
    centred, degrees = x - x.mean(axis=0), len(x) - x.shape[1] - 1
    variance = np.linalg.lstsq(centred, y - y.mean())[1].item() / degrees
    factors = np.einsum("kp,pk->k", changes, np.linalg.solve(centred.T @ centred, changes.T))
    return 2 * stats.t.ppf(0.975, degrees) * np.sqrt(variance * factors)


def score_data_set(job: Row) -> Row:
    """The job, with its CPU seconds and a score for each interval."""
    kind, start = job["kind"], time.process_time()
    rng = np.random.default_rng([job["seed"], list(TRUTHS).index(kind), job["replication"]])
    x, y = simulate_data(kind, rng)
    fit = bkm.sample(
        bkm.regression(x, y),
        job["draws"],
        tune=job["tune"],
        chains=1,
        cores=1,
        random_seed=int(rng.integers(2**31)),
        progressbar=False,
        compute_convergence_checks=False,
    )
    low, median, high = np.quantile(x, [0.25, 0.5, 0.75], axis=0)
    is_moved = np.eye(x.shape[1], dtype=bool)
    signal_count = 8 if kind == "weak" else 1
    effects = [f"{kind} single"] * signal_count + ["null single"] * (x.shape[1] - signal_count)
    if kind == "weak":
        is_moved, effects = np.vstack([is_moved, is_moved.any(axis=0)]), [*effects, "weak overall"]
    ends, starts = np.where(is_moved, high, median), np.where(is_moved, low, median)
    truths = TRUTHS[kind][1](ends) - TRUTHS[kind][1](starts)
    widths = compute_least_squares_widths(x, y, ends - starts) if kind == "weak" else np.nan
    scores = []
    for method in METHODS:
        table = bkm.contrast(fit, ends, starts, method=method)
        columns = {
            "effect": effects,
            "method": method,
            "coverage": (table["lower"] <= truths) & (truths <= table["upper"]),
            "bias": table["mean"] - truths,
            "width": table["upper"] - table["lower"],
            "width / least squares": (table["upper"] - table["lower"]) / widths,
        }
        scores += pd.DataFrame(columns).to_dict("records")
    return {"job": job, "seconds": time.process_time() - start, "scores": scores}


def run_pending_jobs(jobs: list[Row], path: Path, worker_count: int) -> Iterator[Row]:
    """Each job's result. Those in the JSON Lines file `path` are read; the rest are appended."""
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    if lines and not lines[-1].endswith("\n"):  # an interrupted write
        lines.pop()
        path.write_text("".join(lines))
    finished = [result for result in map(json.loads, lines) if result["job"] in jobs]
    yield from finished
    finished_jobs = [result["job"] for result in finished]
    pending = [job for job in jobs if job not in finished_jobs]
    with path.open("a") as file, ProcessPoolExecutor(worker_count) as pool:
        map_jobs = partial(pool.map, buffersize=2 * worker_count) if worker_count > 1 else map
        for count, result in enumerate(map_jobs(score_data_set, pending), start=1):
            print(json.dumps(result), file=file, flush=True)
            print(f"{count} of {len(pending)} data sets", end="\r", file=sys.stderr)
            yield result


def summarise_scores(results: list[Row]) -> pd.DataFrame:
    """Means by effect and method. The standard error is over data sets, which are independent."""
    scores = pd.DataFrame(
        score | {"data set": index}
        for index, result in enumerate(results)
        for score in result["scores"]
    )
    groups = scores.groupby(["effect", "method", "data set"]).mean().groupby(["effect", "method"])
    table = groups.mean()
    table.insert(1, "standard error", groups["coverage"].sem())
    return table.assign(**{"data sets": groups.size()}).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=200, help="per kind (default 200)")
    parser.add_argument("--kinds", nargs="+", choices=list(TRUTHS), default=list(TRUTHS))
    parser.add_argument("--workers", type=int, default=1, help="processes (default 1)")
    parser.add_argument("--seed", type=int, default=0, help="default 0")
    parser.add_argument("--draws", type=int, default=150, help="draws per fit (default 150)")
    parser.add_argument("--tune", type=int, default=60, help="warm-up iterations (default 60)")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("coverage.jsonl"),
        help="results to resume from and append to; delete it after changing the model",
    )
    options = parser.parse_args()
    settings = {"seed": options.seed, "draws": options.draws, "tune": options.tune}
    jobs = [
        {"kind": kind, "replication": replication, **settings}
        for replication in range(options.replications)
        for kind in options.kinds
    ]
    results = list(run_pending_jobs(jobs, options.output, options.workers))
    print_table("95% intervals", summarise_scores(results))
    print(f"\n{np.mean([result['seconds'] for result in results]):.2f} CPU seconds per data set")


if __name__ == "__main__":
    main()
