"""Reweighted inclusion probabilities against refits under the other prior."""

import numpy as np
import pytest

import bkm
from tests.conftest import SINGLE_CHAIN

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 3))
Y = np.sin(X[:, 0]) + 0.5 * rng.normal(size=30)


def sample(scales, draws=1000):
    """The plain model, in which the slab moves the probabilities far more than in the default."""
    model = bkm.regression(X, Y, kernel=bkm.RBF(), family="normal", scales=scales)
    return bkm.sample(model, draws=draws, tune=draws // 5, **SINGLE_CHAIN)


@pytest.fixture(scope="module")
def fit():
    return sample(bkm.SpikeSlab(slab_scale=0.05))


@pytest.mark.parametrize(
    ("prior", "factor", "scales"),
    [
        ("slab_scale", 16, bkm.SpikeSlab(slab_scale=0.8)),
        ("model_size", 0.25, bkm.SpikeSlab(slab_scale=0.05, inclusion_prior=(1, 4))),
    ],
)
def test_reweighting_agrees_with_a_refit(fit, prior, factor, scales):
    table = bkm.prior_sensitivity(fit, factors=[factor]).set_index(["prior", "variable"]).loc[prior]
    refit = bkm.inclusion(sample(scales))
    tolerance = 3.5 * np.hypot(table["mcse"], refit["mcse"]) + 0.005
    assert (abs(table["pip"] - refit["pip"]) < tolerance).all()
    assert (abs(table["change"]) > tolerance).any()
    assert table["reliable"].all()


def test_the_fitted_prior_gives_the_inclusion_table(fit):
    table = bkm.prior_sensitivity(fit).query("prior == 'fitted'")
    np.testing.assert_allclose(table[["pip", "mcse"]], bkm.inclusion(fit), atol=1e-9)
    np.testing.assert_allclose(table["ess"], 1000)


def test_a_distant_prior_is_flagged():
    model = bkm.regression(X, Y, scales=bkm.SpikeSlab(slab_scale=0.05))
    fit = bkm.sample(model, draws=500, tune=100, **SINGLE_CHAIN)
    table = bkm.prior_sensitivity(fit, factors=[1e6]).query("prior == 'slab_scale'")
    assert not table["reliable"].any()


def test_bad_requests_are_named(fit):
    with pytest.raises(ValueError, match="positive"):
        bkm.prior_sensitivity(fit, factors=[0])
    with pytest.raises(bkm.FitError, match="needs SpikeSlab"):
        bkm.prior_sensitivity(sample(bkm.Shared(), 5))
