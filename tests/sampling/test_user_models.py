"""Models around `kernel_term` that `pm.sample` fits also fit and resume in `bkm.sample`."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import bkm
from bkm.sampling import finalization
from bkm.sampling.initialization import draw_initial_points
from bkm.sampling.runner import ChainRunner

# PyTensor's Python mode avoids Numba's compilation time, and is a state field that JSON rejects.
PYTHON_MODE = {"compile_kwargs": {"mode": pytensor.compile.mode.FAST_COMPILE}}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.filterwarnings("error::bkm.ConvergenceWarning")
def test_discrete_variables_fit_and_resume(data, options, resume_options, tmp_path):
    X, y = data
    counts = np.exp(y).round()
    counts[3] = np.nan
    with pm.Model() as model:
        switch = pm.Bernoulli("switch", 0.5)
        category = pm.Categorical("category", [0.2, 0.3, 0.5])
        count = pm.Poisson("count", 2, shape=2)
        intercept = pm.Normal("intercept")
        offset = intercept + 0.1 * (switch + category + count.sum())
        pm.Poisson("y", pm.math.exp(offset + bkm.kernel_term("f", X)), observed=counts)
    path = tmp_path / "fit.nc"
    bkm.sample(model, 3, checkpoint=path, **options, **PYTHON_MODE)
    resumed = bkm.sample(model, 8, checkpoint=path, **resume_options, **PYTHON_MODE)
    expected = bkm.sample(model, 8, **options, **PYTHON_MODE)
    for group in "posterior", "log_likelihood":
        assert resumed[group].equals(expected[group])
        assert bkm.load(path)[group].equals(expected[group])
    assert resumed.posterior["y_unobserved"].dtype.kind == "i"


@pytest.mark.parametrize("step_class", [pm.Metropolis, pm.Slice])
def test_explicit_step_methods_resume(data, options, resume_options, step_class):
    X, y = data
    with pm.Model() as model:
        intercept = pm.Normal("intercept")
        pm.Normal("y", intercept + bkm.kernel_term("f", X), 0.3, observed=y)
        step = step_class([intercept], **PYTHON_MODE)
    first = bkm.sample(model, 3, step=step, **options, **PYTHON_MODE)
    resumed = bkm.sample(model, 4, step=step, resume=first, **resume_options, **PYTHON_MODE)
    expected = bkm.sample(model, 7, step=step, **options, **PYTHON_MODE)
    assert resumed.posterior.equals(expected.posterior)
    with pytest.raises(bkm.FitError, match="same step="):
        bkm.sample(model, 4, resume=first, **resume_options, **PYTHON_MODE)


def test_jitter_is_retried_and_leaves_initial_values(data):
    with pm.Model() as model:
        bkm.kernel_term("f", data[0])
        pm.HalfNormal("passed")
        pm.Normal("declared", initval=2.0)
        pm.Uniform("bounded", -0.5, 0.5, default_transform=None)
    runner = ChainRunner(model, None, None, {}, PYTHON_MODE["compile_kwargs"], None)
    rngs = np.random.default_rng(0).spawn(8)
    points = draw_initial_points(model, runner, rngs, {"passed": 3.0}, 10)
    assert [np.exp(x["passed_log__"]) for x in points] == pytest.approx([3.0] * 8)
    assert all(x["declared"] == 2.0 and abs(x["bounded"]) < 0.5 for x in points)
    assert len({float(x["bounded"]) for x in points}) == 8

    points = draw_initial_points(model, runner, rngs, None, 0)
    assert all(abs(x["bounded"]) < 0.5 for x in points)
    points = draw_initial_points(model, runner, rngs[:2], [{"bounded": 0.25}, None], 10)
    assert [x["bounded"] == 0.25 for x in points] == [True, False]
    with pytest.raises(pm.exceptions.SamplingError, match="initvals"):
        draw_initial_points(model, runner, rngs, {"bounded": 4.0}, 1)


def test_names_and_dims_do_not_break_the_fit(data, options):
    X, y = data
    with pm.Model(coords={"site": ["a", "b", "c"]}) as model:
        energy = pm.Normal("energy", dims="site")
        pm.Deterministic("diverging", energy > 0, dims="site")
        pm.Deterministic("too_short", energy[:2], dims="site")
        pm.Normal("y", energy.sum() + bkm.kernel_term("f", X), 0.3, observed=y)
    fit = bkm.sample(model, 8, discard_tuned_samples=False, **options, **PYTHON_MODE)
    for name in "energy", "diverging":
        assert fit.posterior[name].dims == ("chain", "draw", "site")
        assert fit.sample_stats[name].dims == ("chain", "draw")
    assert fit.posterior["too_short"].shape == (2, 8, 2)
    assert np.isfinite(bkm.convergence(fit).rhat)


@pytest.mark.parametrize("function", ["build_fit", "convergence"])
def test_a_failure_after_sampling_keeps_the_draws(model, options, function, monkeypatch):
    expected = bkm.sample(model, 5, **options)
    monkeypatch.setattr(finalization, function, None)
    with pytest.warns(bkm.ConvergenceWarning, match="TypeError"):
        fit = bkm.sample(model, 5, **options | {"compute_convergence_checks": True})
    np.testing.assert_array_equal(fit.posterior["nu"], expected.posterior["nu"])
