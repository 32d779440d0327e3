"""Effects against known truths, and against the same contrasts of `predict_draws`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.figure import Figure
from scipy.special import ndtr

import bkm
from tests.conftest import SINGLE_CHAIN

STATISTICS = ["mean", "sd", "lower", "upper"]

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(100, 10, 80), "b": rng.normal(size=80), "c": rng.normal(size=80)})
X = X.assign(dose=rng.integers(0, 3, 80), site=rng.choice(list("uvw"), 80, p=[0.25, 0.5, 0.25]))
X["still"] = 7.0
AGE = pd.DataFrame({"age": rng.normal(size=80)})
NOISE = rng.normal(size=80)


def truth(x):
    return 0.2 * (x["a"] - 100) + x["b"] * x["c"] + 2 * (x["site"] == "u")


def q(p, **changes):
    return {**X.drop(columns="site").quantile(p), "site": "v", **changes}


def sample(model, draws=40, tune=40):
    return bkm.sample(model, draws=draws, tune=tune, **SINGLE_CHAIN)


def assert_near(table, expected):
    assert (abs(table["mean"].to_numpy() - expected) <= 4 * table["sd"].to_numpy() + 1e-9).all()
    assert table["sd"].max() < 0.25


@pytest.fixture(scope="module")
def fit():
    return sample(bkm.regression(X, truth(X) + AGE["age"] + 0.1 * NOISE, covariates=AGE), 100, 100)


def test_overall_effect_recovers_the_truth_and_is_zero_at_the_reference(fit):
    table = bkm.overall_effect(fit)
    assert list(table.index) == [k / 100 for k in range(25, 80, 5)]
    assert (table.loc[0.5, STATISTICS] == 0).all()
    assert table.loc[0.75, "at_a"] == pytest.approx(X["a"].quantile(0.75))
    assert_near(table, [truth(q(p)) - truth(q(0.5)) for p in table.index])


def test_overall_effect_of_a_subset_moves_only_those(fit):
    table = bkm.overall_effect(fit, variables=["b"], quantiles=[0.9], reference=0.1)
    assert_near(table, truth(q(0.1, b=q(0.9)["b"])) - truth(q(0.1)))


def test_single_effects_recover_the_truth_at_the_values_they_name(fit):
    table = bkm.single_effects(fit)
    expected = [
        truth(q(row.others_at, **{row.variable: row.end}))
        - truth(q(row.others_at, **{row.variable: row.start}))
        for row in table.itertuples()
    ]
    assert_near(table, expected)
    assert set(table.query("variable == 'site'")["end"]) == {"u", "w"}
    assert (table.query("variable == 'still'")[STATISTICS] == 0).all(axis=None)


def test_interaction_effects_find_the_product(fit):
    table = bkm.interaction_effects(fit, variables=["c", "a"])
    assert list(table["variable"]) == ["c", "a"]
    assert_near(table, [(q(0.75)["b"] - q(0.25)["b"]) * (q(0.75)["c"] - q(0.25)["c"]), 0])


def test_contrast_agrees_with_predict_draws():
    model = bkm.regression(X, truth(X) + AGE["age"] + 0.1 * NOISE, covariates=AGE)
    fit = sample(model, 1000, 100)  # the tolerances are then four Monte Carlo errors
    rows = pd.DataFrame([q(0.5, a=115, site="u"), q(0.5, b=1)])
    f = bkm.predict_draws(fit, rows, AGE[:2])["f"].values[0]
    difference = f[:, 0] - f[:, 1]
    row = bkm.contrast(
        fit, {"a": 115, "site": "u"}, {"b": 1}, ci_prob=0.5, method="model_averaged"
    ).iloc[0]
    assert (row["a_a"], row["a_site"], row["b_site"]) == (115, "u", "v")
    assert row["mean"] == pytest.approx(difference.mean(), abs=0.25 * difference.std())
    assert row["sd"] == pytest.approx(difference.std(), rel=0.17)
    assert row["upper"] - row["lower"] == pytest.approx(1.35 * difference.std(), rel=0.25)


def test_contrast_compares_many_rows_with_one(fit):
    assert_near(bkm.contrast(fit, X[:4], X.iloc[9]), truth(X[:4]) - truth(X.iloc[9]))


def test_curves_are_centred_and_use_levels(fit):
    curves = dict(list(bkm.response_curves(fit).groupby("variable")))
    a = curves["a"]["value"].to_numpy(float)
    assert (len(a), a[0], a[-1]) == (50, X["a"].min(), X["a"].max())
    assert_near(curves["a"], 0.2 * (a - a.mean()))
    assert list(curves["dose"]["value"]) == [0, 1, 2]
    assert list(curves["site"]["value"]) == ["u", "v", "w"]
    assert_near(curves["site"], [4 / 3, -2 / 3, -2 / 3])


def test_surface_is_blank_far_from_the_data_and_transposes(fit):
    one, other = (
        bkm.response_surface(fit, pair, points=12).pivot(index="at_b", columns="at_c")
        for pair in (["b", "c"], ["c", "b"])
    )
    assert 0 < one["mean"].isna().to_numpy().mean() < 0.7
    np.testing.assert_allclose(one["mean"], other["mean"], atol=0.05)
    product = np.outer(one["mean"].index, one["mean"].columns)
    assert np.nanstd(one["mean"] - product) < 0.15


def test_surface_slices_lie_at_the_quantiles(fit):
    table = bkm.response_surface(fit, ["b", "c"], quantiles=[0.1, 0.9], draws=5)
    np.testing.assert_allclose(table["at_c"], X["c"].quantile(table["quantile"]))


def test_draws_are_capped_and_seeded(fit):
    every = bkm.overall_effect(fit, draws=None)
    pd.testing.assert_frame_equal(bkm.overall_effect(fit, draws=10**6), every)
    assert not bkm.overall_effect(fit, random_seed=1).equals(every)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: bkm.contrast(fit, {"A": 1}), "no variables"),
        (lambda fit: bkm.contrast(fit, {"site": "z"}), "'z'"),
        (lambda fit: bkm.contrast(fit, X[:2], X[:3]), "do not pair"),
        (lambda fit: bkm.overall_effect(fit, quantiles=[25]), "between 0 and 1"),
        (lambda fit: bkm.overall_effect(fit, scale="odds"), "scale must be"),
        (lambda fit: bkm.overall_effect(fit, scale="ratio", draws=2), "always positive"),
        (lambda fit: bkm.overall_effect(fit, draws=0), "positive whole"),
        (lambda fit: bkm.overall_effect(fit, ci_prob=95, draws=2), "ci_prob"),
        (lambda fit: bkm.response_surface(fit, ["a"]), "two variables"),
        (bkm.atoms, "has no atoms"),
    ],
)
def test_bad_requests_are_named(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


def test_risk_difference_averages_over_the_covariates():
    fit = sample(bkm.classification(X[["b"]], X["b"] + 2 * AGE["age"] + NOISE > 0, covariates=AGE))
    options = {"a": {"b": 1}, "b": {"b": -1}}
    rows = pd.DataFrame({"b": np.repeat([1, -1], 80), "age": np.tile(AGE["age"], 2)})
    risks = bkm.predict(fit, rows)["mean"].to_numpy().reshape(2, 80).mean(axis=1)
    difference = bkm.contrast(fit, scale="difference", **options)["mean"].item()
    assert difference == pytest.approx(risks[0] - risks[1], abs=0.04)
    assert difference < 2 * ndtr(bkm.contrast(fit, **options)["mean"].item() / 2) - 1


def test_count_effects_keep_each_rows_offset_and_cluster():
    cluster, offset = np.arange(80) % 4, np.linspace(0, 2, 80)
    y = np.random.default_rng(1).poisson(np.exp(0.5 * X["b"] + offset + 0.5 * cluster))
    fit = sample(bkm.regression(X[["b"]], y, family="poisson", clusters=cluster, offset=offset))
    ratio, difference = (bkm.contrast(fit, [1], [0], scale=s) for s in ("ratio", "difference"))
    assert_near(ratio, np.exp(0.5))
    expected = np.exp(offset + 0.5 * cluster).mean() * (np.exp(0.5) - 1)
    assert difference["mean"].item() == pytest.approx(expected, abs=3 * difference["sd"].item())


def test_three_classes_get_a_row_each():
    labels = np.array(["low", "mid", "top"])[np.digitize(X["b"] + 0.3 * NOISE, [-0.5, 0.5])]
    fit = sample(bkm.classification(X[["b", "c"]], labels))
    table = bkm.overall_effect(fit, scale="difference")["mean"].unstack("class")
    np.testing.assert_allclose(table.sum(axis=1), 0, atol=1e-12)
    assert table.loc[0.25, "low"] > 0.2 and table.loc[0.75, "top"] > 0.2
    sizes = bkm.effect_sizes(fit)["mean"]
    assert sizes["b", "low"] < 0 < sizes["b", "top"]


@pytest.mark.parametrize("prior", [bkm.GPrior(), bkm.GaussianMeasure(), bkm.Diffusion()])
def test_other_priors_agree_with_predict(prior):
    fit = sample(bkm.regression(X[["b"]], X["b"] + 0.2 * NOISE, prior=prior), 20, 20)
    high, low = bkm.predict(fit, [[1.0], [-1.0]])["mean"]
    assert_near(bkm.contrast(fit, [1], [-1]), high - low)
    assert bkm.variance_shares(fit).loc["kernel", "mean"] > 0.8


@pytest.mark.parametrize("prior", [bkm.DirichletProcess(), bkm.Levy()])
def test_atoms_rebuild_the_function(prior):
    fit = sample(bkm.regression(X[["a"]], np.sin(X["a"] / 8) + 0.1 * NOISE, prior=prior), 20, 30)
    atoms = bkm.atoms(fit)

    def f(x):
        kernels = np.exp(-0.5 * ((x - atoms["location"]) / atoms["width"]) ** 2)
        return (atoms["coefficient"] * kernels).groupby(atoms["draw"]).sum().mean()

    assert_near(bkm.contrast(fit, [110], [90]), f(110) - f(90))
    np.testing.assert_allclose(atoms.groupby("draw")["weight"].sum(), 1, atol=0.05)
    assert bkm.plot_atoms(fit, ax=Figure().subplots()).get_xlabel() == "a"


def test_kernel_terms_are_picked_by_name():
    with pm.Model() as model:
        f, g = bkm.kernel_term("f", X[["b"]][:40]), bkm.kernel_term("g", X[["c"]][:40])
        pm.Normal("y", f + g, 0.3, observed=(X["b"] - X["b"][:40].mean() + 0.3 * NOISE)[:40])
    fit = sample(model, 30, 60)
    assert bkm.contrast(fit, [1], [-1], term="f")["mean"].item() == pytest.approx(2, abs=0.6)
    assert set(bkm.single_effects(fit, term="g")["variable"]) == {"c"}
    assert "f_amplitude" in bkm.overview(fit)["posterior"]
    with pytest.raises(bkm.FitError, match="likelihood"):
        bkm.overall_effect(fit, term="f", scale="ratio")
