"""Cells as numbers or as labels, and the text that is neither."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bkm.arrays import Array
from bkm.data.errors import DataError, format_list

type Label = str | float | int | bool

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\b\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(\b|T)|^\d{{4}}[-/](0\d|1[0-2])$|\b\d\d?:\d\d\b"
    rf"|^\d\d?[-. ]+{_MONTH}[-, ]+\d|^{_MONTH}[- ]\d+(, \d{{4}})?$",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[\s'\"(+\-−$€£]*[.,]?\d[\d.,'’\s]*(e[-+]?\d+)?[\s\")%$€£-]*", re.IGNORECASE)
_QUANTITY = re.compile(r"\W*\d+([.,]\d+)?\D*")  # "<0.5" or "12 kg": levels only if there are few
_MISSING = {"?", "-", "na", "n/a", "#n/a", "<na>", "nan", "null"}
_AS_CATEGORY = 'If these are categories, say so with .astype("category").'
MAX_NUMBERS_AMONG_LABELS = 4
"""A categorical that mixes text with more distinct numbers is a partly labelled number."""


def convert_label(value: Any) -> Label:
    """A cell as JSON holds it: a boolean, a number, or else text."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real | Decimal):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[arg-type]
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def sort_labels(labels: Iterable[Label], declared: Iterable[Label] = ()) -> list[Label]:
    """The distinct labels: first in `declared` order, then sorted with numbers before text."""
    ranks = {label: rank for rank, label in enumerate(declared)}
    return sorted(set(labels), key=lambda x: (ranks.get(x, len(ranks)), isinstance(x, str), x))


def is_categorical(column: pd.Series) -> bool:
    """Whether the user has declared the column categorical."""
    return isinstance(column.dtype, pd.CategoricalDtype)


def get_declared_labels(column: pd.Series) -> list[Label]:
    """A categorical's categories in their declared order; empty for any other dtype."""
    if not is_categorical(column):
        return []
    return list(
        dict.fromkeys(_round_labels([convert_label(x) for x in column.cat.categories.tolist()]))
    )


def round_near_integers(values: Array, atol: float = 1e-8, rtol: float = 1e-6) -> Array:
    """Round the values within min(atol + rtol·|value|, 0.01) of an integer, and keep the rest.

    The defaults cover float32 arithmetic, and the 16⁻⁶⁵ that `pandas.read_sas` gives for 0.
    """
    rounded = np.round(values) + 0.0  # adding zero turns −0 into 0
    is_near = np.isclose(values, rounded, rtol, atol) & np.isclose(values, rounded, 0, 0.01)
    return np.where(is_near, rounded, values)


def _round_labels(labels: list[Label]) -> list[Label]:
    """Labels with rounding error removed from those that stand for integers."""
    values = np.array([label for label in labels if not isinstance(label, str)], dtype=float)
    rounded = round_near_integers(values)
    if (rounded != np.round(rounded)).any() or not rounded.any():
        # These are not integer codes, so a small label such as a dose of 1e-9 is meant.
        rounded = round_near_integers(values, atol=1e-15, rtol=1e-14)
    replacements = dict(zip(values.tolist(), rounded.tolist(), strict=True))
    return [convert_label(replacements[x]) if isinstance(x, float) else x for x in labels]


def index_labels(labels: list[Label]) -> dict[Label, int]:
    """Each label's index. A saved fit's label with rounding error also matches its integer."""
    return {x: code for each in (_round_labels(labels), labels) for code, x in enumerate(each)}


def factorize_labels(column: pd.Series, where: str) -> tuple[Array, list[Label]]:
    """Codes (n,), −1 for a missing cell, into the labels that occur. Rounded labels can repeat."""
    try:
        codes, found = pd.factorize(column, sort=is_categorical(column))
    except TypeError as error:
        raise DataError(f"{where} must hold one value in each cell ({error}).") from error
    values = found.tolist()
    if complex_values := [
        value for value in values if isinstance(value, complex | np.complexfloating)
    ]:
        raise DataError(
            f"{where} holds complex numbers, such as {complex_values[0]}. Use real values."
        )
    return codes, _round_labels([convert_label(value) for value in values])


