"""Column names for a `pm.Data`, which the model holds and the variable itself does not."""

from dataclasses import replace
from typing import Any

import pymc as pm
from pytensor.compile import SharedVariable

from bkm.data.tables import Table


def attach_column_names(source: Any, role: str) -> Any:
    """A `pm.Data` matrix of the current model as a table named by its second dimension's coords.

    Any other `source` is returned unchanged. `role` is the argument's name, for error messages.
    """
    model = pm.Model.get_context(error_if_none=False)
    if not isinstance(source, SharedVariable) or model is None:
        return source
    dims = model.root.named_vars_to_dims.get(source.name, ())
    in_model = model.root.named_vars.get(source.name) is source
    labels = model.coords.get(dims[1]) if in_model and len(dims) == 2 else None
    if labels is None:
        return source
    return replace(Table.from_source(source, role), names=[str(label) for label in labels])
