"""The builders' models, used as any other PyMC model."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.optimization import freeze_dims_and_data, freeze_model

import bkm
from bkm.sampling import limits
from tests.conftest import SEEDED

SHORT = {"draws": 30, "tune": 30, "chains": 2, "cores": 1, **SEEDED}
rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
y = np.sin(X[:, 0]) + 0.2 * rng.normal(size=40)


@pytest.fixture(scope="module")
def model():
    return bkm.regression(X, y)


@pytest.fixture(scope="module")
def fit(model):
    return bkm.sample(model, **SHORT)


@pytest.fixture(scope="module")
def plain(model):
    with model:
        return pm.sample(**SHORT)


def test_plain_sample_finds_the_step(plain):
    assert bkm.inclusion(plain).loc["x1", "pip"] == 1
    assert np.corrcoef(bkm.predict(plain)["mean"], y)[0, 1] > 0.9
    assert np.isfinite(bkm.log_likelihood(plain)["y"]).all()
    assert not np.array_equal(*plain.posterior["sigma"])


def test_plain_sample_is_the_same_in_spawned_processes(model, plain):
    with model:
        spawned = pm.sample(**SHORT | {"cores": 2, "mp_ctx": "spawn"})
    assert spawned.posterior.equals(plain.posterior)


def test_per_variable_scales_go_to_nuts():
    with bkm.regression(X, y, scales=bkm.PerVariable()):
        fit = pm.sample(**SHORT | {"chains": 1, "target_accept": 0.85})
    assert "tree_depth" in fit.sample_stats
    assert fit.posterior["nu"].mean(("chain", "draw")).values.argmax() == 0


def test_predictive_draws_at_the_training_rows():
    model = bkm.regression(X, y)
    fit = bkm.sample(model, **SHORT)
    with model:
        prior = pm.sample_prior_predictive(100, random_seed=1).prior_predictive["y"]
        after = pm.sample_posterior_predictive(fit, progressbar=False, random_seed=1)
        assert abs(np.corrcoef(prior.values[0].ravel(), np.tile(y, 100))[0, 1]) < 0.2
        assert np.corrcoef(after.posterior_predictive["y"].mean(("chain", "draw")), y)[0, 1] > 0.9


def test_model_prints_and_draws(model):
    assert "SpikeSlab" in model.str_repr()
    assert "sigma" in model._repr_latex_()
    assert "nu -> y" in pm.model_to_graphviz(model).source


@pytest.mark.filterwarnings("ignore")
def test_arviz_takes_fits_as_they_are(model, fit, monkeypatch):
    assert "nu[x1]" in az.summary(fit).index
    plt.switch_backend("agg")
    assert az.plot_trace_dist(fit, var_names=["nu", "sigma"]).viz["figure"].item().axes
    plt.close("all")
    monkeypatch.setattr(limits, "MAX_LOO_TERMS", 1200)
    thinned = bkm.sample(model, **SHORT)
    assert thinned.log_likelihood["y"].equals(fit.log_likelihood["y"][:, ::2])
    assert az.loo(thinned).elpd == pytest.approx(az.loo(fit).elpd, abs=2)
    linear = bkm.sample(bkm.regression(X, y, kernel=bkm.Linear()), **SHORT)
    assert list(az.compare({"linear": linear, "rbf": thinned}).index) == ["rbf", "linear"]


def test_keywords_of_pm_sample(model, fit):
    seen = []
    other = bkm.sample(
        model,
        **SHORT,
        var_names=["sigma"],
        callback=lambda trace, draw: seen.append((draw.chain, draw.tuning)),
        discard_tuned_samples=False,
        init="adapt_diag",
        nuts_sampler="pymc",
        return_inferencedata=True,
        idata_kwargs={"log_likelihood": True},
    )
    assert bkm.predict(other, X[:2]).equals(bkm.predict(fit, X[:2]))
    assert other.warmup_posterior.sizes["draw"] == seen.count((1, True)) == 30
    assert len(seen) == 120


def test_initvals_set_the_start(model):
    options = SHORT | {"draws": 1, "tune": 0}
    low, high = (bkm.sample(model, initvals={"amplitude": x}, **options) for x in (1e-6, 1e6))
    assert low.posterior["amplitude"].max() < 0.1 < 10 < high.posterior["amplitude"].min()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"draws": 0}, "draws"),
        ({"tune": 2.5}, "tune"),
        ({"var_names": ["tau"]}, "tau"),
        ({"nuts_sampler": "nutpie"}, "NUTS"),
        ({"drawz": 5}, "drawz"),
        ({"target_accept": 0.95}, "target_accept"),
        ({"nuts": {"max_treedepth": 5}}, "nuts="),
        ({"init": "advi"}, "init='advi'"),
        ({"n_init": 10}, "n_init"),
        ({"blas_cores": 4}, "blas_cores"),
        ({"return_inferencedata": False}, "return_inferencedata"),
        ({"idata_kwargs": {"log_prior": True}}, "compute_log_prior"),
        ({"keep_warning_stat": True}, "keep_warning_stat"),
        ({"progressbar": "split"}, "progressbar"),
        ({"checkpoint": "no/such/folder/fit.nc"}, "folder"),
    ],
)
def test_bad_keywords_are_named(model, option, words):
    with pytest.raises((ValueError, FileNotFoundError), match=words):
        bkm.sample(model, **SHORT | option)


def test_draws_in_the_place_of_the_model_are_refused(model):
    with model, pytest.raises(TypeError, match="Expected a model"):
        bkm.sample(1000)


def added(model, declare):
    with model:
        declare(model)
    return model


EDITS = {
    "do": (lambda m: pm.do(m, {"sigma": 0.5}), "cannot be fixed"),
    "observe": (lambda m: pm.observe(m, {"sigma": 0.5}), "cannot be fixed"),
    "new outcome": (lambda m: pm.observe(m, {"y": -y}), "cannot be changed"),
    "new rows": (lambda m: pm.do(m, {"X": -X}), "cannot be changed"),
    "copy": (lambda m: added(m.copy(), lambda _: pm.set_data({"X": -X})), "cannot be changed"),
    "potential": (lambda m: added(m, lambda m: pm.Potential("p", -m["nu"].sum())), "depends on"),
    "child": (lambda m: added(m, lambda m: pm.Normal("z", m["sigma"], observed=1)), "depends on"),
    "freeze data": (freeze_dims_and_data, "frozen"),
    "freeze model": (freeze_model, "frozen"),
}


@pytest.mark.parametrize("sample", [pm.sample, bkm.sample], ids=["pm", "bkm"])
@pytest.mark.parametrize("edit", EDITS)
def test_edits_that_the_moves_would_miss_are_refused(edit, sample):
    change, words = EDITS[edit]
    with change(bkm.regression(X, y)), pytest.raises(ValueError, match=words):
        sample(**SHORT)


def test_a_copy_samples_as_the_original(model, fit):
    assert bkm.sample(model.copy(), **SHORT).posterior["nu"].equals(fit.posterior["nu"])
