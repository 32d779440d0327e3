"""Any container as a pandas frame, with its columns matched and its rows aligned."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse

from bkm.data.errors import DataError, format_list


@dataclass(frozen=True, eq=False)
class Table:
    """One argument, such as X or y, before its cells are read."""

    frame: pd.DataFrame
    role: str  # the argument's name, for messages
    names: list[str]  # empty when the columns are known only by position
    labelled: bool  # the index is the user's own
    flat: bool  # given as a vector

    @classmethod
    def from_source(cls, source: Any, role: str) -> Self:
        """Wrap a data frame, series, array, list, dict of columns or `pm.Data`."""
        if isinstance(source, cls):
            return source
        if callable(getattr(source, "get_value", None)):
            source = source.get_value()
        if issparse(source):
            raise DataError(f"{role} is a sparse matrix. Make it dense with .toarray().")
        parts = source.values() if isinstance(source, Mapping) else [source]
        labelled = any(isinstance(part, pd.DataFrame | pd.Series) for part in parts)
        try:
            frame, named, flat = _convert_to_frame(source)
        except (TypeError, ValueError) as error:
            raise DataError(f"{role} is not a table of rows and columns: {error}") from error
        names = [str(name) for name in frame.columns.tolist()] if named else []
        return cls(_decode_dictionaries(frame.infer_objects()), role, names, labelled, flat)

    def orient_vector(self, names: list[str]) -> Self:
        """The table itself, or one row if it is a vector with an entry for each of `names`."""
        labels = self.frame.index
        by_name = self.flat and labels.inferred_type == "string" and labels.isin(names).any()
        by_position = self.flat and not self.labelled and len(labels) == len(names) > 1
        if not (by_name or by_position):
            return self
        row = self.frame.T.infer_objects().reset_index(drop=True)
        return type(self)(row, self.role, labels.tolist() if by_name else [], False, False)

    def match_columns(self, names: list[str]) -> Self:
        """The fit's columns in the fit's order: by name if there are names, else by position."""
        if (row := self.orient_vector(names)) is not self:
            return row.match_columns(names)
        height, width = self.frame.shape
        if not self.names:
            if width != len(names):
                given = f"is a vector of {height} values" if self.flat else f"has {width} columns"
                raise DataError(
                    f"{self.role} {given}; the fit has {len(names)}: {format_list(names)}."
                )
            return replace(self, names=names)
        counts = Counter(self.names)
        if missing := [name for name in names if name not in counts]:
            raise DataError(
                f"{self.role} lacks the columns {format_list(missing)}; it has "
                f"{format_list(self.names)}. "
                "Tables are matched by name, plain arrays by position."
            )
        if duplicates := [name for name in dict.fromkeys(names) if counts[name] > 1]:
            raise DataError(f"{self.role} has duplicate column names: {format_list(duplicates)}.")
        position = {name: j for j, name in enumerate(self.names)}
        return replace(self, frame=self.frame.iloc[:, [position[k] for k in names]], names=names)

    def append_columns(self, other: Table) -> Self:
        """This table with the columns of another, whose rows are aligned with its own."""
        frames = [table.frame.reset_index(drop=True) for table in (self, other)]
        frame = pd.concat(frames, axis=1, ignore_index=True)
        return replace(self, frame=frame.set_axis(self.frame.index), names=self.names + other.names)

    def get_column(self) -> pd.Series:
        """The only column."""
        if (width := self.frame.shape[1]) != 1:
            raise DataError(f"{self.role} must be one column, but it has {width}.")
        return self.frame.iloc[:, 0]


def _convert_to_frame(source: Any) -> tuple[pd.DataFrame, bool, bool]:
    """The frame, whether its columns have names, and whether the source is a vector."""
    if isinstance(source, pd.DataFrame):
        return source, True, False
    if isinstance(source, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        series = pd.Series(source)
        return series.to_frame(), series.name is not None, True
    if isinstance(source, Mapping):
        single = all(np.isscalar(column) for column in source.values())
        return pd.DataFrame([source] if single else dict(source)), True, False
    if isinstance(source, list | tuple):
        records = any(isinstance(row, Mapping) for row in source[:1])
        return pd.DataFrame(list(source)), records, not records and np.ndim(source[:1]) == 1
    if hasattr(source, "dictionary"):  # an Arrow DictionaryArray, which Narwhals does not wrap
        return pd.DataFrame({0: _convert_dictionary(source)}), False, True
    other = nw.from_native(source, allow_series=True, pass_through=True)
    if isinstance(other, nw.Series):
        return pd.DataFrame({other.name: _convert_to_column(other)}), bool(other.name), True
    if isinstance(other, nw.DataFrame):
        if all(dtype.is_float() or dtype.is_integer() for dtype in other.schema.dtypes()):
            return pd.DataFrame(other.to_numpy(), columns=other.columns), True, False
        return (
            pd.DataFrame({name: _convert_to_column(other[name]) for name in other.columns}),
            True,
            False,
        )
    array = np.asanyarray(source)
    if array.ndim not in (1, 2):
        raise ValueError(f"got a {type(source).__name__} with {array.ndim} dimensions")
    named = array.dtype.names is not None
    return pd.DataFrame(array), named, array.ndim == 1 and not named


def _convert_to_column(series: nw.Series[Any]) -> Any:
    # Narwhals' own to_pandas needs pyarrow.
    if isinstance(series.dtype, nw.Enum):
        return pd.Categorical(series.to_list(), series.dtype.categories, ordered=True)
    if series.dtype == nw.Categorical:
        if series.implementation.is_pyarrow():
            return _convert_dictionary(series.to_native())
        return pd.Categorical(series.to_list())
    return series.to_numpy()


def _convert_dictionary(array: Any) -> pd.Categorical:
    """An Arrow dictionary array. Unless marked ordered, its order is that of first appearance."""
    return array.to_pandas().array if array.type.ordered else pd.Categorical(array.to_pylist())


def _decode_dictionaries(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace the frame's Arrow-backed dictionary columns by pandas categoricals, in place."""
    for j, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
            frame.isetitem(j, _convert_dictionary(frame.iloc[:, j].array.__arrow_array__()))
    return frame


