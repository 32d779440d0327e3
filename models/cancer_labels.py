"""Wisconsin breast cancer: what unlabelled biopsies are worth as the labels grow."""

import itertools
from typing import Any

import pandas as pd
import pymc as pm

import bkm
from models import datasets, two_moons
from models.datasets import Dataset


def load_subset(row_count: int = 150) -> Dataset:
    """Few enough biopsies for the g-prior, which decomposes the kernel over all of them."""
    subset = datasets.cancer().split(row_count)
    return Dataset(subset.X, subset.y, subset.family).label(4)


def build(data: Dataset | None = None, semi_supervised: bool = True) -> pm.Model:
    """The toy's two models, by default with three labelled biopsies of each class."""
    return two_moons.build(data or datasets.cancer().label(3), semi_supervised)


def learning_curve(
    per_class: tuple[int, ...] = (2, 4, 8, 16), repeats: int = 5, **sampling: Any
) -> pd.DataFrame:
    """The error on the unlabelled biopsies, for each number of labels and random choice of them."""
    cancer, rows = datasets.cancer(), []
    for count, seed in itertools.product(per_class, range(repeats)):
        data = cancer.label(count, seed)
        row = {"labels": 2 * count, "repeat": seed}
        for name, semi_supervised in ("labels alone", False), ("with unlabelled rows", True):
            idata = bkm.sample(build(data, semi_supervised), random_seed=seed, **sampling)
            row[name] = data.error_rate(bkm.predict(idata, data.X_test, draws=100)["mean"])
        rows.append(row)
    return pd.DataFrame(rows).set_index(["labels", "repeat"])


def main() -> None:
    data = load_subset()
    for name, model in two_moons.build_comparison(data).items():
        idata = bkm.sample(model, random_seed=1)
        error = data.error_rate(bkm.predict(idata, data.X_test)["mean"])
        print(
            f"{name}: {error:.1%} of the other biopsies are misclassified. {bkm.convergence(idata)}"
        )
    # Each fit only has to say which side of ½ a probability lies on, so short chains will do.
    errors = learning_curve(
        (2, 8), 3, draws=200, tune=150, chains=1, compute_convergence_checks=False
    )
    print(
        "Mean error on the unlabelled biopsies", errors.groupby("labels").mean().round(3), sep="\n"
    )


if __name__ == "__main__":
    main()
