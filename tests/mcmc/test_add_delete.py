"""Paths of switches under a flat likelihood, where a long chain is cheap and its target known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from scipy import stats

import bkm
from bkm.adaptation import Sampler
from bkm.mcmc.add_delete import propose_add_delete
from tests.reference.monte_carlo import MAX_Z_SCORE, estimate_chain_mean


def test_the_model_size_and_each_variable_keep_their_prior():
    rng, scales = np.random.default_rng(0), bkm.SpikeSlab(inclusion_prior=(1.0, 2.0))
    model = bkm.regression(
        rng.normal(size=(12, 8)),
        rng.normal(size=12),
        kernel=bkm.RBF(),
        family="normal",
        scales=scales,
    )
    sampler = Sampler(model["intercept"].tag.group.collapsed)
    sampler.start(rng, 0)
    target, index, vector = (
        sampler.build_target(),
        sampler.problem.index,
        sampler.state.hyperparameters,
    )
    rates = {"add_rates": np.linspace(0.1, 0.9, 8), "delete_rates": np.linspace(0.9, 0.4, 8)}
    proposal = replace(sampler.tuning.proposal, **rates, mean_size=3.0)
    tuning = replace(sampler.tuning, proposal=proposal, step_sizes={"add_delete": 2.0})
    included = []
    for _ in range(20_000):
        if proposed := propose_add_delete(
            rng, target, SimpleNamespace(hyperparameters=vector), tuning
        ):
            new = index.pack(proposed[0])
            log_ratio = proposed[1] + index.compute_log_prior(new) - index.compute_log_prior(vector)
            vector = new if log_ratio > -rng.exponential() else vector
        included.append(vector[index.scalar_count :] > 0)
    included = np.array(included, dtype=float)
    sizes = included.sum(axis=1)
    series = [sizes, 1.0 * (sizes == 0), included[:, 0] - included[:, -1]]
    for x, expected in zip(series, [8 / 3, stats.betabinom(8, 1, 2).pmf(0), 0], strict=True):
        mean, error = estimate_chain_mean(x)
        print(mean, expected, error)
        assert abs(mean - expected) < MAX_Z_SCORE * error
