"""Response curves and surfaces. Each plot takes the keywords of its table."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from xarray import DataTree

from bkm.arrays import Array
from bkm.plots import layout, marks
from bkm.plots.coordinates import ColumnAxis
from bkm.plots.display import pop_display
from bkm.plots.keywords import forward_keywords
from bkm.plots.text import format_text
from bkm.posterior.fitted import get_observed_rows
from bkm.posterior.responses import response_curves, response_surface

type Curves = list[tuple[str | None, pd.DataFrame]]
"""Each curve's legend label and rows."""


@forward_keywords(response_curves)
def plot_response_curves(idata: DataTree, *, ax: Any = None, **options: Any) -> Array:
    """`response_curves` with bands and rugs: an array of panels on one vertical scale."""
    display = pop_display(idata, options)
    table = display.convert_effects(response_curves(idata, **options))
    X, curves = (
        get_observed_rows(idata, options.get("term")).X,
        table.groupby("variable", sort=False),
    )
    axes = layout.prepare_panels(len(curves), ax)
    for panel, (name, rows) in zip(axes, curves, strict=True):
        x_axis = ColumnAxis(X[name], display)
        draw_curves(panel, marks.split_series(rows), "value", x_axis, table.attrs["null"])
    layout.fit_x_labels(axes)
    quantity = table.attrs["quantity"] + ", centred"
    if ax is None and len(axes) > 3:
        layout.add_shared_ylabel(axes[0].figure, quantity)
    else:
        layout.set_axis_labels(axes[0], y=quantity)
    layout.add_legend(
        max(axes, key=lambda panel: panel.get_position().x1), table.attrs["series_title"]
    )
    note = display.add_limit_note(table.attrs["note"], table["variable"])
    layout.add_shared_caption(axes, note, owns_figure=ax is None)
    return axes


@forward_keywords(response_surface)
def plot_response_surface(
    idata: DataTree, variables: Any = None, *, ax: Any = None, **options: Any
) -> Axes | Array:
    """`response_surface` as a heat map of its mean under the data, or with `quantiles` as curves.

    With `by` or more than two classes it returns an array of panels, one for each.
    """
    display = pop_display(idata, options)
    table = display.convert_effects(response_surface(idata, variables, **options))
    X = get_observed_rows(idata, options.get("term")).X
    first, second = (ColumnAxis(X[name], display) for name in table.attrs["variables"])
    x_key, y_key = f"at_{first.name}", f"at_{second.name}"
    quantity, classes = table.attrs["quantity"] + ", centred", marks.split_series(table)
    axes, norm, meshes = layout.prepare_panels(len(classes), ax), build_norm(table), []
    for panel, (label, rows) in zip(axes, classes, strict=True):
        title = f"{table.attrs['series_title']} = {label}" if "by" in table.attrs else label
        panel.set_title(format_text(title or ""))
        if options.get("quantiles") is None:
            meshes.append(draw_heatmap(panel, rows, (x_key, y_key), (first, second), norm))
        else:
            draw_curves(panel, split_slices(rows, y_key), x_key, first, table.attrs["null"])
    for panel in axes[1:]:
        panel.set_ylabel("")
    if meshes:
        add_mean_colorbar(meshes[0], axes, table, quantity)
    else:
        layout.add_legend(axes[-1], get_slice_title(second))
        layout.set_axis_labels(axes[0], y=quantity)
    note = display.add_limit_note(table.attrs["note"], table.attrs["variables"])
    layout.add_shared_caption(axes, note, owns_figure=ax is None)
    return axes if len(axes) > 1 else axes[0]


def build_norm(table: pd.DataFrame) -> CenteredNorm:
    """A colour scale that covers the table's means, symmetric about its null value."""
    null = table.attrs["null"]
    return CenteredNorm(null, (table["mean"] - null).abs().max() or 1)


def add_mean_colorbar(
    mesh: Any, axes: Array, table: pd.DataFrame, label: str, **style: Any
) -> None:
    """A colour bar cropped to the means, since a symmetric one can pass −100% or a ratio of 0."""
    colorbar = layout.add_colorbar(mesh, list(axes.flat), label, **style)
    if table["mean"].min() < table["mean"].max():
        colorbar.ax.set_ylim(table["mean"].min(), table["mean"].max())


def split_slices(rows: pd.DataFrame, level_key: str) -> Curves:
    """A surface's rows by quantile, or by the levels in `level_key` where it has no quantiles."""
    key = "quantile" if "quantile" in rows and rows["quantile"].notna().all() else level_key
    return [(str(value), curve) for value, curve in rows.groupby(key, sort=False)]


def get_slice_title(second: ColumnAxis) -> str:
    """The legend title for curves at the quantiles or levels of the second variable."""
    return ("Quantile of\n" if second.levels is None else "") + second.display.get_label(
        second.name
    )


def draw_curves(ax: Axes, curves: Curves, x_key: str, x_axis: ColumnAxis, null: float) -> None:
    """Each curve's mean and interval against its column `x_key`, with a line at `null`."""
    x_axis.format_axis(ax)
    colors = marks.get_colors(len(curves))
    for index, (label, rows) in enumerate(curves):
        x = x_axis.encode(rows[x_key])
        if not x_axis.is_continuous:
            step = np.diff(x).min() if len(x) > 1 else 1
            x = x + 0.3 * step * (index - (len(curves) - 1) / 2) / len(curves)
        label = label and format_text(label)
        marks.draw_band(
            ax, x_axis.decode(x), rows, colors[index], x_axis.is_continuous, label=label
        )
    if x_axis.is_continuous:
        marks.draw_rug(ax, x_axis.observed)
    ax.axhline(null, **marks.get_reference_style())
    ax.margins(y=0.08)


def draw_heatmap(
    ax: Axes,
    rows: pd.DataFrame,
    keys: tuple[str, str],
    column_axes: tuple[ColumnAxis, ColumnAxis],
    norm: CenteredNorm,
    marker_area: float = 4,
) -> Any:
    """The mean over the grid in the columns `keys`, under the data. Returns the mesh."""
    (x_axis, y_axis), (x, y) = column_axes, (rows[key].unique() for key in keys)
    x_axis.format_axis(ax)
    y_axis.format_axis(ax, "y")
    mean = rows["mean"].to_numpy().reshape(len(x), len(y)).T
    ax.grid(False)
    x_edges, y_edges = x_axis.compute_edges(x), y_axis.compute_edges(y)
    mesh = ax.pcolormesh(x_edges, y_edges, mean, cmap="RdBu_r", norm=norm, rasterized=True)
    if x_axis.is_continuous and y_axis.is_continuous:
        x, y = x_axis.to_coordinates(x), y_axis.to_coordinates(y)
        ax.contour(x, y, mean, colors="black", linewidths=0.5, alpha=0.5)
    style: dict[str, Any] = {"color": "black", "alpha": 0.4, "linewidths": 0, "rasterized": True}
    ax.scatter(x_axis.observed, y_axis.observed, marker_area, **style)
    return mesh
