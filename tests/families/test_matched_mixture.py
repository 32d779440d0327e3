"""`MatchedMixture`'s sites, against Gibbs sampling of the components at fixed parameters."""

from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bkm
from bkm.adaptation.initialization import draw_dispersed_values
from bkm.families.matched_mixture import MatchedMixture
from bkm.families.noise_parameters import compute_log_sds, get_shape
from bkm.observations import Cavities

ROW_COUNT = 400
NOISES = {
    "uneven": {"tail_spread": 0.0, "noise_skew": 0.0},
    "heavy": {"tail_spread": 0.6, "noise_skew": 0.0},
    "skewed": {"tail_spread": 0.5, "noise_skew": 1.5},
}


def build_case(noise):
    """A model, its copy with converged sites, and the values that its data were simulated at."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(ROW_COUNT, 2))

    def build_model(y):
        model = bkm.regression(X, y, kernel=bkm.RBF(), scales=bkm.PerVariable())
        return model["intercept"].tag.group.collapsed

    model = build_model(rng.normal(size=ROW_COUNT))
    values = draw_dispersed_values(rng, model) | NOISES[noise]
    values |= {"nu": np.ones(2), "amplitude": 0.7, "sigma": 0.3}
    values |= {"noise_feature": np.array([1, 0, 0]), "noise_slope": np.full(3, 0.3)}
    f = np.sin(7 * X[:, :1]) * np.cos(5 * X[:, 1:])
    model = build_model(model.family.simulate(rng, f, values))
    values["noise_component"] = np.full(ROW_COUNT, 5)
    matched, cavities = copy(model), None
    for _ in range(25):
        new = matched.compute_cavities(matched.evaluate(values).factorization)
        old = cavities or new
        cavities = Cavities((old.mean + new.mean) / 2, (old.variance + new.variance) / 2)
        matched.family = MatchedMixture.from_mixture(model.family, model.y, cavities, values)
    return model, matched, values


def compute_log_likelihood(model, values):
    return model.evaluate(values).factorization.log_marginal_likelihood


def test_sites_are_the_likelihood_of_normal_noise():
    model, matched, values = build_case("uneven")
    changes = {}, {"sigma": 0.33}, {"nu": np.array([2.0, 0.7])}
    differences = [
        compute_log_likelihood(matched, values | x) - compute_log_likelihood(model, values | x)
        for x in changes
    ]
    # The outliers' components, which `model` is not given, make up the rest.
    assert np.ptp(differences) < 0.05


@pytest.mark.parametrize("noise", ["heavy", "skewed"])
def test_the_function_and_the_scales_are_within_the_stated_bounds(noise):
    model, matched, values = build_case(noise)
    rng, inputs = np.random.default_rng(1), model.prepare_inputs(model.rows)
    sds, moments, slopes = np.exp(compute_log_sds(model.family.design, values)), [], []

    def compute_derivatives(model, values):
        """Of the log marginal likelihood in log ν, both scales together."""
        below, at, above = (
            compute_log_likelihood(model, values | {"nu": values["nu"] * np.exp(x)})
            for x in (-0.1, 0, 0.1)
        )
        return (above - below) / 0.2, (2 * at - above - below) / 0.01

    for iteration in range(450):
        factorization = model.evaluate(values).factorization
        residuals = model.y - (factorization.draw_predictor(rng)[0] + model.mean_offset)[:, 0]
        if iteration >= 50 and iteration % 4 == 0:
            moments.append(factorization.compute_moments(inputs))
            slopes.append(compute_derivatives(model, values)[0])
        values["noise_component"] = get_shape(values).draw_components(rng, residuals / sds)
    means, variances = np.swapaxes(moments, 0, 1)
    expected_sd = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
    mean, variance = matched.evaluate(values).factorization.compute_moments(inputs)
    errors = (mean - means.mean(axis=0)) / expected_sd
    slope, curvature = compute_derivatives(matched, values)
    ratios, shift = np.sqrt(variance) / expected_sd, (slope - np.mean(slopes)) / np.sqrt(curvature)
    print(np.sqrt(np.mean(errors**2)), np.quantile(ratios, [0.05, 0.5, 0.95]), shift)
    assert np.sqrt(np.mean(errors**2)) < 0.15
    assert_allclose(np.median(ratios), 1, atol=0.1)
    assert abs(shift) < 0.5


@pytest.mark.parametrize("noise", ["heavy", "skewed"])
def test_a_kernel_that_imitates_noise_gains_nothing(noise):
    _, matched, values = build_case(noise)
    fitted = compute_log_likelihood(matched, values)
    for sd, amplitude in (0.3, 0.5), (0.05, 0.6), (0.05, 3.0):
        white = {"nu": np.full(2, 1e6), "sigma": sd, "amplitude": amplitude}
        assert compute_log_likelihood(matched, values | white) < fitted - 50
