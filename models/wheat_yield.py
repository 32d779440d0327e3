"""Genomic prediction: the yield of 599 wheat lines from 1,279 markers (Crossa et al. 2010).

Yield depends a little on very many markers, so they share one scale and none is selected.
Needs wheat.csv.gz in the folder named by BKM_DATA.
"""

import numpy as np
import pymc as pm

import bkm
from models import datasets
from models.datasets import Dataset


def load(environment: int = 1) -> Dataset:
    """The first of the ten published folds is held out."""
    data = datasets.wheat(environment)
    return data.hold_out(data.folds != data.folds.min())


def build(data: Dataset | None = None) -> pm.Model:
    data = data or load()
    return bkm.regression(data.X, data.y, scales=bkm.Shared())


def main() -> None:
    data = load()
    idata = bkm.sample(build(data), random_seed=1)
    print(bkm.convergence(idata), bkm.variance_shares(idata).round(3), sep="\n\n", end="\n\n")
    correlation = np.corrcoef(bkm.predict(idata, data.X_test)["mean"], data.y_test)[0, 1]
    print(f"Correlation with the yield of {len(data.y_test)} held-out lines: {correlation:.3f}")


if __name__ == "__main__":
    main()
