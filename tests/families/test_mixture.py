"""`NormalMixture`'s pointwise terms and simulations, against the reference model's density."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from benchmarks.reference import noise, select_draws
from bkm.families.noise_shape import build_noise_shape, compute_weights
from tests.reference.cases import (
    MIXTURE,
    build_collapsed_model,
    build_default_reference,
    build_skewed_noise,
)
from tests.reference.monte_carlo import MAX_Z_SCORE

ROW_COUNT, SAMPLE_COUNT = 12, 10_000
NEW_COLUMNS = np.array([[0.5, 0.1, 1, 2], [3, -1, 0, 0.1], [2000, -7, -9, 5000]])
every_switch = pytest.mark.parametrize(
    ("heavy_tails", "uneven"), [(True, True), (True, False), (False, True)]
)


def build_case(heavy_tails, uneven):
    """The engine's model, the reference's columns, and two draws with different parameters."""
    family = replace(MIXTURE, heavy_tails=heavy_tails, uneven=uneven)
    reference, y = build_default_reference(family, ROW_COUNT)
    model, first = build_collapsed_model(reference, y), build_skewed_noise(ROW_COUNT)
    second = first | {"sigma": 1.2, "tail_spread": 0.3, "noise_skew": -2.0}
    second |= {"noise_feature": np.array([7, 7, 6])}
    draws = {
        name: np.array([first[name], second[name]]) for name in first.keys() & model.parameters
    }
    return model, reference.columns, draws


def compute_components(draws):
    """The reference's means and sds (N, 17). Without heavy tails they are all standard normal."""
    if "tail_spread" in draws:
        return noise.compute_component_moments(draws)
    return np.zeros((2, 17)), np.ones((2, 17))


def assert_follows_body(standardized, means, sds):
    """Each row (rows, samples) has mean 0, variance 1 and the body's distribution function."""
    quantiles = special.ndtr((standardized[..., None] - means[:13]) / sds[:13]) @ noise.BODY_WEIGHTS
    below = [(quantiles < p) - p for p in (0.02, 0.25, 0.5, 0.75, 0.98)]
    for errors in standardized, standardized**2 - 1, *below:
        standard_errors = errors.std(axis=1) / np.sqrt(errors.shape[1])
        assert (np.abs(errors.mean(axis=1)) < MAX_Z_SCORE * standard_errors).all()


@every_switch
@pytest.mark.parametrize("variance", [0.02, 4.0])
def test_pointwise_matches_quadrature(heavy_tails, uneven, variance):
    model, columns, draws = build_case(heavy_tails, uneven)
    y = np.r_[np.linspace(-1, 2, ROW_COUNT - 1), 300 if heavy_tails else 3]
    eta, ones = 0.4 + np.sqrt(variance) * np.linspace(-12, 12, 4001), np.ones((ROW_COUNT, 1))
    scales = noise.compute_noise_scales(draws, columns, columns)[:, :, None]
    for i, (means, sds) in enumerate(zip(*compute_components(draws), strict=True)):
        standardized = ((y[:, None] - eta) / scales[i])[..., None]
        density = (
            stats.norm.pdf(standardized, means, sds) @ noise.compute_weights(ROW_COUNT) / scales[i]
        )
        expected = integrate.simpson(density * stats.norm.pdf(eta, 0.4, np.sqrt(variance)), x=eta)
        values = select_draws(draws, i)
        actual = model.family.compute_pointwise(y, 0.4 * ones, variance * ones, values)
        assert_allclose(actual, np.log(expected), atol=1e-6)


@every_switch
def test_simulations_at_new_rows_follow_the_density(heavy_tails, uneven):
    model, columns, draws = build_case(heavy_tails, uneven)
    family = model.family.select_rows(model.data.schema.read(*np.hsplit(NEW_COLUMNS, 2)))
    scales = noise.compute_noise_scales(draws, columns, NEW_COLUMNS)[:, :, None]
    repeated = {name: x.repeat(SAMPLE_COUNT, axis=0) for name, x in draws.items()}
    grids = np.hsplit(family.simulate_grid(np.full((3, 2 * SAMPLE_COUNT, 1), 0.4), repeated), 2)
    rng, eta = np.random.default_rng(0), np.full((SAMPLE_COUNT, 3, 1), 0.4)
    for i, (means, sds) in enumerate(zip(*compute_components(draws), strict=True)):
        for outcomes in grids[i], family.simulate(rng, eta, select_draws(draws, i)).T:
            assert_follows_body((outcomes - 0.4) / scales[i], means, sds)


@pytest.mark.parametrize("row_count", [12, 200, 5000])
def test_component_weights_match_the_documented_model(row_count):
    assert_allclose(compute_weights(row_count), noise.compute_weights(row_count))


def test_row_scores_are_the_derivatives_of_the_pointwise_terms():
    model, _, draws = build_case(True, True)
    values, family, step = select_draws(draws, 0), model.family, 1e-5
    y, variance = np.r_[np.linspace(-1, 2, ROW_COUNT - 1), 300], np.full((ROW_COUNT, 1), 0.05)

    def compute_derivative(mean=0.0, **changed):
        moments = np.full((ROW_COUNT, 1), mean), variance
        before = family.compute_pointwise(y, 0 * variance, variance, values)
        return (family.compute_pointwise(y, *moments, values | changed) - before) / step

    scores = family.compute_row_scores(y, variance[:, 0], values)
    expected = {
        "location": compute_derivative(step),
        "log_sd": compute_derivative(sigma=values["sigma"] * np.exp(step)),
        "log_tail_spread": compute_derivative(tail_spread=values["tail_spread"] * np.exp(step)),
        "skew": compute_derivative(noise_skew=values["noise_skew"] + step),
    }
    for name, derivative in expected.items():
        assert_allclose(getattr(scores, name), derivative, atol=2e-3, err_msg=name)


@pytest.mark.parametrize(("spread", "skew", "variance"), [(0, 0, 0.5), (0.6, 2, 0), (9, -1, 0.1)])
def test_the_fisher_information_is_the_variance_of_the_score(spread, skew, variance):
    rng, shape = np.random.default_rng(0), build_noise_shape(spread, skew, True)
    nodes = rng.choice(13, SAMPLE_COUNT, p=noise.BODY_WEIGHTS)
    x = rng.normal(shape.means[nodes], np.sqrt(shape.sds[nodes] ** 2 + variance))
    squares = (
        shape.compute_scores(x, np.ones(len(x)), np.full(len(x), float(variance))).location ** 2
    )
    information = 1 / (shape.compute_fisher_variance(variance) + variance)
    assert abs(squares.mean() - information) < MAX_Z_SCORE * stats.sem(squares)
