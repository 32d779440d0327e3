"""What every `Solver` and its `Factorization` must satisfy, against dense formulas."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bkm.solvers import CheapestSolver
from bkm.spec import from_json, to_json
from tests.contracts import dense
from tests.contracts.cases import MODELS, SOLVERS, TOLERANCE, get_model

DRAW_COUNT = 600
MAX_STANDARD_ERRORS = 4.5
every_solver = pytest.mark.parametrize("solver", SOLVERS, ids=lambda x: type(x).__name__)
every_model = pytest.mark.parametrize("name", MODELS)


def evaluate_precisely(name, solver):
    model, values = get_model(name)
    return model.evaluate(values, solver=replace(solver, tolerance=TOLERANCE))


@cache
def get_reference(name):
    return dense.DensePosterior(*get_model(name))


@cache
def get_reference_gradient(name):
    model, values = get_model(name)

    def compute_log_density(values):
        return dense.DensePosterior(model, values).compute_log_density()

    differentiate = partial(dense.differentiate_in_logs, compute_log_density, values)
    return {
        parameter_name: differentiate(parameter_name) for parameter_name in model.gradient_names
    }


def repeat_observations(factorization):
    """Columns of z are independent, so DRAW_COUNT copies give that many draws in one call."""
    observations = factorization.observations
    z = np.repeat(observations.z, DRAW_COUNT, axis=1)
    return factorization.replace_observations(replace(observations, z=z))


def assert_gaussian_moments(draws, mean, covariance, is_compared=True):
    """Compare draws (rows, DRAW_COUNT) with the mean, and with the `is_compared` covariances."""
    variance, residuals = covariance.diagonal(), draws - mean
    mean_errors = residuals.mean(axis=1) / np.sqrt(variance)
    covariance_errors = residuals @ residuals.T / DRAW_COUNT - covariance
    covariance_errors *= is_compared / np.sqrt(np.outer(variance, variance) + covariance**2)
    max_error = max(np.abs(mean_errors).max(), np.abs(covariance_errors).max())
    assert max_error * np.sqrt(DRAW_COUNT) < MAX_STANDARD_ERRORS


@every_solver
@every_model
class TestFactorization:
    def test_log_marginal_likelihood(self, name, solver):
        actual = evaluate_precisely(name, solver).factorization.log_marginal_likelihood
        assert actual == pytest.approx(get_reference(name).compute_log_density(), abs=1e-5)

    def test_gradient(self, name, solver):
        actual = get_model(name)[0].compute_gradient(evaluate_precisely(name, solver))
        for parameter_name, expected in get_reference_gradient(name).items():
            assert_allclose(
                actual.get(parameter_name, 0), expected, atol=1e-4, err_msg=parameter_name
            )

    def test_loo_moments(self, name, solver):
        mean, variance = evaluate_precisely(name, solver).factorization.compute_loo_moments()
        for row in 0, len(mean) - 1:
            expected = get_reference(name).condition([row], np.delete(np.arange(len(mean)), row))
            assert_allclose([mean[row], variance[row]], np.vstack(expected), atol=1e-6)

    def test_moments_at_new_rows(self, name, solver):
        inputs = dense.prepare_inputs(get_model(name)[0], is_new=True)
        mean, variance = evaluate_precisely(name, solver).factorization.compute_moments(inputs)
        expected_mean, expected_covariance = get_reference(name).predict_new_rows()
        assert_allclose(mean, expected_mean, atol=1e-5)
        assert_allclose(variance[:, 0], expected_covariance.diagonal(), atol=1e-5)

    def test_draws_at_new_rows(self, name, solver):
        inputs = dense.prepare_inputs(get_model(name)[0], is_new=True)
        factorization = repeat_observations(evaluate_precisely(name, solver).factorization)
        draws = sum(factorization.draw_terms(np.random.default_rng(0), inputs))
        # The reference has only the variance of what a capped factor leaves out.
        is_compared = np.eye(len(draws)) if factorization.is_rank_capped else True
        assert_gaussian_moments(draws, *get_reference(name).predict_new_rows(), is_compared)

    def test_draws_at_fitted_rows(self, name, solver):
        conditional = evaluate_precisely(name, solver).factorization.conditional
        rows, all_rows = np.arange(3), np.arange(len(conditional.z))
        expected_mean, expected_covariance = get_reference(name).condition(rows, all_rows)
        mean, _ = conditional.map_to_posterior(np.zeros(conditional.shape))
        assert_allclose(mean[rows], expected_mean, atol=1e-5)
        # The map is affine, so its Jacobian J gives the covariance J J' exactly.
        jacobian = np.hstack(
            [conditional.compute_vjp(1.0 * (all_rows == i)[:, None]) for i in rows]
        )
        assert_allclose(jacobian.T @ jacobian, expected_covariance, atol=1e-5)

    def test_fresh_draws_at_fitted_rows(self, name, solver):
        factorization = repeat_observations(evaluate_precisely(name, solver).factorization)
        eta, _ = factorization.conditional.draw_posterior(np.random.default_rng(0))
        expected = get_reference(name).condition(np.arange(3), np.arange(len(eta)))
        assert_gaussian_moments(eta[:3], *expected)


@every_solver
@pytest.mark.parametrize("name", ["default", "clusters", "capped rank"])
def test_fresh_draws_are_joint_with_the_linear_coefficients_under_a_large_nugget(name, solver):
    factorization, reference = evaluate_precisely(name, solver).factorization, get_reference(name)
    noisier = factorization.replace_observations(replace(factorization.observations, nugget=0.3))
    eta, coefficients = repeat_observations(noisier).conditional.draw_posterior(
        np.random.default_rng(0)
    )
    n, basis = len(eta), get_model(name)[0].linear.design_matrix
    eta_prior = reference.joint[:n, :n] + 0.3 * np.eye(n)
    prior = np.block([[eta_prior[:3, :3], basis[:3]], [basis[:3].T, np.eye(2)]])
    cross = np.vstack([eta_prior[:3], basis.T])
    gain = cross @ np.linalg.inv(eta_prior + np.diag(reference.noise_variance))
    draws = np.vstack([eta[:3], coefficients])
    assert_gaussian_moments(draws, gain @ reference.z, prior - gain @ cross.T)


@every_solver
def test_the_default_tolerance_bounds_the_error(solver):
    model, values = get_model("tall")
    actual = model.evaluate(values, solver=solver).factorization.log_marginal_likelihood
    assert actual == pytest.approx(get_reference("tall").compute_log_density(), abs=0.1)


@every_solver
def test_json_round_trip(solver):
    assert repr(from_json(to_json(solver))) == repr(solver)


def test_the_cases_reach_both_paths_of_the_default_solver():
    assert evaluate_precisely("rbf", CheapestSolver()).factorization.is_dense
    model, values = get_model("tall")
    assert not model.evaluate(values).factorization.is_dense
