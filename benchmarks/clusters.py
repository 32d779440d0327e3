"""Random intercepts on real data.

sleepstudy   cluster and noise sds beside those of a linear mixed model
grouseticks  LOO with and without clusters
"""

import argparse
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
from statsmodels.regression.mixed_linear_model import MixedLM

from benchmarks import fits
from benchmarks.markdown import print_table
from models import datasets


def compare_with_mixed_model(seed: int) -> pd.DataFrame:
    data = datasets.sleepstudy()
    idata = fits.sample_model(fits.build_plain_model(data), seed)
    mixed_model = MixedLM(data.y, data.X.assign(intercept=1.0).to_numpy(), data.clusters).fit()
    variances = {"cluster_sd": mixed_model.cov_re[0, 0], "sigma": mixed_model.scale}
    draws = idata["posterior"]
    return pd.DataFrame(
        {"parameter": name, "mean": draws[name].mean().item(), "sd": draws[name].std().item()}
        | {"mixed model": np.sqrt(variance), **fits.check_convergence(idata)}
        for name, variance in variances.items()
    )


def compare_loo(seed: int) -> pd.DataFrame:
    data = datasets.grouseticks()
    variants = {"clusters": data, "none": replace(data, clusters=None)}
    results = {
        name: fits.sample_short_chain(fits.build_plain_model(variant), seed, tune=300, draws=600)
        for name, variant in variants.items()
    }
    return az.compare(results)[["elpd", "elpd_diff", "dse"]].reset_index()


TASKS = {"sleepstudy": compare_with_mixed_model, "grouseticks": compare_loo}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for task in options.tasks:
        print_table(task, TASKS[task](options.seed))


if __name__ == "__main__":
    main()
