"""A two-class toy: three labels a class, with and without the unlabelled rows."""

import pymc as pm

import bkm
from bkm.priors import Prior
from models import datasets
from models.datasets import Dataset


def load(seed: int = 0) -> Dataset:
    return datasets.moons(300, noise=0.08).label(3, seed)


def build(
    data: Dataset | None = None, semi_supervised: bool = True, prior: Prior | None = None
) -> pm.Model:
    data = data or load()
    if semi_supervised:
        return bkm.classification(data.X, data.y, unlabelled=data.X_test, prior=prior)
    # So few labels cannot select variables, so all of them share one scale.
    return bkm.classification(data.X, data.y, scales=bkm.Shared(), prior=prior)


def build_comparison(data: Dataset) -> dict[str, pm.Model]:
    """The talks' g-prior without and with the unlabelled rows, and the default with them."""
    return {
        "GPrior, labels alone": build(data, False, bkm.GPrior()),
        "GPrior, with unlabelled rows": build(data, True, bkm.GPrior()),
        "Default, with unlabelled rows": build(data),
    }


def main() -> None:
    data = load()
    for name, model in build_comparison(data).items():
        idata = bkm.sample(model, random_seed=1)
        error = data.error_rate(bkm.predict(idata, data.X_test)["mean"])
        print(f"{name}: {error:.1%} of the other rows are misclassified. {bkm.convergence(idata)}")


if __name__ == "__main__":
    main()
