"""Whether stopping at convergence biases the inclusion probabilities.

One weak data set is fitted under many seeds. Each default run is then resumed for as many draws
again. Those draws played no part in the decision to stop, so their mean is the reference.
"""

import argparse

import numpy as np
import pandas as pd

import bkm
from benchmarks.fits import sample_model
from benchmarks.markdown import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=60)
    rng = np.random.default_rng(3)
    X = rng.normal(size=(60, 5))
    y = X @ [0.45, 0.35, 0.25, 0.1, 0] + rng.normal(size=60)
    model = bkm.regression(X, y, kernel=bkm.RBF(), family="normal")
    counts, estimates = [], []
    for seed in range(parser.parse_args().replications):
        stopped = sample_model(model, seed, tune=100)
        count = stopped["posterior"].sizes["draw"]
        resumed = sample_model(model, seed, draws=count, resume=stopped)
        included = resumed["posterior"]["included"].values
        counts.append(count)
        estimates.append([half.mean(axis=(0, 1)) for half in np.split(included, 2, axis=1)])
    at_stop, afterwards = (pd.DataFrame(x) for x in np.swapaxes(estimates, 0, 1))
    columns = {
        "PIP at the stop": at_stop.mean(),
        "PIP afterwards": afterwards.mean(),
        "difference": (at_stop - afterwards).mean(),
        "standard error": (at_stop - afterwards).sem(),
    }
    print_table(f"Runs of {min(counts)} to {max(counts)} draws", pd.DataFrame(columns))


if __name__ == "__main__":
    main()
