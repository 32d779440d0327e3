"""Finding rows among others, by index label or by value."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bkm.arrays import Array
from bkm.data import Rows


def match_labels(available: pd.Index, requested: pd.Index) -> Array:
    """The position (m,) in `available` of each requested label, or −1 unless there is just one.

    Equal labels match first. Otherwise a label matches its text, as a CSV file gives it: 7
    matches "7", "007" and "7.0". Two different strings never match.
    """
    labels = available.tolist()
    by_value = group_positions(map(normalize_label, labels))
    by_text = group_positions(map(_parse_label, labels))
    positions = []
    for label in requested.tolist():
        candidates = by_value.get(normalize_label(label)) or [
            position
            for position in by_text.get(_parse_label(label), [])
            if not (isinstance(label, str) and isinstance(labels[position], str))
        ]
        positions.append(candidates[0] if len(candidates) == 1 else -1)
    return np.array(positions, dtype=int)


def match_values(rows: Rows, training: Rows) -> list[list[int]]:
    """For each of `rows`, the positions of the training rows that have the same values."""
    by_values = group_positions((values + 0.0).tobytes() for values in training.values)
    return [by_values.get((values + 0.0).tobytes(), []) for values in rows.values]


def group_positions(keys: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    """The positions at which each key occurs."""
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    return positions


def normalize_label(label: Any) -> Hashable:
    """A dictionary key for the label. All missing values share one, as NaN ≠ NaN."""
    if isinstance(label, tuple):
        return tuple(map(normalize_label, label))
    if isinstance(label, pd.Timestamp) and label.tz:
        return label.tz_convert("UTC")  # a repeated local hour is unequal to every other zone's
    return None if pd.isna(label) else label


def _parse_label(label: Any) -> Hashable:
    """The number that the label's text denotes, or else that text, with midnight as a date."""
    if isinstance(label, tuple):
        return tuple(map(_parse_label, label))
    text = str(label)
    if text.strip().replace(".", "", 1).lstrip("+-").replace("e+", "", 1).isdecimal():
        for parse in (int, float):
            with suppress(ValueError):
                return parse(text)
    return text.removesuffix(" 00:00:00")
