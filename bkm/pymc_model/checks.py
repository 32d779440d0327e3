"""Refusing a model that was edited in a way that bkm's sampler would ignore."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import ancestors

from bkm.families.base import LATENT
from bkm.pymc_model.ops import CHANGED_DATA_MESSAGE, find_terms
from bkm.pymc_model.variable_group import VariableGroup, is_bkm_variable

FROZEN = (
    "This model was frozen, which hides bkm's variables from its sampler. "
    "Sample the model as it was built."
)


def require_intact(model: pm.Model, group: VariableGroup) -> None:
    """The group's variables must all be free, and its data those that it was built on."""
    free, variables = {x.name for x in model.free_RVs}, group.variables.values()
    if fixed := [x.name for x in variables if x.name not in free]:
        raise ValueError(
            f"bkm samples its variables together, so {fixed} cannot be fixed or observed. Set "
            "priors through the specifications, or write the model around bkm.kernel_term."
        )
    if any(is_bkm_variable(x) and not is_bkm_variable(model[x.name]) for x in variables):
        raise ValueError(FROZEN)
    if replaced := [x.name for x in group.derived.values() if not _is_derived(model, x.name)]:
        raise ValueError(f"{replaced} cannot be fixed: bkm samples the variables that they are of.")
    collapsed = group.collapsed
    unchanged = [
        np.array_equal(_get_array(model.named_vars.get(name)), array)
        for name, array in group.data.arrays.items()
    ]
    if group.local_prefix:
        terms = [x.owner for x in find_terms(model.deterministics + model.basic_RVs)]
        unchanged += [term.op.is_training_data(_get_array(term.inputs[0])) for term in terms]
    else:
        unchanged.append(
            np.array_equal(_get_array(model.rvs_to_values.get(model["y"])), collapsed.y)
        )
    if not all(unchanged):
        raise ValueError(CHANGED_DATA_MESSAGE)


def find_outside_factors(model: pm.Model, group: VariableGroup, owned: dict[str, Any]) -> list[Any]:
    """The user's factors of the density that involve this group. Only a term's f may enter them."""
    inside = {*owned.values(), *([] if group.local_prefix else [model["y"]])}
    factors = []
    for factor in (x for x in model.basic_RVs + model.potentials if x not in inside):
        parents = factor.owner.inputs if factor.owner else []
        terms = find_terms(parents, model.basic_RVs)
        direct = set(ancestors(parents, blockers=[*model.basic_RVs, *terms]))
        allowed = [LATENT] if group.local_prefix else []
        if used := [x.name for name, x in owned.items() if x in direct and name not in allowed]:
            raise ValueError(
                f"{factor.name!r} depends on {used}, which bkm samples without seeing it. Set "
                "priors through the specifications, or write the model around bkm.kernel_term."
            )
        if owned.get(LATENT) in ancestors(parents, blockers=model.basic_RVs):
            factors.append(factor)
    return factors


def _is_derived(model: pm.Model, name: str) -> bool:
    """Whether this node is still computed from bkm's variables."""
    return any(map(is_bkm_variable, ancestors([model[name]], blockers=model.basic_RVs)))


def _get_array(variable: Any) -> Any:
    """The array in a shared variable or a constant; None for anything else."""
    if hasattr(variable, "get_value"):
        return variable.get_value(borrow=True)
    return getattr(variable, "data", None)
