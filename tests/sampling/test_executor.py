"""Where chains run never changes their draws."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bkm
from tests.conftest import QUIET

SHORT = {"draws": 20, "tune": 20, "chains": 2, "random_seed": 1, **QUIET}
rng = np.random.default_rng(0)
X = rng.normal(size=(30, 3))
y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=30)


def sample_posterior(**options):
    return bkm.sample(bkm.regression(X, y), **SHORT | options).posterior


@pytest.fixture(scope="module")
def inline_posterior():
    return sample_posterior(cores=1)


def test_draws_move_and_depend_on_chain_and_seed(inline_posterior):
    assert inline_posterior["sigma"].std("draw").min() > 0
    assert not np.array_equal(*inline_posterior["sigma"])
    assert not sample_posterior(cores=1, random_seed=2).equals(inline_posterior)


@pytest.mark.parametrize("context", [None, "spawn", "forkserver"])
def test_processes(inline_posterior, context):
    assert sample_posterior(cores=2, mp_ctx=context).equals(inline_posterior)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a script needs the guard")
def test_a_script_without_a_main_guard_runs_once(inline_posterior, tmp_path):
    script = tmp_path / "analysis.py"
    script.write_text(
        "import bkm\n"
        f"model = bkm.regression({X.tolist()}, {y.tolist()})\n"
        f"print(bkm.sample(model, cores=2, **{SHORT}).posterior['sigma'].mean().item())\n"
    )
    printed = subprocess.check_output([sys.executable, script], text=True)
    assert float(printed) == pytest.approx(inline_posterior["sigma"].mean().item())


def test_threads(inline_posterior):
    with ThreadPoolExecutor(2) as executor:
        assert sample_posterior(executor=executor).equals(inline_posterior)


def test_the_data_are_sent_only_until_the_worker_has_them():
    payloads = []

    class RecordingExecutor(ThreadPoolExecutor):
        def submit(self, function, key, pickled_runner, *arguments):
            payloads.append(pickled_runner is not None)
            return super().submit(function, key, pickled_runner, *arguments)

    with RecordingExecutor(1) as executor:
        sample_posterior(executor=executor)
    assert sum(payloads) == SHORT["chains"] < payloads.count(False) / 2


def test_an_executor_runs_more_chains_at_once_than_there_are_local_cores():
    barrier, passed = threading.Barrier(8, timeout=60), threading.Event()

    def wait_then_run(function, *arguments):
        if not passed.is_set():
            barrier.wait()
            passed.set()
        return function(*arguments)

    class WaitingExecutor(ThreadPoolExecutor):
        def submit(self, *arguments):
            return super().submit(wait_then_run, *arguments)

    with WaitingExecutor(8) as executor:
        options = SHORT | {"executor": executor, "cores": 1, "draws": 2, "tune": 2}
        fits = bkm.sample_many([bkm.regression(X, y)] * 4, **options)
    assert passed.is_set() and len(fits) == 4


def test_the_batch_of_a_killed_process_is_rerun(inline_posterior):
    before = set(multiprocessing.active_children())

    def kill_worker(trace, draw):
        if (draw.chain, draw.draw_idx) == (0, 0):
            (set(multiprocessing.active_children()) - before).pop().kill()

    assert sample_posterior(cores=2, callback=kill_worker).equals(inline_posterior)


@pytest.fixture
def dask_client():
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def kill_dask_worker(client):
    client.cluster.workers[0].process.process._process.kill()


def test_dask_with_a_lost_worker(dask_client, inline_posterior):
    def kill_worker(trace, draw):
        if (draw.chain, draw.draw_idx) == (0, 0):
            kill_dask_worker(dask_client)

    posterior = sample_posterior(executor=dask_client.get_executor(), callback=kill_worker)
    assert posterior.equals(inline_posterior)


def test_dask_runs_the_row_passes_and_survives_a_lost_worker(dask_client, monkeypatch):
    monkeypatch.setattr("bkm.reduction.basis.MAX_STORED_BYTES", 0)
    monkeypatch.setattr("bkm.reduction.row_pass.TASK_ROW_COUNT", 150)
    x = np.random.default_rng(1).normal(size=(900, 2))
    model = bkm.regression(x[:, :1], np.sin(x[:, 0]) + x[:, 1], kernel=bkm.RBF(), family="normal")
    settings = bkm.SamplerSettings(
        max_rows_without_approximation=500, pilot_row_count=150, pilot_length=20
    )
    executor, passes = dask_client.get_executor(), []
    submit = executor.submit

    def submit_and_kill(function, *arguments):
        future = submit(function, *arguments)
        if isinstance(arguments[-1], slice):
            passes.append(arguments[-1])
            if len(passes) == 15:
                kill_dask_worker(dask_client)
        return future

    monkeypatch.setattr(executor, "submit", submit_and_kill)
    remote, inline = (
        bkm.sample(model, settings=settings, **SHORT, **workers)
        for workers in ({"executor": executor}, {"cores": 1})
    )
    assert len(passes) > 15 and remote["reduction"].equals(inline["reduction"])


def test_sample_many_equals_separate_runs(inline_posterior):
    models = [bkm.regression(X, y), bkm.classification(X, y > 0)]
    first, second = bkm.sample_many(models, cores=2, **SHORT | {"random_seed": [1, 1]})
    assert first.posterior.equals(inline_posterior)
    assert second.posterior.equals(bkm.sample(models[1], cores=1, **SHORT).posterior)
    duplicates = bkm.sample_many(models[:1] * 2, cores=1, **SHORT)
    assert not duplicates[0].posterior.equals(duplicates[1].posterior)
    with pytest.raises(ValueError, match="one entry per model"):
        bkm.sample_many(models, checkpoint="fit.nc")
