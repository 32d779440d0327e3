"""Users' text as matplotlib strings: wrapped, and never parsed."""

import textwrap
from typing import Any

import matplotlib as mpl
from matplotlib.font_manager import FontProperties

LABEL_LINE_LENGTH = 30
"""Characters per line of a row label or legend entry."""


def format_text(value: Any, line_length: int = LABEL_LINE_LENGTH) -> str:
    """`value` in lines of at most `line_length` characters, with mathtext disabled."""
    lines = (textwrap.fill(line, line_length) for line in str(value).split("\n"))
    text = "\n".join(lines).replace("$", r"\$")
    # Matplotlib omits a label that starts with an underscore from legends.
    return f" {text}" if text.startswith("_") else text


def fit_text(value: Any, width: float, font_size: str | float) -> str:
    """`format_text` with lines of about `width` inches."""
    return format_text(value, max(int(width / (0.58 * get_font_height(font_size))), 10))


def get_font_height(font_size: str | float | None = None) -> float:
    """A font size in inches; by default that of the style's tick labels."""
    return FontProperties(size=font_size or mpl.rcParams["ytick.labelsize"]).get_size() / 72