def align_tables(X: Table, **sources: Any) -> dict[str, Table]:
    """The sources that are not None, by role, each with its rows in the order of X."""
    tables = {
        role: Table.from_source(given, role) for role, given in sources.items() if given is not None
    }
    first = next((table for table in (X, *tables.values()) if table.labelled), X)
    target = first.frame.index
    for role, table in tables.items():
        index = table.frame.index
        if len(index) != len(X.frame):
            raise DataError(f"{role} has {len(index)} rows, but X has {len(X.frame)}.")
        if not table.labelled or index.equals(target):
            continue
        mismatch = f"The pandas indexes of {first.role} and {role} differ"
        remedy = "Give them one index, or pass .to_numpy() to pair the rows by position."
        if first is not X:
            raise DataError(f"{mismatch}, and X has none to align them to. {remedy}")
        if not (index.is_unique and target.is_unique):
            raise DataError(f"{mismatch}, and repeated labels cannot be aligned. {remedy}")
        order = index.to_flat_index().get_indexer(target.to_flat_index())
        if absent := target[order < 0].tolist():
            raise DataError(f"{mismatch}: {role} lacks the labels {format_list(absent)}. {remedy}")
        tables[role] = replace(table, frame=table.frame.iloc[order])
    return tables


NO_VARIABLE = "(none)"
"""The name of the constant column that stands for X in a model without one."""


def build_constant_table(**sources: Any) -> Table:
    """X for a model that has none: a column of zeros, on the index of the first labelled source."""
    tables = [
        Table.from_source(given, role) for role, given in sources.items() if given is not None
    ]
    first = next((table for table in tables if table.labelled), tables[0])
    frame = pd.DataFrame({NO_VARIABLE: 0.0}, first.frame.index)
    return Table(frame, first.role, [NO_VARIABLE], first.labelled, False)
