"""Simulated variable selection: five of twenty variables matter, through curves and a product."""

import numpy as np
import pymc as pm

import bkm
from models import datasets
from models.datasets import Dataset


def build(data: Dataset | None = None) -> pm.Model:
    """The talks' model: a g-prior on the kernel's eigenvectors, and a spike and slab on ν."""
    data = data or datasets.friedman()
    return bkm.regression(data.X, data.y, prior=bkm.GPrior(), kernel=bkm.RBF(), family="normal")


def main() -> None:
    data = datasets.friedman()
    idata = bkm.sample(build(data), random_seed=1)
    table = bkm.inclusion(idata).round(3)
    print(bkm.convergence(idata), end="\n\n")
    print(table.assign(matters=table.index.isin(data.true_variables)), end="\n\n")
    error = bkm.predict(idata, data.X_test)["mean"] - data.f_test
    print(f"RMSE against the true function, at new rows: {np.sqrt(np.mean(error**2)):.2f}")


if __name__ == "__main__":
    main()
