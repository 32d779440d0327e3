"""Predictions along a line or over a plane, and the data to show beside them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from xarray import DataTree

from bkm.arrays import Array
from bkm.data import DataError
from bkm.data.shared_columns import SharedColumns
from bkm.posterior import annotations
from bkm.posterior.draws import open_fit
from bkm.posterior.prediction import predict
from bkm.posterior.profiles import Profiles, build_product_grid, vary_profile


@dataclass(frozen=True)
class Observed:
    """Every row of a fit, unlabelled ones too. y holds numbers or class positions, or NaN."""

    X: pd.DataFrame
    y: Array
    outcome: str
    classes: list[Any] | None


def get_observed_rows(idata: DataTree, term: str | None = None) -> Observed:
    """The data of a fit, or of the first member of a pooled fit."""
    model = open_fit(idata, term)[0].model
    data, schema = model.data, model.data.schema
    X = schema.variables.build_frame(np.vstack([data.rows.values, data.unlabelled]))
    y = np.r_[data.y, np.full(len(data.unlabelled), np.nan)]
    outcome = "f" if model.family.kind == "none" else schema.outcome
    if model.family.kind == "time":  # the times are not on the scale of the predictions
        y, outcome = np.full(len(y), np.nan), "Relative hazard"
    return Observed(X, y, outcome, schema.classes)


def predict_curve(
    idata: DataTree, variable: Any, points: int, term: str | None, **options: Any
) -> pd.DataFrame:
    """`predict` along one variable, by default the leading one, indexed by its values."""
    profiles = Profiles(open_fit(idata, term))
    k = profiles.select_variables(variable, 1)[0]
    grid = profiles.build_grid(k, points)
    table = _predict_profiles(
        idata, profiles, vary_profile(profiles.compute_quantiles(0.5), k, grid), term, options
    )
    return table.set_axis(pd.Index(profiles.format_values(k, grid), name=profiles.names[k]))


def predict_plane(
    idata: DataTree, variables: Any, points: int, term: str | None, **options: Any
) -> pd.DataFrame:
    """`predict` on a grid that covers every row, indexed by the values of two variables."""
    profiles = Profiles(open_fit(idata, term))
    pair, data = profiles.choose_pair(variables), profiles.fits[0].model.data
    if any(map(profiles.is_categorical, pair)):
        raise DataError("A decision surface needs two numeric variables; try response_surface.")
    rows = np.vstack([data.rows.values[:, pair], data.unlabelled[:, pair]])
    margin = 0.08 * np.ptp(rows, axis=0)
    grid = build_product_grid(
        *np.linspace(rows.min(axis=0) - margin, rows.max(axis=0) + margin, points).T
    )
    table = _predict_profiles(
        idata, profiles, vary_profile(profiles.compute_quantiles(0.5), pair, grid), term, options
    )
    return table.set_axis(
        pd.MultiIndex.from_arrays(grid.T, names=[profiles.names[k] for k in pair])
    )


def _predict_profiles(
    idata: DataTree, profiles: Profiles, values: Array, term: str | None, options: dict[str, Any]
) -> pd.DataFrame:
    """Predictions for a new cluster, with the offset and each covariate at its median.

    A categorical covariate is at its commonest level, and one that repeats a variable follows it.
    """
    model = profiles.fits[0].model
    schema, rows, count = model.data.schema, model.rows, len(values)
    if not all(term.is_defined_at_any_row for term in model.terms):
        raise DataError("A precomputed kernel has no value off its rows; try response_curves.")
    medians = np.quantile(rows.covariates, 0.5, axis=0, method="lower")
    shared, held = SharedColumns(model.data), [annotations.describe_held(profiles, values)]
    for name, levels in schema.covariates.levels.items():
        j = schema.covariates.names.index(name)
        medians[j] = code = np.bincount(rows.covariates[:, j].astype(int)).argmax()
        if j not in shared.maps:
            held.append(f"{name} = {levels[code]}")
    held.append(annotations.describe_modifiers(profiles, values[0], profiles.is_modifier))
    filled = shared.fill_covariates(values, np.tile(medians, (count, 1)))
    covariates = schema.covariates.build_frame(filled) if medians.size else None
    offset = np.full(count, np.median(rows.offset)) if schema.has_offset else None
    X = schema.variables.build_frame(values)
    # The grid's values are exact, even below a detection limit.
    limits = dict.fromkeys(schema.detection_limits, np.nan)
    table = predict(
        idata, X, covariates, offset=offset, detection_limits=limits, term=term, **options
    )
    return annotations.add_note(table, held=", ".join(filter(None, held)))
