"""What every `Family` must satisfy."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import special

from bkm.data import read_data
from bkm.distributions import Categorical
from bkm.families import LatentFamily, NormalMixture
from bkm.families.base import UpdateContext
from bkm.parameters import Role
from bkm.spec import from_json, to_json
from tests.contracts.cases import FAMILIES

ROW_COUNT, SAMPLE_COUNT = 12, 20_000
MAX_STANDARD_ERRORS = 4
every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda x: type(x).__name__)
every_latent_family = pytest.mark.parametrize(
    "family", [x for x in FAMILIES if isinstance(x, LatentFamily)], ids=lambda x: type(x).__name__
)


def read_outcomes(family, y):
    follow_up = {"event": np.ones(len(y))} if family.kind == "time" else {}
    return read_data(np.arange(len(y))[:, None], y, kind=family.kind, **follow_up)


@cache
def bind_rows(family, row_count):
    """`family`, bound to `row_count` rows if its noise is defined row by row."""
    if family.kind == "time":
        return replace(family, centre=0.0).bind(read_outcomes(family, 1.0 + np.arange(row_count)))
    if not isinstance(family, NormalMixture):
        return family
    return family.bind(read_outcomes(family, np.linspace(-1, 1, row_count)))


def simulate_rows(family, row_count=ROW_COUNT):
    """Outcomes (n,), η (n, m), and the parameter values that they were simulated from."""
    rng = np.random.default_rng(0)
    values = {
        x.name: x.distribution.draw(rng, x.shape)
        if isinstance(x.distribution, Categorical)
        else np.full(x.shape, 1.3 * x.distribution.typical_value)[()]
        for x in family.declare_parameters(row_count)
    }
    eta = 0.7 * rng.normal(size=(row_count, family.output_count))
    return bind_rows(family, row_count).simulate(rng, eta, values), eta, values


def compute_log_density(family, y, eta, values):
    if isinstance(family, LatentFamily):
        return bind_rows(family, len(y)).log_likelihood(y, eta, values)
    return bind_rows(family, len(y)).compute_pointwise(y, eta, np.zeros((len(y), 1)), values)


def compute_gradient_numerically(family, y, eta, values):
    differences = [
        compute_log_density(family, y, eta + step, values)
        - compute_log_density(family, y, eta - step, values)
        for step in 1e-5 * np.eye(family.output_count)
    ]
    return np.column_stack(differences) / 2e-5


def assert_mean_is_0(samples):
    standard_error = samples.std(axis=0) / np.sqrt(len(samples))
    assert np.all(np.abs(samples.mean(axis=0)) < MAX_STANDARD_ERRORS * standard_error)


def compute_mean(family, eta, values):
    """The response: for survival, the probability of outliving the time 1."""
    family = bind_rows(family, len(eta))
    return family.select_time(1 if family.kind == "time" else None).compute_response(eta, values)


def encode_outcomes(family, y, width):
    """The columns (n, width) whose expectation is `compute_mean`."""
    if family.lists_classes:
        return np.eye(width)[y]
    return (y > 1 if family.kind == "time" else y)[:, None]


@every_family
def test_mean_is_the_expectation_of_simulate(family):
    y, eta, values = simulate_rows(family, SAMPLE_COUNT)
    mean = compute_mean(family, eta, values)
    assert_mean_is_0(encode_outcomes(family, y, mean.shape[1]) - mean)


@every_family
def test_simulate_draws_from_the_log_density(family):
    """The score g has mean 0, and Stein's identity gives E[g · y] = d mean / dη."""
    y, eta, values = simulate_rows(family, SAMPLE_COUNT)
    score = compute_gradient_numerically(family, y, eta, values)
    assert_mean_is_0(score)
    step = 1e-5 * np.eye(family.output_count)[0]
    above, below = (compute_mean(family, eta + x, values) for x in (step, -step))
    outcome = encode_outcomes(family, y, above.shape[1])[:, 0]
    assert_mean_is_0(score[:, 0] * outcome - (above - below)[:, 0] / 2e-5)


