"""The locations of a random measure's atoms."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from xarray import DataTree

from bkm.data import DataError
from bkm.plots import layout, marks
from bkm.plots.coordinates import ColumnAxis, set_log_scale
from bkm.plots.display import pop_display
from bkm.plots.keywords import forward_keywords
from bkm.posterior.atoms import atoms
from bkm.posterior.draws import open_fit
from bkm.posterior.fitted import get_observed_rows
from bkm.posterior.profiles import Profiles


@forward_keywords(atoms)
def plot_atoms(
    idata: DataTree,
    variables: Any = None,
    *,
    term: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """`atoms` of many draws together: areas show the coefficients' sizes, colours their signs.

    One variable, by default the leading one, gives each atom's width against its location. Two
    give locations in their plane, from the draws that include both.
    """
    display, profiles = pop_display(idata, options, term), Profiles(open_fit(idata, term))
    indices = profiles.select_variables(variables, 1)
    if len(indices) > 2 or any(map(profiles.is_categorical, indices)):
        raise DataError("plot_atoms shows one or two numeric variables.")
    names = [profiles.names[k] for k in indices]
    table, X = atoms(idata, variables=names, term=term, **options), get_observed_rows(idata, term).X
    first, last = (table[table["variable"] == name] for name in (names[0], names[-1]))
    keys = [name for name in ("draw", "atom", "class") if name in table]
    table, ax = first.merge(last, on=keys, suffixes=("", "_last")), layout.prepare_axes(ax)
    x_axis, y_axis = ColumnAxis(X[names[0]], display), ColumnAxis(X[names[-1]], display)
    x = x_axis.to_coordinates(table["location"])
    x_axis.format_axis(ax)
    if len(names) == 2:
        y, color = y_axis.to_coordinates(table["location_last"]), marks.get_text_color()
        y_axis.format_axis(ax, "y")
        ax.scatter(x_axis.observed, y_axis.observed, s=10, marker="+", color=color, linewidths=0.5)
    else:
        y = table["width"].to_numpy(float)
        marks.draw_rug(ax, x_axis.observed)
        set_log_scale(ax, "y")
        layout.set_axis_labels(ax, y=f"Kernel width, in units of {display.get_log_label(names[0])}")
    magnitude = table["coefficient"].abs().astype(float)
    area = 50 * np.minimum(magnitude / magnitude.quantile(0.95), 2)
    for sign, color, label in (1, "C0", "Positive"), (-1, "C1", "Negative"):
        has_sign = (sign * table["coefficient"] > 0).to_numpy(bool)
        style: dict[str, Any] = {"color": color, "linewidths": 0}
        ax.scatter(x[has_sign], y[has_sign], area[has_sign], alpha=0.25, **style)
        ax.scatter([], [], 25, label=label, **style)
    layout.add_legend(ax, "Coefficient")
    return ax
