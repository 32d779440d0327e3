"""A model's data as variables of a PyMC model: those that users see, and those that a fit saves."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bkm import storage
from bkm.arrays import Array, Values
from bkm.data import DataError, Rows
from bkm.model import CollapsedModel
from bkm.pymc_model.internals import hide_saved_arrays
from bkm.storage.header import SAVED_SUFFIX, TRAINING_SUFFIX

ROW_FIELDS = {"X": "values"} | {x.name: x.name for x in fields(Rows)}
"""The field of `Rows` that an array of `get_data_arrays` comes from, if one does."""


def get_row_arrays(collapsed: CollapsedModel) -> dict[str, Array]:
    """The inputs (n, …) of the rows with an outcome, which `pm.set_data` can replace."""
    arrays = storage.get_data_arrays(collapsed.data)
    return {name: x[collapsed.data.observed] for name, x in arrays.items() if name in ROW_FIELDS}


def is_training_data(training: dict[str, Array], values: Values) -> bool:
    """Whether those of the `training` arrays that `values` holds are unchanged there."""
    return all(np.array_equal(values[n], x) for n, x in training.items() if n in values)


def build_rows(collapsed: CollapsedModel, arrays: dict[str, Array]) -> Rows:
    """New rows from replacements of all `get_row_arrays`, which are validated."""
    if not all(term.is_defined_at_any_row for term in collapsed.terms):
        raise DataError(
            "A precomputed kernel finds new rows by their labels, which pm.set_data and pm.do do "
            "not pass on. Use bkm.predict or bkm.predict_draws."
        )
    lengths = {name: len(x) for name, x in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The model's data have the row counts {lengths}. Set all of them.")
    row_count, changes = max(lengths.values()), dict[str, Any]()
    for name, array in arrays.items():
        fitted = getattr(collapsed.rows, ROW_FIELDS[name])
        if array.shape[1:] != fitted.shape[1:]:
            raise DataError(f"{name} has shape {array.shape}, but was {fitted.shape} when fitted.")
        if not np.isfinite(array).all():
            raise DataError(f"{name} has missing or infinite values.")
        changes[ROW_FIELDS[name]] = array.astype(fitted.dtype)
    # A new row has no entry time, survey weight or unknown cell of the fitted row that it copies.
    template = replace(collapsed.rows, extras={}).take(np.zeros(row_count, dtype=int))
    return replace(template, index=pd.RangeIndex(row_count), labelled_index=False, **changes)


class DataNodes:
    """Declares the data in the current model.

    `rows` are the `pm.Data` at which a builder's y is drawn. `fixed` are the constants that the
    marginal likelihood is of: the unlabelled rows and, under a `latent`, the training rows.
    `arrays` holds the initial value of both, by the variable's name.
    """

    def __init__(self, collapsed: CollapsedModel, prefix: str) -> None:
        self.model, self.prefix = pm.modelcontext(None), prefix
        self.rows: dict[str, Any] = {}
        self.fixed: dict[str, Any] = {}
        self.arrays: dict[str, Array] = {}
        is_builder = collapsed.family.kind != "none"
        header, saved = storage.encode_model(collapsed)
        for name, array in get_row_arrays(collapsed).items():
            dims = self._declare_dims(name, array)
            if is_builder:
                self.rows[name] = pm.Data(name, array, dims=dims)
                self.arrays[name] = array
                # PyMC compares a fit's array with the variable, and refuses to downcast it.
                saved[name] = saved[name].astype(self.rows[name].dtype, copy=False)
            if collapsed.has_latent:
                # As a child of `pm.Data`, `latent` would be reported as stale after `set_data`.
                self._declare_fixed(name + TRAINING_SUFFIX * is_builder, array, dims[1:])
        if "unlabelled" in saved:
            self._declare_fixed("unlabelled", saved["unlabelled"], (prefix + "feature",))

        self.model.add_coord(prefix + "specification", [header])
        version = np.array([storage.FORMAT])
        self._declare_constant("format" + SAVED_SUFFIX, version, (prefix + "specification",))
        for name in sorted(saved.keys() - self.fixed.keys()):
            self._declare_constant(name + SAVED_SUFFIX, saved[name])
        hide_saved_arrays(self.model.root)

    def _declare_dims(self, name: str, array: Array) -> tuple[str, ...]:
        dims = ("row", "feature" if name == "X" else f"{name}_column")[: array.ndim]
        if array.ndim > 1 and self.prefix + dims[1] not in self.model.coords:
            self.model.add_coord(self.prefix + dims[1], range(array.shape[1]))
        return tuple(self.prefix + dim for dim in dims)

    def _declare_fixed(self, name: str, array: Array, column_dims: tuple[str, ...]) -> None:
        # Its rows need a dimension that `pm.set_data` does not resize.
        dim = self.prefix + ("unlabelled_row" if name == "unlabelled" else "training_row")
        if dim not in self.model.coords:
            self.model.add_coord(dim, length=len(array))
        self.fixed[name] = self._declare_constant(name, array, (dim, *column_dims))
        self.arrays[self.prefix + name] = array

    def _declare_constant(self, name: str, array: Array, dims: Any = None) -> Any:
        """Unlike a `pm.Data`, a constant is neither recast nor copied on its way into a fit."""
        tensor_type = pt.TensorType(array.dtype.name, array.shape)
        constant = pt.TensorConstant(tensor_type, array, self.prefix + name)
        self.model.register_data_var(constant, dims)
        return constant
