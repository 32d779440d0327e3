"""A table's variables, and their frozen encoding and scaling."""

import re
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bkm.arrays import Array
from bkm.data import cells
from bkm.data.errors import DataError, format_list
from bkm.data.tables import Table


@dataclass(frozen=True, eq=False)
class Encoder:
    """Maps p variables, in the user's units, to d standardised columns."""

    role: str  # "X" or "covariates"
    names: list[str]
    levels: dict[str, list[Any]]  # of the categorical variables
    constant: Array  # (p,)
    owner: Array  # (d,) each column's variable
    indicates: Array  # (d,) the level code that a column marks, or −1 if it is numeric
    centre: Array  # (d,)
    scale: Array  # (d,)
    ordered: list[str] = field(default_factory=list)  # categorical variables with ordered levels
    modifiers: list[str] = field(default_factory=list)  # the last variables, which are never moved

    @classmethod
    def fit(cls, table: Table, levels: dict[str, list[Any]], values: Array) -> Self:
        """Freeze the scaling of a table's raw values (n, p).

        Every column gets mean 0 and sd 1, with one exception. In X a categorical variable keeps
        all its indicators, which share the scale √Σ_l π_l (1 − π_l), π_l being level l's share.
        In covariates it drops its first level.
        """
        role, names = table.role, table.names
        dtypes = zip(names, table.frame.dtypes, strict=True)
        ordered = [name for name, t in dtypes if isinstance(t, pd.CategoricalDtype) and t.ordered]
        first = int(role == "covariates")
        marks = [range(first, len(levels[name])) if name in levels else [-1] for name in names]
        owner = np.repeat(np.arange(len(names)), np.array([len(m) for m in marks], dtype=int))
        indicates = np.array([code for codes in marks for code in codes], dtype=int)
        constant = is_constant(values)
        # Moments of the columns mapped to [0, 1] survive huge offsets and tiny units.
        unit = _expand_levels(values, owner, indicates)
        low, width = unit.min(axis=0), np.where(constant[owner], 1.0, np.ptp(unit, axis=0))
        unit -= low
        unit /= width
        variance = unit.var(axis=0)
        if role == "X":
            variance = np.bincount(owner, variance)[owner]
        scale = np.where(constant[owner], 1.0, width * np.sqrt(variance))
        centre = low + width * unit.mean(axis=0)
        return cls(role, names, levels, constant, owner, indicates, centre, scale, ordered)

    @cached_property
    def columns(self) -> list[str]:
        """Names of the d encoded columns, such as "age" and "race[b]"."""
        pairs = zip((self.names[k] for k in self.owner), self.indicates, strict=True)
        return [name if code < 0 else f"{name}[{self.levels[name][code]}]" for name, code in pairs]

    def read(self, table: Any) -> Array:
        """Raw values (n, p) of a new table, with categorical variables as level codes."""
        return read_values(
            Table.from_source(table, self.role).match_columns(self.names), self.levels
        )

    def standardise(self, values: Array) -> Array:
        """(encoded − centre) / scale, shape (n, d). A constant variable is 0 in every row."""
        encoded = _expand_levels(values, self.owner, self.indicates)
        encoded -= self.centre
        encoded /= self.scale
        encoded[:, self.constant[self.owner]] = 0.0
        return encoded

    def build_frame(self, values: Array) -> pd.DataFrame:
        """Raw values (n, p) as a table, with the levels restored."""
        frame = pd.DataFrame(values, columns=self.names, copy=True)
        for name, levels in self.levels.items():
            frame[name] = pd.Categorical.from_codes(frame[name].astype(int), levels)
        return frame

    def to_dict(self) -> dict[str, Any]:
        """The encoder in types that JSON holds exactly."""
        state = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        for key in "ordered", "modifiers":
            if not state[key]:
                del state[key]  # the default; resuming compares headers that may lack the key
        return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in state.items()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """Invert `to_dict`."""
        types = {"constant": bool, "owner": int, "indicates": int, "centre": float, "scale": float}
        arrays: dict[str, Any] = {key: np.array(state[key], dtype) for key, dtype in types.items()}
        return cls(**state | arrays)


def _expand_levels(values: Array, owner: Array, indicates: Array) -> Array:
    encoded = np.take(np.asarray(values, dtype=float), owner, axis=1)
    marks = indicates >= 0
    encoded[:, marks] = encoded[:, marks] == indicates[marks]
    return encoded


def is_constant(values: Array) -> Array:
    """Whether each column varies by no more than the rounding error of its own size."""
    low, high = values.min(axis=0), values.max(axis=0)
    return high - low <= 32 * np.finfo(float).eps * np.maximum(abs(low), abs(high))


