"""Wide traces in sparse pages."""

import sys

import numpy as np
import psutil
import pytest

import bkm
from bkm.sampling import sparse_records
from tests.conftest import QUIET


def test_the_fit_equals_one_with_dense_records(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 12))
    model = bkm.regression(X, X[:, 0] + rng.normal(size=25), kernel=bkm.RBF(), family="normal")
    options = QUIET | {"tune": 15, "chains": 2, "cores": 1, "random_seed": 1}
    expected = bkm.sample(model, 20, **options)
    monkeypatch.setattr(sparse_records, "MIN_WIDTH", 10)
    bkm.sample(model, 12, checkpoint=tmp_path / "fit.nc", **options)
    resumed = bkm.sample(model, 8, resume=tmp_path / "fit.nc", cores=1, **QUIET)
    assert resumed["posterior"].equals(expected["posterior"])


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a page that is read is resident")
def test_resident_memory_follows_the_nonzero_entries():
    nu, process = np.zeros(100_000), psutil.Process()
    nu[[3, 70_000]] = 0.5, 2.0
    draws = [sparse_records.compress_draw({"nu": nu})["nu"]] * 100
    before = process.memory_info().rss
    batch = sparse_records.stack_chains([sparse_records.stack_draws(draws)] * 2)
    trace = sparse_records.concatenate_draws("nu", [batch, batch])
    assert trace.sum() == 2.5 * 400
    assert process.memory_info().rss - before < 0.2 * trace.nbytes
