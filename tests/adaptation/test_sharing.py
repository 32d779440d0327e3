"""Chains that fit their proposals to each other's warm-up draws."""

import numpy as np

import bkm
from bkm.adaptation import Sampler
from bkm.adaptation.draws import estimate_autocorrelation_time
from bkm.adaptation.sharing import get_sharing_iterations, share_draws


def test_a_chain_gains_the_others_draws_and_keeps_its_position():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 3))
    model = bkm.regression(X, rng.normal(size=20))["intercept"].tag.group.collapsed
    samplers = [Sampler(model), Sampler(model)]
    for sampler in samplers:
        sampler.start(rng, 50)
        for _ in range(get_sharing_iterations(50)[0]):
            sampler.step(rng)
    first, second = samplers
    position, own_count = (
        first.state.hyperparameters,
        len(first.warmup.state.history.get_recent_draws()),
    )
    first.load(share_draws([sampler.save() for sampler in samplers])[0])
    assert np.array_equal(first.state.hyperparameters, position)
    history = first.warmup.state.history
    assert len(history.get_recent_draws()) > own_count
    assert np.array_equal(
        history.peers[0].hyperparameters.get_vector(-1), second.state.hyperparameters
    )


def test_the_autocorrelation_time_counts_a_chain_that_stays_apart():
    chains = list(np.random.default_rng(0).normal(size=(4, 500, 1)))
    assert estimate_autocorrelation_time(chains) < 1.3
    assert estimate_autocorrelation_time([chains[0] + 2, *chains[1:]]) > 100
