"""No finished draw is lost to an interrupt, an error or a kill."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import bkm
from bkm.model import CollapsedModel
from bkm.sampling import job, limits

QUIET = {"cores": 1, "progressbar": False, "compute_convergence_checks": False}
SHORT = {"tune": 20, "chains": 2, "random_seed": 1, **QUIET}
rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2))
y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=30)
MODELS = {
    "normal": lambda: bkm.regression(X, y, covariates=X[::-1, :1], clusters=np.arange(30) % 5),
    "student_t": lambda: bkm.regression(X, y, family="student_t"),
    "counts": lambda: bkm.regression(X, np.exp(y + 1).round(), family="negative_binomial"),
    "probit": lambda: bkm.classification(X, y > 0),
    "softmax": lambda: bkm.classification(X, np.digitize(y, [-0.4, 0.4])),
    "low rank": lambda: bkm.regression(X, y, prior=bkm.GaussianProcess(max_rank=8)),
    "g-prior": lambda: bkm.regression(X, y, prior=bkm.GPrior()),
    "dirichlet": lambda: bkm.regression(X, y, prior=bkm.DirichletProcess()),
    "levy": lambda: bkm.regression(X, y, prior=bkm.Levy()),
    "diffusion": lambda: bkm.regression(X, y, prior=bkm.Diffusion()),
}


def assert_same_draws(a, b):
    for group in ("posterior", "log_likelihood"):
        assert a[group].equals(b[group]), group


@pytest.mark.parametrize("name", MODELS)
def test_resuming_from_a_file_equals_one_run(name, tmp_path):
    options = SHORT | {"chains": 1}
    bkm.sample(MODELS[name](), 5, **options).to_netcdf(tmp_path / "fit.nc")
    resumed = bkm.sample(MODELS[name](), 9, resume=tmp_path / "fit.nc", **QUIET)
    assert_same_draws(resumed, bkm.sample(MODELS[name](), 14, **options))


@pytest.mark.parametrize("name", ["normal", "probit"])
def test_resuming_keeps_the_adapted_emulator(name, tmp_path):
    options = SHORT | {"chains": 1, "tune": 80}
    first = bkm.sample(MODELS[name](), 5, **options)
    assert "emulator" in first["sampler_state"]["state"].item()
    first.to_netcdf(tmp_path / "fit.nc")
    resumed = bkm.sample(MODELS[name](), 30, resume=tmp_path / "fit.nc", **QUIET)
    assert_same_draws(resumed, bkm.sample(MODELS[name](), 35, **options))


@pytest.mark.parametrize(
    ("rows", "components"),
    [(1000, {}), (2000, {"kernel": bkm.RBF(), "family": "normal"})],
    ids=["coarse factor", "sufficient statistics"],
)
def test_draws_do_not_depend_on_where_batches_end(rows, components, monkeypatch):
    settings = bkm.SamplerSettings(max_rows_without_approximation=1500, pilot_row_count=200)
    rng = np.random.default_rng(1)
    X = rng.uniform(-1, 1, (rows, 4))
    y = np.sin(2 * X[:, : 3 if rows < 1500 else 2]).prod(axis=1) + 0.1 * rng.normal(size=rows)
    model = bkm.regression(X, y, **components)
    fits = []
    for size in 1, 100:
        constant = property(lambda _, size=size: size, lambda *_: None)
        monkeypatch.setattr(job.SamplingJob, "batch_size", constant, raising=False)
        fits.append(bkm.sample(model, 10, **SHORT | {"chains": 1, "tune": 80}, settings=settings))
    assert ("reduction" in fits[0].children) == (rows > 1500)
    assert_same_draws(*fits)


def test_resuming_keeps_warm_up_and_the_stride_of_loo_terms(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOO_TERMS", 200)
    model = bkm.regression(X, y)
    first = bkm.sample(model, 10, discard_tuned_samples=False, **SHORT)
    resumed = bkm.sample(model, 7, resume=first, **QUIET)
    assert list(resumed.log_likelihood["draw"]) == [0, 3, 6, 9, 12, 15]
    assert resumed.warmup_posterior.equals(first.warmup_posterior)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_stopped_run_is_usable_and_can_be_finished(error):
    def raise_error(trace, draw):
        if not draw.tuning:
            raise error

    model, options = bkm.regression(X, y), SHORT | {"tune": 2}
    with pytest.warns(bkm.ConvergenceWarning, match=error.__name__):
        partial_fit = bkm.sample(model, 20, callback=raise_error, **options)
    assert 0 < partial_fit.posterior.sizes["draw"] < 20
    assert np.isfinite(bkm.predict(partial_fit)).all(axis=None)
    remaining_draws = 20 - partial_fit.posterior.sizes["draw"]
    assert_same_draws(
        bkm.sample(model, remaining_draws, resume=partial_fit, **QUIET),
        bkm.sample(model, 20, **options),
    )


def test_an_interrupt_in_warm_up_is_raised_and_its_checkpoint_resumes(tmp_path):
    def raise_error(trace, draw):
        raise KeyboardInterrupt

    model, path = bkm.regression(X, y), tmp_path / "fit.nc"
    with pytest.raises(KeyboardInterrupt):
        bkm.sample(model, 10, callback=raise_error, checkpoint=path, **SHORT)
    assert_same_draws(
        bkm.sample(model, 10, checkpoint=path, **SHORT), bkm.sample(model, 10, **SHORT)
    )


def test_an_error_inside_the_engine_keeps_the_draws(monkeypatch, caplog):
    def break_engine(trace, draw):
        if not draw.tuning:
            monkeypatch.setattr(CollapsedModel, "evaluate", None)

    with pytest.warns(bkm.ConvergenceWarning, match="TypeError"):
        partial_fit = bkm.sample(bkm.regression(X, y), 5000, callback=break_engine, **SHORT)
    assert 0 < partial_fit.posterior.sizes["draw"] < 5000
    assert "Traceback" in caplog.text


def test_a_proposal_that_fails_to_factorise_is_rejected_and_counted(monkeypatch):
    evaluate = CollapsedModel.evaluate

    def evaluate_or_raise(model, values, observations=None, solver=None, origin=None):
        if origin and values["nu"][1] > 0:
            raise np.linalg.LinAlgError
        return evaluate(model, values, observations, solver, origin)

    monkeypatch.setattr(CollapsedModel, "evaluate", evaluate_or_raise)
    fit = bkm.sample(bkm.regression(X, y), 30, **SHORT)
    assert fit.posterior.sizes["draw"] == 30
    assert fit.sample_stats["failures"].sum() > 0
    assert not fit.posterior["included"][..., 1].any()


def test_a_fit_drawn_by_other_step_methods_is_not_resumed(monkeypatch):
    first = bkm.sample(bkm.regression(X, y, scales=bkm.PerVariable()), 5, **SHORT)
    monkeypatch.setattr("bkm.pymc_model.variable_group.MAX_ROWS_FOR_PYMC_NUTS", 20)
    model = bkm.regression(X, y, scales=bkm.PerVariable())
    with pytest.raises(bkm.FitError, match="cannot be resumed"):
        bkm.sample(model, 5, resume=first, **QUIET)
    assert "n_steps" in first.sample_stats
    assert "n_steps" not in bkm.sample(model, 5, **SHORT).sample_stats


def test_only_the_same_model_and_whole_fit_resume(tmp_path):
    model, path = bkm.regression(X, y), tmp_path / "fit.nc"
    fit = bkm.sample(model, 6, checkpoint=path, **SHORT)
    others = [
        bkm.regression(X, -y),
        bkm.regression(-X, y),
        bkm.regression(X, y, kernel=bkm.Matern()),
    ]
    for other in others:
        for option in ({"resume": fit}, {"checkpoint": path}):
            with pytest.raises(bkm.FitError, match="other data or another model"):
                bkm.sample(other, 6, **option, **QUIET)
    with pytest.raises(bkm.FitError, match="sliced"):
        bkm.sample(model, 6, resume=fit.isel(draw=slice(3)), **QUIET)
    assert_same_draws(bkm.load(path), fit)


SCRIPT = """
import signal, numpy as np, bkm
signal.signal(signal.SIGINT, signal.default_int_handler)
announced = []
def announce_start(trace, draw):
    if not announced and draw.draw_idx % 50 == 0 and not draw.tuning and {ready}:
        announced.append(print("sampling", flush=True))
