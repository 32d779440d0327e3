"""Specifications: the small frozen objects that name a kernel, a prior or a family.

They are saved as JSON. Reading JSON back builds only registered classes and plain arrays,
so loading a fit runs no code from the file.
"""

import base64
import json
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Spec:
    """Base of every specification. A subclass is a frozen dataclass, saved under its name."""

    registry: ClassVar[dict[str, type[Spec]]] = {}

    def __init_subclass__(cls) -> None:
        Spec.registry[cls.__name__] = cls

    def require_positive(self, *names: str, whole: bool = False) -> None:
        """Refuse any of these fields that is set to something other than a positive number."""
        kind, words = (numbers.Integral, "whole number") if whole else (numbers.Real, "number")
        for name in names:
            value: Any = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and 0 < float(value) < math.inf):
                raise ValueError(
                    f"{type(self).__name__}: {name} must be a positive {words}, not {value!r}."
                )


def to_json(content: Any, store_array: Callable[[Any], Any] | None = None) -> str:
    """Write nested specifications, arrays and plain values as JSON, exactly.

    Arrays are written inline, unless `store_array` is given. It then receives each array and
    pandas index, and returns what is written instead, such as {"$stored": name}.
    """

    def encode_value(value: Any) -> Any:
        if isinstance(value, Spec):
            settings = {field.name: getattr(value, field.name) for field in fields(value)}
            return {"$spec": type(value).__name__, "settings": settings}
        if store_array and isinstance(value, np.ndarray | pd.Index):
            return store_array(value)
        if isinstance(value, np.ndarray):
            encoded = base64.b64encode(value.tobytes()).decode()
            return {"$array": encoded, "dtype": value.dtype.str, "shape": value.shape}
        return value.item()

    return json.dumps(content, default=encode_value)


def from_json(text: str, fetch_array: Callable[[str], Any] | None = None) -> Any:
    """Invert `to_json`. `fetch_array` resolves the name in each {"$stored": name}."""

    def decode_object(entry: dict[str, Any]) -> Any:
        if entry.keys() == {"$spec", "settings"}:
            return Spec.registry[entry["$spec"]](**entry["settings"])
        if fetch_array and entry.keys() == {"$stored"}:
            return fetch_array(entry["$stored"])
        if entry.keys() == {"$array", "dtype", "shape"}:
            flat = np.frombuffer(base64.b64decode(entry["$array"]), entry["dtype"])
            return flat.reshape(entry["shape"]).copy()
        return entry

    return json.loads(text, object_hook=decode_object)
