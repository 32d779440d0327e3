"""A slow wave with two narrow spikes, which no single kernel width suits."""

import arviz as az
import numpy as np
import pymc as pm

import bkm
from bkm.priors import Prior
from models import datasets
from models.datasets import Dataset


def build(data: Dataset | None = None, prior: Prior | None = None) -> pm.Model:
    """By default the Lévy prior, which gives each kernel a width of its own."""
    data = data or datasets.spikes()
    prior = prior or bkm.Levy(kernels=8)
    # The default noise can take narrow spikes as outliers.
    return bkm.regression(data.X, data.y, prior=prior, scales=bkm.Shared(median=5), family="normal")


def main() -> None:
    data, fits = datasets.spikes(), {}
    for name, prior in ("GaussianProcess", bkm.GaussianProcess()), ("Levy", None):
        fits[name] = bkm.sample(build(data, prior), random_seed=1)
        rmse = np.sqrt(np.mean((bkm.predict(fits[name])["mean"] - data.f_test) ** 2))
        print(f"{name}: RMSE {rmse:.2f} against the signal. {bkm.convergence(fits[name])}")
    print(az.compare(fits))


if __name__ == "__main__":
    main()
