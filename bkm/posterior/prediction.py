"""Predictions at new rows."""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm.arrays import Array, Values
from bkm.data import Rows
from bkm.posterior import mixture
from bkm.posterior.draws import Draws, check_probability, get_draws_per_fit, open_fit
from bkm.posterior.row_imputation import FITTED_POSITION, QueryBuilder

MAX_DRAWN_VALUES = 50_000_000
"""The default limit on rows × draws in `predict_draws`."""
DRAW_COUNT, TALL_DRAW_COUNT, TALL_ROW_COUNT = 400, 24, 100_000
"""The default `draws` of `predict`, and that for a fit of more rows than the last."""


def predict(
    idata: DataTree,
    X_new: Any = None,
    covariates: Any = None,
    ci_prob: float = 0.95,
    *,
    clusters: Any = None,
    offset: Any = None,
    modifiers: Any = None,
    detection_limits: Any = None,
    time: float | None = None,
    term: str | None = None,
    draws: int | Literal["auto"] | None = "auto",
) -> pd.DataFrame:
    """The posterior of E[y | x] at each row, and for regression a prediction interval for y.

    Each draw gives η at a row a normal distribution; the result summarises their mixture. It
    involves no random numbers, and a row's result does not depend on the other rows. Only
    missing and censored cells are drawn, from a fixed seed.

    Parameters
    ----------
    X_new
        New rows, matched by column name. By default the rows of X, those with a NaN outcome too.
        For a model without X, its index names the rows, or `covariates` alone does.
    covariates, offset, modifiers
        Needed if the model has them. Covariates and modifiers may also be columns of `X_new`.
    detection_limits
        The new rows' own, as in `regression`. Limits that were given by column apply without it.
    time
        After `survival`, predict the probability of survival until this time. Without it the
        prediction is the hazard, relative to that of a row with the sample's average rate.
    ci_prob
        The probability of the equal-tailed intervals.
    clusters
        Each row's cluster. Unseen labels, or none at all, stand for new clusters.
    term
        The kernel term to predict, if there are several. Its f is what is summarised.
    draws
        How many posterior draws to use, at most. None uses all. By default 400, or 24 for a fit
        of over 100,000 rows or with a Vecchia solver, whose draws are costly and nearly the same.

    Returns
    -------
    DataFrame
        On `X_new`'s index: mean, sd, lower, upper, and for regression y_lower and y_upper. For
        two classes these describe P(second class), in declared or else sorted order. For more,
        there is one column per class, holding its probability.
    """
    check_probability(ci_prob)
    fits = open_fit(idata, term)
    if draws == "auto":
        is_costly = fits[0].model.row_count > TALL_ROW_COUNT or fits[0].model.cavities
        draws = TALL_DRAW_COUNT if is_costly else DRAW_COUNT
    model, draws_per_fit = fits[0].model, get_draws_per_fit(fits, draws)
    rows = [
        read_rows(fit, X_new, covariates, clusters, offset, modifiers, detection_limits)
        for fit in fits
    ]
    family = model.family.select_time(time)
    draw_count = sum(math.prod(map(len, fit.get_thinned_indices(draws_per_fit))) for fit in fits)
    chunk_size, summaries = mixture.get_chunk_size(draw_count, model.family.output_count), []
    with threadpool_limits(1):
        for chunk in mixture.split_rows(len(rows[0]), chunk_size):
            chunk_rows = rows if len(rows[0]) <= chunk_size else [x.take(chunk) for x in rows]
            means, variances, family_values = _compute_moments(
                fits, chunk_rows, draws_per_fit, draw_count
            )
            summaries += [
                mixture.summarise_mixtures(
                    family.select_rows(chunk_rows[0].take(batch)),
                    means[batch],
                    variances[batch],
                    family_values,
                    ci_prob,
                )
                for batch in mixture.split_rows(len(means))
            ]
    return mixture.build_prediction_table(model, summaries, rows[0].index)


