"""A job that cannot fit is refused before any sampling, and prediction's memory is bounded."""

import gc
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import bkm
from bkm.pymc_model import variable_group
from bkm.sampling import limits, memory
from tests.conftest import SERIAL, get_collapsed_model

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=300)


def fail_if_sampling(trace, draw):
    pytest.fail("Sampling began.")


def test_a_trace_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="fewer draws or chains"):
        bkm.sample(bkm.classification(X, y > 0), 10**11, callback=fail_if_sampling, **SERIAL)


def test_too_little_working_memory_is_refused(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e5))
    with pytest.raises(MemoryError, match="fewer cores, rows or columns"):
        bkm.sample(bkm.regression(X, y), 5, callback=fail_if_sampling, **SERIAL)


def test_a_batch_is_judged_as_a_whole(monkeypatch):
    model = bkm.classification(X, y > 0)
    available = 1.5 * sum(limits.estimate_memory([get_collapsed_model(model)], 4 * 10**6, 1))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available))
    with pytest.raises(MemoryError, match="fewer draws"):
        bkm.sample_many([model] * 3, 10**6, callback=fail_if_sampling, **SERIAL)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_VARIABLES"])
def test_too_large_a_table_is_refused(limit, monkeypatch):
    monkeypatch.setattr(variable_group, limit, 2)
    with pytest.raises(bkm.DataError, match="at most"):
        bkm.regression(X, y)


def test_predicting_many_rows_takes_bounded_memory():
    fit = bkm.sample(bkm.regression(X[:60], y[:60]), 4, tune=10, chains=1, **SERIAL)
    rows = np.random.default_rng(1).normal(size=(20_000, 3))
    tracemalloc.start()
    table = bkm.predict(fit, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # one matrix over these rows would take 3.2 GB
    np.testing.assert_allclose(table[-3:], bkm.predict(fit, rows[-3:]), atol=1e-8)


def test_sampling_tall_data_leaves_no_factor_behind():
    rows = np.random.default_rng(2).normal(size=(20_000, 3))
    model = bkm.regression(rows, np.sin(rows).sum(axis=1), scales=bkm.PerVariable())
    settings = {"tune": 0, "chains": 1, "initvals": {"nu": np.full(3, 0.1)}, **SERIAL}
    settings["settings"] = bkm.SamplerSettings(disabled=("sufficient_statistics",))
    bkm.sample(model, 1, **settings)  # imports and caches
    gc.disable()  # a sampler has cycles, and the collector may not run for a long time
    tracemalloc.start()
    try:
        fit = bkm.sample(model, 1, **settings)
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert kept < 8 * len(rows) * fit.sample_stats["rank"].item()


@pytest.mark.parametrize(
    ("membership", "directory", "names"),
    [
        ("0::/job/step", "job", memory.CGROUP_V2),
        ("0::/outside/the/container", "", memory.CGROUP_V2),
        ("5:cpu:/\n4:memory:/job/step", "memory/job", memory.CGROUP_V1),
    ],
)
def test_a_cgroup_limit_is_honoured(membership, directory, names, tmp_path, monkeypatch):
    limit_file, usage_file, cache_key = names
    for path, limit in (tmp_path / directory, "3000000"), (tmp_path / directory / "step", "max"):
        path.mkdir(parents=True, exist_ok=True)
        (path / limit_file).write_text(f"{limit}\n")
        (path / usage_file).write_text("2500000\n")
        (path / "memory.stat").write_text(f"anon 7\n{cache_key} 500000\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.get_shared_memory_limit()[0] == 1_000_000
    with pytest.raises(MemoryError, match="cgroup"):
        bkm.sample(bkm.regression(X, y), 5, callback=fail_if_sampling, **SERIAL)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")
@pytest.mark.parametrize(("name", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_resource_limit_is_honoured(name, field):
    collapsed = get_collapsed_model(bkm.classification(X, y > 0))
    process, resource = psutil.Process(), getattr(psutil, name)
    previous = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), field) + 2 * 10**8, previous[1]))
    try:
        limits.require_memory([([collapsed], 100)], 100)  # each worker has a limit of its own
        assert not limits.fits_in_memory([collapsed], 10**5)
        with pytest.raises(MemoryError, match=name):
            limits.require_memory([([collapsed], 10**5)], 1)
    finally:
        process.rlimit(resource, previous)


@pytest.mark.parametrize("marker_count", [50, 900])
def test_the_estimate_for_a_precomputed_kernel_is_within_a_factor_of_2(marker_count):
    markers = np.random.default_rng(3).normal(size=(800, marker_count))
    matrix, outcome = markers @ markers.T, markers[:, :5].sum(axis=1)
    bkm.sample(bkm.regression(X, y), 1, tune=0, chains=1, **SERIAL)  # imports and caches
    tracemalloc.start()
    try:
        model = bkm.regression(markers[:, :2], outcome, kernel=bkm.Precomputed(matrix))
        bkm.sample(model, 2, tune=1, chains=1, **SERIAL)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    estimate = sum(limits.estimate_memory([get_collapsed_model(model)], 2, 1))
    assert 0.5 < peak / estimate < 2


def test_the_estimate_for_the_default_trace_is_within_a_factor_of_2():
    model = bkm.regression(X, y)
    posterior = bkm.sample(model, 10, tune=0, chains=1, **SERIAL)["posterior"]
    stored_bytes = sum(variable.nbytes for variable in posterior.data_vars.values())
    trace_bytes, _ = limits.estimate_memory([get_collapsed_model(model)], 10, 0)
    assert 0.5 < 2 * stored_bytes / trace_bytes < 2
