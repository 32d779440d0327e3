"""How time and memory grow with ten times the rows, variables, draws and new rows.

Each job is one chain on Friedman's function, in a fresh process that may allocate at most 3 GB.
The other dimensions are fixed at 200 rows, 20 variables, 100 warm-up iterations and 100 draws.
New rows are predicted from 50 draws.
"""

import argparse
import resource
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks import fits
from benchmarks.jobs import run_jobs
from benchmarks.markdown import print_table
from benchmarks.metrics import Row, measure_peak_memory, time_call
from models import datasets

MEMORY_LIMIT_BYTES = 3 * 10**9
SIZES = {
    "rows": [200, 2000, 20_000],
    "variables": [20, 200, 2000, 20_000],
    "draws": [100, 1000, 10_000],
    "new rows": [1000, 10_000, 100_000, 1_000_000],
}


def run_job(dimension: str, size: int) -> Row:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    sizes = {name: steps[0] for name, steps in SIZES.items()} | {dimension: size}
    data = datasets.friedman(sizes["rows"], sizes["variables"], seed=1)
    if dimension == "new rows":
        x = np.random.default_rng(1).uniform(size=(size, sizes["variables"]))
        idata = fits.sample_short_chain(fits.build_model(data), 1, tune=200, draws=50)
        return (
            fits.time_prediction(idata, pd.DataFrame(x, columns=data.X.columns))
            | measure_peak_memory()
        )
    # Fills the compile cache.
    fits.sample_short_chain(fits.build_model(datasets.friedman()), 1, tune=10, draws=10)
    idata, cost = time_call(
        lambda: fits.sample_short_chain(fits.build_model(data), 1, 100, sizes["draws"])
    )
    return cost | measure_peak_memory() | {"rank": float(idata["sample_stats"]["rank"].median())}


def plot_growth(table: pd.DataFrame) -> Figure:
    """CPU seconds on log axes, beside the line of proportional growth."""
    figure = Figure((11, 3), layout="constrained")
    axes = figure.subplots(1, len(SIZES), sharey=True)
    for axis, (dimension, rows) in zip(axes, table.groupby("dimension", sort=False), strict=True):
        size, seconds = rows["size"].to_numpy(), rows["cpu_seconds"].to_numpy()
        axis.loglog(size, seconds[0] * size / size[0], "--", color="0.7", label="Proportional")
        axis.loglog(size, seconds, "o-", label="Measured")
        axis.set_xlabel(str(dimension).capitalize())
    axes[0].set_ylabel("CPU seconds")
    axes[0].legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--plot", type=Path, default=Path("growth.png"))
    options = parser.parse_args()
    grid = [{"dimension": name, "size": size} for name, steps in SIZES.items() for size in steps]
    table = run_jobs(run_job, grid, options.workers)
    print_table("Growth", table)
    plot_growth(table).savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
