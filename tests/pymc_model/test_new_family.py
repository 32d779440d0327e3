"""The recipe for a new family in docs/architecture.md, with a continuous outcome."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bkm
from bkm.families import LatentFamily
from tests.reference.cases import ONE_CHAIN


@dataclass(frozen=True)
class GammaOutcome(LatentFamily):
    """y ~ Gamma(shape), with mean exp η."""

    shape: float = 20.0

    def log_likelihood(self, y, eta, values):
        return stats.gamma.logpdf(y, self.shape, scale=np.exp(eta[..., 0]) / self.shape)

    def derivatives(self, y, eta, values):
        ratio = y[:, None] * np.exp(-eta)
        return self.shape * (ratio - 1), self.shape * ratio[:, 0]

    def information(self, y, values):
        return self.shape * len(y)

    def mean(self, eta):
        return np.exp(eta)

    def simulate(self, rng, eta, values):
        return rng.gamma(self.shape, np.exp(eta[..., 0]) / self.shape)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_continuous_family_samples_predicts_and_reloads(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2))
    true_mean = np.exp(np.sin(X[:, 0]) - 2)  # below 1, so a cast to int would give zeros
    y = rng.gamma(20, true_mean / 20)
    model = bkm.regression(X, y, family=GammaOutcome())
    idata = bkm.sample(model, 60, tune=60, random_seed=1, **ONE_CHAIN)
    np.testing.assert_array_equal(idata["observed_data"]["y"], y)

    table = bkm.predict(idata, X)
    assert abs(np.log(table["mean"] / true_mean)).mean() < 0.1
    assert ((table["y_lower"] < y) & (y < table["y_upper"])).mean() > 0.85
    options = {"model": model, "random_seed": 1, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    predictive = pm.sample_posterior_predictive(idata, progressbar=False, **options)
    assert predictive["posterior_predictive"]["y"].mean() == pytest.approx(y.mean(), rel=0.1)
    assert pm.sample_prior_predictive(2, **options)["prior_predictive"]["y"].dtype == float

    idata.to_netcdf(tmp_path / "fit.nc")
    reloaded = bkm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bkm.predict(reloaded, X), table)
    assert abs(np.log(bkm.predict_loo(reloaded)["mean"] / true_mean)).mean() < 0.15