def predict_draws(
    idata: DataTree,
    X_new: Any = None,
    covariates: Any = None,
    *,
    clusters: Any = None,
    offset: Any = None,
    modifiers: Any = None,
    detection_limits: Any = None,
    time: float | None = None,
    term: str | None = None,
    draws: int | None = None,
    random_seed: Any = 0,
) -> xr.Dataset:
    """Joint posterior draws at new rows, over (chain, draw, row).

    `f` is the kernel function, `mu` is E[y | x], and `y` a new outcome (for classes, a label's
    index among the classes). With more than two classes `mu` has a `class` dimension, and so
    has `f` unless they are ordered. After `survival`, `y` is an uncensored time.
    A kernel term has `f` alone. `draws` thins the posterior; by default all draws are used, as
    far as 50 million values allow. The other arguments are those of `predict`.
    """
    fits, rng = open_fit(idata, term), np.random.default_rng(random_seed)
    family, parts = fits[0].model.family, []
    for fit in fits:
        rows = read_rows(fit, X_new, covariates, clusters, offset, modifiers, detection_limits)
        limit = MAX_DRAWN_VALUES // (len(rows) + 1) if draws is None else draws
        draw_count = get_draws_per_fit(fits, limit)
        builder, (chains, draw_indices) = (
            QueryBuilder(fit.model, rows),
            fit.get_thinned_indices(draw_count),
        )
        family_at_rows = fit.model.family.select_time(time).select_rows(rows)
        drawn: dict[str, list[Array]] = {"f": [], "mu": [], "y": []}
        with threadpool_limits(1):
            for predictor in fit.iterate_predictors(draw_count):
                f, eta = predictor.draw(rng, builder.build_query(predictor.values))
                drawn["f"].append(family.compute_scores(f))
                if family.kind != "none":
                    drawn["mu"].append(family_at_rows.compute_response(eta, predictor.values))
                    drawn["y"].append(family_at_rows.simulate(rng, eta, predictor.values))
        shapes = {name: x[0].shape[: 1 + (x[0].shape[-1] > 1)] for name, x in drawn.items() if x}
        variables = {
            name: (
                ("chain", "draw", "row", "class")[: 2 + len(shape)],
                np.reshape(drawn[name], (len(chains), len(draw_indices), *shape)),
            )
            for name, shape in shapes.items()
        }
        labels = {
            "draw": fit.posterior["draw"].values[draw_indices],
            "row": rows.index.to_flat_index().rename(None),
        }
        parts.append(xr.Dataset(variables, labels))
    result = xr.concat(parts, "chain", join="override")
    result = result.assign_coords(chain=np.arange(result.sizes["chain"]))
    if not family.lists_classes:
        return result
    return result.assign_coords({"class": fits[0].model.data.schema.classes})


def read_rows(fit: Draws, X: Any, *others: Any) -> Rows:
    """New rows under the fit's schema, or its own rows when X is None."""
    has_columns = any(part is not None for part in others[:3])
    if X is not None or (has_columns and not fit.model.data.schema.has_variables):
        return fit.model.data.schema.read(X, *others)
    if any(part is not None for part in others):
        raise ValueError(
            "covariates, clusters, offset, modifiers and detection_limits describe new rows; "
            "pass X_new too."
        )
    data = fit.model.data
    positions = np.where(data.observed, data.observed.cumsum() - 1, -1)
    return replace(data.rows, extras=data.rows.extras | {FITTED_POSITION: positions})


def _compute_moments(
    fits: list[Draws], rows_by_fit: list[Rows], draws_per_fit: int, draw_count: int
) -> tuple[Array, Array, list[Values]]:
    """η's means (rows, draws, width), variances (rows, draws, 1), and each draw's family_values."""
    means = np.empty((draw_count, len(rows_by_fit[0]), fits[0].model.family.output_count))
    variances = np.empty((*means.shape[:2], 1))
    family_values: list[Values] = []
    for fit, rows in zip(fits, rows_by_fit, strict=True):
        builder = QueryBuilder(fit.model, rows)
        for predictor in fit.iterate_predictors(draws_per_fit):
            query = builder.build_query(predictor.values)
            for batch in mixture.split_rows(len(rows)):
                index = len(family_values), batch
                means[index], variances[index] = predictor.compute_moments(query, batch)
            family_values.append(mixture.select_family_values(fit.model.family, predictor.values))
    return means.swapaxes(0, 1), variances.swapaxes(0, 1), family_values
