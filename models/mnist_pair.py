"""Which pixels tell two handwritten digits apart.

MNIST (LeCun, Cortes and Burges) is read from mnist_5k.csv.gz in the folder named by BKM_DATA.
Without BKM_DATA, scikit-learn's 8 × 8 digits stand in.
"""

import os

import pandas as pd
import pymc as pm

import bkm
from models import datasets
from models.datasets import Dataset


def load(first: int = 3, second: int = 8, n: int = 40) -> Dataset:
    """n labelled images; the rest are for testing."""
    read = datasets.mnist if os.environ.get("BKM_DATA") else datasets.digits
    return read(first, second).split(n).varying()


def build(data: Dataset | None = None) -> pm.Model:
    """The talks' model: a g-prior on the kernel's eigenvectors, and a spike and slab on ν."""
    data = data or load()
    scales = bkm.SpikeSlab(background=False)  # the talks have no scale common to all pixels
    return bkm.classification(data.X, data.y, prior=bkm.GPrior(), kernel=bkm.RBF(), scales=scales)


def image(values: pd.Series) -> pd.DataFrame:
    """Lay out a value per pixel as a picture. Pixels are named p<row>_<column>."""
    positions = values.index.str.extract(r"(?P<row>\d+)_(?P<column>\d+)").astype(int)
    return values.set_axis(pd.MultiIndex.from_frame(positions)).unstack()


def main() -> None:
    data = load()
    idata = bkm.sample(build(data), random_seed=1)
    table = bkm.inclusion(idata)
    print(bkm.convergence(idata), table.nlargest(10, "pip").round(3), sep="\n\n", end="\n\n")
    error = data.error_rate(bkm.predict(idata, data.X_test)["mean"])
    print(f"Error on {len(data.y_test)} other images: {error:.1%}")


if __name__ == "__main__":
    main()
