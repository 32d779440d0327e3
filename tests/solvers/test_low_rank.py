"""The error of the low-rank solver at its default tolerance."""

import numpy as np

import bkm
from benchmarks.reference import ReferenceModel
from bkm.adaptation import Sampler
from bkm.solvers import DenseSolver, LowRankSolver
from tests.reference.cases import build_collapsed_model
from tests.reference.engine import compute_log_marginal_likelihood


def test_marginal_likelihood_is_close_to_dense_at_posterior_draws():
    rng = np.random.default_rng(0)
    X = rng.random((600, 6))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]
    y += rng.standard_normal(600)
    model = build_collapsed_model(ReferenceModel(X, bkm.Normal(scale=5.0)), y)
    sampler, errors = Sampler(model), []
    sampler.start(rng, 50)
    for values in [sampler.step(rng)[0] for _ in range(70)][50:]:
        low_rank = model.evaluate(values, solver=LowRankSolver()).factorization
        assert low_rank.rank < 400
        expected = compute_log_marginal_likelihood(model, values, DenseSolver())
        errors.append(low_rank.log_marginal_likelihood - expected)
    print("largest error", np.abs(errors).max(), "rank", low_rank.rank)
    assert np.abs(errors).max() < 0.02
