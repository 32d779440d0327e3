"""Data and a specification in, the random variables of a PyMC model out."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bkm.data import Data
from bkm.model import CollapsedModel
from bkm.pymc_model.ops import LogMarginalLikelihood, LogObserved, ModelOp, get_outcome_dtype
from bkm.pymc_model.pointwise import SplitByRow
from bkm.pymc_model.simulation import SimulateOutcome, draw_seed
from bkm.pymc_model.table_model import TableModel
from bkm.pymc_model.variable_group import VariableGroup
from bkm.pymc_model.variables import declare_custom
from bkm.specification import Specification


def assemble_model(data: Data, specification: Specification) -> pm.Model:
    collapsed = CollapsedModel(specification, data)
    with TableModel(model=None) as model:
        model.schema = data.schema
        group = VariableGroup(collapsed)
        _declare_linear(group)
        if collapsed.has_latent:
            group.declare_latent()
        _declare_outcome(group)
    return model


def _declare_linear(group: VariableGroup) -> None:
    """Independent normal priors at the average covariates, written in the user's units."""
    collapsed, covariates = group.collapsed, group.collapsed.data.schema.covariates
    mean, sd = collapsed.family.centre, collapsed.linear.coefficient_sd
    if covariates.columns:
        sds = sd / covariates.scale
        sds = sds[:, None] if collapsed.family.output_count > 1 else sds
        beta = pm.Normal("beta", 0, sds, dims=group.get_dims("covariate", "contrast"))
        mean = mean - pt.dot(covariates.centre, group.register_variable("beta", beta))
    group.register_variable(
        "intercept", pm.Normal("intercept", mean, sd, dims=group.get_dims("contrast"))
    )


def _declare_outcome(group: VariableGroup) -> None:
    """y, whose density is conditional on `latent` if there is one, and otherwise marginal."""
    collapsed, rows = group.collapsed, group.data.rows
    density: ModelOp
    if collapsed.has_latent:
        label, parameters = type(collapsed.family).__name__, group.likelihood_inputs
        density, inputs = LogObserved(collapsed, ["y", *parameters]), parameters | rows
    else:
        label, parameters = group.marginal_label, group.gaussian_inputs
        density = LogMarginalLikelihood(collapsed, ["y", *parameters])
        inputs = parameters | rows | group.data.fixed
    simulate = SimulateOutcome(collapsed, ["seed", *inputs], is_posterior=False)
    split_by_row = SplitByRow(collapsed, list(inputs)[len(parameters) :])

    def build_log_density(value: Any, *arguments: Any) -> Any:
        joint = density(value, *arguments[: len(parameters)])
        return split_by_row(joint, *arguments[len(parameters) :])

    y = collapsed.y.astype(get_outcome_dtype(collapsed))
    outcome = declare_custom(
        label,
        "y",
        list(inputs.values()),
        lambda *arguments: simulate(draw_seed(), *arguments),
        build_log_density,
        y,
        observed=y,
        dims=group.get_dims("row"),
    )
    # For `resolve_outcome_draw`. The class is this variable's own, and survives a copy.
    type(outcome.owner.op).simulate_outcome = simulate
