"""A data column as a plot axis: linear, logarithmic or categorical."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from bkm.arrays import Array
from bkm.plots import layout
from bkm.plots.display import Display
from bkm.plots.marks import get_text_color
from bkm.plots.text import format_text, get_font_height
from bkm.posterior.profiles import is_discrete


class ColumnAxis:
    """Maps the values of one column to plot coordinates, and formats an axis for them."""

    def __init__(self, column: pd.Series, display: Display) -> None:
        self.column, self.display, self.name = column, display, str(column.name)
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        self.levels = column.cat.categories if is_categorical else None
        self.is_continuous = not is_categorical and not is_discrete(column)
        self.label = display.get_axis_label(self.name)
        self.observed = self.to_coordinates(column)

    def encode(self, values: Any) -> Array:
        """Values on the fitted scale: floats, or the indices of levels."""
        if self.levels is None:
            return np.asarray(values, dtype=float)
        return self.levels.get_indexer(list(values))

    def decode(self, encoded: Any) -> Array:
        """The plot coordinates of values on the fitted scale."""
        return self.display.to_original_units(self.name, encoded)

    def to_coordinates(self, values: Any) -> Array:
        return self.decode(self.encode(values))

    def compute_edges(self, values: Any) -> Array:
        """The coordinates (m + 1,) of the cells centred on m values, on the fitted scale."""
        centres = self.encode(values)
        first_step, last_step = np.diff(centres)[[0, -1]] if len(centres) > 1 else (1, 1)
        padded = np.r_[centres[0] - first_step, centres, centres[-1] + last_step]
        return self.decode((padded[1:] + padded[:-1]) / 2)

    def format_axis(self, ax: Axes, direction: str = "x") -> None:
        """Set the label, scale and ticks of the "x" or "y" axis."""
        layout.set_axis_labels(ax, **{direction: self.label})
        if self.name in self.display.detection_limits:
            self._mark_detection_limit(ax, direction)
        if self.levels is not None:
            self._set_level_ticks(ax, direction, list(self.levels))
        elif self.name in self.display.log_base:
            set_log_scale(ax, direction)
        elif not self.is_continuous and self.column.nunique() <= 3:
            ax.set(**{f"{direction}ticks": np.unique(self.observed)})

    def _mark_detection_limit(self, ax: Axes, direction: str) -> None:
        """Hatch the range in which a curve rests on imputed cells."""
        limit = self.display.detection_limits[self.name]
        low, high = self.decode([min(self.column.min(), limit), limit])
        style = {"fill": False, "hatch": "///", "linewidth": 0, "alpha": 0.25, "zorder": 1.5}
        span = ax.axvspan if direction == "x" else ax.axhspan
        span(low, high, edgecolor=get_text_color(), gid="detection_limit", **style)  # type: ignore[arg-type]

    def _set_level_ticks(self, ax: Axes, direction: str, levels: list[Any]) -> None:
        texts, style = [format_text(level, 20) for level in levels], {}
        length = max(len(line) for text in texts for line in text.split("\n"))
        width = 0.65 * get_font_height() * length * len(texts)
        if direction == "x" and width > layout.get_axes_size(ax)[0]:
            texts, style = [format_text(level) for level in levels], {"rotation": 90}
        getattr(ax, f"set_{direction}ticks")(range(len(texts)), texts, **style)
        ax.set(**{f"{direction}lim": (-0.5, len(texts) - 0.5)})


def set_log_scale(ax: Axes, direction: str) -> None:
    """A logarithmic "x" or "y" axis whose ticks are plain numbers that do not overlap."""
    ax.set(**{f"{direction}scale": "log"})
    axis = getattr(ax, f"{direction}axis")
    axis.set_major_locator(SparseLogLocator())
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


class SparseLogLocator(ticker.Locator):
    """The densest of the usual tick sequences that fits, also on a range under one decade."""

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        max_count = int(np.clip(getattr(self.axis, "get_tick_space", lambda: 5)(), 3, 8))
        decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
        for multiples in (1, 2, 5), (1, 3), (1,):
            ticks = np.outer(decades, multiples).ravel()
            ticks = ticks[(ticks >= low) & (ticks <= high)]
            if len(ticks) <= max_count:
                break
        if len(ticks) < 3 and high < 10 * low:
            ticks = np.array(ticker.MaxNLocator(max_count).tick_values(low, high))
            ticks = ticks[(ticks >= low) & (ticks <= high)]
        return ticks[:: -(-len(ticks) // max_count) or 1].tolist()

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        locator = ticker.LogLocator()
        locator.axis = self.axis
        return locator.nonsingular(v0, v1)
