"""Columns of cluster labels, as codes."""

from typing import Any

import numpy as np
import pandas as pd

from bkm.arrays import Array
from bkm.data import cells
from bkm.data.errors import DataError
from bkm.data.tables import Table

type ClusterLabels = dict[str, list[Any]]
"""Each column's labels, in the order of their codes."""


def find_cluster_labels(table: Table, observed: Array) -> ClusterLabels:
    """The labels that occur in the observed rows."""
    width = table.frame.shape[1]
    if not width:
        raise DataError("clusters has no columns.")
    names = table.names or (
        [f"clusters{j + 1}" for j in range(width)] if width > 1 else ["clusters"]
    )
    known = {}
    for name, (where, column) in zip(names, _get_columns(table, names), strict=True):
        codes, labels = cells.factorize_labels(column, where)
        known[name] = cells.sort_labels(labels[k] for k in np.unique(codes[observed]) if k >= 0)
        cells.check_labels(known[name], where, cells.get_declared_labels(column))
    return known


def read_cluster_codes(table: Table, known: ClusterLabels) -> Array:
    """Codes (n, columns) into the `known` labels. Higher codes are new clusters."""
    result = []
    for seen, (where, column) in zip(known.values(), _get_columns(table, list(known)), strict=True):
        codes, labels = cells.factorize_labels(column, where)
        if gaps := np.count_nonzero(codes < 0):
            raise DataError(f"{where} has {gaps} missing labels. Label those rows, or drop them.")
        code_of = cells.index_labels(seen)
        unseen = [label for label in dict.fromkeys(labels) if label not in code_of]
        cells.check_labels(seen + unseen, where, seen + cells.get_declared_labels(column))
        code_of |= {label: code for code, label in enumerate(unseen, start=len(seen))}
        result.append(np.array([code_of[label] for label in labels], dtype=int)[codes])
    return np.column_stack(result)


def _get_columns(table: Table, names: list[str]) -> list[tuple[str, pd.Series]]:
    """Each column's description and cells. A lone column is taken whatever its name."""
    if len(names) == 1:
        return [("clusters", table.get_column())]
    frame = table.match_columns(names).frame
    return [(f"clusters column {name!r}", frame.iloc[:, j]) for j, name in enumerate(names)]
