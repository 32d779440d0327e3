"""Effects as points and intervals. Each plot takes the keywords of its table."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from xarray import DataTree

from bkm.plots import layout, marks
from bkm.plots.display import Display, pop_display
from bkm.plots.keywords import forward_keywords
from bkm.plots.text import format_text
from bkm.posterior.annotations import format_value
from bkm.posterior.effects import contrast, interaction_effects, overall_effect, single_effects
from bkm.posterior.genomics import effect_sizes, variance_shares


@forward_keywords(overall_effect)
def plot_overall_effect(idata: DataTree, *, ax: Axes | None = None, **options: Any) -> Axes:
    """`overall_effect` against the quantile that the variables are moved to."""
    display = pop_display(idata, options)
    return draw_overall_effect(overall_effect(idata, **options), display, ax)


def draw_overall_effect(table: pd.DataFrame, display: Display, ax: Axes | None = None) -> Axes:
    """The figure of a table from `overall_effect`."""
    table = display.convert_effects(table.reset_index())
    ax, classes = layout.prepare_axes(ax), marks.split_series(table)
    colors = marks.get_colors(len(classes))
    for index, (label, rows) in enumerate(classes):
        x = rows["p"] + 0.008 * (index - (len(classes) - 1) / 2)
        marks.draw_band(ax, x, rows, colors[index], False, label=label and format_text(label))
    ax.axhline(table.attrs["null"], **marks.get_reference_style())
    if "steps" in table:
        _mark_steps(ax, classes[0][1].sort_values("p"))
    layout.add_legend(ax, table.attrs["series_title"])
    x_label = f"Quantile of the variables (against {table.attrs['reference']:g})"
    layout.set_axis_labels(ax, x_label, table.attrs["quantity"])
    layout.add_caption(ax, table.attrs["note"])
    return ax


@forward_keywords(single_effects)
def plot_single_effects(idata: DataTree, *, ax: Axes | None = None, **options: Any) -> Axes:
    """`single_effects`, coloured by the level of `by`, or else by the others' quantile."""
    display = pop_display(idata, options)
    return draw_single_effects(single_effects(idata, **options), display, ax)


def draw_single_effects(table: pd.DataFrame, display: Display, ax: Axes | None = None) -> Axes:
    """The figure of a table from `single_effects`."""
    table = display.convert_effects(table)
    quantiles, labels = table["others_at"].map("{:g}".format), _label_changes(table, display)
    if "by" not in table.attrs:
        return _draw_forest(ax, table, labels, quantiles, "Others at\nquantile")
    if quantiles.nunique() > 1:
        labels += " (others at " + quantiles + ")"
    return _draw_by_level(ax, table, labels, display)


@forward_keywords(interaction_effects)
def plot_interaction_effects(idata: DataTree, *, ax: Axes | None = None, **options: Any) -> Axes:
    """`interaction_effects`: how each single effect changes as the other variables rise."""
    display = pop_display(idata, options)
    table = display.convert_effects(interaction_effects(idata, **options))
    low, high = options.get("others_at", (0.25, 0.75))
    if display.outcome in display.log_base:
        table.attrs["quantity"] += " (ratio of ratios)"
    table.attrs["quantity"] += f":\nothers at quantile {high:g} against {low:g}"
    return _draw_by_level(ax, table, _label_changes(table, display), display)


