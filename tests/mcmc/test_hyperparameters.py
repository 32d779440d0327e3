"""The vector of hyperparameters, where odds split an amplitude."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bkm
from bkm.adaptation.initialization import draw_dispersed_values
from bkm.mcmc.hyperparameters import HyperparameterIndex

X = np.random.default_rng(0).normal(size=(30, 2))
MODEL = bkm.regression(X, X[:, 0] + np.sin(9 * X[:, 1]), family="normal")


def test_a_split_amplitude_is_packed_as_its_joint_part_and_keeps_its_prior():
    model = MODEL["intercept"].tag.group.collapsed
    index = HyperparameterIndex(model.parameters.values())
    values = draw_dispersed_values(np.random.default_rng(0), model) | {"nu": np.ones(2)}
    values |= {"amplitude": 2.0, "main_effect_odds": 3.0}
    vectors = np.array([index.pack(values | {"main_effect_odds": x}) for x in (3.0, 15.0)])
    assert_allclose(vectors[:, list(index.scalars).index("amplitude")], [1.0, 0.5])
    assert index.unpack(vectors[1])["amplitude"] == pytest.approx(2.0)
    prior = model.parameters["main_effect_odds"].distribution
    expected = np.diff(prior.compute_log_density(np.log([3.0, 15.0])))
    assert_allclose(np.diff([index.compute_log_prior(x) for x in vectors]), expected)
    assert_allclose(np.diff(index.compute_log_priors(vectors, np.arange(index.size))), expected)


def test_map_estimate_holds_a_fixed_amplitude_while_the_odds_move():
    fit = bkm.map_estimate(MODEL, fixed={"amplitude": 0.7})
    assert fit["posterior"]["amplitude"].item() == pytest.approx(0.7)