data = np.load("data.npz")
fit = bkm.sample(bkm.regression(data["X"], data["y"]), 10**5, tune=100, chains=2, random_seed=1,
                 progressbar=False, callback=announce_start, {options})
fit.to_netcdf("returned.nc")
"""


def send_signal_to_script(directory, signal_number, options, ready):
    np.savez(directory / "data.npz", X=X, y=y)
    command = [sys.executable, "-c", SCRIPT.format(options=options, ready=ready)]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "sampling\n"
            process.send_signal(signal_number)
            return process.wait(120)
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_ctrl_c_returns_the_finished_draws(tmp_path):
    assert send_signal_to_script(tmp_path, signal.SIGINT, "cores=2", "True") == 0
    fit = bkm.load(tmp_path / "returned.nc")
    assert 0 < fit.posterior.sizes["draw"] < 10**5
    assert bkm.inclusion(fit).loc["x1", "pip"] > 0.9


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_killed_run_resumes_from_its_checkpoint(tmp_path):
    options, ready = "cores=1, checkpoint='fit.nc'", "'posterior' in bkm.load('fit.nc')"
    assert send_signal_to_script(tmp_path, signal.SIGKILL, options, ready) == -signal.SIGKILL
    saved = bkm.load(tmp_path / "fit.nc").posterior.dataset
    count = saved.sizes["draw"]
    fit = bkm.sample(bkm.regression(X, y), count + 1200, checkpoint=tmp_path / "fit.nc", **QUIET)
    assert fit.posterior.dataset.isel(draw=slice(count)).equals(saved)
    assert bkm.convergence(fit).converged
