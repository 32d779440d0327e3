"""A sampler's state as plain data and back, whatever dataclasses it is made of."""

from copy import copy
from dataclasses import fields
from typing import Any, ClassVar

from bkm.spec import Spec


class Record:
    """Base of the dataclasses of a chain's state. Loading builds only these and specifications."""

    registry: ClassVar[dict[str, type[Record]]] = {}

    def __init_subclass__(cls) -> None:
        Record.registry[cls.__name__] = cls


def dump_records(content: Any) -> Any:
    """A copy in which each record is a dictionary. Arrays are copied too."""
    if isinstance(content, Record | Spec):
        entries = {x.name: getattr(content, x.name) for x in fields(content)}  # type: ignore[arg-type]
        return {"$record": type(content).__name__, **dump_records(entries)}
    if isinstance(content, dict):
        return {key: dump_records(value) for key, value in content.items()}
    return list(map(dump_records, content)) if isinstance(content, list) else copy(content)


def load_records(content: Any) -> Any:
    """Invert `dump_records`."""
    if isinstance(content, dict):
        entries = {key: load_records(value) for key, value in content.items()}
        name = entries.pop("$record", None)
        return (Record.registry.get(name) or Spec.registry[name])(**entries) if name else entries
    return list(map(load_records, content)) if isinstance(content, list) else copy(content)
