"""The plain model's summaries against published results and known truths, and their cost.

pollutants  group and conditional inclusion beside the bkmr fit of Gibson et al. 2019
niehs       selection and signs on the NIEHS workshop's first simulation
wheat       correlation over the published folds, beside kernel ridge regression
timing      curves, overall and single effects for Friedman 200 x 20, from 100 draws
noise       variables selected from pure noise, over data sets of 100 x 20
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from xarray import DataTree

import bkm
from benchmarks import fits
from benchmarks.markdown import print_table
from benchmarks.metrics import Row, time_call
from models import datasets

NIEHS_SIGNS = {"X1": 1, "X2": 1, "X3": 0, "X4": -1, "X5": -1, "X6": 0, "X7": 1}
KERNEL_RIDGE = {1: 0.591, 2: 0.470, 4: 0.452, 5: 0.524}  # hyperparameters chosen on all rows
STANDARD_SUMMARIES = (bkm.response_curves, bkm.overall_effect, bkm.single_effects)
OTHER_SUMMARIES = (
    bkm.inclusion,
    bkm.interaction_effects,
    bkm.response_surface,
    bkm.variance_shares,
    bkm.prior_sensitivity,
)


def fit_default(
    data: datasets.Dataset, options: argparse.Namespace, **model_options: Any
) -> DataTree:
    """A fit with bkm's default sampling, unless the options shorten it."""
    settings = {"draws": options.draws, "tune": options.tune, "chains": options.chains}
    return bkm.sample(
        fits.build_plain_model(data, **model_options),
        cores=1,
        random_seed=options.seed,
        progressbar=False,
        **settings,
    )


def fit_short_chain(
    data: datasets.Dataset, options: argparse.Namespace, **model_options: Any
) -> DataTree:
    """One chain, for the tasks that need many fits."""
    tune, draws = options.tune or 150, options.draws or 300
    return fits.sample_short_chain(
        fits.build_plain_model(data, **model_options), options.seed, tune, draws
    )


def time_summaries(idata: DataTree, summaries: tuple, **keywords: Any) -> pd.DataFrame:
    rows = [
        {"table": summary.__name__} | time_call(lambda call=summary: call(idata, **keywords))[1]
        for summary in summaries
    ]
    return pd.DataFrame([*rows, {"table": "total", **pd.DataFrame(rows).sum(numeric_only=True)}])


def report_pollutants(options: argparse.Namespace) -> None:
    data, published = datasets.pollutants(), datasets.read_table("nhanes_pops_bkmr_pips.csv")
    idata, cost = time_call(
        lambda: fit_default(data, options, scales=bkm.SpikeSlab(groups=data.groups))
    )
    table, published = bkm.inclusion(idata), published.set_index("column")
    table["bkmr group_pip"] = published["group_pip"]
    table["bkmr conditional_pip"] = published["cond_pip"]
    table = table.sort_values(["group_pip", "pip"], ascending=False)
    print_table("Pollutants: inclusion", table.reset_index())

    sensitivity = bkm.prior_sensitivity(idata).join(table["group"], on="variable")
    by_group = sensitivity.groupby(["prior", "factor", "group"])["pip"].sum().unstack()
    by_group["ess"] = sensitivity.groupby(["prior", "factor"])["ess"].first()
    print_table("Pollutants: group inclusion under other priors", by_group.reset_index())

    # The published fit standardised the outcome and age.
    posterior, sd = idata["posterior"], data.y.std(ddof=1)
    beta, age = posterior["beta"] / sd, data.covariates["age_cent"].std()
    estimates = [
        ("noise variance", (posterior["sigma"] / sd) ** 2, 0.749),
        ("age", beta.sel(covariate="age_cent") * age, -0.530),
        ("male", beta.sel(covariate="male"), -0.155),
    ]
    rows = [
        (name, x.mean().item(), x.std().item(), bkmr_value) for name, x, bkmr_value in estimates
    ]
    print_table("Pollutants: estimates", pd.DataFrame(rows, columns=["", "mean", "sd", "bkmr"]))
    print_table("Pollutants: the fit", pd.DataFrame([cost | fits.check_convergence(idata)]))
    print_table(
        "Pollutants: the tables", time_summaries(idata, STANDARD_SUMMARIES + OTHER_SUMMARIES)
    )


