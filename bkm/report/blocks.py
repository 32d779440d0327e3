"""The paragraphs, tables and figures of a report. They hold plain text; the template escapes it."""

import base64
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

MAX_TABLE_ROWS = 200
MAX_VECTOR_PATHS = 100
"""A collection with more, such as a rug, is rasterised to keep the file small."""
XML_CONTROL_CHARACTERS = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class Paragraph:
    """`style` is "text", or the highlighted "passed", "failed" or "unavailable"."""

    text: str
    style: str = "text"

    kind = "paragraph"


@dataclass(frozen=True)
class Table:
    caption: str
    columns: list[str]
    is_numeric: list[bool]
    rows: list[list[str]]
    is_collapsed: bool

    kind = "table"


@dataclass(frozen=True)
class Figure:
    caption: str
    data_uri: str

    kind = "figure"


type Block = Paragraph | Table | Figure


def build_table(table: pd.DataFrame, caption: str, *, is_collapsed: bool = False) -> Table:
    """The first MAX_TABLE_ROWS rows as text, without the index or any column that is all blank."""
    if len(table) > MAX_TABLE_ROWS:
        caption += f" (the first {MAX_TABLE_ROWS} of {len(table):,} rows)"
    texts = table.head(MAX_TABLE_ROWS).map(format_cell)
    is_kept = (texts != "").any().to_numpy()
    is_numeric = [dtype.kind in "iuf" for dtype in table.dtypes[is_kept]]
    columns, rows = list(map(str, table.columns[is_kept])), texts.to_numpy()[:, is_kept].tolist()
    return Table(caption, columns, is_numeric, rows, is_collapsed)


def format_cell(value: Any) -> str:
    """A float to three significant digits, or in full up to the units; NaN as a blank."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 100 <= abs(float(value)) < 1e9 else f"{value + 0.0:.3g}"


def render_figure(draw: Callable[[], Any], caption: str) -> Figure:
    """The figure of the Axes that `draw` returns, as SVG. It is closed even if `draw` raises."""
    from matplotlib import pyplot  # slow to import, and only a plot needs it

    open_numbers, buffer = set(pyplot.get_fignums()), io.BytesIO()
    # Glyphs as paths need no font on the reader's machine, and a fixed salt fixes the element ids.
    style: Any = {"svg.fonttype": "path", "svg.image_inline": True, "svg.hashsalt": "bkm"}
    try:
        with pyplot.ioff(), pyplot.rc_context(style):
            figure = np.ravel(draw())[0].figure
            for collection in (x for ax in figure.axes for x in ax.collections):
                if len(collection.get_paths()) > MAX_VECTOR_PATHS:
                    collection.set_rasterized(True)
            figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    finally:
        for number in set(pyplot.get_fignums()) - open_numbers:
            pyplot.close(number)
    # Matplotlib copies each label into a comment, where a control character would be invalid XML.
    encoded = base64.b64encode(XML_CONTROL_CHARACTERS.sub(b"", buffer.getvalue())).decode()
    return Figure(caption, f"data:image/svg+xml;base64,{encoded}")
