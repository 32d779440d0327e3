"""`modifiers=`, `by=` and `at=`."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import bkm
from tests.conftest import SINGLE_CHAIN

ROW_COUNT = 200
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
MODIFIERS = pd.DataFrame(
    {"sex": rng.choice(["$f$", "m"], ROW_COUNT), "age": rng.uniform(20, 60, ROW_COUNT)}
)
y = X["a"] * (MODIFIERS["sex"] == "m") + 0.02 * MODIFIERS["age"] + 0.5 * rng.normal(size=ROW_COUNT)


@pytest.fixture(scope="module")
def fit():
    model = bkm.regression(X, y, modifiers=MODIFIERS, covariates=MODIFIERS[["age"]])
    return bkm.sample(model, 100, tune=60, **SINGLE_CHAIN)


def test_effects_by_level_agree_with_least_squares(fit):
    table = bkm.contrast(fit, {"a": 0.5}, {"a": -0.5}, by="sex", at={"age": 40})
    peer = smf.ols("y ~ a * sex + age", X.join(MODIFIERS).assign(y=y)).fit()
    assert table["sex"].tolist() == ["$f$", "m"] and "age = 40" in table.attrs["note"]
    assert abs(table["mean"][0] - peer.params["a"]) < 1.5 * table["sd"][0]
    assert abs(table["difference"][1] - peer.params["a:sex[T.m]"]) < 1.5 * table["difference_sd"][1]
    assert table["difference_lower"][1] > 0 and table["difference"][0] == 0
    only = bkm.contrast(fit, {"a": 0.5}, {"a": -0.5}, by="sex", at={"age": 40}, differences=True)
    assert only["mean"].tolist() == [table["difference"][1]]


def test_a_modifier_is_not_part_of_the_mixture(fit):
    table = bkm.overall_effect(fit, quantiles=[0.5, 0.75], by="age", draws=5)
    assert [name for name in table if name.startswith("at_")] == ["at_a", "at_b"]
    assert_allclose(table["age"].unique(), MODIFIERS["age"].quantile([0.25, 0.5, 0.75]))
    assert (table.loc[0.5, "mean"] == 0).all()
    for result in fit, bkm.remove_row_data(fit):
        assert bkm.inclusion(result).index.tolist() == ["a", "b"]
    assert bkm.find_credible_sets(fit)["variables"].tolist() == [("a",)]


def test_new_rows_take_modifiers_by_name_or_by_keyword(fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded, expected = bkm.load(tmp_path / "fit.nc"), bkm.predict(fit, draws=5)
    assert bkm.predict(loaded, X.join(MODIFIERS), draws=5).equals(expected)
    assert bkm.predict(loaded, X.to_numpy(), modifiers=MODIFIERS, draws=5).equals(expected)
    with pytest.raises(bkm.DataError, match="Pass modifiers="):
        bkm.predict(fit, X)


@pytest.mark.parametrize(
    "plot",
    [
        bkm.plot_single_effects,
        bkm.plot_overall_effect,
        bkm.plot_interaction_effects,
        bkm.plot_response_curves,
    ],
)
def test_plots_have_a_legend_of_the_levels(fit, plot):
    plt.switch_backend("agg")
    legend = np.ravel(plot(fit, by="sex", draws=3, labels={"sex": "Sex"}))[-1].get_legend()
    assert legend.get_title().get_text() == "Sex"
    assert [text.get_text() for text in legend.get_texts()] == [r"\$f\$", "m"]
    plt.close("all")


@pytest.mark.parametrize("plot", [bkm.plot_response_surface, bkm.plot_pairwise_surfaces])
def test_surfaces_have_a_panel_for_each_level(fit, plot):
    plt.switch_backend("agg")
    axes = np.ravel(plot(fit, by="sex", draws=3, points=5))
    assert [ax.get_title() for ax in axes] == [r"sex = \$f\$", "sex = m"]
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "a"}, "names of modifiers"),
        ({"at": {"sex": "x"}}, "its levels are"),
        ({"at": {"age": "old"}}, "one finite number"),
        ({"by": "sex", "at": {"sex": "m"}}, "both by= and at="),
        ({"variables": "sex"}, "are modifiers"),
        ({"differences": True}, "needs by="),
    ],
)
def test_invalid_keywords_are_refused(fit, options, message):
    with pytest.raises(ValueError, match=message):
        bkm.single_effects(fit, **options)


def test_invalid_modifiers_are_refused():
    with pytest.raises(bkm.DataError, match="both X and modifiers"):
        bkm.regression(X, y, modifiers=X[["a"]])
    with pytest.raises(ValueError, match="modifiers= needs a kernel"):
        bkm.regression(X, y, modifiers=MODIFIERS, prior=bkm.Diffusion())
