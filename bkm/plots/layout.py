"""Figures, axis labels, legends and captions, sized so that text does not overlap."""

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from bkm.arrays import Array
from bkm.plots.text import LABEL_LINE_LENGTH, fit_text, format_text, get_font_height

FIGURE_ID = "bkm"
"""The gid of figures created here. Only these are resized; a caller's figure keeps its size."""
LEGEND_STYLE: dict[str, Any] = {
    "loc": "upper left",
    "bbox_to_anchor": (1, 1),
    "fontsize": "small",
    "title_fontsize": "small",
    "frameon": False,
}


def create_figure(width: float, height: float) -> Any:
    """A pyplot figure of this size in inches, with constrained layout."""
    from matplotlib import pyplot  # slow to import, and only a plot needs it

    return pyplot.figure(figsize=(width, height), layout="constrained", gid=FIGURE_ID)


def prepare_axes(ax: Axes | None, row_count: int | None = None) -> Axes:
    """`ax`, or new Axes that are tall enough for `row_count` one-line row labels."""
    if ax is not None:
        return ax
    width, height = mpl.rcParams["figure.figsize"]
    if row_count is not None:
        height = (7.5 + 1.6 * max(row_count, 3)) * get_font_height()
    return create_figure(width, height).subplots()


def prepare_panels(count: int, ax: Any = None) -> Array:
    """A flat array of `count` Axes: those of `ax`, or a new grid with a shared y axis."""
    if ax is not None:
        if np.size(ax) != count:
            raise ValueError(f"This plot has {count} panels, but ax holds {np.size(ax)}.")
        return np.ravel(ax)
    if count == 1:
        return np.array([prepare_axes(None)])
    column_count = count if count <= 3 else int(np.ceil(np.sqrt(count)))
    row_count = -(-count // column_count)
    size = (20 if row_count == 1 else 16) * get_font_height()
    figure = create_figure(size * (column_count + 0.4), size * (0.9 * row_count + 0.4))
    axes = figure.subplots(row_count, column_count, squeeze=False, sharey=True).ravel()
    for unused in axes[count:]:
        unused.remove()
    return axes[:count]


def set_axis_labels(ax: Axes, x: str | None = None, y: str | None = None) -> None:
    """Label the axes with plain text, wrapped to the length of each axis."""
    width, height = get_axes_size(ax)
    if x is not None:
        ax.set_xlabel(fit_text(x, width, mpl.rcParams["axes.labelsize"]))
    if y is not None:
        ax.set_ylabel(fit_text(y, height, mpl.rcParams["axes.labelsize"]))


def set_row_labels(ax: Axes, labels: Sequence[Any]) -> None:
    """Label the rows at y = 0, 1, …, from the top down, and enlarge the figure to fit them."""
    # The tallest labels set the pitch of every row, so many rows get longer lines.
    line_length = LABEL_LINE_LENGTH * (2 if len(labels) > 12 else 1)
    texts = [format_text(label, line_length) for label in labels]
    ax.set_yticks(range(len(texts)), texts)
    ax.set_ylim(max(len(texts), 1) - 0.4, -0.6)
    line_counts = [text.count("\n") + 1 for text in texts]
    line_count = max(map(sum, itertools.pairwise(line_counts)), default=2) / 2
    min_height = (7.5 + (0.4 + 1.2 * line_count) * len(texts)) * get_font_height()
    _enlarge_figure(ax, _measure_label_overflow(ax), min_height)


def fit_x_labels(axes: Array) -> None:
    """Enlarge the figure by the height of x labels that wrap or rotate, in each row of panels."""
    overflows: dict[float, float] = {}
    for ax in axes.flat:
        if ax.get_xlabel():
            tick_height = max(map(_measure_height, ax.get_xticklabels()), default=0)
            overflow = tick_height + _measure_height(ax.xaxis.label) - 2 * get_font_height()
            overflows[ax.bbox.y0] = max(overflows.get(ax.bbox.y0, 0), overflow)
    _enlarge_figure(axes.flat[0], 0, _get_figure_size(axes.flat[0])[1] + sum(overflows.values()))


def add_legend(ax: Axes, title: str | None = None) -> None:
    """A legend to the right of the Axes, if any artist has a label. The figure grows to fit it."""
    if not ax.get_legend_handles_labels()[0]:
        return
    legend = ax.legend(title=title and format_text(title), **LEGEND_STYLE)
    width, height = np.divide(legend.get_window_extent().size, ax.figure.dpi)
    _enlarge_figure(ax, width, height + 7.5 * get_font_height())


def add_caption(ax: Axes, note: str) -> None:
    """Write `note` under the x label."""
    if note:
        ax.annotate(
            fit_text(note, get_axes_size(ax)[0], "small"),
            (0.5, 0),
            (0, -4),
            xycoords=ax.xaxis.label,
            textcoords="offset points",
            horizontalalignment="center",
            verticalalignment="top",
            fontsize="small",
        )


def add_shared_caption(axes: Array, note: str, owns_figure: bool) -> None:
    """One caption for all panels: under the figure, or under the last of the caller's Axes."""
    figure = axes.flat[0].figure
    if note and owns_figure and axes.size > 1:
        figure.supxlabel(fit_text(note, figure.get_figwidth(), "small"), fontsize="small")
    else:
        add_caption(axes.flat[-1], note)


def add_shared_ylabel(figure: Any, label: str) -> None:
    """One y label for all panels of a figure."""
    font_size = mpl.rcParams["axes.labelsize"]
    figure.supylabel(fit_text(label, 0.9 * figure.get_figheight(), font_size), fontsize=font_size)


def add_colorbar(mappable: Any, axes: Sequence[Axes], label: str, **options: Any) -> Any:
    """A colour bar beside `axes`, with its label wrapped to its length."""
    colorbar = axes[0].figure.colorbar(mappable, ax=list(axes), **options)
    height = colorbar.ax.get_position().height * _get_figure_size(axes[0])[1]
    colorbar.set_label(fit_text(label, height, mpl.rcParams["axes.labelsize"]))
    return colorbar


def get_axes_size(ax: Axes) -> tuple[float, float]:
    """The width and height in inches that the Axes will have, estimated before layout."""
    width, height = ax.get_position().size * _get_figure_size(ax)
    legend = ax.get_legend()
    legend_width = legend.get_window_extent().width / ax.figure.dpi if legend else 0
    return max(width - legend_width - _measure_label_overflow(ax), width / 2), height


def _get_figure_size(ax: Axes) -> Array:
    return np.divide(ax.figure.bbox.size, ax.figure.dpi)


def _measure_height(text: Any) -> float:
    return text.get_window_extent().height / text.figure.dpi


def _measure_label_overflow(ax: Axes) -> float:
    """By how many inches the longest row label exceeds the width of a numeric tick label."""
    if not ax.yaxis_inverted():
        return 0
    widths = [label.get_window_extent().width / ax.figure.dpi for label in ax.get_yticklabels()]
    return max(max(widths, default=0) - 4 * get_font_height(), 0)


def _enlarge_figure(ax: Axes, extra_width: float, min_height: float) -> None:
    figure: Any = ax.figure
    if figure.get_gid() == FIGURE_ID:
        width, height = figure.get_size_inches()
        figure.set_size_inches(width + extra_width, max(height, min_height))