@forward_keywords(contrast)
def plot_contrast(
    idata: DataTree, a: Any, b: Any = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """`contrast`, with a row for each pair of profiles, numbered from 1."""
    display = pop_display(idata, options)
    table = display.convert_effects(contrast(idata, a, b, **options))
    numbers = 1 + table.groupby(table.get("series", np.zeros(len(table)))).cumcount()
    ax = _draw_by_level(ax, table.assign(variable=numbers), numbers.astype(str), display)
    ax.set_ylabel("a against b")
    return ax


@forward_keywords(effect_sizes)
def plot_effect_sizes(
    idata: DataTree, *, top: int = 30, ax: Axes | None = None, **options: Any
) -> Axes:
    """The `top` largest `effect_sizes` per standard deviation, coloured by false sign rate."""
    display = pop_display(idata, options)
    full_table = effect_sizes(idata, **options).reset_index()
    magnitude = full_table["standardised"].abs().groupby(full_table["variable"]).max()
    table = full_table.set_index("variable").loc[magnitude.nlargest(top).index].reset_index()
    table.attrs = {"quantity": "Effect size", "null": 0.0, "note": ""}
    table = display.convert_effects(table)
    if unit := display.outcome not in display.log_base and display.units.get(display.outcome):
        table.attrs["quantity"] += f" ({unit})"
    table.attrs["quantity"] += ", per unit of the variable"
    significance = pd.Series(np.where(table["lfsr"] < 0.05, "< 0.05", "≥ 0.05"))
    row_labels = table["variable"].map(lambda column: _label_slope(column, display))
    ax = _draw_forest(ax, table, row_labels, significance, "False sign rate")
    if top < len(magnitude):
        ax.set_ylabel(f"Variable ({top} of {len(magnitude):,})")
    return ax


@forward_keywords(variance_shares)
def plot_variance_shares(idata: DataTree, *, ax: Axes | None = None, **options: Any) -> Axes:
    """`variance_shares` as bars with their intervals."""
    display = pop_display(idata, options)
    table = variance_shares(idata, **options)
    ax, y = layout.prepare_axes(ax, len(table)), np.arange(len(table))
    ax.barh(y, table["mean"], 0.7, color="C0")
    ax.hlines(y, table["lower"], table["upper"], color=marks.get_text_color(), linewidth=1)
    layout.set_row_labels(ax, [display.get_label(name) for name in table.index])
    ax.set(xlim=(0, 1), xlabel="Share of variance", ylabel="Component")
    return ax


def _mark_steps(ax: Axes, rows: pd.DataFrame) -> None:
    """A dotted line between consecutive quantiles at which a discrete variable differs."""
    p, steps = rows["p"].to_numpy(), rows["steps"].to_numpy()
    midpoints = ((p[1:] + p[:-1]) / 2)[steps[1:] != steps[:-1]]
    style: dict[str, Any] = marks.get_reference_style() | {"linestyle": ":"}
    style["label"] = "A discrete\nvariable steps"
    ax.vlines(midpoints, 0, 1, transform=ax.get_xaxis_transform(), **style)


def _label_slope(column: str, display: Display) -> str:
    """The display name of an encoded column, such as "site[b]", with the step that is one unit."""
    if base := display.log_base.get(column):
        return f"{display.get_label(column)} (per {base:.3g}-fold)"
    if unit := display.units.get(column):
        return f"{display.get_label(column)} (per {unit})"
    owners = [name for name in display.labels if column.startswith(f"{name}[")]
    if owners and column not in display.labels:
        owner = max(owners, key=len)
        return display.get_label(owner) + column.removeprefix(owner)
    return display.get_label(column)


def _label_changes(table: pd.DataFrame, display: Display) -> pd.Series:
    """Each row's display name, with the values compared unless they are plain quantiles."""
    end_counts, labels = table.groupby("variable")["end"].nunique(), []
    for name, start, end in zip(table["variable"], table["start"], table["end"], strict=True):
        label = display.get_label(name)
        if name in table.attrs["stepwise"]:
            if name in display.log_base:
                start, end = display.to_original_units(name, [start, end])
            # Levels keep every digit, so that two of them never share a label.
            formatter = str if end_counts[name] > 1 else format_value
            label += f": {formatter(start)} to {formatter(end)} {display.units.get(name, '')}"
        labels.append(label.rstrip())
    return pd.Series(labels)


def _draw_by_level(
    ax: Axes | None, table: pd.DataFrame, row_labels: pd.Series, display: Display
) -> Axes:
    """`_draw_forest`, coloured by the level of `by` if the table has one."""
    if not (by := table.attrs.get("by")):
        return _draw_forest(ax, table, row_labels)
    texts = display.format_levels(by, table[by])
    series = texts.astype(pd.CategoricalDtype(texts.unique()))
    return _draw_forest(ax, table, row_labels, series, display.get_axis_label(by))


def _draw_forest(
    ax: Axes | None,
    table: pd.DataFrame,
    row_labels: pd.Series,
    series: pd.Series | None = None,
    legend_title: str | None = None,
) -> Axes:
    """Intervals on labelled rows, coloured by `series`. Series that share a row are offset."""
    if "class" in table:
        row_labels = row_labels + " [" + table["class"].astype(str) + "]"
    # Two variables may share a display name, but not a row.
    row_indices, keys = pd.MultiIndex.from_arrays([table["variable"], row_labels]).factorize()
    ranks = table.groupby(row_indices).cumcount().to_numpy()
    y = row_indices + 0.75 * (ranks - ranks.max() / 2) / (ranks.max() + 1)
    note = table.attrs["note"]
    caption_rows = len(note) // 80  # so that a caption does not compress the intervals
    ax = layout.prepare_axes(ax, len(keys) + len(keys) * ranks.max() // 8 + caption_rows)
    if series is None:
        marks.draw_intervals(ax, y, table, "C0")
    else:
        groups = table.groupby(series)
        for color, (label, rows) in zip(marks.get_colors(len(groups)), groups, strict=True):
            marks.draw_intervals(ax, y[rows.index], rows, color, label=format_text(label))
    ax.axvline(table.attrs["null"], **marks.get_reference_style())
    layout.set_row_labels(ax, [label for _, label in keys])
    layout.add_legend(ax, legend_title)
    layout.set_axis_labels(ax, table.attrs["quantity"], "Variable")
    layout.add_caption(ax, note)
    return ax
