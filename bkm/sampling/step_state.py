"""PyMC's `sampling_state` dataclasses as plain data, which JSON can store."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from bkm.pymc_model.internals import RandomGeneratorState


def dump_step_state(state: Any) -> Any:
    """Convert nested dataclasses to dictionaries.

    Frozen fields are omitted. They are the step method's configuration, and PyMC compares their
    classes, which JSON does not preserve (`np.bool`, a compilation mode).
    """
    if is_dataclass(state):
        return {
            field.name: dump_step_state(getattr(state, field.name))
            for field in fields(state)
            if not field.metadata.get("frozen")
        }
    if isinstance(state, list) and any(map(is_dataclass, state)):
        return list(map(dump_step_state, state))
    return state


def restore_step_state(template: Any, data: Any) -> Any:
    """Invert `dump_step_state`. `template` is any state of the same step methods."""
    if is_dataclass(template) and not isinstance(template, type):
        values = {name: restore_step_state(getattr(template, name), x) for name, x in data.items()}
        return replace(template, **values)
    if isinstance(template, list) and any(map(is_dataclass, template)):
        return list(map(restore_step_state, template, data, strict=True))
    return RandomGeneratorState(*data) if isinstance(template, RandomGeneratorState) else data
