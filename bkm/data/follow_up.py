"""The event indicators and entry times that go with survival times."""

import numpy as np

from bkm.arrays import Array
from bkm.data import cells
from bkm.data.errors import DataError, format_list
from bkm.data.tables import Table

EVENT, ENTRY = "event", "entry"


def read_follow_up(time: Array, event: Table, entry: Table | None) -> dict[str, Array]:
    """The two as `Rows.extras`. A row to predict, whose time is NaN, may lack either."""
    is_observed = ~np.isnan(time)
    labels = event.frame.index
    events = cells.round_near_integers(cells.read_numbers(event.get_column(), "event"))
    entries = (
        np.zeros(len(time)) if entry is None else cells.read_numbers(entry.get_column(), "entry")
    )
    events, entries = np.where(is_observed, events, 1.0), np.where(is_observed, entries, 0.0)
    if invalid := np.unique(events[~np.isin(events, (0, 1))]).tolist():
        raise DataError(
            f"event must be 1 or True for an event and 0 or False for a censored time, but it has "
            f"{format_list(invalid, most=3)}."
        )
    if not events[is_observed].any():
        raise DataError("event is 0 in every row with a time, so there is nothing to learn.")
    for is_invalid, fault in [
        (time <= 0, "time must be positive, but it is not"),
        (~(np.isfinite(entries) & (entries >= 0)), "entry is missing, infinite or negative"),
        (
            time <= entries,
            "time must be after entry, but the event or censoring is not",
        ),
    ]:
        if is_invalid.any():
            raise DataError(
                f"{fault} in {is_invalid.sum()} rows: "
                f"{format_list(labels[is_invalid].tolist(), most=5)}. Correct or drop those rows."
            )
    return {EVENT: events, ENTRY: entries}
