"""The marks that plots share. Colours come from the active style."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, to_hex


def get_text_color() -> Any:
    return mpl.rcParams["text.color"]


def get_reference_style() -> dict[str, Any]:
    """Line properties for a null value or a threshold."""
    return dict(color=get_text_color(), linestyle="--", linewidth=0.8, alpha=0.6, zorder=1)


def get_colors(count: int) -> list[str]:
    """`count` distinct colours: the style's cycle if it has enough, else evenly spaced hues."""
    cycle = list(dict.fromkeys(to_hex(f"C{index}") for index in range(count)))
    if len(cycle) == count:
        return cycle
    # Neighbouring hues are similar, so saturation and value alternate too.
    shades = [(0.85, 0.6), (0.45, 0.95), (0.95, 0.85)]
    hues = (0.58 + np.arange(count) / count) % 1
    return [to_hex(tuple(hsv_to_rgb((hue, *shades[k % 3])))) for k, hue in enumerate(hues)]


def draw_intervals(ax: Axes, y: Any, table: pd.DataFrame, color: str, **style: Any) -> None:
    """A point at each `mean`, on a horizontal line from `lower` to `upper`."""
    ax.hlines(y, table["lower"], table["upper"], color=color)
    ax.plot(table["mean"], y, "o", color=color, markersize=4, **style)


def draw_band(
    ax: Axes, x: Any, table: pd.DataFrame, color: str, is_continuous: bool, **style: Any
) -> None:
    """The mean and interval against x: a line in a band if `is_continuous`, else error bars."""
    if is_continuous:
        ax.fill_between(x, table["lower"], table["upper"], color=color, alpha=0.25, linewidth=0)
        ax.plot(x, table["mean"], color=color, **style)
    else:
        ax.vlines(x, table["lower"], table["upper"], color=color)
        ax.plot(x, table["mean"], "o", color=color, markersize=4, **style)


def draw_rug(ax: Axes, x: Any) -> None:
    """A tick at each of x, or at 500 of its quantiles."""
    ticks = np.quantile(x, np.linspace(0, 1, min(len(x), 500)), method="nearest")
    transform = ax.get_xaxis_transform()
    ax.vlines(ticks, 0, 0.035, transform=transform, color=get_text_color(), alpha=0.4, lw=0.6)


def split_series(table: pd.DataFrame) -> list[tuple[str | None, pd.DataFrame]]:
    """The label and rows of each class and level of `by`, or the whole table without a label."""
    if "series" not in table:
        return [(None, table)]
    return [(str(label), rows) for label, rows in table.groupby("series", sort=False)]
