"""How input is refused."""

from collections.abc import Iterable
from typing import Any


class DataError(ValueError):
    """The data cannot be used as given. The message names the cause and a remedy."""


def format_list(items: Iterable[Any], form: str = "{!r}", most: int = 10) -> str:
    """The first few items, and how many more there are."""
    items = list(items)
    shown = ", ".join(form.format(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
