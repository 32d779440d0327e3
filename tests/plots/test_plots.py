"""Plots draw their tables, name their axes, and leave users' labels as text."""

import itertools

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import bkm
from bkm.plots.display import Display

SAMPLE_OPTIONS = dict(
    chains=1, cores=1, progressbar=False, compute_convergence_checks=False, random_seed=1
)
MATH_LABEL = r"$\nonsense$"  # fails to render if it is read as mathematics

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(40, 3)), columns=[MATH_LABEL, "b", "c"])
X["site"] = rng.choice([MATH_LABEL, "_v"], 40)
Y = (2 * X[MATH_LABEL] + X["b"] + 0.2 * rng.normal(size=40)).rename(MATH_LABEL + " y")
DISPLAY = {
    "labels": {"b": "_" + MATH_LABEL, "site": "Site", Y.name: "Price " + MATH_LABEL},
    "units": {"b": MATH_LABEL, Y.name: "$"},
    "log_base": {"b": 10, Y.name: 2},
}

PLOTS = {
    "inclusion": bkm.plot_inclusion,
    "credible_sets": bkm.plot_credible_sets,
    "prior_sensitivity": bkm.plot_prior_sensitivity,
    "overall_effect": bkm.plot_overall_effect,
    "single_effects": bkm.plot_single_effects,
    "interaction_effects": bkm.plot_interaction_effects,
    "contrast": lambda fit, **options: bkm.plot_contrast(fit, {"b": [0, 1]}, **options),
    "effect_sizes": bkm.plot_effect_sizes,
    "variance_shares": bkm.plot_variance_shares,
    "response_surface": lambda fit, **options: bkm.plot_response_surface(fit, points=9, **options),
    "slices": lambda fit, **options: bkm.plot_response_surface(
        fit, ["b", "site"], quantiles=[0.5], **options
    ),
    "curve": bkm.plot_curve,
    "levels": lambda fit, **options: bkm.plot_curve(fit, "site", **options),
}


@pytest.fixture(autouse=True)
def use_agg_backend():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fit():
    model = bkm.regression(X, Y, scales=bkm.SpikeSlab(groups={MATH_LABEL + " group": ["b", "c"]}))
    return bkm.sample(model, draws=12, tune=40, **SAMPLE_OPTIONS)


@pytest.mark.parametrize("name", PLOTS)
def test_plots_render_on_the_given_axes(fit, name):
    ax = Figure().subplots()
    assert PLOTS[name](fit, ax=ax, **DISPLAY) is ax
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() and ax.get_ylabel() and ax.has_data()
    assert not pyplot.get_fignums()


def test_inclusion_bars_match_their_labels_in_the_active_style(fit):
    with mpl.rc_context({"axes.prop_cycle": mpl.cycler(color=["red", "blue"])}):
        ax = bkm.plot_inclusion(fit, variables=["site", MATH_LABEL])
    names = [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]
    assert [bar.get_width() for bar in ax.patches] == list(bkm.inclusion(fit)["pip"][names])
    assert ax.patches[0].get_facecolor() == (1, 0, 0, 1)
    assert bkm.plot_inclusion(fit, top=2).get_ylabel() == "Variable (2 of 4)"


def test_curves_have_one_panel_each_in_the_requested_order(fit):
    axes = bkm.plot_response_curves(fit, variables=["site", "b"])
    axes[0].figure.draw_without_rendering()
    assert [ax.get_xlabel() for ax in axes] == ["site", "b"]
    table = bkm.response_curves(fit, variables=["site", "b"]).query("variable == 'b'")
    np.testing.assert_allclose(axes[1].lines[0].get_ydata(), table["mean"])
    with pytest.raises(ValueError, match="4 panels"):
        bkm.plot_response_curves(fit, ax=axes)


@pytest.mark.parametrize("cutpoints", [[0], [-1, 1]])
def test_decision_surface_shows_every_row(cutpoints):
    labels = np.where(X.index < 25, np.digitize(Y, cutpoints), np.nan)
    fit = bkm.sample(
        bkm.classification(X[[MATH_LABEL, "b"]], labels), draws=8, tune=20, **SAMPLE_OPTIONS
    )
    ax = bkm.plot_decision_surface(fit, ["b", MATH_LABEL], points=15)
    ax.figure.draw_without_rendering()
    handles, names = ax.get_legend_handles_labels()
    assert names[0] == "Unlabelled" and len(names) == len(cutpoints) + 2
    np.testing.assert_allclose(handles[0].get_offsets(), X[["b", MATH_LABEL]][25:])
    assert sum(len(handle.get_offsets()) for handle in handles) == 40


