"""The recipes of docs/extending.md sample, predict, reload, and recover a known parameter."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import bkm
from tests.conftest import SERIAL
from tests.contracts import recipes

X = np.random.default_rng(0).normal(size=(120, 2))
TRUE_VALUES = {"power": 0.1, "gamma_shape": 30.0, "decay": 0.8, "sigma": 0.1}
"""One parameter of each recipe's model. The first three are far from their prior medians."""


def build_model(name):
    rng, x, true_value = np.random.default_rng(1), X[:, 0], TRUE_VALUES[name]
    noise = 0.1 * rng.normal(size=len(X))
    if name == "power":
        standardized = (X - X.mean(axis=0)) / X.std(axis=0)
        s = ((standardized[:, None] - standardized) ** 2).sum(axis=2)
        f = rng.multivariate_normal(np.zeros(len(X)), (1 + s / true_value) ** -true_value)
        return bkm.regression(X, f + noise, kernel=recipes.RationalQuadratic(), scales=bkm.Fixed(1))
    if name == "gamma_shape":
        y = rng.gamma(true_value, np.exp(np.sin(x)) / true_value)
        return bkm.regression(X, y, family=recipes.GammaFamily())
    if name == "decay":
        frequencies, uniform = np.arange(1, 21), ndtr((x - x.mean()) / x.std())
        coefficients = frequencies**-true_value * rng.choice([-1, 1], 20)
        f = np.cos(np.pi * np.outer(uniform, frequencies)) @ coefficients
        return bkm.regression(X, f + noise, prior=recipes.CosineSeries())
    return bkm.regression(X, np.sin(x) + noise, solver=recipes.MemoryLimitedSolver(10_000))


@cache
def get_fit(name):
    return bkm.sample(build_model(name), 60, tune=60, chains=2, **SERIAL)


@pytest.mark.parametrize("name", TRUE_VALUES)
class TestRecipe:
    def test_the_parameter_is_recovered(self, name):
        logs = np.log(get_fit(name).posterior[name].values)
        assert abs(logs.mean() - np.log(TRUE_VALUES[name])) < 3 * logs.std()
        assert logs.std() < 0.6  # the priors' sds are 0.9 or more

    def test_convergence_judges_the_parameter(self, name):
        fit = get_fit(name).copy(deep=True)
        fit["posterior"][name] = fit["posterior"][name] * np.array([[1], [100]])
        report = bkm.convergence(fit)
        assert f"R-hat is {report.rhat:.3f} for {name}" in report.problems

    def test_a_reloaded_fit_predicts_the_same(self, name, tmp_path):
        fit = get_fit(name)
        fit.to_netcdf(tmp_path / "fit.nc")
        expected = bkm.predict(fit, X[:30], draws=20)
        actual = bkm.predict(bkm.load(tmp_path / "fit.nc"), X[:30], draws=20)
        pd.testing.assert_frame_equal(actual, expected)
        assert np.corrcoef(actual["mean"], fit["observed_data"]["y"][:30])[0, 1] > 0.9


def test_the_solver_is_used_for_every_draw():
    assert get_fit("sigma").sample_stats["rank"].max() < len(X)  # the default would be dense


def test_the_gamma_family_refuses_an_outcome_that_is_not_positive():
    with pytest.raises(bkm.DataError, match="y > 0"):
        bkm.regression(X, X[:, 0], family=recipes.GammaFamily())
