"""Effects of tied, ordered and two-valued variables, and of columns shared with the covariates."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bkm
from bkm.data import read_data
from bkm.data.shared_columns import SharedColumns
from tests.conftest import SINGLE_CHAIN

ROW_COUNT = 100
GRADES = ["none", "mild", "severe"]
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "lead": rng.permutation(np.r_[np.zeros(80), rng.uniform(1, 3, 20)]),
        "rare": rng.permutation(np.arange(ROW_COUNT) < 15).astype(int),
        "common": rng.permutation(np.arange(ROW_COUNT) < 85).astype(int),
        "sex": rng.permutation(np.arange(ROW_COUNT) < 42).astype(int),
        "grade": pd.Categorical(rng.choice(GRADES, ROW_COUNT), GRADES, ordered=True),
        "site": rng.choice(["u", "v"], ROW_COUNT, p=[0.3, 0.7]),
    }
)
NOISE, AGE = rng.normal(size=ROW_COUNT), rng.uniform(20, 70, ROW_COUNT)
LEAD_MEDIAN = X["lead"][X["lead"] > 0].median()


@pytest.fixture(scope="module")
def fit():
    y = X["lead"] * (1 + X["rare"]) + X["common"] + X["sex"] + X["grade"].cat.codes + 0.05 * NOISE
    return bkm.sample(bkm.regression(X, y), 20, tune=200, **SINGLE_CHAIN)


def test_single_effects_separate_tied_quantiles_and_follow_level_order(fit):
    table = bkm.single_effects(fit, others_at=[0.5]).set_index("variable")
    for name, start, end, expected in [
        ("lead", 0, LEAD_MEDIAN, LEAD_MEDIAN),
        ("common", 0, 1, 1),
        ("grade", "none", "severe", 2),
    ]:
        assert table.loc[name, ["start", "end"]].tolist() == [start, end]
        assert table.loc[name, "mean"] == pytest.approx(expected, abs=0.15)
    assert "site = v" in table.loc["lead", "held"] and "site" not in table.loc["site", "held"]


def test_overall_effect_states_its_steps(fit):
    table = bkm.overall_effect(fit, variables=["lead", "common", "sex"])
    assert table["at_lead"].tolist() == [0] * 6 + [LEAD_MEDIAN] * 5
    assert table["at_common"].tolist() == [0] * 5 + [1] * 6
    expected = [-1] * 5 + [0, LEAD_MEDIAN] + [LEAD_MEDIAN + 1] * 4
    np.testing.assert_allclose(table["mean"], expected, atol=0.15)
    assert "sex" not in table.loc[0.55, "steps"] and "sex: 0 to 1" in table.loc[0.6, "steps"]
    assert set(table["held"]) == {"rare = 0, grade = mild, site = v"}


def test_interaction_effects_move_a_tied_background(fit):
    row = bkm.interaction_effects(fit, variables=["lead"]).iloc[0]
    assert "rare: 0 to 1" in row["steps"]
    assert row["mean"] == pytest.approx(LEAD_MEDIAN, abs=0.6)


@pytest.mark.parametrize(
    "plot",
    [
        bkm.plot_overall_effect,
        bkm.plot_single_effects,
        bkm.plot_interaction_effects,
        lambda fit, **options: bkm.plot_contrast(fit, {"lead": 1}, **options),
        lambda fit, **options: bkm.plot_response_curves(fit, variables="lead", **options),
        lambda fit, **options: bkm.plot_response_surface(fit, ["lead", "sex"], **options),
        lambda fit, **options: bkm.plot_curve(fit, "lead", **options),
    ],
)
def test_figures_name_the_held_level(fit, plot):
    ax = Figure().subplots()
    plot(fit, ax=ax, draws=2)
    assert "site = v" in " ".join(ax.texts[0].get_text().split())


def test_ratio_is_refused_for_a_positive_real_outcome():
    fit = bkm.sample(bkm.regression(AGE, 100 + NOISE), 2, tune=5, **SINGLE_CHAIN)
    with pytest.raises(ValueError, match='scale="difference"'):
        bkm.single_effects(fit, scale="ratio")


@pytest.mark.parametrize(("family", "scale"), [("normal", "link"), ("poisson", "difference")])
def test_effects_count_a_column_in_both_x_and_covariates(family, scale):
    table = pd.DataFrame({"age": AGE})
    covariates = pd.DataFrame({"months": 12 * AGE + 3, "other": NOISE})
    y = np.random.default_rng(1).poisson(np.exp(5 - 0.03 * AGE + 0.3 * NOISE))
    model = bkm.regression(table, y, covariates=covariates, family=family)
    fit = bkm.sample(model, 30, tune=40, **SINGLE_CHAIN)
    young, old = (
        bkm.predict(fit, table.assign(age=age), covariates.assign(months=12 * age + 3))["mean"]
        for age in (30, 60)
    )
    effect = bkm.contrast(fit, {"age": 60}, {"age": 30}, scale=scale)["mean"].item()
    assert effect == pytest.approx((old - young).mean(), rel=0.05)
    curve = bkm.plot_curve(fit, "age", points=5, ax=Figure().subplots()).lines[0].get_ydata()
    assert curve[0] - curve[-1] > 40


@pytest.mark.parametrize(
    ("covariate", "is_shared"),
    [
        (pd.Series(1 - AGE.astype("float32"), name="copy"), True),
        (pd.Series(np.log(AGE), name="age"), True),
        (X["site"].rename("copy"), True),
        ((X["grade"] == "mild").rename("dummy"), True),
        (X["sex"].map({0: "m", 1: "f"}).rename("copy"), True),
        (pd.Series(AGE + NOISE, name="correlated"), False),
    ],
)
def test_shared_columns_are_recomputed_from_x(covariate, is_shared):
    data = read_data(X.assign(age=AGE), NOISE, kind="real", covariates=covariate)
    filled = SharedColumns(data).fill_covariates(data.rows.values, np.zeros((ROW_COUNT, 1)))
    np.testing.assert_allclose(filled, data.rows.covariates * is_shared, atol=1e-4)
