"""A pandas index as JSON-compatible values and back, keeping its dtype, names and labels."""

import datetime
import numbers
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd


def encode_index(index: pd.Index) -> dict[str, Any]:
    """The index as plain values and NumPy arrays, for `to_json`."""
    return {"names": [_encode_label(name) for name in index.names], **_encode_values(index)}


def decode_index(state: dict[str, Any]) -> pd.Index:
    """Invert `encode_index`."""
    return _decode_values(state).set_names([_decode_label(name) for name in state["names"]])


def _encode_values(index: pd.Index) -> dict[str, Any]:
    match index:
        case pd.RangeIndex():
            return {"range": [index.start, index.stop, index.step]}
        case pd.MultiIndex():
            return {"levels": list(map(encode_index, index.levels)), "codes": list(index.codes)}
        case pd.CategoricalIndex():
            categories = encode_index(index.categories)
            return {"categories": categories, "codes": index.codes, "ordered": index.ordered}
        case pd.IntervalIndex():
            left, right = encode_index(index.left), encode_index(index.right)
            return {"left": left, "right": right, "closed": index.closed}
        case pd.PeriodIndex():
            return {"ordinals": index.asi8, "frequency": index.freqstr}
        case pd.DatetimeIndex() | pd.TimedeltaIndex():
            return {
                "times": index.to_numpy(index.dtype.base),
                "timezone": _encode_timezone(getattr(index, "tz", None)),
                "frequency": index.freqstr,
            }
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufc":
        return {"numbers": index.to_numpy()}
    try:
        dtype = str(pd.api.types.pandas_dtype(str(index.dtype)))
    except TypeError, NotImplementedError:  # pandas cannot parse the name of every Arrow dtype
        dtype = "object"
    return {"labels": [_encode_label(label) for label in index.tolist()], "dtype": dtype}


def _decode_values(state: dict[str, Any]) -> pd.Index:
    match state:
        case {"range": bounds}:
            return pd.RangeIndex(*bounds)
        case {"levels": levels, "codes": codes}:
            return pd.MultiIndex(list(map(decode_index, levels)), codes)
        case {"categories": categories, "codes": codes, "ordered": ordered}:
            return pd.Index(pd.Categorical.from_codes(codes, decode_index(categories), ordered))
        case {"left": left, "right": right, "closed": closed}:
            return pd.IntervalIndex.from_arrays(decode_index(left), decode_index(right), closed)
        case {"ordinals": ordinals, "frequency": frequency}:
            return pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
        case {"times": times, "timezone": timezone, "frequency": frequency}:
            index = pd.Index(times)
            if timezone is not None:
                index = index.tz_localize("UTC").tz_convert(_decode_timezone(timezone))
            with suppress(ValueError):  # a name omits a custom frequency's holidays or hours
                index.freq = frequency
            return index
        case {"numbers": values}:
            return pd.Index(values)
    labels = [_decode_label(label) for label in state["labels"]]
    return pd.Index(labels, dtype=state["dtype"], tupleize_cols=False)


def _encode_timezone(timezone: Any) -> str | float | None:
    """A zone's name or a fixed offset in seconds. A zone with neither becomes UTC."""
    if timezone is None:
        return None
    if filename := getattr(timezone, "_filename", None):
        return "dateutil/" + filename.rpartition("zoneinfo/")[2]
    if name := getattr(timezone, "key", None) or getattr(timezone, "zone", None):
        return name
    return (timezone.utcoffset(None) or datetime.timedelta()).total_seconds()


def _decode_timezone(timezone: str | float) -> Any:
    if isinstance(timezone, str):
        return timezone
    return datetime.timezone(datetime.timedelta(seconds=timezone))


def _encode_label(label: Any) -> Any:
    """A JSON scalar, or a [type name, content] pair. A label of any other class becomes text."""
    if label is pd.NA or label is pd.NaT:
        return ["missing", str(label)]
    match label:
        case None | str() | bool() | np.bool_():
            return label
        case datetime.datetime() | np.datetime64():
            return ["scalar", encode_index(pd.DatetimeIndex([label]))]
        case datetime.timedelta() | np.timedelta64() | pd.Period() | pd.Interval():
            return ["scalar", encode_index(pd.Index([label]))]
        case numbers.Integral():
            return int(label)
        case float() | np.floating():
            return float(label)
        case tuple():
            return ["tuple", [_encode_label(part) for part in label]]
        case bytes():
            return ["bytes", label.hex()]
        case datetime.date() | datetime.time() | Decimal() | UUID() | complex() if (
            type(label).__name__ in _LABEL_DECODERS
        ):
            return [type(label).__name__, str(label)]
    return str(label)


def _decode_label(label: Any) -> Any:
    return _LABEL_DECODERS[label[0]](label[1]) if isinstance(label, list) else label


_LABEL_DECODERS: dict[str, Callable[[Any], Any]] = {
    "missing": {"<NA>": pd.NA, "NaT": pd.NaT}.__getitem__,
    "scalar": lambda state: decode_index(state)[0],
    "tuple": lambda parts: tuple(map(_decode_label, parts)),
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": Decimal,
    "UUID": UUID,
    "complex": complex,
}
