"""False and true discoveries under noise that is not normal, and under a curved confounder.

Each data set has six standard normal columns. With an effect, the mean depends on x2. A discovery
is an inclusion probability over 0.9 in one short chain. `plain` is the RBF kernel under the
literal normal or Poisson family.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import bkm
from benchmarks import fits
from benchmarks.jobs import run_jobs
from benchmarks.markdown import print_table
from benchmarks.metrics import Row

SCENARIOS = ["normal", "skewed", "outlier", "uneven", "overdispersed", "curved_confounder"]
THRESHOLD, TUNE, DRAWS = 0.9, 100, 150


def simulate_data(scenario: str, seed: int, effect_size: float) -> dict:
    """The arguments X, y and covariates of `bkm.regression`."""
    rng = np.random.default_rng([SCENARIOS.index(scenario), seed])
    row_count = 100 if scenario == "overdispersed" else 150
    X, noise = rng.standard_normal((row_count, 6)), rng.standard_normal(row_count)
    signal, covariates = effect_size * np.sin(1.5 * X[:, 1]), None
    match scenario:
        case "skewed":
            noise = np.exp(noise)
        case "outlier":
            noise[0] = rng.choice([-1, 1]) * 10 ** rng.uniform(0.8, 2)
        case "uneven":
            noise *= np.exp(0.7 * X[:, 0])
        case "overdispersed":  # mean 8 and variance 40
            return {"X": X, "y": rng.poisson(8 * np.exp(signal) * rng.gamma(2, 0.5, row_count))}
        case "curved_confounder":
            covariates = pd.DataFrame({"age": rng.standard_normal(row_count)})
            X[:, 0] = 0.6 * covariates["age"] ** 2 + 0.6 * X[:, 0]
            noise += 0.6 * covariates["age"].to_numpy() ** 2
    return {"X": X, "y": signal + noise, "covariates": covariates}


def run_job(scenario: str, method: str, effect_size: float, seeds: range) -> Row:
    is_count = scenario == "overdispersed"
    options = {"family": "poisson" if is_count else None}
    if method == "plain":
        family = bkm.Poisson(overdispersed=False) if is_count else "normal"
        options = {"kernel": bkm.RBF(), "family": family}
    discoveries = []
    for seed in seeds:
        model = bkm.regression(**simulate_data(scenario, seed, effect_size), **options)
        idata = fits.sample_short_chain(model, seed, TUNE, DRAWS, compute_convergence_checks=False)
        discoveries.append(bkm.inclusion(idata)["pip"].to_numpy() > THRESHOLD)
    is_true = (np.arange(6) == 1) & (effect_size > 0)
    return {
        "with_false_discovery": int(np.any(np.array(discoveries) & ~is_true, axis=1).sum()),
        "with_true_discovery": int(np.sum(np.array(discoveries) & is_true)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--methods", nargs="+", default=["default", "plain"])
    parser.add_argument("--effect-sizes", nargs="+", type=float, default=[0.0, 0.6])
    parser.add_argument("--replications", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=2, help="concurrent jobs (default: 2)")
    options = parser.parse_args()
    jobs = [
        {"scenario": scenario, "effect_size": effect_size, "method": method}
        for scenario in options.scenarios
        for effect_size in options.effect_sizes
        for method in options.methods
    ]
    seeds = range(options.first_seed, options.first_seed + options.replications)
    table = run_jobs(partial(run_job, seeds=seeds), jobs, options.workers)
    print_table(f"Data sets, of {options.replications}", table)


if __name__ == "__main__":
    main()
