"""Which cells are missing or below a detection limit.

Arrays (n, p + q) here have the columns of X, then those of the covariates.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bkm.arrays import Array
from bkm.data import cells
from bkm.data.encoder import parse_values, require_finite
from bkm.data.errors import DataError, format_list
from bkm.data.tables import Table, align_tables

STATUS, LIMIT = "cell_status", "detection_limit"
KNOWN, MISSING, CENSORED = 0, 1, 2
REMEDY = 'Impute missing cells, as missing="impute" does when the model is built'

type Limits = dict[str, float | Array]


def read_limits(source: Any, X: Table) -> Limits:
    """Each named column's limit: a number, or (n,) with NaN for a cell that has none."""
    if source is None:
        return {}
    if not isinstance(source, Mapping | pd.Series):
        table = Table.from_source(source, "detection_limits") if not np.isscalar(source) else None
        if not (table and table.names):
            raise DataError(
                "detection_limits must be a dict or a table that names the columns, such as "
                '{"lead": 0.05}.'
            )
        frame = align_tables(X, detection_limits=table)["detection_limits"].frame
        source = {name: frame.iloc[:, j].to_numpy() for j, name in enumerate(table.names)}
    limits: Limits = {}
    for name, limit in source.items():
        role = f"detection_limits[{name!r}]"
        if not isinstance(limit, Real):
            if np.isscalar(limit) or limit is None:
                raise DataError(f"{role} must be a number or a column of numbers, not {limit!r}.")
            limit = cells.read_numbers(align_tables(X, **{role: limit})[role].get_column(), role)
        if np.isposinf(limit).any():
            raise DataError(f"{role} is infinite.")
        limits[str(name)] = limit if np.ndim(limit) else float(limit)
    return limits


def read_cells(
    tables: tuple[Table, Table],
    levels: tuple[dict[str, list[Any]], dict[str, list[Any]]],
    limits: Limits,
    imputes_missing: bool,
) -> tuple[Array, Array, dict[str, Array]]:
    """The raw values of X and of the covariates, and `Rows.extras` if any cell is unknown.

    A censored cell holds its limit, whatever stood there, and a missing one holds 0.
    """
    names = [name for table in tables for name in table.names]
    if unknown := [name for name in limits if name not in names]:
        raise DataError(
            f"detection_limits names {format_list(unknown)}, but the columns are "
            f"{format_list(names)}."
        )
    if categorical := [name for name in limits if name in levels[0] | levels[1]]:
        raise DataError(
            f"detection_limits names the categorical columns {format_list(categorical)}."
        )
    parts = [parse_values(table, own) for table, own in zip(tables, levels, strict=True)]
    if not (limits or imputes_missing):
        for table, part in zip(tables, parts, strict=True):
            require_finite(table, part, REMEDY)
        return parts[0], parts[1], {}
    values, p = np.hstack(parts), len(tables[0].names)
    bounds = np.full(values.shape, np.nan)
    for j, name in enumerate(names):
        # A covariate of the same name that differs from the variable is on another scale.
        if name in limits and np.array_equal(values[:, j], values[:, names.index(name)], True):
            bounds[:, j] = limits[name]
    status = CENSORED * (values < bounds) + MISSING * (np.isnan(values) & imputes_missing)
    bounds = np.where(status == CENSORED, bounds, 0.0)
    parts = np.hsplit(np.where(status == KNOWN, values, bounds), [p])
    for table, part in zip(tables, parts, strict=True):
        require_finite(table, part, REMEDY)
    extras = {STATUS: status, LIMIT: bounds} if status.any() else {}
    return np.ascontiguousarray(parts[0]), np.ascontiguousarray(parts[1]), extras