def test_decision_surface_needs_classes(fit):
    with pytest.raises(bkm.FitError, match="classification"):
        bkm.plot_decision_surface(fit)


@pytest.mark.parametrize("name", [name for name in bkm.__all__ if name.startswith("plot_")])
def test_unknown_keyword_names_the_plot(name):
    with pytest.raises(TypeError, match=rf"^{name}\(\).*'lables'. Did you mean 'labels'"):
        getattr(bkm, name)(None, lables={})


def test_logged_columns_give_percent_change_against_original_units(fit):
    table = bkm.response_curves(fit, variables="b")
    (ax,) = bkm.plot_response_curves(
        fit, variables="b", labels={Y.name: "IQ"}, units={"b": "mg"}, log_base=DISPLAY["log_base"]
    )
    expected = np.c_[10 ** table["value"], 100 * (2 ** table["mean"] - 1)]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)
    assert (ax.get_xlabel(), ax.get_xscale()) == ("b (mg)", "log")
    assert ax.get_ylabel() == "Percent change in IQ, centred"
    ax = bkm.plot_contrast(fit, {"b": 1}, log_base={Y.name: "e"})
    bounds = bkm.contrast(fit, {"b": 1})[["lower", "upper"]].iloc[0]
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], 100 * np.expm1(bounds))


def test_variables_with_one_display_name_keep_separate_rows(fit):
    ax = bkm.plot_single_effects(fit, variables=["b", "c"], labels={"b": "PCB", "c": "PCB"})
    assert [label.get_text() for label in ax.get_yticklabels()] == ["PCB", "PCB"]


def test_captions_rename_variables_but_not_levels_or_words():
    display = Display({"b": "Boron", "rest": "Sleep", "site": "Site"}, log_base={"dose": 2})
    note = "Moved: b, rest. The rest stay. Held: site = b, dose = 1."
    expected = "Moved: Boron, Sleep. The rest stay. Held: Site = b, log2(dose) = 1."
    assert display.convert_note(note) == expected


@pytest.mark.parametrize(
    ("log_base", "message"),
    [
        ({"typo": 2}, "this fit lacks"),
        ({"site": 2}, "categorical"),
        ({"b": 1}, "above 1"),
        (["b"], "must be a dict"),
    ],
)
def test_invalid_log_base_is_rejected(fit, log_base, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bkm.plot_overall_effect(fit, log_base=log_base)


def test_many_long_group_names_keep_wide_axes_and_distinct_colors():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 24))).add_prefix("x")
    groups = {f"_{'chlorinated ' * 8}{k}": [f"x{k}", f"x{k + 12}"] for k in range(12)}
    model = bkm.regression(table, Y, scales=bkm.SpikeSlab(groups=groups))
    fit = bkm.remove_row_data(bkm.sample(model, draws=8, tune=5, **SAMPLE_OPTIONS))
    ax = bkm.plot_inclusion(fit)
    ax.figure.draw_without_rendering()
    assert ax.bbox.width / ax.figure.dpi > 4 and ax.get_legend().get_window_extent().y0 > 0
    assert len({handle.get_facecolor() for handle in ax.get_legend().legend_handles}) == 12


def test_long_curve_labels_do_not_overlap(fit):
    labels = dict.fromkeys(X, "Urinary phthalate metabolite, corrected for creatinine")
    axes = bkm.plot_response_curves(fit, points=5, labels=labels)
    axes[0].figure.draw_without_rendering()
    extents = [ax.xaxis.label.get_window_extent() for ax in axes]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))


@pytest.mark.parametrize(("quantiles", "size"), [(None, 2), ([0.25, 0.75], 3)])
def test_pairwise_surfaces_match_single_surfaces(fit, quantiles, size):
    names, options = [MATH_LABEL, "site", "b"], {"points": 6, "quantiles": quantiles}
    pairs = bkm.compute_pairwise_surfaces(fit, names, **options).groupby(["first", "second"])
    assert len(pairs) == (6 if quantiles else 3)
    for pair, rows in pairs:
        expected = bkm.response_surface(fit, pair, **options)
        assert list(rows["second_value"]) == list(expected[f"at_{pair[1]}"])
        # Four standard errors of the difference of two means over 12 draws.
        tolerance = 4 * expected["sd"].max() * np.sqrt(2 / 12)
        np.testing.assert_allclose(rows["mean"], expected["mean"], atol=tolerance)
    axes = bkm.plot_pairwise_surfaces(fit, names, **options, **DISPLAY)
    axes[0, 0].figure.draw_without_rendering()
    assert axes.shape == (size, size) and axes[-1, 1].get_xlabel() == "Site"
