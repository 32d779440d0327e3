"""Inclusion probabilities of variables and of sets of variables."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from xarray import DataTree

from bkm.data.errors import format_list
from bkm.plots import layout, marks
from bkm.plots.display import pop_display
from bkm.plots.keywords import forward_keywords
from bkm.plots.text import format_text
from bkm.posterior.credible_sets import find_credible_sets
from bkm.posterior.draws import Draws, open_fit
from bkm.posterior.inclusion import inclusion
from bkm.posterior.profiles import LEADING_COUNT, MAX_VARIABLES_SHOWN, Profiles
from bkm.posterior.sensitivity import prior_sensitivity

PRIOR_STYLES = {
    "slab_scale": ("C0", -0.18, "Slab scale"),
    "model_size": ("C1", 0.18, "Prior odds"),
}
"""The colour, vertical offset and legend label for each prior that is varied."""
MAX_MEMBERS_LISTED = 6


@forward_keywords()
def plot_inclusion(
    idata: DataTree,
    *,
    variables: Any = None,
    top: int | None = None,
    term: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Bars of `inclusion`, largest first, ± two Monte Carlo errors and coloured by group.

    All variables are shown up to 50, and beyond that the leading 20, or the leading `top`.
    """
    display, full_table = pop_display(idata, options, term), inclusion(idata, term=term)
    table = _select_rows(full_table, open_fit(idata, term), variables, top)
    sort_keys = [name for name in ("group_pip", "group", "pip") if name in table]
    table = table.sort_values(sort_keys, ascending=False, kind="stable")
    ax, y = layout.prepare_axes(ax, len(table)), np.arange(len(table))
    group_names = table["group"] if "group" in table else table.index.to_series()
    is_ungrouped = (group_names == table.index).to_numpy()
    groups = group_names[~is_ungrouped].unique()
    ungrouped_color, *colors = marks.get_colors(len(groups) + 1)
    for group, color in zip(groups, colors, strict=True):
        is_member = (group_names == group).to_numpy()
        is_ungrouped = is_ungrouped & ~is_member
        label = f"{display.get_label(group)} ({table['group_pip'][is_member].iloc[0]:.2f})"
        ax.barh(y[is_member], table["pip"][is_member], 0.7, color=color, label=format_text(label))
    ax.barh(y[is_ungrouped], table["pip"][is_ungrouped], 0.7, color=ungrouped_color)
    low, high = (table["pip"] + multiple * table["mcse"] for multiple in (-2, 2))
    ax.hlines(y, low, high, color=marks.get_text_color(), linewidth=1)
    ax.axvline(0.5, **marks.get_reference_style())
    layout.set_row_labels(ax, [display.get_label(name) for name in table.index])
    layout.add_legend(ax, "Group (probability)")
    suffix = f" ({len(table)} of {len(full_table):,})" if len(table) < len(full_table) else ""
    ax.set(xlim=(0, 1), xlabel="Posterior inclusion probability", ylabel=f"Variable{suffix}")
    return ax


@forward_keywords(find_credible_sets)
def plot_credible_sets(
    idata: DataTree, fdr: float = 0.1, *, top: int = 30, ax: Axes | None = None, **options: Any
) -> Axes:
    """Bars of the `top` most probable sets of `find_credible_sets`, labelled by their members."""
    display = pop_display(idata, options)
    full_table = find_credible_sets(idata, fdr, **options)
    table = full_table.head(top)
    ax = layout.prepare_axes(ax, len(table))
    ax.barh(np.arange(len(table)), table["probability"], 0.7, color="C0")
    members = (map(display.get_label, names) for names in table["variables"])
    layout.set_row_labels(ax, [format_list(names, "{}", MAX_MEMBERS_LISTED) for names in members])
    suffix = f" ({len(table)} of {len(full_table):,})" if len(table) < len(full_table) else ""
    ax.set(xlim=(0, 1), ylabel=f"Credible set{suffix}")
    layout.set_axis_labels(ax, "Posterior probability that a member is included")
    note = f"Expected false discovery rate {full_table.attrs['expected_fdr']:.2g} (limit {fdr:g})."
    if full_table.empty:
        note = f"No set at a false discovery rate of {fdr:g}."
    layout.add_caption(ax, note)
    return ax


@forward_keywords(prior_sensitivity)
def plot_prior_sensitivity(idata: DataTree, *, ax: Axes | None = None, **options: Any) -> Axes:
    """`prior_sensitivity`: each variable's inclusion probability under each prior.

    Triangles point in the direction of the change of prior, and are hollow where unreliable.
    """
    display, text_color = pop_display(idata, options), marks.get_text_color()
    table = prior_sensitivity(idata, **options)
    fitted = table[table["prior"] == "fitted"].sort_values("pip", ascending=False, kind="stable")
    names, ax = pd.Index(fitted["variable"]), layout.prepare_axes(ax, len(fitted))
    ranges = table.groupby("variable")["pip"].agg(["min", "max"]).loc[names]
    ax.hlines(range(len(names)), ranges["min"], ranges["max"], color=text_color, lw=0.8, alpha=0.4)
    ax.plot(fitted["pip"], range(len(names)), "o", color=text_color, ms=4, label="As fitted")
    for (prior, factor), rows in table.groupby(["prior", "factor"], sort=False):
        if prior != "fitted":
            color, offset, label = PRIOR_STYLES[prior]
            y = names.get_indexer(rows["variable"]) + offset
            style: dict[str, Any] = {"marker": ">" if factor > 1 else "<", "edgecolors": color}
            face_colors = [color if is_reliable else "none" for is_reliable in rows["reliable"]]
            ax.scatter(rows["pip"], y, 25, facecolors=face_colors, **style)
            ax.scatter([], [], 25, facecolors=color, label=f"{label} × {factor:g}", **style)
    if not table["reliable"].all():
        ax.scatter(
            [], [], 25, "none", marker=">", edgecolors=text_color, label="Hollow: unreliable"
        )
    ax.axvline(0.5, **marks.get_reference_style())
    layout.set_row_labels(ax, [display.get_label(name) for name in names])
    layout.add_legend(ax)
    ax.set(xlim=(-0.03, 1.03), xlabel="Posterior inclusion probability", ylabel="Variable")
    return ax


def _select_rows(
    table: pd.DataFrame, fits: list[Draws], variables: Any, top: int | None
) -> pd.DataFrame:
    """The inclusion table's rows for `variables`, or for the `top` leading variables."""
    if fits[0].has_row_data:
        return table.iloc[Profiles(fits).select_variables(variables, top)]
    # Profiles needs the rows, so after `remove_row_data` the rank is by probability alone.
    if variables is None:
        count = LEADING_COUNT if len(table) > MAX_VARIABLES_SHOWN else len(table)
        return table.nlargest(top or count, "pip")
    return table.loc[[name for name in fits[0].resolve_variables(variables) if name in table.index]]
