"""The response surfaces of all pairs of variables, as a matrix of panels."""

from typing import Any

import numpy as np
import pandas as pd
from xarray import DataTree

from bkm.arrays import Array
from bkm.plots import layout, responses
from bkm.plots.coordinates import ColumnAxis
from bkm.plots.display import pop_display
from bkm.plots.keywords import forward_keywords
from bkm.plots.text import format_text, get_font_height
from bkm.posterior.fitted import get_observed_rows
from bkm.posterior.responses import compute_pairwise_surfaces

KEYS = ("first_value", "second_value")


@forward_keywords(compute_pairwise_surfaces)
def plot_pairwise_surfaces(
    idata: DataTree,
    variables: Any = None,
    *,
    class_label: Any = None,
    ax: Any = None,
    **options: Any,
) -> Array:
    """`compute_pairwise_surfaces` on one scale: a column per `first` variable, a row per `second`.

    For k variables it takes and returns an array of Axes: (k − 1, k − 1) with heat maps in the
    lower triangle, or with `quantiles` (k, k) with curves off the diagonal. With more than two
    classes it shows the class `class_label`, by default the last. With `by` there is a figure for
    each level, and the array has a leading axis over them.
    """
    display, data = pop_display(idata, options), get_observed_rows(idata, options.get("term"))
    classes = data.classes if data.classes and len(data.classes) > 2 else []
    if class_label is not None and class_label not in classes:
        raise ValueError(
            f"class_label picks one of more than two classes; {class_label!r} is not in {classes}."
        )
    table = display.convert_effects(compute_pairwise_surfaces(idata, variables, **options))
    quantity = table.attrs["quantity"] + ", centred"
    if "class" in table:
        class_label = classes[-1] if class_label is None else class_label
        table, quantity = table[table["class"] == class_label], f"{quantity} [{class_label}]"
    columns = [ColumnAxis(data.X[name], display) for name in table.attrs["variables"]]
    has_slices = options.get("quantiles") is not None
    if not (by := table.attrs.get("by")):
        return _draw_matrix(table, columns, quantity, has_slices, ax)
    levels, matrices = table.groupby(display.format_levels(by, table[by]), sort=False), []
    if ax is not None and len(ax) != len(levels):
        raise ValueError(
            f"by={by!r} has {len(levels)} levels, so ax needs that many arrays of Axes."
        )
    for index, (label, rows) in enumerate(levels):
        own = None if ax is None else ax[index]
        matrices.append(_draw_matrix(rows, columns, quantity, has_slices, own))
        matrices[-1][0, 0].set_title(format_text(f"{display.get_axis_label(by)} = {label}"))
    return np.stack(matrices)


def _draw_matrix(
    table: pd.DataFrame, columns: list[ColumnAxis], quantity: str, has_slices: bool, ax: Any
) -> Array:
    if not has_slices:
        axes = _prepare_matrix(len(columns) - 1, ax)
        _draw_heatmaps(axes, table, columns, quantity)
    else:
        axes = _prepare_matrix(len(columns), ax)
        _draw_slices(axes, table, columns)
        if ax is None:
            layout.add_shared_ylabel(axes[0, 0].figure, quantity)
        else:
            layout.set_axis_labels(axes[-1, 0], y=quantity)
    for (row, column), panel in np.ndenumerate(axes):
        if row < len(axes) - 1:
            panel.set_xlabel("")
            panel.tick_params(labelbottom=False)
        if column > 0:
            panel.set_ylabel("")
            panel.tick_params(labelleft=False)
    layout.fit_x_labels(axes[-1])
    note = columns[0].display.add_limit_note(table.attrs["note"], table.attrs["variables"])
    layout.add_shared_caption(axes, note, owns_figure=ax is None)
    return axes


def _prepare_matrix(size: int, ax: Any) -> Array:
    """Axes (size, size): those of `ax`, or new ones."""
    if ax is not None or size == 1:
        return layout.prepare_panels(size**2, ax).reshape(size, size)
    length = (12 * size + 12) * get_font_height()
    return layout.create_figure(1.08 * length, length).subplots(size, size)


def _draw_heatmaps(
    axes: Array, table: pd.DataFrame, columns: list[ColumnAxis], quantity: str
) -> None:
    surfaces, norm = table.groupby(["first", "second"]), responses.build_norm(table)
    for (row, column), panel in np.ndenumerate(axes):
        if column > row:
            panel.set_axis_off()
            continue
        pair = columns[column], columns[row + 1]
        rows = surfaces.get_group((pair[0].name, pair[1].name))
        mesh = responses.draw_heatmap(panel, rows, KEYS, pair, norm, marker_area=2)
    responses.add_mean_colorbar(
        mesh, axes, table, quantity, shrink=min(1, 3 / len(axes)), aspect=30
    )


def _draw_slices(axes: Array, table: pd.DataFrame, columns: list[ColumnAxis]) -> None:
    surfaces, null = table.groupby(["first", "second"]), table.attrs["null"]
    low, high = min(table["lower"].min(), null), max(table["upper"].max(), null)
    margin = 0.08 * (high - low or 1)
    for (row, column), panel in np.ndenumerate(axes):
        first, second, curves = columns[column], columns[row], []
        if row != column:
            curves = responses.split_slices(surfaces.get_group((first.name, second.name)), KEYS[1])
        responses.draw_curves(panel, curves, KEYS[0], first, null)
        # Explicit limits, because shared axes cost time quadratic in the number of panels.
        panel.set_ylim(low - margin, high + margin)
    for column in range(len(columns)):
        limits = np.array([panel.get_xlim() for panel in axes[:, column]])
        for panel in axes[:, column]:
            panel.set_xlim(limits.min(), limits.max())
    for row, second in enumerate(columns):
        source = axes[row, row - 1]  # any panel of this row that is off the diagonal
        axes[row, -1].legend(
            *source.get_legend_handles_labels(),
            title=format_text(responses.get_slice_title(second), 20),
            **layout.LEGEND_STYLE,
        )
