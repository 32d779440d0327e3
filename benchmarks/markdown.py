"""Format Markdown tables, and update them in a document."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd


def format_cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        # R-hat needs three decimals near 1.
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{4 if 1 <= value < 2 else 3}g}"
    return str(value)


def _format_row(values: Iterable[Any]) -> str:
    return f"| {' | '.join(map(format_cell, values))} |"


def _parse_row(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip()[1:-1].split("|")]


def format_table(table: pd.DataFrame) -> str:
    separator = "|" + "---|" * len(table.columns)
    rows = map(_format_row, table.itertuples(index=False))
    return "\n".join([_format_row(table.columns), separator, *rows])


def print_table(title: str, table: pd.DataFrame) -> None:
    """Print `table` without its empty columns, or nothing if it has no rows."""
    if not table.empty:
        print(f"\n### {title}\n\n{format_table(table.dropna(axis='columns', how='all'))}")


def update_table(document: str, name: str, table: pd.DataFrame) -> str:
    """Merge `table` into the table between `<!-- name:start -->` and `<!-- name:end -->`.

    The first column is the key. Rows of `table` replace all rows with the same key, in place;
    rows with a new key are appended, and the other rows are kept.
    """
    start_marker, end_marker = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    prefix, _, remainder = document.partition(start_marker)
    body, found_marker, suffix = remainder.partition(end_marker)
    if not found_marker:
        raise ValueError(f"The document must contain {start_marker} followed by {end_marker}.")
    lines = [_parse_row(line) for line in body.splitlines() if line.startswith("|")]
    old_table = pd.DataFrame(lines[2:], columns=lines[0] if lines else table.columns)
    old_table = old_table.reindex(columns=table.columns)
    key = table.columns[0]
    blocks = dict(list(old_table.groupby(key, sort=False)))
    blocks |= dict(list(table.map(format_cell).groupby(key, sort=False)))
    merged = pd.concat(blocks.values()) if blocks else table
    return f"{prefix}{start_marker}\n\n{format_table(merged)}\n\n{end_marker}{suffix}"
