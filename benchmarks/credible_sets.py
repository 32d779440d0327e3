"""False discovery rate and power of credible sets against PIP > 0.5, on correlated columns.

Each data set has 100 rows and 5 blocks of 4 columns, correlated at 0.95 within a block. One
column in each of 3 blocks is a signal. A discovery is true if it contains a signal.
"""

import argparse
import time

import numpy as np
import pandas as pd

import bkm
from benchmarks.markdown import print_table
from benchmarks.metrics import Row

ROW_COUNT, BLOCK_COUNT, BLOCK_SIZE, CORRELATION = 100, 5, 4, 0.95


def simulate_data(seed: int) -> tuple[pd.DataFrame, np.ndarray, set[str]]:
    """X, y and the names of the signals."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(ROW_COUNT, BLOCK_COUNT)).repeat(BLOCK_SIZE, axis=1)
    x = CORRELATION**0.5 * factors + (1 - CORRELATION) ** 0.5 * rng.normal(size=factors.shape)
    blocks = rng.choice(BLOCK_COUNT, 3, replace=False)
    signals = BLOCK_SIZE * blocks + rng.integers(BLOCK_SIZE, size=3)
    a, b, c = x[:, signals].T
    y = 0.7 * a + np.tanh(1.5 * b) + 0.5 * c**2 + rng.normal(size=ROW_COUNT)
    X = pd.DataFrame(x).add_prefix("x")
    return X, y, set(X.columns[signals])


def score_methods(seed: int, draws: int, tune: int, fdr: float) -> list[Row]:
    """Each method's discoveries on one data set, from one chain."""
    X, y, signals = simulate_data(seed)
    fit = bkm.sample(
        bkm.regression(X, y),
        draws,
        tune=tune,
        chains=1,
        cores=1,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
    )
    discoveries = {
        f"credible sets, fdr={fdr:g}": list(bkm.find_credible_sets(fit, fdr)["variables"]),
        "PIP > 0.5": [(name,) for name in bkm.inclusion(fit).query("pip > 0.5").index],
    }
    return [
        {
            "method": method,
            "false discovery rate": sum(map(signals.isdisjoint, sets)) / max(len(sets), 1),
            "true discoveries of 3": sum(not signals.isdisjoint(names) for names in sets),
            "set size": np.mean([len(names) for names in sets]) if sets else np.nan,
        }
        for method, sets in discoveries.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=100, help="data sets (default 100)")
    parser.add_argument("--draws", type=int, default=200, help="draws per fit (default 200)")
    parser.add_argument("--tune", type=int, default=100, help="warm-up iterations (default 100)")
    parser.add_argument("--fdr", type=float, default=0.1, help="nominal rate (default 0.1)")
    options, start = parser.parse_args(), time.process_time()
    scores = pd.DataFrame(
        row
        for seed in range(options.replicates)
        for row in score_methods(seed, options.draws, options.tune, options.fdr)
    ).groupby("method", sort=False)
    print_table(f"Means over {options.replicates} data sets", scores.mean().reset_index())
    print_table("Standard errors", scores.sem().reset_index())
    print(f"\n{(time.process_time() - start) / options.replicates:.2f} CPU seconds per data set")


if __name__ == "__main__":
    main()