def _is_numeric(table: Table) -> Array:
    return np.array([dtype.kind in "biuf" for dtype in table.frame.dtypes], dtype=bool)


def assign_names(table: Table) -> Table:
    """A training table with its names checked, or made up: x1, x2, … or c1, c2, …"""
    role, width = table.role, table.frame.shape[1]
    names = table.names or [f"{role[0].lower()}{j + 1}" for j in range(width)]
    if width == 1:
        line = names[0] if _is_numeric(table)[0] else f"{names[0]} {table.frame.values[:1]}"
        if len(re.findall(r"[;|\t]|\\t", line)) > 1:
            raise DataError(
                f"{role} has the single column {names[0]!r}, which looks like whole lines of a "
                'file. Read the file with its separator, such as sep=";" or sep="\\t".'
            )
    if unnamed := [name for name in names if re.fullmatch(r"Unnamed: \d+|\s*", name)]:
        raise DataError(
            f"{role} has columns without a name: {format_list(unnamed)}. Drop a saved row index "
            "(index_col=0) or an empty column, and skip any lines above the header (skiprows=)."
        )
    return table.match_columns(names)


def find_levels(table: Table, observed: Array, unlabelled: Table | None) -> dict[str, list[Any]]:
    """The levels of each categorical variable that occur in observed or unlabelled rows."""
    levels = {}
    for j in np.flatnonzero(~_is_numeric(table)):
        column, where = table.frame.iloc[:, j], f"{table.role} column {table.names[j]!r}"
        codes, labels = cells.factorize_labels(column, where)
        extra_labels, cell_count = [], column.count()
        if unlabelled is not None:
            extra_labels = cells.sort_labels(
                cells.factorize_labels(unlabelled.frame.iloc[:, j], where)[1]
            )
            cell_count += unlabelled.frame.iloc[:, j].count()
        all_labels = list(dict.fromkeys(labels + extra_labels))
        declared = cells.get_declared_labels(column)
        if cells.is_categorical(column):
            cells.check_value_labels(all_labels, where)
        elif any(isinstance(label, str) for label in labels):
            cells.check_text(all_labels, cell_count, where)
            cells.check_missing_markers(all_labels, where)
        else:
            continue
        cells.check_labels(all_labels, where, declared)
        used = [labels[code] for code in np.unique(codes[observed]) if code >= 0]
        levels[table.names[j]] = cells.sort_labels(used + extra_labels, declared)
    return levels


def read_values(table: Table, levels: dict[str, list[Any]]) -> Array:
    """Finite raw values (n, p) of a table whose columns are already matched."""
    values = parse_values(table, levels)
    require_finite(table, values)
    return values


def parse_values(table: Table, levels: dict[str, list[Any]]) -> Array:
    """The same, with NaN for a missing cell."""
    frame, names = table.frame, table.names
    bulk = _is_numeric(table) & np.array([name not in levels for name in names], dtype=bool)
    values = np.empty(frame.shape)
    block = slice(None) if bulk.all() else bulk
    values[:, block] = frame.iloc[:, block].to_numpy(float, na_value=np.nan)
    for j in np.flatnonzero(~bulk):
        column, where = frame.iloc[:, j], f"{table.role} column {names[j]!r}"
        if names[j] in levels:
            values[:, j] = _encode_levels(column, levels[names[j]], where)
        else:
            values[:, j] = cells.read_numbers(column, where)
    return values


def require_finite(table: Table, values: Array, remedy: str = "Impute them") -> None:
    frame, names, bad = table.frame, table.names, ~np.isfinite(values)
    if bad.any():
        counts = {"missing": np.isnan(values).sum(axis=0), "infinite": np.isinf(values).sum(axis=0)}
        faults = [
            f"{names[j]!r} ({count[j]} {fault})"
            for fault, count in counts.items()
            for j in np.flatnonzero(count)
        ]
        rows = frame.index[bad.any(axis=1)].tolist()
        hint = " The log of 0 is infinite." if counts["infinite"].any() else ""
        raise DataError(
            f"{table.role} has missing or infinite values in {len(rows)} of {len(frame)} rows, "
            f"first in row {rows[0]!r}: {format_list(faults, '{}', most=25)}. {remedy}, or drop "
            f"those rows or columns.{hint}"
        )


def _encode_levels(column: pd.Series, levels: list[Any], where: str) -> Array:
    codes, labels = cells.factorize_labels(column, where)
    code_of = cells.index_labels(levels)
    if unseen := [label for label in labels if label not in code_of]:
        raise DataError(
            f"{where} has levels that no row with an observed outcome has: {format_list(unseen)}. "
            f"The known levels are {format_list(levels)}. Recode or drop those rows."
        )
    return cells.expand_codes([code_of[label] for label in labels], codes)