def report_niehs(options: argparse.Namespace) -> None:
    idata = fit_default(datasets.niehs(), options)
    effects = bkm.single_effects(idata, others_at=[0.5], method="model_averaged")
    effects = effects.set_index("variable")
    table = bkm.inclusion(idata).join(effects[["mean", "lower", "upper"]])
    table["true sign"] = pd.Series(NIEHS_SIGNS)
    table["correct"] = (table["pip"] > 0.5) * np.sign(table["mean"]) == table["true sign"]
    print_table("NIEHS: inclusion and interquartile effects", table.reset_index())
    print_table("NIEHS: the fit", pd.DataFrame([fits.check_convergence(idata)]))


def report_wheat(options: argparse.Namespace) -> None:
    rows: list[Row] = []
    for environment in options.environments:
        data = datasets.wheat(environment)
        folds = np.unique(data.folds)[: options.folds]
        predicted, correlations = np.full(len(data.y), np.nan), []
        for fold in folds:
            is_test = data.folds == fold
            split = data.hold_out(~is_test)
            idata = fit_short_chain(split, options, scales=bkm.Shared())
            predicted[is_test] = bkm.predict(idata, split.X_test, draws=20)["mean"]
            correlations.append(np.corrcoef(predicted[is_test], split.y_test)[0, 1])
        rows.append(
            {
                "environment": str(environment),
                "mean over folds": np.mean(correlations),
                "folds together": pd.Series(predicted).corr(pd.Series(data.y)),
                "kernel ridge": KERNEL_RIDGE[environment],
            }
        )
    rows.append({"environment": "mean", **pd.DataFrame(rows).mean(numeric_only=True)})
    print_table(f"Wheat: correlation in {len(folds)} folds", pd.DataFrame(rows))


def report_timing(options: argparse.Namespace) -> None:
    idata = fit_short_chain(datasets.friedman(200, 20, options.seed), options)
    bkm.overall_effect(idata, draws=2)  # fills the compile cache
    print_table(
        "Friedman 200 x 20, from 100 draws", time_summaries(idata, STANDARD_SUMMARIES, draws=100)
    )


def report_noise(options: argparse.Namespace) -> None:
    rng, selected_counts = np.random.default_rng(options.seed), []
    for _ in range(options.replicates or 100):
        X = pd.DataFrame(rng.normal(size=(100, 20))).add_prefix("x")
        idata = fit_short_chain(datasets.Dataset(X, rng.normal(size=100)), options)
        selected_counts.append((bkm.inclusion(idata)["pip"] > 0.5).sum())
    table = pd.DataFrame([{"variables with pip > 0.5, per data set": np.mean(selected_counts)}])
    print_table(f"Pure noise in {len(selected_counts)} data sets", table)


TASKS = {
    "pollutants": report_pollutants,
    "niehs": report_niehs,
    "wheat": report_wheat,
    "timing": report_timing,
    "noise": report_noise,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    add("--seed", type=int, default=1)
    add("--draws", type=int, help="per chain (default: bkm's, or 300 where one chain is run)")
    add("--tune", type=int, help="per chain (default: bkm's, or 150 where one chain is run)")
    add("--chains", type=int, default=4, help="for pollutants and niehs")
    add("--replicates", type=int, help="data sets of pure noise (default: 100)")
    add("--folds", type=int, default=10, help="how many of wheat's folds to run")
    add("--environments", nargs="+", type=int, choices=KERNEL_RIDGE, default=list(KERNEL_RIDGE))
    options = parser.parse_args()
    for task in options.tasks:
        TASKS[task](options)


if __name__ == "__main__":
    main()
