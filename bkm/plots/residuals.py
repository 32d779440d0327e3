"""Leave-one-out residuals, against the prediction or a column and against normal quantiles."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import betaincinv, ndtri
from xarray import DataTree

from bkm.arrays import Array
from bkm.data import DataError
from bkm.data.errors import format_list
from bkm.model import CollapsedModel
from bkm.plots import layout, marks
from bkm.plots.coordinates import ColumnAxis, set_log_scale
from bkm.plots.display import Display, pop_display
from bkm.plots.keywords import forward_keywords
from bkm.posterior.pointwise import open_loo_fit
from bkm.posterior.residuals import compute_residuals
from bkm.storage import FitError

POINT_STYLE: dict[str, Any] = {"s": 12, "color": "C0", "alpha": 0.6, "linewidths": 0}


@forward_keywords()
def plot_residuals(
    idata: DataTree, variable: Any = None, *, ax: Any = None, **options: Any
) -> Array:
    """The residuals that `check_model` judges, in two panels. A correct model makes them N(0, 1).

    The first panel plots them against the leave-one-out prediction, or against `variable`, a column
    of X or of the covariates. The second is a normal quantile plot with a pointwise 95% band.
    Residuals of counts and classes are randomised. Past 2,000 rows a random 2,000 are shown.
    """
    fit = open_loo_fit(idata, "plot_residuals")
    model, display = fit.model, pop_display(idata, options)
    column = None if variable is None else _get_column(model, str(variable))
    if not (residuals := compute_residuals(fit)):
        raise FitError(f"Residuals need the method compute_cdf, which {model.family!r} lacks.")
    axes, n = layout.prepare_panels(2, ax), residuals.sample_size
    (left, right), scores = axes, residuals.scores[:n]
    if column is None:
        x = display.to_original_units(display.outcome, residuals.prediction[:n])
        _format_prediction_axis(left, model, display)
    else:
        x_axis = ColumnAxis(column, display)
        x = x_axis.observed[residuals.indices[:n]]
        x_axis.format_axis(left)
    left.scatter(x, scores, **POINT_STYLE)
    for level in ndtri([0.025, 0.5, 0.975]):
        left.axhline(level, **marks.get_reference_style())
    layout.set_axis_labels(left, y="LOO residual (normal score)")

    ranks = np.arange(1, n + 1)
    quantiles = ndtri((ranks - 0.5) / n)
    lower, upper = ndtri(betaincinv(ranks, n + 1 - ranks, [[0.025], [0.975]]))
    right.fill_between(quantiles, lower, upper, color=marks.get_text_color(), alpha=0.12, lw=0)
    right.plot(quantiles, quantiles, **marks.get_reference_style())
    right.scatter(quantiles, np.sort(scores), **POINT_STYLE)
    layout.set_axis_labels(right, x="Normal quantile")
    layout.fit_x_labels(axes)
    note = f"A random {n:,} of {model.row_count:,} rows." if n < model.row_count else ""
    layout.add_shared_caption(axes, note, ax is None)
    return axes


def _get_column(model: CollapsedModel, name: str) -> pd.Series:
    """A column of X or of the covariates, at the fitted rows."""
    variables, covariates = model.data.schema.variables, model.data.schema.covariates
    for encoder, values in (variables, model.rows.values), (covariates, model.rows.covariates):
        if name in encoder.names:
            return encoder.build_frame(values)[name]
    names = format_list([*variables.names, *covariates.names])
    raise DataError(f"variable={name!r} is not a column of this fit. Its columns are {names}.")


def _format_prediction_axis(ax: Axes, model: CollapsedModel, display: Display) -> None:
    label = display.get_axis_label(display.outcome)
    if classes := model.data.schema.classes:
        label = f"P({display.get_label(display.outcome)} = {classes[-1]})"
    if model.family.kind == "time":
        label = "the relative hazard"
    if display.outcome in display.log_base:
        set_log_scale(ax, "x")
    layout.set_axis_labels(ax, x=f"LOO prediction of {label}")
