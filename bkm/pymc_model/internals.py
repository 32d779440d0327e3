"""All that bkm uses of PyMC and PyTensor beyond their documented interfaces.

Any minor release may change these, so `pyproject.toml` bounds both versions from above.
"""

import atexit
import os
import shutil
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import pymc as pm
import pytensor
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.initial_point import convert_str_to_rv_dict, make_initial_point_fn
from pymc.model.core import BaseModel
from pymc.printing import model_table, str_for_model
from pymc.pytensorf import resolve_backend_compile_kwargs
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.sampling.parallel import Draw
from pymc.step_methods.compound import StepMethodState, flatten_steps
from pymc.step_methods.state import dataclass_state
from pymc.util import RandomGeneratorState, is_transformed_name

__all__ = [
    "BaseModel",
    "CustomSymbolicDistRV",
    "Draw",
    "RandomGeneratorState",
    "StepMethodState",
    "assign_step_methods",
    "convert_str_to_rv_dict",
    "coords_and_dims_for_inferencedata",
    "dataclass_state",
    "find_constants",
    "find_observations",
    "flatten_steps",
    "hide_saved_arrays",
    "instantiate_steppers",
    "make_initial_point_fn",
    "register_python_op",
    "resolve_backend_compile_kwargs",
]


class _DisplayedModel:
    """A model without the data variables that `pm.model_to_graphviz` omits for their names."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "model"), name)

    @property
    def data_vars(self) -> list[Any]:
        return [x for x in self.model.data_vars if not is_transformed_name(x.name)]


def hide_saved_arrays(model: pm.Model) -> None:
    """Make the model's printed forms omit what its graph does. PyMC binds them per instance."""
    displayed = _DisplayedModel(model)
    model.str_repr = partial(str_for_model, displayed)
    model._repr_latex_ = partial(str_for_model, displayed, formatting="latex")
    model.table = partial(model_table, displayed)


def register_python_op(op_type: type) -> None:
    """Let the Numba backend call these Ops' `perform`, without its warning about speed."""
    # Importing the backend creates `base_compiledir`.
    _replace_read_only_compile_directory()
    from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

    @numba_funcify.register(op_type)
    def call_python(op: Any, node: Any, **options: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return generate_fallback_impl(op, node, **options)


def _replace_read_only_compile_directory() -> None:
    """Give PyTensor a temporary `base_compiledir` if its own cannot be written or created."""
    current = pytensor.config.base_compiledir
    ancestor = next(path for path in (current, *current.parents) if os.path.exists(path))
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)):
        directory = Path(tempfile.mkdtemp(prefix="pytensor-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        # The public setter is closed once PyTensor is imported, which the user may have done first.
        pytensor.config._config_var_dict["base_compiledir"].val = directory
