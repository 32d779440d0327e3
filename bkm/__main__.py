"""`python -m bkm`: fit real data under two priors, select variables, compare by LOO, and plot."""

import argparse
import warnings
from pathlib import Path

import arviz as az
import pandas as pd
from matplotlib import pyplot as plt
from sklearn.datasets import load_diabetes
from xarray import DataTree

import bkm

TRAINING_ROW_COUNT = 100


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bkm", description=__doc__)
    parser.add_argument("--output", type=Path, default="bkm_demo", help="default: %(default)s")
    output_directory = parser.parse_args(arguments).output
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot create the directory {output_directory}: {error.strerror}")

    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    print(
        f"Diabetes progression from {X.shape[1]} measurements, "
        f"in the first {TRAINING_ROW_COUNT} of {len(y)} patients (Efron et al. 2004)."
    )
    fits = {}
    for prior in bkm.GaussianProcess(), bkm.GPrior():
        name = type(prior).__name__
        print(f"\n{name}")
        model = bkm.regression(
            X[:TRAINING_ROW_COUNT], y[:TRAINING_ROW_COUNT].rename("progression"), prior=prior
        )
        fits[name] = bkm.sample(model, chains=2, random_seed=1)
        print(bkm.convergence(fits[name]))

    pips = pd.DataFrame({name: bkm.inclusion(fit)["pip"] for name, fit in fits.items()})
    print("\nPosterior inclusion probabilities")
    print(pips.sort_values("GaussianProcess", ascending=False).round(2))
    print("\nLeave-one-out comparison (higher elpd is better)")
    print(compare_fits(fits))

    truth = y[TRAINING_ROW_COUNT:]
    print(f"\nError on the other {len(truth)} patients, whose sd is {truth.std():.1f}")
    for name, fit in fits.items():
        predicted = bkm.predict(fit, X[TRAINING_ROW_COUNT:])
        rmse = ((predicted["mean"] - truth) ** 2).mean() ** 0.5
        covered = truth.between(predicted["y_lower"], predicted["y_upper"]).mean()
        print(f"{name}: RMSE {rmse:.1f}; 95% prediction intervals cover {covered:.0%}")
        fit.to_netcdf(output_directory / f"{name}.nc")
        plot_fit(fit, name).savefig(output_directory / f"{name}.png", dpi=130)
        plt.close()
    print(f"\nWrote a fit (.nc) and a figure (.png) for each prior to {output_directory}")


def compare_fits(fits: dict[str, DataTree]) -> pd.DataFrame:
    """`az.compare`, with a count of the rows whose LOO term is unreliable in place of a warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
        loos = {name: az.loo(fit) for name, fit in fits.items()}
    table = az.compare(loos, round_to="none")[["elpd", "se", "p", "elpd_diff", "dse"]].round(1)
    unreliable = {name: int((loo.pareto_k > loo.good_k).sum()) for name, loo in loos.items()}
    return table.assign(rows_with_high_pareto_k=pd.Series(unreliable))


def plot_fit(fit: DataTree, title: str) -> plt.Figure:
    """Inclusion probabilities, beside the response curves of the two leading variables."""
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.3), layout="constrained")
    bkm.plot_inclusion(fit, ax=axes[0])
    leading = bkm.inclusion(fit)["pip"].nlargest(2).index
    axes[2].sharey(axes[1])
    bkm.plot_response_curves(fit, variables=list(leading), ax=axes[1:])
    figure.suptitle(f"Diabetes progression under {title}")
    return figure


if __name__ == "__main__":
    plt.switch_backend("agg")
    main()
