"""`pm.compute_log_likelihood` gives LOO terms, and the model's logp remains the joint density."""

import numpy as np
import pymc as pm
import pytest

import bkm
from tests.reference.cases import ONE_CHAIN

PYTHON_BACKEND = {"mode": "FAST_COMPILE"}
rng = np.random.default_rng(0)
X = rng.normal(size=(20, 2))
y = np.sin(X[:, 0]) + 0.5 * rng.normal(size=20)
MODELS = {
    "normal": lambda: bkm.regression(X, np.r_[np.nan, y[1:]], clusters=np.arange(20) % 4),
    "student_t": lambda: bkm.regression(X, y, family="student_t", prior=bkm.GPrior()),
    "counts": lambda: bkm.regression(X, np.round(np.exp(y)), family="negative_binomial"),
    "probit": lambda: bkm.classification(X[:, :1], y > 0, covariates=X[:, 1], prior=bkm.Levy()),
}


@pytest.mark.parametrize("name", MODELS)
def test_compute_log_likelihood_gives_loo_terms(name):
    model = MODELS[name]()
    idata = bkm.sample(model, 5, tune=10, random_seed=1, **ONE_CHAIN)
    pm.compute_log_likelihood(idata, model=model, progressbar=False, compile_kwargs=PYTHON_BACKEND)
    assert idata["log_likelihood"]["y"].dims == ("chain", "draw", "row")
    np.testing.assert_allclose(idata["log_likelihood"]["y"], bkm.log_likelihood(idata)["y"])


@pytest.mark.filterwarnings("ignore:Passing `log_likelihood`")
def test_pm_sample_stores_loo_terms_on_request():
    with MODELS["normal"]():
        idata = pm.sample(5, tune=5, idata_kwargs={"log_likelihood": True}, **ONE_CHAIN)
    np.testing.assert_allclose(idata["log_likelihood"]["y"], bkm.log_likelihood(idata)["y"])


@pytest.mark.parametrize("name", ["normal", "counts"])
def test_factors_sum_to_the_joint_density(name):
    model = MODELS[name]()
    point = model.initial_point(0)
    factors = model.compile_logp(sum=False, **PYTHON_BACKEND)(point)
    expected = model.compile_logp(**PYTHON_BACKEND)(point)
    assert sum(np.sum(factor) for factor in factors) == pytest.approx(expected)


def test_other_outcomes_are_refused():
    model = bkm.regression(X, y)
    idata = bkm.sample(model, 2, tune=2, **ONE_CHAIN)
    with pm.observe(model, {"y": -y}), pytest.raises(ValueError, match="cannot be changed"):
        pm.compute_log_likelihood(idata, progressbar=False, compile_kwargs=PYTHON_BACKEND)
