"""The pilot chain on a subsample."""

import numpy as np

import bkm
from tests.conftest import SINGLE_CHAIN


def test_a_pilot_runs_on_columns_that_are_constant_in_most_subsamples():
    X, rng = np.eye(200, 3), np.random.default_rng(0)
    model = bkm.regression(X, rng.normal(size=200), scales=bkm.SpikeSlab(always="x1"))
    settings = bkm.SamplerSettings(max_rows_without_pilot=100, pilot_row_count=20, pilot_length=5)
    fit = bkm.sample(model, 5, tune=5, settings=settings, **SINGLE_CHAIN)
    assert (fit.posterior["nu"].sel(feature="x1") > 0).all()
    assert not fit.sample_stats["failures"].any()
