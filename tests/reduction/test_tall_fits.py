"""Fits on a reduction, through the public interface. The size threshold is lowered."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bkm
from bkm.adaptation.reduction_fit import MAX_ERROR
from bkm.adaptation.tall_fit import fit_tall_approximation
from bkm.plots.display import Display
from bkm.posterior.draws import open_fit
from bkm.pymc_model.step import KernelStep
from bkm.report.methods import describe_methods
from tests.reference.cases import ONE_CHAIN
from tests.reference.monte_carlo import assert_agreement, compute_z_score, estimate_chain_mean

ROW_COUNT = 2500
SETTINGS = bkm.SamplerSettings(
    max_rows_without_approximation=500, pilot_row_count=150, pilot_length=50
)
OPTIONS = ONE_CHAIN | {"tune": 100, "random_seed": 1, "settings": SETTINGS}
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(-1, 1, (ROW_COUNT, 5)), columns=list("abcde"))
# The pilot's 150 rows cannot see d's interaction with a.
F = np.sin(2 * X["a"]) + 0.25 * X["a"] * X["d"]
Y = F + 0.5 * RNG.normal(size=ROW_COUNT)


@pytest.fixture(scope="module")
def model():
    return bkm.regression(X, Y)


@pytest.fixture(scope="module")
def fit(model):
    return bkm.sample(model, 300, **OPTIONS)


def test_the_error_is_recorded_and_a_variable_that_the_pilot_missed_enters(fit):
    assert fit["reduction"].attrs["error"] <= MAX_ERROR
    assert list(bkm.inclusion(fit)["pip"].reindex(X.columns) > 0.5) == [1, 0, 0, 1, 0]


def test_the_methods_paragraph_states_the_approximation(fit):
    text, attributes = describe_methods(open_fit(fit), Display()), fit["reduction"].attrs
    assert f"sufficient statistics at {attributes['knot_count']} knots" in text
    assert f"sd of {attributes['error']:.2g}." in text
    assert "covariates" not in text


def test_the_posterior_agrees_with_that_on_all_rows(model, fit):
    settings = replace(SETTINGS, disabled=("sufficient_statistics",))
    exact = bkm.sample(model, 300, **OPTIONS | {"settings": settings})
    assert "reduction" not in exact.children

    def estimate_means(fit):
        posterior = fit["posterior"].isel(chain=0)
        f = bkm.predict_draws(fit, X[:2], random_seed=0)["f"].values[0]
        series = [posterior["sigma"], posterior["intercept"], np.log(posterior["nu"][:, 0]), *f.T]
        return map(estimate_chain_mean, series)

    scores = map(compute_z_score, estimate_means(fit), estimate_means(exact), strict=True)
    assert_agreement(dict(enumerate(scores)))
    assert az.loo(fit).elpd == pytest.approx(az.loo(exact).elpd, abs=2)


def test_summaries_without_the_reduction_give_the_same_results(fit):
    bare = fit.drop_nodes("reduction")
    first, second = (bkm.predict(x, X[:20], draws=20) for x in (fit, bare))
    pd.testing.assert_frame_equal(first, second, atol=0.01)
    # A reduced fit's LOO variances are averages over other draws than these 20.
    first, second = (bkm.predict_loo(x, draws=20) for x in (fit, bare))
    assert (abs(first["mean"] - second["mean"]) < 0.25 * second["sd"]).all()
    assert np.median(first["sd"] / second["sd"]) == pytest.approx(1, abs=0.05)
    first, second = (bkm.single_effects(x, draws=60) for x in (fit, bare))
    error = np.hypot(first["sd"], second["sd"]) / np.sqrt(60)
    assert (abs(first["mean"] - second["mean"]) < 4 * error).all()
    f = bkm.add_function_draws(fit.isel(draw=slice(10)))["posterior"]["f"].mean(["chain", "draw"])
    assert np.std(f.values - F) < 0.05


def test_a_saved_fit_resumes_exactly_and_shares_no_rows(model, fit, tmp_path):
    bkm.sample(model, 5, checkpoint=tmp_path / "fit.nc", **OPTIONS)
    resumed = bkm.sample(model, 15, resume=tmp_path / "fit.nc", settings=SETTINGS, **ONE_CHAIN)
    assert resumed["posterior"].dataset.equals(fit["posterior"].dataset.isel(draw=slice(20)))
    assert "reduction" not in bkm.remove_row_data(resumed).children


def test_plain_pm_sample_is_reduced_too(model, fit):
    with model:
        step = KernelStep(model.free_RVs, settings=SETTINGS)
        plain = pm.sample(20, tune=20, step=step, random_seed=1, **ONE_CHAIN)
    assert step.adapters[0].sampler.problem.model.is_reduced
    sigma = fit["posterior"]["sigma"]
    assert abs(plain["posterior"]["sigma"].mean() - sigma.mean()) < 2 * sigma.std()


def test_the_tallest_data_keep_their_best_reduction_if_none_is_certified(monkeypatch, caplog):
    monkeypatch.setattr("bkm.adaptation.reduction_fit.MAX_ERROR", 0.0)
    monkeypatch.setattr("bkm.adaptation.reduction_fit.MAX_ROUND_COUNT", 3)
    monkeypatch.setattr("bkm.adaptation.reduction_fit.TALLEST_ROW_COUNT", 800)
    model = bkm.regression(X[["a"]][:900], Y[:900], kernel=bkm.RBF(), family="normal")
    reduction = fit_tall_approximation(model["intercept"].tag.group.collapsed, SETTINGS)
    assert "knot_count" in reduction.describe_size() and 0 < reduction.error < 1
    assert "The reduced likelihood errs" in caplog.text


def test_a_rough_function_is_not_reduced():
    y = np.sin(6 * X.to_numpy()[:, :3].sum(axis=1)) * np.cos(7 * X["a"]) + 0.05 * Y
    collapsed = bkm.regression(X, y, kernel=bkm.RBF(), scales=bkm.Fixed(2.0))[
        "intercept"
    ].tag.group.collapsed
    assert fit_tall_approximation(collapsed, replace(SETTINGS, disabled=("vecchia",))) is None


def test_a_rough_function_gets_a_vecchia_solver_that_every_summary_uses(monkeypatch, tmp_path):
    monkeypatch.setattr("bkm.adaptation.reduction_builder.MAX_KNOT_COUNT", 40)
    monkeypatch.setattr("bkm.adaptation.factor_fit.SMOOTH_RANK", 20)
    f = np.sin(4 * X["a"]) * np.cos(3 * X["b"])
    y, inputs = f + 0.2 * (Y - F), X[["a", "b", "c"]]
    model = bkm.regression(inputs[:800], y[:800])
    options = {"tune": 20, "settings": replace(SETTINGS, pilot_row_count=300)}
    fit = bkm.sample(model, 30, checkpoint=tmp_path / "fit.nc", **OPTIONS | options)
    assert fit["reduction"].attrs["neighbor_count"] == 64
    fit = bkm.load(tmp_path / "fit.nc")
    assert list(bkm.inclusion(fit)["pip"].reindex(inputs.columns) > 0.5) == [1, 1, 0]
    assert fit["posterior"]["sigma"].mean() == pytest.approx(0.1, rel=0.1)
    predicted = bkm.predict(fit, inputs[800:], draws=6)
    assert np.std(predicted["mean"] - f[800:]) < 0.06
    assert 0.92 < y[800:].between(predicted["y_lower"], predicted["y_upper"]).mean() < 0.98
    assert np.std(bkm.predict_loo(fit, draws=6)["mean"] - f[:800]) < 0.07
    effect = bkm.single_effects(fit, draws=10, others_at=[0.5]).iloc[0]
    low, high = np.sin(4 * inputs["a"][:800].quantile([0.25, 0.75]))
    expected = (high - low) * np.cos(3 * inputs["b"][:800].median())
    assert abs(effect["mean"] - expected) < 4 * effect["sd"] < 0.4


@pytest.mark.parametrize("family", ["probit", "poisson"])
def test_a_latent_family_is_reduced_and_agrees_with_all_rows(family):
    rng, inputs, f = np.random.default_rng(1), X[["a", "b"]][:1000], np.sin(2 * X["a"][:1000])
    if family == "probit":
        model = bkm.classification(inputs, f + rng.normal(size=1000) > 0)
    else:
        model = bkm.regression(inputs, rng.poisson(np.exp(f)), family=family)
    on_rows = replace(SETTINGS, max_rows_without_approximation=9999)
    fits = [bkm.sample(model, 150, **OPTIONS | {"settings": x}) for x in (SETTINGS, on_rows)]
    assert fits[0]["reduction"].attrs["error"] <= MAX_ERROR

    def estimate_means(fit):
        posterior = fit["posterior"].isel(chain=0)
        f = bkm.predict_draws(fit, inputs[:2], random_seed=0)["f"].values[0]
        series = [posterior["intercept"], np.log(posterior["amplitude"]), *f.T]
        return map(estimate_chain_mean, series)

    assert_agreement(dict(enumerate(map(compute_z_score, *map(estimate_means, fits), strict=True))))
    assert az.loo(fits[0]).elpd == pytest.approx(az.loo(fits[1]).elpd, abs=2)
    effects = [bkm.single_effects(fit, draws=40).iloc[0] for fit in fits]
    assert abs(effects[0]["mean"] - effects[1]["mean"]) < effects[1]["sd"]
    assert bkm.check_model(fits[0])["passed"].all()


@pytest.mark.parametrize("family", ["normal", "probit"])
def test_clustered_rows_are_reduced_and_agree_with_all_rows(family):
    rng, inputs, clusters = np.random.default_rng(2), X[["a"]][:900], np.arange(900) % 150
    y = np.sin(2 * inputs["a"]) + rng.normal(0, 0.7, 150)[clusters] + rng.normal(size=900)
    y = y > 0 if family == "probit" else y
    build = bkm.classification if family == "probit" else bkm.regression
    model = build(inputs, y, clusters=clusters, kernel=bkm.RBF())
    on_rows = replace(SETTINGS, max_rows_without_approximation=9999)
    fits = [bkm.sample(model, 200, **OPTIONS | {"settings": x}) for x in (SETTINGS, on_rows)]
    assert fits[0]["reduction"].attrs["knot_count"] < 30

    def estimate_means(fit):
        posterior = fit["posterior"].isel(chain=0)
        return map(estimate_chain_mean, [posterior["intercept"], posterior["cluster_sd"]])

    assert_agreement(dict(enumerate(map(compute_z_score, *map(estimate_means, fits), strict=True))))
    assert az.loo(fits[0]).elpd == pytest.approx(az.loo(fits[1]).elpd, abs=2)
    reduced, exact = (bkm.get_cluster_effects(fit, draws=100) for fit in fits)
    assert np.std((reduced["mean"] - exact["mean"]) / exact["sd"]) < 2 * np.sqrt(2 / 100)


@pytest.mark.parametrize("family", ["normal_mixture", "poisson"])
def test_a_faint_function_that_needs_many_knots_gets_a_certified_factor(
    family, monkeypatch, tmp_path
):
    """Its surrogate has too few knots to be right, and the chain must correct for that."""
    monkeypatch.setattr("bkm.adaptation.factor_fit.SURROGATE_SIZE", (1.0, 8))
    monkeypatch.setattr("bkm.adaptation.reduction_builder.MAX_KNOT_COUNT", 3)
    y = np.random.default_rng(3).poisson(np.exp(F)) if family == "poisson" else Y
    model = bkm.regression(X[["a", "d"]][:600], y[:600], family=family)
    bkm.sample(model, 100, checkpoint=tmp_path / "fit.nc", **OPTIONS | {"tune": 30})
    fit = bkm.load(tmp_path / "fit.nc")
    assert fit["reduction"].attrs["tolerance"] > 0.04
    assert fit["reduction"].attrs["error"] <= MAX_ERROR
    exact = bkm.sample(model, 150, **OPTIONS | {"settings": bkm.SamplerSettings()})
    scores = {
        name: compute_z_score(*(estimate_chain_mean(x["posterior"][name][0]) for x in (fit, exact)))
        for name in ("amplitude", "intercept")
    }
    assert_agreement(scores)
    first, second = (bkm.predict(x, X[["a", "d"]][:20], draws=60) for x in (fit, exact))
    assert (abs(first["mean"] - second["mean"]) < 0.5 * second["sd"]).all()


def test_row_passes_run_by_blocks_on_an_executor_with_the_same_result(monkeypatch):
    monkeypatch.setattr("bkm.reduction.basis.MAX_STORED_BYTES", 0)
    monkeypatch.setattr("bkm.reduction.row_pass.TASK_ROW_COUNT", 150)
    model, calls = bkm.regression(X[["a"]][:900], Y[:900], kernel=bkm.RBF(), family="normal"), []

    class RecordingExecutor(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            calls.append(arguments)
            return super().submit(function, *arguments)

    options = OPTIONS | {"tune": 10}
    with RecordingExecutor(1) as executor:
        fit = bkm.sample(model, 10, executor=executor, **options)
    assert fit["posterior"].equals(bkm.sample(model, 10, **options)["posterior"])
    assert len({call[-1].start for call in calls if isinstance(call[-1], slice)}) == 6
    assert sum(call[1] is not None for call in calls) == 1  # the data were sent once
