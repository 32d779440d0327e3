"""Inputs that are known to break kernel machines, through every prior and family."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bkm
from benchmarks import fuzz
from bkm.adaptation import Sampler
from tests.conftest import SERIAL, get_collapsed_model

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=60)
WIDE = rng.normal(size=(100, 1000))
PRIORS = {
    "gp": bkm.GaussianProcess(),
    "low rank": bkm.GaussianProcess(max_rank=15),
    "g-prior": bkm.GPrior(),
    "measure": bkm.GaussianMeasure(),
    "dirichlet": bkm.DirichletProcess(),
    "levy": bkm.Levy(),
    "diffusion": bkm.Diffusion(),
}
FAMILIES = ["student_t", "poisson", "negative_binomial", "probit", "softmax"]
every_prior = pytest.mark.parametrize("kind", PRIORS)
every_kind = pytest.mark.parametrize("kind", [*PRIORS, *FAMILIES])


def build(kind, X, y, **options):
    """A model of this kind, with y turned into counts or classes as it needs."""
    if kind in PRIORS:
        return bkm.regression(X, y, prior=PRIORS[kind], **options)
    if kind in ("probit", "softmax"):
        return bkm.classification(X, pd.qcut(y, 2 + (kind == "softmax"), labels=False), **options)
    outcome = y if kind == "student_t" else np.exp(y + 1).round()
    return bkm.regression(X, outcome, family=kind, **options)


def run(model, draws=6, tune=12, chains=1):
    return bkm.sample(model, draws, tune=tune, chains=chains, **SERIAL)


def assert_finite(fit, rows=None):
    assert np.isfinite(bkm.predict(fit, rows, draws=3)).all(axis=None)
    assert np.isfinite(bkm.predict_draws(fit, rows, draws=2).to_dataarray()).all()
    assert np.isfinite(fit.log_likelihood["y"]).all()


SHAPES = {
    "more columns than rows": (WIDE[:20, :30], y[:20]),
    "three rows": (X[:3], np.array([-1.0, 0.2, 1.0])),
    "one column": (X[:30, 0], y[:30]),
    "duplicated rows and columns": (np.tile(X[:15, :2], (2, 2)), np.tile(y[:15], 2)),
}


@every_kind
@pytest.mark.parametrize("shape", SHAPES)
def test_odd_shapes_fit(kind, shape):
    assert_finite(run(build(kind, *SHAPES[shape])))


@every_kind
def test_constant_and_text_columns_and_new_rows(kind):
    table = pd.DataFrame({"a": X[:30, 0], "flat": 7.0, "site": list("uvw") * 10})
    fit = run(build(kind, table, y[:30]))
    if kind == "diffusion":
        with pytest.raises(bkm.FitError, match="selects no variables"):
            bkm.inclusion(fit)
    else:
        pip = bkm.inclusion(fit)["pip"]
        assert list(pip.index) == ["a", "flat", "site"]
        assert pip["flat"] == 0
    shuffled = table[["site", "flat", "a"]].assign(extra=1, flat=-3.0)
    assert bkm.predict(fit, shuffled).equals(bkm.predict(fit, table))
    with pytest.raises(bkm.DataError, match="site"):
        bkm.predict(fit, table.drop(columns="site"))
    with pytest.raises(bkm.DataError, match="elsewhere"):
        bkm.predict(fit, table.assign(site="elsewhere"))
    assert_finite(fit, table.assign(a=1e3 * table["a"]))
    grid = np.r_[table["a"], np.linspace(-2, 2, 300)]
    assert_finite(fit, pd.DataFrame({"a": grid, "flat": 7.0, "site": "u"}))
    assert bkm.predict_draws(fit, table[:1], draws=10**6)["f"].shape[:3] == (1, 6, 1)


@every_kind
def test_rows_without_an_outcome_change_nothing(kind):
    gaps = np.r_[y[:30], np.full(10, np.nan)]
    padded, plain = run(build(kind, X[:40], gaps)), run(build(kind, X[:30], y[:30]))
    assert padded.posterior.equals(plain.posterior)
    assert padded.log_likelihood.equals(plain.log_likelihood)
    np.testing.assert_allclose(bkm.predict(padded)[30:], bkm.predict(plain, X[30:40]), atol=1e-8)


@every_kind
def test_rank_zero_and_rank_one(kind):
    assert_finite(run(build(kind, X[:30], y[:30], scales=bkm.Fixed(0.0))))
    if kind != "diffusion":
        assert_finite(run(build(kind, X[:30, :1], y[:30], kernel=bkm.Linear())))


@every_kind
def test_bad_values_are_refused_before_sampling(kind):
    with pytest.raises(bkm.DataError, match="x2"):
        build(kind, X * [1, np.nan, 1, 1], y)
    with pytest.raises(bkm.DataError, match="c2"):
        build(kind, X, y, covariates=X[::-1, [0, 0]])


@pytest.mark.parametrize("gap", [0, 0.14], ids=["duplicated", "correlated"])
def test_twins_share_their_inclusion(gap):
    # Every row has a mirror image with the twins swapped, so the posterior is symmetric.
    twins = np.c_[X[:30, 0], X[:30, 0] + gap * X[:30, 2]]
    model = bkm.regression(
        np.r_[twins, twins[:, ::-1]], np.tile(y[:30], 2) + 0.2 * X[:, 3] * (not gap)
    )
    table = bkm.inclusion(run(model, 250, 100, 2))
    assert table["pip"].sum() >= 1
    assert abs(table["pip"].diff().iloc[1]) <= 3 * table["mcse"].sum()


LABELS = {
    "separated": X[:, 0] > 0,
    "no signal": WIDE[:60, 0] > 0,
    "one positive": np.arange(60) == 7,
}


@pytest.mark.parametrize("name", LABELS)
def test_probit_chains_agree(name):
    fit = run(bkm.classification(X, LABELS[name]), 300, 200, 2)
    assert_finite(fit)
    assert az.rhat(bkm.predict_draws(fit, X[:8], draws=300)[["mu"]])["mu"].max() < 1.05


@every_prior
def test_separated_and_rare_classes_stay_finite(kind):
    for name in ("separated", "one positive"):
        assert_finite(run(bkm.classification(X[:30], LABELS[name][:30], prior=PRIORS[kind])))


def test_spellings_of_labels_and_clusters_give_the_same_fit():
    high, pairs = (y > 0) * 1, np.arange(60) // 30
    first = run(bkm.classification(X, high > 0, clusters=2 - pairs))
    for labels, clusters in [
        (np.array(["no", "yes"])[high], 20 - 10 * pairs),
        (high + 1, np.array(["b", "a"])[pairs]),
        (2 * high - 1, 2.0 - pairs),
    ]:
        other = run(bkm.classification(X, labels, clusters=clusters))
        assert other.posterior.equals(first.posterior)


def test_containers_give_the_same_fit():
    polars = pytest.importorskip("polars")
    table, first = pd.DataFrame(X, columns=["x1", "x2", "x3", "x4"]), run(bkm.regression(X, y))
    with pm.Model():
        shared = pm.Data("rows", X)
    for rows, outcome in [
        (table.astype("Float64"), pd.DataFrame({"y": y}).sample(frac=1, random_state=0)),
        (polars.from_pandas(table), polars.Series(y)),
        (shared, y[:, None]),
    ]:
        assert run(bkm.regression(rows, outcome)).posterior.equals(first.posterior)


@pytest.mark.parametrize("columns", [4, 1000])
def test_pure_noise_predicts_the_mean(columns):
    noise = np.random.default_rng(1).normal(size=200)
    # A very rough kernel mimics noise. That mode is small, but a visit can last 80 draws.
    fit = run(bkm.regression(WIDE[:, :columns], noise[:100]), 800, 300)
    table = bkm.predict(fit, WIDE[:, ::-1][:, :columns], draws=40)
    assert bkm.inclusion(fit)["pip"].max() < 0.6
    assert table["mean"].std() < 0.2
    assert ((table["y_lower"] < noise[100:]) & (noise[100:] < table["y_upper"])).mean() > 0.85


def test_low_rank_clusters_selection_and_probit_combine():
    rng = np.random.default_rng(2)
    rows, clusters = rng.normal(size=(5000, 3)), rng.integers(1200, size=5000)
    labels = np.sin(rows[:, 0]) + 0.7 * rng.normal(size=1200)[clusters] > rng.normal(size=5000)
    fit = run(bkm.classification(rows, labels, clusters=clusters), 4, 12)
    assert fit.sample_stats["rank"].max() < 1000
    assert bkm.inclusion(fit).loc["x1", "pip"] == 1
    assert_finite(fit, rows[:5])


def test_a_chain_leaves_a_kernel_that_imitates_the_noise():
    start = {"nu": np.full(4, 3000.0), "amplitude": y.std(), "sigma": 0.05}
    fit = bkm.sample(bkm.regression(X, y), 30, tune=80, chains=1, initvals=start, **SERIAL)
    assert fit.posterior["nu"].max() < 10
    assert abs(fit.posterior["sigma"].mean() - 0.3) < 0.08


def test_an_emulator_proposal_that_always_includes_a_null_variable_is_replaced():
    model = bkm.regression(X, y, kernel=bkm.RBF(), family="normal")
    sampler = Sampler(get_collapsed_model(model))
    sampler.start(rng := np.random.default_rng(0), 200)
    for _ in range(140):
        sampler.step(rng)
    proposal, history = sampler.tuning.emulator_proposal, sampler.warmup.state.history
    probabilities = proposal.candidates.active_probability.copy()
    null_index = probabilities.argmin()
    probabilities[null_index] = 1
    candidates = replace(proposal.candidates, active_probability=probabilities)
    proposal = replace(proposal, candidates=candidates)
    sampler.tuning = replace(sampler.tuning, emulator_proposal=proposal)
    sampler.state = replace(sampler.state, queue=None)
    history.record_statistic("emulator", 1.0)  # it was accepted while that variable was active
    for _ in range(59):
        sampler.step(rng)
    assert history.get_mean("emulator", 1.0) < 0.2
    sampler.step(rng)
    assert sampler.tuning.emulator_proposal.candidates.active_probability[null_index] < 0.5


def test_huge_counts_that_the_model_cannot_fit_stay_finite():
    assert fuzz.run_case(451) == "finite"  # Poisson counts near 20,000, and an almost linear f


@pytest.mark.parametrize(("noise", "is_scaled"), [(0.0, True), (2.0, False)])
def test_sites_scale_only_when_the_classes_separate(noise, is_scaled):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(120, 2))
    labels = rows[:, 0] + noise * rng.normal(size=120) > 0
    settings = bkm.SamplerSettings(disabled=("orthant",))
    sampler = Sampler(get_collapsed_model(bkm.classification(rows, labels)), settings)
    sampler.start(rng, 150)
    for _ in range(150):
        sampler.step(rng)
    assert (sampler.tuning.sites.exponent > 0.6) == is_scaled


@pytest.mark.parametrize("kind", ["g-prior", "measure", "dirichlet", "diffusion"])
@pytest.mark.parametrize("builder", [bkm.regression, bkm.classification])
def test_two_labels_fit_beside_unlabelled_rows(kind, builder):
    assert_finite(run(builder(X[:2], [0, 1], unlabelled=X[2:], prior=PRIORS[kind])), X[:5])
