"""CPU seconds of the report and of its costliest tables, beside the fit that they summarise.

By default the fit is `bkm.sample`'s default on the NHANES pollutants. With --shapes, short chains
on simulated tables of several shapes give each function's cost per draw.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bkm
from benchmarks.fits import sample_model, sample_short_chain
from benchmarks.markdown import print_table
from benchmarks.metrics import Row, time_call
from models import nhanes_pollutants

SHAPES = {
    "50 × 3": (50, 3, {}),
    "1,000 × 20": (1000, 20, {}),
    "20,000 × 4": (20_000, 4, {}),
    "200 × 30, all included": (200, 30, {"scales": bkm.PerVariable()}),
    "100 × 5,000": (100, 5000, {}),
    "100 × 5,000, all included": (100, 5000, {"scales": bkm.Shared()}),
}
TABLES = [bkm.single_effects, bkm.compute_interaction_shares, bkm.predict_components]
DRAW_COUNT = 8


def time_pollutants(path: Path) -> Row:
    """The default fit and the default report, after a short run that compiles the kernels."""
    model = nhanes_pollutants.build(grouped=True)
    sample_short_chain(model, 0, tune=5, draws=2, compute_convergence_checks=False)
    fit, fit_time = time_call(partial(sample_model, model, 1))
    report_time = time_call(partial(bkm.write_report, fit, path))[1]
    return {
        "fit": fit_time["cpu_seconds"],
        "report": report_time["cpu_seconds"],
        "report, MB": path.stat().st_size / 1e6,
    }


def time_shape(name: str, path: Path) -> Row:
    """Each table's milliseconds per draw, and the seconds of a report from the same few draws."""
    (row_count, column_count, options), rng = SHAPES[name], np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    y = X[:, 0] * X[:, 1] + X[:, 0] + X[:, 1] + np.sin(X[:, 2]) + rng.normal(size=row_count)
    model = bkm.regression(X, y, **options)
    fit = sample_short_chain(model, 0, tune=15, draws=DRAW_COUNT, compute_convergence_checks=False)
    row: Row = {"shape": name}
    for function in TABLES:
        function(fit, draws=1)  # fills the compile cache
        seconds = time_call(partial(function, fit))[1]["cpu_seconds"]
        row[f"{function.__name__}, ms"] = 1000 * seconds / DRAW_COUNT
    row["write_report, s"] = time_call(partial(bkm.write_report, fit, path))[1]["cpu_seconds"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", action="store_true", help="time simulated tables instead")
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        path = Path(directory, "report.html")
        rows = [time_shape(x, path) for x in SHAPES] if options.shapes else [time_pollutants(path)]
    print_table("CPU time", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