def expand_codes(per_label: list[Any], codes: Array) -> Array:
    """Each row's entry of `per_label` as a float, and NaN for a missing cell."""
    return np.array([*per_label, np.nan], dtype=float)[codes]


def read_numbers(column: pd.Series, where: str) -> Array:
    """The column as floats (n,), with NaN for a missing cell."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, copy=True, na_value=np.nan)
    codes, labels = factorize_labels(column, where)
    if text := [label for label in labels if isinstance(label, str)]:
        raise DataError(
            f"{where} must be numeric, but holds text such as {_find_unparsable_text(text)!r}."
        )
    return expand_codes(labels, codes)


def _find_unparsable_text(text: list[str]) -> str:
    """The value most likely to have stopped a column from being read as numbers."""
    return next((t for t in text if not re.fullmatch(r"-?\d*\.?\d+(e[-+]?\d+)?", t)), text[0])


def check_text(labels: list[Label], rows: int, where: str) -> None:
    """Refuse a text column that holds dates, numbers or identifiers rather than categories."""
    text = [label for label in labels if isinstance(label, str)]
    if date := next(filter(_DATE.search, text), None):
        raise DataError(
            f"{where} holds dates or times, such as {date!r}. Convert them to a number, "
            f"such as days since the start, or drop the column. {_AS_CATEGORY}"
        )
    quantities = sum(1 for _ in filter(_QUANTITY.fullmatch, text))
    if len(text) < len(labels) or any(map(_NUMBER.fullmatch, text)) or quantities > 10:
        raise DataError(
            f"{where} holds numbers read as text, such as {_find_unparsable_text(text)!r}. "
            "Convert them: "
            f"see decimal=, thousands= and na_values= in pandas.read_csv. {_AS_CATEGORY}"
        )
    if len(text) == rows or len(text) > np.clip(rows / 2, 10, 200):
        raise DataError(
            f"{where} looks like an identifier: {len(text)} different values in {rows} rows, "
            f"such as {text[0]!r}. Drop it, or pass it as clusters=. {_AS_CATEGORY}"
        )


def check_value_labels(labels: list[Label], where: str) -> None:
    """Refuse a numeric variable of which Stata or SPSS has replaced some values by labels."""
    text = [label for label in labels if isinstance(label, str)]
    if text and (number_count := len(labels) - len(text)) > MAX_NUMBERS_AMONG_LABELS:
        raise DataError(
            f"{where} mixes {number_count} different numbers with the labels "
            f"{format_list(text)}, as "
            "a Stata or SPSS number with partial value labels does. Read the file with "
            "convert_categoricals=False, or replace the labels by numbers. If every value is a "
            'category, use .astype(str).astype("category").'
        )


def check_missing_markers(labels: list[Label], where: str) -> None:
    """Refuse labels such as "n/a" that stand for a missing value."""
    for label in labels:
        if _normalise_label(label) in _MISSING:
            raise _build_missing_error(label, where)


def check_labels(labels: list[Label], where: str, declared: Collection[Label] = ()) -> None:
    """Refuse blank labels and two spellings of one label, except among the `declared` labels."""
    declared = set(declared)
    by_key: dict[str, Label] = {}
    by_text: dict[str, Label] = {}
    for label in labels:
        key = _normalise_label(label)
        if label in (np.inf, -np.inf) or not (key or label in declared):
            raise _build_missing_error(label, where)
        other = by_key.setdefault(key, label)
        if {other, label} <= declared:
            other = label
        # 7 and "7" would give two coordinates the same name, even if both are declared.
        for duplicate in other, by_text.setdefault(str(label), label):
            if duplicate != label:
                raise DataError(
                    f"{where} has labels that differ only by case, spaces, a full stop or "
                    f"encoding: {format_list([duplicate, label])}. Give each label one spelling. "
                    f"{_AS_CATEGORY if str(duplicate) != str(label) else ''}".rstrip()
                )


def _normalise_label(label: Label) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold().rstrip(".")


def _build_missing_error(label: Label, where: str) -> DataError:
    return DataError(
        f"{where} has the label {label!r}, which looks like a blank or missing value. "
        "Replace it with a real label, or with None if it is missing."
    )
