"""What must not change the answer. Fits are compared at equal parameter values, so exactly."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bkm
from bkm.sampling.trace import assemble_fit
from tests.conftest import SERIAL

few = settings(max_examples=4, derandomize=True, deadline=None, database=None)
rng = np.random.default_rng(0)
X, NEW = (pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc")) for n in (24, 6))
y = np.sin(X["a"]) + 0.5 * X["b"] + 0.3 * rng.normal(size=24)
PRIORS = {
    "gp": bkm.GaussianProcess(),
    "g-prior": bkm.GPrior(),
    "measure": bkm.GaussianMeasure(),
    "dirichlet": bkm.DirichletProcess(),
    "levy": bkm.Levy(),
    "diffusion": bkm.Diffusion(),
}
every_prior = pytest.mark.parametrize("prior", PRIORS)
factors, shifts = st.integers(-6, 6).map(lambda k: 10.0**k), st.floats(-1e6, 1e6)


@cache
def fitted(prior, binary=False):
    build, outcome = (bkm.classification, y > 0) if binary else (bkm.regression, y)
    return bkm.sample(build(X, outcome, prior=PRIORS[prior]), 3, tune=20, chains=1, **SERIAL)


def moved(model, posterior):
    """A fit of `model` that has these draws."""
    return assemble_fit(model, {"posterior": {name: x.values for name, x in posterior.items()}})


def assert_same(fit, other, rows=NEW, factor=1.0, shift=0.0, tolerance=1e-5):
    table, expected = bkm.predict(other, rows), bkm.predict(fit, NEW)
    np.testing.assert_allclose((table["mean"] - shift) / factor, expected["mean"], atol=tolerance)
    np.testing.assert_allclose(table["sd"] / factor, expected["sd"], atol=tolerance)
    terms = bkm.log_likelihood(other)["y"].sortby("row") + np.log(factor)
    np.testing.assert_allclose(terms, bkm.log_likelihood(fit)["y"], atol=10 * tolerance)


@every_prior
@few
@given(st.tuples(factors, factors, factors).map(np.array), shifts, factors, shifts)
def test_units(prior, scales, origin, factor, shift):
    fit = fitted(prior)
    draws = dict(fit.posterior.data_vars)
    draws |= {name: factor * draws[name] for name in ("sigma", "amplitude")}
    draws["intercept"] = factor * (draws["intercept"] + shift)
    model = bkm.regression((X + origin) * scales, factor * (y + shift), prior=PRIORS[prior])
    assert_same(fit, moved(model, draws), (NEW + origin) * scales, factor, factor * shift)


@every_prior
@few
@given(st.permutations(range(3)))
def test_column_order(prior, order):
    fit = fitted(prior)
    draws = fit.posterior.dataset.isel(feature=order, column=order, missing_dims="ignore")
    # Column k has the noise features 2k + 1 and 2k + 2, and 0 is no feature.
    renumbered = np.r_[0, (2 * np.argsort(order)[:, None] + [1, 2]).ravel()]
    features = draws["noise_feature"]
    draws = draws.assign(noise_feature=features.copy(data=renumbered[features]))
    model = bkm.regression(X.iloc[:, order], y, prior=PRIORS[prior])
    assert_same(fit, moved(model, draws))


@every_prior
@few
@given(st.permutations(range(24)))
def test_row_order(prior, order):
    fit = fitted(prior)
    model = bkm.regression(X.iloc[order], y.iloc[order], prior=PRIORS[prior])
    # Low-rank factors pivot on other rows, so they agree only to their tolerance.
    assert_same(fit, moved(model, fit.posterior.dataset.isel(row=order)), tolerance=0.02)


@every_prior
def test_label_swap(prior):
    fit = fitted(prior, binary=True)
    draws = dict(fit.posterior.data_vars)
    draws |= {name: -draws[name] for name in ("latent", "intercept")}
    swapped = moved(bkm.classification(X, y <= 0, prior=PRIORS[prior]), draws)
    table, expected = bkm.predict(swapped, NEW), bkm.predict(fit, NEW)
    np.testing.assert_allclose(1 - table[["mean", "upper"]], expected[["mean", "lower"]], atol=1e-8)


@every_prior
@few
@given(st.lists(st.integers(0, 5), min_size=1, max_size=24), st.booleans())
def test_batch_of_prediction(prior, rows, binary):
    fit = fitted(prior, binary)
    expected = bkm.predict(fit, NEW).iloc[rows]
    np.testing.assert_allclose(bkm.predict(fit, NEW.iloc[rows]), expected, atol=1e-8)


@every_prior
def test_the_sampler_ignores_units(prior):
    # Powers of two change no rounding, so even the chain's path is the same.
    model = bkm.regression(X * [1024, 1, 1 / 64], y * 2**20, prior=PRIORS[prior])
    fit = bkm.sample(model, 3, tune=0, chains=1, **SERIAL)
    plain = bkm.sample(bkm.regression(X, y, prior=PRIORS[prior]), 3, tune=0, chains=1, **SERIAL)
    np.testing.assert_allclose(fit.posterior["sigma"] / 2**20, plain.posterior["sigma"], rtol=1e-4)
