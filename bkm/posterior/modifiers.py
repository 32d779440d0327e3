"""The values at which an effect table holds the modifiers: `by=` and `at=`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.data import DataError, cells
from bkm.data.errors import format_list
from bkm.posterior.annotations import describe_modifiers
from bkm.posterior.draws import Draws
from bkm.posterior.profiles import Profiles, is_discrete

QUARTILES = (0.25, 0.5, 0.75)


class ModifierLevels:
    """`rows` (levels × m, p) repeats m profiles for each level of `by`, with `at` filled in.

    `labels` are the levels as the user wrote them, and `note` names the modifiers that are held.
    """

    def __init__(self, fits: list[Draws], rows: Array, by: Any, at: Any) -> None:
        self.rows, self.note = rows, ""
        self.labels: list[Any] = [None]
        self.by = None if by is None else str(by)
        if not (at is None or isinstance(at, Mapping)):
            raise TypeError(f"at must be a dict from modifier to value, not {at!r}.")
        settings = {str(name): value for name, value in (at or {}).items()}
        modifiers = fits[0].modifier_names
        named = [*settings, *([] if self.by is None else [self.by])]
        if unknown := [name for name in named if name not in modifiers]:
            raise DataError(
                f"by= and at= take names of modifiers, not {format_list(unknown)}. This "
                "model's are "
                f"{modifiers}; pass others as modifiers= when you build it."
            )
        if self.by in settings:
            raise DataError(f"{self.by!r} is in both by= and at=. Give it in one.")
        if not modifiers:
            return
        profiles, self.rows = Profiles(fits), rows.copy()
        indices = {name: profiles.names.index(name) for name in modifiers}
        is_held = (rows == rows[0]).all(axis=0)
        if moved := [name for name in named if not is_held[indices[name]]]:
            raise DataError(
                f"The profiles differ in {format_list(moved)}, so by= and at= cannot set it."
            )
        for name, value in settings.items():
            self.rows[:, indices[name]] = _encode_value(profiles, name, value)
        is_listed = is_held & [name != self.by for name in profiles.names]
        held = describe_modifiers(profiles, self.rows[0], is_listed)
        self.note = f"Modifiers held: {held}." if held else ""
        if self.by is not None:
            k = indices[self.by]
            levels = _select_levels(profiles, k)
            self.rows = np.tile(self.rows, (len(levels), 1))
            self.rows[:, k] = levels.repeat(len(rows))
            self.labels = [
                cells.convert_label(label) for label in profiles.format_values(k, levels)
            ]


def _select_levels(profiles: Profiles, k: int) -> Array:
    """A discrete modifier's values, or a continuous one's quartiles."""
    column = profiles.values[:, k]
    if profiles.is_categorical(k) or profiles.has_levels[k] or is_discrete(column):
        return np.unique(column)
    return np.unique(profiles.compute_sample_quantiles(QUARTILES)[:, k])


def _encode_value(profiles: Profiles, name: str, value: Any) -> float:
    if levels := profiles.encoder.levels.get(name):
        if (code := cells.index_labels(levels).get(cells.convert_label(value))) is None:
            raise DataError(
                f"at= sets {name!r} to {value!r}, but its levels are {format_list(levels)}."
            )
        return code
    if not (isinstance(value, Real | np.bool_) and np.isfinite(float(value))):
        raise DataError(f"at= must set {name!r} to one finite number, not {value!r}.")
    return float(value)
