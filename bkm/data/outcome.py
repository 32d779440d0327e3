"""The outcome as numbers, counts or class codes."""

from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.data import cells
from bkm.data.encoder import is_constant
from bkm.data.errors import DataError, format_list
from bkm.data.tables import Table


def read_outcome(table: Table, kind: str, min_rows: int) -> tuple[Array, list[Any] | None]:
    """y (n,), with NaN for rows to predict, and any classes, in declared or else sorted order."""
    role = "time" if kind == "time" else "y"
    column, where = table.get_column(), f"{role} ({table.names[0]!r})" if table.names else role
    classes = None
    if kind == "class":
        codes, labels = cells.factorize_labels(column, where)
        declared = cells.get_declared_labels(column)
        classes = cells.sort_labels(labels, declared)
        cells.check_value_labels(classes, where)
        fractional = any(isinstance(label, float) for label in classes)
        if len(classes) > (2 if fractional else 20) and not declared:
            raise DataError(
                f"{where} looks continuous: it has {len(classes)} different values, such as "
                f"{format_list(classes[:3])}. Use regression, or mark it as classes with "
                '.astype("category").'
            )
        if not declared:
            cells.check_missing_markers(classes, where)
        cells.check_labels(classes, where, declared)
        code_of = {label: code for code, label in enumerate(classes)}
        y = cells.expand_codes([code_of[label] for label in labels], codes)
    else:
        y = cells.read_numbers(column, where)
    if kind == "count":
        y = cells.round_near_integers(y)
    observed = y[~np.isnan(y)]
    if infinite := np.isinf(observed).sum():
        raise DataError(
            f"{where} has {infinite} infinite values (the log of 0 is one). "
            "Correct them, or set them to NaN to have those rows predicted."
        )
    if kind == "count" and (invalid := observed[(observed < 0) | (observed % 1 != 0)].tolist()):
        raise DataError(
            f"{where} must hold counts (0, 1, 2, …), but has {format_list(invalid, most=3)}."
        )
    if len(observed) < min_rows:
        raise DataError(
            f"{where} is observed in {len(observed)} rows; at least {min_rows} are needed."
        )
    if is_constant(observed):
        fault = (
            f"has only one class, {classes[0]!r}" if classes else f"is constant ({observed[0]:g})"
        )
        raise DataError(f"{where} {fault}, so there is nothing to learn.")
    return y, classes


def has_class_order(labels: Any) -> bool:
    """Whether the labels are a categorical that is marked as ordered."""
    column = Table.from_source(labels, "y").get_column()
    return cells.is_categorical(column) and bool(column.cat.ordered)


def has_declared_classes(labels: Any) -> bool:
    return cells.is_categorical(Table.from_source(labels, "y").get_column())
