"""Two kernel terms, each with spike-and-slab scales of its own, integrated out together."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bkm
from benchmarks.reference import ReferenceModel, select_draws
from benchmarks.reference.algebra import (
    center_covariance,
    compute_kernel_matrix,
    compute_normal_log_density,
    normalize_covariance,
    standardize_columns,
)
from benchmarks.reference.covariances import compute_function_covariance
from benchmarks.reference.hyperpriors import draw_log_logistic, draw_scales
from bkm.distributions import LogLogistic
from bkm.solvers import DenseSolver, LowRankSolver
from bkm.specification import Specification
from bkm.terms import KernelTerm
from bkm.terms.kernel import KernelPart
from tests.reference.cases import NORMAL, ONE_CHAIN, build_collapsed_model, make_small_data
from tests.reference.engine import assert_gradient_matches, compute_log_marginal_likelihood
from tests.reference.monte_carlo import (
    assert_agreement,
    compute_z_score,
    draw_weighted_prior,
    estimate_chain_mean,
    estimate_weighted_mean,
    get_draws,
)

# All unlike the first term's, so that a parameter read under the wrong prefix changes the result.
SECOND_KERNEL = bkm.Matern(1.5)
SECOND_SCALES = bkm.SpikeSlab(slab_scale=1.0, inclusion_prior=(1, 2))
SECOND_AMPLITUDE = 0.5
ROW_COUNT = 12
X, Y = make_small_data(NORMAL, ROW_COUNT)


@dataclass(frozen=True)
class TwoTermSpecification(Specification):
    def build_terms(self, data, family, saved_arrays):
        first, others = super().build_terms(data, family, saved_arrays)
        parts, amplitude = [KernelPart(SECOND_KERNEL)], LogLogistic(SECOND_AMPLITUDE, 0.5)
        second = KernelTerm(
            data, parts, self.prior, SECOND_SCALES, amplitude, saved_arrays, prefix="second_"
        )
        return first, [second, *others]


class TwoTermReference(ReferenceModel):
    def draw_hyperparameters(self, rng, count):
        return super().draw_hyperparameters(rng, count) | {
            "second_nu": draw_scales(rng, SECOND_SCALES, self.p, count)["nu"],
            "second_amplitude": draw_log_logistic(rng, SECOND_AMPLITUDE, 0.5, count),
        }

    def compute_function_covariance(self, draws):
        own = {name: draws[f"second_{name}"] for name in ("nu", "amplitude")}
        second = compute_function_covariance(self.prior, SECOND_KERNEL, self.x, ROW_COUNT, own)
        return super().compute_function_covariance(draws) + second


REFERENCE = TwoTermReference(X, NORMAL, scales=bkm.SpikeSlab(slab_scale=0.3), kernel=bkm.RBF())


@pytest.fixture(scope="module")
def fit():
    components = {name: getattr(REFERENCE, name) for name in ("kernel", "scales", "family")}
    with pytest.MonkeyPatch.context() as patch:  # the builders take no specification
        patch.setattr("bkm.defaults.Specification", TwoTermSpecification)
        # The default solver predicts from truncated factors, and the comparison below is exact.
        model = bkm.regression(X, Y, solver=DenseSolver(), **components)
    return bkm.sample(model, 3000, tune=200, random_seed=1, **ONE_CHAIN)


@pytest.mark.parametrize("solver_type", [DenseSolver, LowRankSolver])
def test_marginal_likelihood_matches_the_dense_sum(solver_type):
    model, solver = (
        build_collapsed_model(REFERENCE, Y, TwoTermSpecification),
        solver_type(tolerance=1e-10),
    )
    draws = REFERENCE.draw_hyperparameters(np.random.default_rng(0), 30)
    draws["sigma"] += 0.2
    marginal = REFERENCE.compute_marginal_covariance(draws)
    actual = [
        compute_log_marginal_likelihood(model, select_draws(draws, i), solver) for i in range(30)
    ]
    assert_allclose(actual, compute_normal_log_density(Y - NORMAL.centre, marginal), atol=1e-4)


def test_gradient_matches_finite_differences():
    model = build_collapsed_model(REFERENCE, Y, TwoTermSpecification)
    values = {"nu": np.array([0.4, 0.1]), "amplitude": 0.8, "sigma": 0.5}
    values |= {"second_nu": np.array([0.0, 0.7]), "second_amplitude": 0.4}
    assert set(model.gradient_names) == set(values)
    assert_gradient_matches(np.random.default_rng(0), model, values, dict.fromkeys(values, ...))


def compute_summaries(draws):
    summaries = {name: draws[name] for name in ("sigma", "amplitude", "second_amplitude")}
    scales = {f"{n}[{k}]": draws[n][:, k] for n in ("nu", "second_nu") for k in range(2)}
    indicators = {f"{name} > 0": (x > 0) * 1.0 for name, x in scales.items()}
    return {name: x / (1 + x) for name, x in (summaries | scales).items()} | indicators


def test_posterior_matches_importance_sampling(fit):
    prior_draws, log_weights = draw_weighted_prior(REFERENCE, Y, 40_000)
    actual, z_scores = compute_summaries(get_draws(fit)), {}
    for name, values in compute_summaries(prior_draws).items():
        expected = estimate_weighted_mean(values, log_weights)
        z_scores[name] = compute_z_score(estimate_chain_mean(actual[name]), expected)
    assert_agreement(z_scores)


def test_a_reloaded_fit_predicts_the_dense_conditional_mean(fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded, n = bkm.load(tmp_path / "fit.nc"), ROW_COUNT
    new_rows = np.random.default_rng(0).standard_normal((5, 2))
    assert bkm.predict(loaded, new_rows).equals(bkm.predict(fit, new_rows))

    loaded["posterior"] = loaded["posterior"].isel(draw=slice(None, None, 100))
    draws, x = get_draws(loaded), standardize_columns(np.vstack([X, new_rows]), X)
    prior = 0
    for prefix, kernel in ("", REFERENCE.kernel), ("second_", SECOND_KERNEL):
        matrix = compute_kernel_matrix(kernel, x, x, draws[prefix + "nu"][:, None, None])
        unit = normalize_covariance(center_covariance(matrix, n), n)
        prior = prior + draws[prefix + "amplitude"][:, None, None] ** 2 * unit
    marginal = prior[:, :n, :n] + draws["sigma"][:, None, None] ** 2 * np.eye(n)
    intercept = draws["intercept"][:, None, None]
    expected = intercept + prior[:, n:, :n] @ np.linalg.solve(marginal, Y[:, None] - intercept)
    assert_allclose(bkm.predict(loaded, new_rows)["mean"], expected.mean(axis=(0, 2)), atol=1e-6)
