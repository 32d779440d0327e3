"""Text that says which variables a table moves and which it holds."""

from typing import Any

import numpy as np
import pandas as pd

from bkm.arrays import Array
from bkm.data.errors import format_list
from bkm.posterior.profiles import Profiles

MAX_LISTED = 10


def format_value(value: Any) -> str:
    """A float to three significant digits, or in full up to the units; a label as it is."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def describe_held(profiles: Profiles, rows: Array) -> str:
    """The categorical and two-valued variables that are equal in all rows (m, p): "site = b"."""
    is_held = (rows == rows[0]).all(axis=0) & profiles.has_levels & ~profiles.is_modifier
    return _describe_variables(profiles, is_held, rows[:1], "{} = {}")


def describe_modifiers(profiles: Profiles, row: Array, is_listed: Array) -> str:
    """The values in one profile of the modifiers in the mask `is_listed` (p,): "age = 40"."""
    return _describe_variables(profiles, is_listed & profiles.is_modifier, row[None], "{} = {}")


def describe_steps(profiles: Profiles, start: Array, end: Array, is_stepwise: Array) -> str:
    """The variables of mask `is_stepwise` (p,) that differ between two profiles: "sex: 0 to 1"."""
    return _describe_variables(
        profiles, is_stepwise & (start != end), np.array([start, end]), "{}: {} to {}"
    )


def describe_ties(profiles: Profiles, is_tied: Array) -> str:
    """A sentence that names the variables of mask `is_tied` (p,), or "" if there are none."""
    if not is_tied.any():
        return ""
    names = format_list((profiles.names[k] for k in np.flatnonzero(is_tied)), "{}", MAX_LISTED)
    return f"Commonest value against the median of the rest, as quantiles coincide: {names}."


def add_text_columns(labels: pd.DataFrame, **columns: list[str]) -> pd.DataFrame:
    """The labels with each column that has any text."""
    return labels.assign(**{name: texts for name, texts in columns.items() if any(texts)})


def add_note(table: pd.DataFrame, *sentences: str, held: str = "") -> pd.DataFrame:
    """Append to `attrs["note"]`, the caption of the table's plot, and return the table."""
    parts = [*sentences, f"Held: {held}." if held else "", table.attrs.get("note", "")]
    table.attrs["note"] = " ".join(filter(None, parts))
    return table


def _describe_variables(profiles: Profiles, mask: Array, rows: Array, template: str) -> str:
    indices = np.flatnonzero(mask).tolist()
    text = ", ".join(
        template.format(
            profiles.names[k], *map(format_value, profiles.format_values(k, rows[:, k]))
        )
        for k in indices[:MAX_LISTED]
    )
    return text if len(indices) <= MAX_LISTED else f"{text} and {len(indices) - MAX_LISTED} more"
