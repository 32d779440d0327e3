"""Fits drawn over their data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from xarray import DataTree

from bkm.plots import layout, marks
from bkm.plots.coordinates import ColumnAxis, set_log_scale
from bkm.plots.display import pop_display
from bkm.plots.keywords import forward_keywords
from bkm.plots.text import format_text
from bkm.posterior.fitted import get_observed_rows, predict_curve, predict_plane
from bkm.storage import FitError

MARKERS = "os^Dv<>P"


@forward_keywords()
def plot_curve(
    idata: DataTree,
    variable: Any = None,
    *,
    points: int = 300,
    ci_prob: float = 0.95,
    term: str | None = None,
    draws: int | None = 200,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """E[y | x] along one variable, with its band, the prediction band and the data.

    By default it is the leading variable. Everything else is held at its median. An outcome in
    `log_base` is shown in original units, where the curve is a geometric mean.
    """
    display = pop_display(idata, options, term)
    table = predict_curve(idata, variable, points, term, ci_prob=ci_prob, draws=draws)
    data, ax = get_observed_rows(idata, term), layout.prepare_axes(ax)
    x_axis, outcome = ColumnAxis(data.X[table.index.name], display), data.outcome
    x, is_continuous = x_axis.to_coordinates(table.index), x_axis.is_continuous
    x_axis.format_axis(ax)
    note = display.add_limit_note(display.convert_note(table.attrs["note"]), table.index.names)
    layout.add_caption(ax, note)
    if data.classes and len(data.classes) > 2:
        for label, color in zip(data.classes, marks.get_colors(len(data.classes)), strict=True):
            style: dict[str, Any] = {"color": color, "label": format_text(label)}
            ax.plot(x, table[label], "-" if is_continuous else "o", **style)
        if is_continuous:
            marks.draw_rug(ax, x_axis.observed)
        ax.set_ylabel("Probability")
        layout.add_legend(ax, display.get_label(outcome))
        return ax
    table = pd.DataFrame({key: display.to_original_units(outcome, table[key]) for key in table})
    if is_logged := outcome in display.log_base:
        set_log_scale(ax, "y")
    if "y_lower" in table:
        draw_range = ax.fill_between if is_continuous else ax.vlines
        style = {"alpha": 0.12, "linewidth": 0 if is_continuous else 8, "color": "C0"}
        label = f"{ci_prob:.0%} prediction"
        draw_range(x, table["y_lower"], table["y_upper"], label=label, **style)
    if np.isfinite(data.y).any():
        y, color = display.to_original_units(outcome, data.y), marks.get_text_color()
        ax.scatter(x_axis.observed, y, s=9, color=color, alpha=0.45, linewidths=0, label="Data")
    label = f"{'Geometric mean' if is_logged else 'Mean'}, {ci_prob:.0%} interval"
    marks.draw_band(ax, x, table, "C0", is_continuous, label=label)
    y_label = display.get_axis_label(outcome)
    if data.classes:
        y_label = f"P({display.get_label(outcome)} = {data.classes[1]})"
    layout.set_axis_labels(ax, y=y_label)
    ax.legend(fontsize="small")
    return ax


@forward_keywords()
def plot_decision_surface(
    idata: DataTree,
    variables: Any = None,
    *,
    points: int = 60,
    draws: int | None = 100,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Class probabilities over two variables, with the boundary and every row.

    By default they are the leading two. Everything else is held at its median. Unlabelled rows
    are small dots. With more than two classes, the classes' colours mix by their probabilities.
    """
    display, data = pop_display(idata, options), get_observed_rows(idata)
    if not data.classes:
        raise FitError("A decision surface needs a classification; try plot_response_surface.")
    table, ax = predict_plane(idata, variables, points, None, draws=draws), layout.prepare_axes(ax)
    x_axis, y_axis = (ColumnAxis(data.X[name], display) for name in table.index.names)
    x, y = (
        axis.to_coordinates(table.index.get_level_values(level)).reshape(points, points)
        for level, axis in enumerate([x_axis, y_axis])
    )
    x_axis.format_axis(ax)
    y_axis.format_axis(ax, "y")
    colors = marks.get_colors(len(data.classes))
    tints = 0.45 + 0.55 * np.array([to_rgb(color) for color in colors])
    if len(data.classes) == 2:
        probability = table["mean"].to_numpy().reshape(x.shape)
        colormap = LinearSegmentedColormap.from_list("classes", [tints[0], (1, 1, 1), tints[1]])
        contours = ax.contourf(x, y, probability, np.linspace(0, 1, 21), cmap=colormap)
        label = f"P({display.get_label(data.outcome)} = {data.classes[1]})"
        layout.add_colorbar(contours, [ax], label, ticks=[0, 0.25, 0.5, 0.75, 1])
        margins = [probability - 0.5]
    else:
        probability = table.to_numpy().reshape(points, points, -1)
        ax.pcolormesh(x, y, (probability @ tints).clip(0, 1), shading="gouraud", rasterized=True)
        margins = [
            probability[..., k] - np.delete(probability, k, axis=2).max(axis=2)
            for k in range(len(tints))
        ]
    for margin in margins:
        ax.contour(x, y, margin, [0], colors="black", linewidths=1)
    coordinates = np.array([x_axis.observed, y_axis.observed])
    if np.isnan(data.y).any():
        x, y = coordinates[:, np.isnan(data.y)]
        ax.scatter(x, y, s=7, color="0.35", linewidths=0, label="Unlabelled")
    for k, name in enumerate(data.classes):
        (x, y), marker = coordinates[:, data.y == k], MARKERS[k % len(MARKERS)]
        style: dict[str, Any] = {"color": colors[k], "edgecolors": "black", "linewidths": 0.6}
        ax.scatter(
            x, y, 60 if len(x) <= 15 else 20, marker=marker, label=format_text(name), **style
        )
    note = display.add_limit_note(display.convert_note(table.attrs["note"]), table.index.names)
    layout.add_caption(ax, note)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, fontsize="small", frameon=False)
    return ax
