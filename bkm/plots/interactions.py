"""Interaction shares of pairs of variables."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from xarray import DataTree

from bkm.plots import layout, marks
from bkm.plots.display import Display, pop_display
from bkm.plots.keywords import forward_keywords
from bkm.posterior.interactions import compute_interaction_shares

PAIR_COUNT = 15


@forward_keywords(compute_interaction_shares)
def plot_interaction_shares(
    idata: DataTree, *, top: int = PAIR_COUNT, ax: Axes | None = None, **options: Any
) -> Axes:
    """The `top` largest shares of `compute_interaction_shares`, with their intervals."""
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top must be a positive integer, not {top!r}.")
    display = pop_display(idata, options)
    return draw_shares(compute_interaction_shares(idata, **options), display, top, ax)


def draw_shares(
    shares: pd.DataFrame, display: Display, top: int = PAIR_COUNT, ax: Axes | None = None
) -> Axes:
    """The first `top` rows of a table of interaction shares."""
    table = shares.head(top)
    ax = layout.prepare_axes(ax, len(table))
    marks.draw_intervals(ax, np.arange(len(table)), table, "C0")
    ax.axvline(0, **marks.get_reference_style())
    pairs = zip(table["first"], table["second"], strict=True)
    layout.set_row_labels(ax, [" × ".join(map(display.get_label, pair)) for pair in pairs])
    # A minimum range keeps negligible shares from filling the axis.
    limit = max(1.05 * table[["mean", "upper"]].max(axis=None), 0.1)
    ax.set_xlim(-0.02 * limit, limit)
    suffix = f" ({len(table)} of {len(shares):,})" if len(table) < len(shares) else ""
    layout.set_axis_labels(ax, "Interaction's share of the variance of f", f"Pair{suffix}")
    return ax
