"""Narrow peaks of the signal switch the noise mixture off, and heavy tails do not."""

import numpy as np
import pytest

import bkm
from benchmarks.robustness import SCENARIOS, simulate_data
from bkm.families.spikes import has_spikes
from models import datasets
from tests.conftest import get_collapsed_model


@pytest.mark.parametrize("load", [datasets.bumps, datasets.doppler])
def test_a_spiky_signal_gets_normal_noise_unless_the_tails_are_asked_for(load):
    data, rng = load(400, 7), np.random.default_rng(0)
    X = data.X.assign(null=rng.normal(size=400))
    assert "tail_spread" not in get_collapsed_model(bkm.regression(X, data.y)).parameters
    model = bkm.regression(X, data.y, family=bkm.NormalMixture(heavy_tails=True))
    assert "tail_spread" in get_collapsed_model(model).parameters


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_independent_noise_is_not_taken_for_peaks(scenario):
    data_sets = (simulate_data(scenario, seed, 0.6) for seed in range(500, 540))
    assert not any(has_spikes(data["X"], 1.0 * data["y"]) for data in data_sets)


def test_rows_sorted_by_the_outcome_within_tied_values_are_no_peaks():
    y = np.sort(np.random.default_rng(0).lognormal(size=(4, 50))).ravel()
    assert not has_spikes(np.arange(4.0).repeat(50)[:, None], y)
