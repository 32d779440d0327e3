"""Sampling under the user's seeds, precision, CPU affinity, file permissions and OpenMP use."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytensor
import pytest

import bkm
from bkm.sampling.runner import ChainRunner

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux")


def test_a_random_state_is_a_seed(model, options):
    first, second, other = (
        bkm.sample(model, 3, **options | {"random_seed": np.random.RandomState(seed)}).posterior
        for seed in (0, 0, 1)
    )
    assert first.equals(second)
    assert not first.equals(other)
    bkm.sample_many([model], 3, **options | {"random_seed": np.random.RandomState(0)})


@pytest.mark.parametrize("seed", [-1, 0.5, "one"])
def test_an_invalid_seed_is_refused_by_name(model, seed):
    with pytest.raises((TypeError, ValueError), match="random_seed"):
        bkm.sample(model, random_seed=seed)


def test_single_precision_is_refused_by_name(data):
    with pytensor.config.change_flags(floatX="float32"), pytest.raises(ValueError, match="floatX"):
        bkm.regression(*data)


def test_default_cores_follow_cpu_affinity(model, options, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    existing, children = set(multiprocessing.active_children()), set()

    def record_children(trace, draw):
        children.update(multiprocessing.active_children())

    bkm.sample(model, 3, callback=record_children, **options | {"cores": None})
    assert children <= existing


@linux_only
@pytest.mark.parametrize("model_count", [1, 2])
def test_ctrl_c_terminates_busy_workers(model, options, model_count, monkeypatch):
    has_started, existing = multiprocessing.get_context("fork").Event(), set()
    existing.update(multiprocessing.active_children())
    workers = set()

    def block_worker(*arguments):
        has_started.set()
        time.sleep(600)

    def send_interrupt():
        if has_started.wait(120):
            time.sleep(0.5)
            workers.update(set(multiprocessing.active_children()) - existing)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(ChainRunner, "advance_chain", block_worker)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=send_interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            bkm.sample_many([model] * model_count, 3, **options | {"cores": 2})
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(workers) == 2
    for worker in workers:
        assert multiprocessing.connection.wait([worker.sentinel], timeout=60)


@linux_only
def test_twenty_cycles_of_fit_predict_and_neighbour_search_finish(run_script):
    source = """
import numpy as np, bkm
from sklearn.neighbors import NearestNeighbors

rng = np.random.default_rng(0)
X, points = rng.normal(size=(60, 16)), rng.normal(size=(1500, 16))
for cycle in range(20):
    NearestNeighbors(algorithm="brute").fit(points).kneighbors(points)
    model = bkm.regression(X[:20], np.sin(X[:20, 0]), unlabelled=X[20:])
    fit = bkm.sample(model, 2, tune=2, chains=2, cores=2, random_seed=cycle,
                     progressbar=False, compute_convergence_checks=False)
    assert fit.posterior.sizes["draw"] == 2
    assert np.isfinite(bkm.predict(fit, points[:5])).all(axis=None)
print(cycle + 1)
"""
    assert run_script(source) == "20\n"


@linux_only
def test_bkm_runs_without_a_writable_install_or_home(run_script, tmp_path):
    # Permissions do not restrict root, so a regular file blocks each cache directory instead.
    package = tmp_path / "install" / "bkm"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(bkm.__file__).parent, package, ignore=ignore)
    for directory, _, _ in list(package.walk()):
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    source = """
import pymc, numpy as np, bkm
X = np.random.default_rng(0).normal(size=(30, 2))
fit = bkm.sample(bkm.regression(X, np.sin(X[:, 0])), 3, tune=3, chains=1, progressbar=False)
print(bkm.__file__, len(bkm.predict(fit)))
"""
    unset = dict.fromkeys(["XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "PYTENSOR_FLAGS"])
    output = run_script(
        source, HOME=str(tmp_path / "home"), PYTHONPATH=str(package.parent), **unset
    )
    assert output == f"{package / '__init__.py'} 30\n"
