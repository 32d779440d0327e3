"""A kernel function as one line of the user's own PyMC model."""

from collections.abc import Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors
from pytensor.tensor.random.type import RandomGeneratorType

from bkm.data import DataError, read_data
from bkm.defaults import build_specification
from bkm.families import Unobserved
from bkm.families.base import LATENT
from bkm.hyperpriors import collect_hyperpriors
from bkm.kernels import Kernel
from bkm.model import CollapsedModel
from bkm.parameters import Role
from bkm.priors import Prior
from bkm.pymc_model.ops import TermAtRows
from bkm.pymc_model.shared_data import attach_column_names
from bkm.pymc_model.variable_group import VariableGroup
from bkm.scales import Scales
from bkm.user_prior import read_user_prior


def kernel_term(
    name: str,
    X: Any,
    *,
    kernel: Kernel | None = None,
    prior: Prior | None = None,
    scales: Scales | None = None,
    unlabelled: Any = None,
    warp: bool | None = None,
    main_effects: bool | None = None,
    scale: Any = 1.0,
    dims: str | Sequence[str] | None = None,
) -> Any:
    """f(X), a latent vector (n,) for any likelihood. Call it inside a model.

    f averages zero over the rows, so the model needs an intercept of its own. The term's
    parameters are named "<name>_nu", "<name>_amplitude" and so on.

    Parameters
    ----------
    X
        A table, or a `pm.Data`, whose columns are named by its second dimension's coords. After
        `pm.set_data`, predictive draws take f at the new rows.
    kernel, prior, scales, unlabelled, warp, main_effects
        As in `regression`.
    scale
        The prior median of f's sd. `regression` uses the sd of y. The prior's tails are heavy,
        so the order of magnitude is enough. It may be a positive scalar variable of the model,
        which several terms can share. A `.dist()` distribution is the prior of f's sd itself.
    dims
        The model's dimension that runs over the rows. By default it is that of a `pm.Data` X, or
        else "<name>_row".
    """
    model = pm.modelcontext(None)
    if isinstance(X, pt.TensorVariable) and not isinstance(X, SharedVariable):
        raise DataError("X must be a table or a pm.Data, not an expression: f's inputs are fixed.")
    unlabelled = attach_column_names(unlabelled, "unlabelled")
    data = read_data(attach_column_names(X, "X"), None, kind="none", unlabelled=unlabelled)
    dims = _check_dims(model, dims, len(data.rows))
    is_symbolic = isinstance(scale, Variable)
    median = _check_scale(model, scale) if is_symbolic else None
    family = Unobserved(scale=1.0 if is_symbolic else scale)
    if is_symbolic and median is None:
        family = Unobserved(hyperpriors={"amplitude": read_user_prior(scale, "scale")})
    specification = build_specification(
        data, family, kernel, prior, scales, warp=warp, main_effects=main_effects
    )
    priors = collect_hyperpriors(specification.prior, specification.scales)
    if median is not None and any(key.startswith("amplitude") for key in priors):
        raise ValueError("Give either a variable as scale= or a distribution for the amplitude.")
    group = VariableGroup(CollapsedModel(specification, data), f"{name}_", median)
    latent = group.declare_latent()
    if not isinstance(X, SharedVariable):
        return pm.Deterministic(name, latent, dims=dims or group.get_dims("row"))
    parameters = group.collapsed.parameters.items()
    inputs = {"X": X, LATENT: latent}
    inputs |= {n: group.variables[n] for n, x in parameters if x.role is not Role.COLLAPSED}
    dims = dims or model.named_vars_to_dims.get(X.name, ())[:1] or None
    return pm.Deterministic(
        name, TermAtRows(group.collapsed, list(inputs))(*inputs.values()), dims=dims
    )


def _check_dims(model: pm.Model, dims: Any, row_count: int) -> tuple[str, ...] | None:
    if dims is None:
        return None
    names = (dims,) if isinstance(dims, str) else tuple(dims)
    if len(names) != 1 or names[0] not in model.dim_lengths:
        raise ValueError(
            f"dims must be one of the model's {list(model.dim_lengths)}, not {dims!r}."
        )
    if (length := model.dim_lengths[names[0]].eval(mode="FAST_COMPILE")) != row_count:
        raise ValueError(f"dims={dims!r} has length {length}, but X has {row_count} rows.")
    return names


def _check_scale(model: pm.Model, scale: Any) -> Any:
    """`scale` if it is computed from the model's variables, or None if it is a distribution."""
    if scale.ndim:
        raise ValueError(f"scale must be a scalar, but it has {scale.ndim} dimensions.")
    named = set(model.root.named_vars.values())
    is_unnamed_draw = any(
        isinstance(x.type, RandomGeneratorType) for x in ancestors([scale], blockers=named)
    )
    return None if is_unnamed_draw else scale