@every_family
def test_the_log_density_is_normalised(family):
    _, eta, values = simulate_rows(family)
    support, weights = np.arange(300), 1.0
    if family.kind == "class":
        support = np.arange(getattr(family, "classes", 2))
    elif family.kind == "time":
        grid, step = np.linspace(-18, 6, 60_000, retstep=True)
        support, weights = np.exp(grid), step * np.exp(grid)
    elif family.kind == "real":
        grid, step = np.linspace(-18, 18, 6000, retstep=True)
        support, weights = np.sinh(grid), step * np.cosh(grid)
    with np.errstate(invalid="ignore"):  # outside a positive family's support
        log_density = compute_log_density(family, support, eta[[0] * len(support)], values)
    assert np.nansum(weights * np.exp(log_density)) == pytest.approx(1, abs=1e-4)


@every_family
def test_pointwise_terms_agree_with_quadrature(family):
    y, mean, values = simulate_rows(family)
    family = bind_rows(family, ROW_COUNT)
    variance = np.linspace(0.01, 0.6, ROW_COUNT)[:, None]
    # A mixture's narrow components need many nodes.
    nodes, weights = special.roots_hermitenorm(1000 if isinstance(family, NormalMixture) else 30)
    expected = sum(
        np.prod(weights[k] / weights.sum())
        * np.exp(compute_log_density(family, y, mean + np.sqrt(variance) * nodes[k], values))
        for k in map(list, product(range(len(nodes)), repeat=family.output_count))
    )
    assert_allclose(
        family.compute_pointwise(y, mean, variance, values), np.log(expected), atol=0.01
    )


@every_latent_family
def test_derivatives_agree_with_finite_differences(family):
    y, eta, values = simulate_rows(family)
    family = bind_rows(family, ROW_COUNT)
    gradient, curvature = family.derivatives(y, eta, values)
    assert_allclose(gradient, compute_gradient_numerically(family, y, eta, values), atol=1e-6)
    hessian_diagonal = [
        (family.derivatives(y, eta + step, values)[0] - gradient)[:, k] / 1e-7
        for k, step in enumerate(1e-7 * np.eye(family.output_count))
    ]
    assert_allclose(curvature, -np.mean(hessian_diagonal, axis=0), atol=1e-5)


@every_latent_family
def test_the_log_likelihood_broadcasts_over_leading_axes(family):
    y, eta, values = simulate_rows(family)
    family = bind_rows(family, ROW_COUNT)
    expected = [family.log_likelihood(y, x, values) for x in (eta, -eta)]
    assert_allclose(family.log_likelihood(y, np.stack([eta, -eta]), values), expected)


@every_family
def test_information_bounds_the_fisher_information(family):
    y, eta, values = simulate_rows(family, SAMPLE_COUNT)
    fisher_information = (compute_gradient_numerically(family, y, eta, values)[:, 0] ** 2).sum()
    assert fisher_information < 1.1 * bind_rows(family, SAMPLE_COUNT).information(y, values)


@every_family
def test_the_update_is_pure_and_covers_the_parameters_that_no_other_does(family):
    y, eta, values = arguments = simulate_rows(family)
    expected_arguments = deepcopy(arguments)
    family, context = bind_rows(family, ROW_COUNT), UpdateContext(y, eta, 0.0, 1.0)
    changed = family.update_parameters(np.random.default_rng(1), values, context)
    changed.pop(family.noise_name, None)  # it may be rescaled along with the noise's shape
    assert_equal(arguments, expected_arguments)
    parameters = family.declare_parameters(ROW_COUNT)
    expected_shapes = {x.name: x.shape for x in parameters if x.role is not Role.HYPERPARAMETER}
    assert {name: np.shape(value) for name, value in changed.items()} == expected_shapes


@pytest.mark.parametrize(
    "family", [x for x in FAMILIES if x.kind != "time"], ids=lambda x: type(x).__name__
)
def test_a_rows_simulated_grid_does_not_depend_on_other_rows(family):
    _, eta, values = simulate_rows(family)
    grid = eta.reshape(3, 4, -1)
    assert_equal(family.simulate_grid(grid, values)[2:], family.simulate_grid(grid[2:], values))


@every_family
def test_binding_is_idempotent_and_survives_json(family):
    y = simulate_rows(family, 2 * ROW_COUNT)[0]
    bound = family.bind(read_outcomes(family, y))
    assert np.isfinite(bound.centre) and bound.scale > 0
    assert bound.bind(read_outcomes(family, y[:ROW_COUNT])) == bound
    assert repr(from_json(to_json(bound))) == repr(bound)
