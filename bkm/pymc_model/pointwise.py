"""The log density of y by rows, which gives `pm.compute_log_likelihood` the LOO terms.

PyMC uses one graph for two purposes. It sums it for the model's density, and it evaluates it
elementwise for ArviZ. With f integrated out the rows are dependent, so no vector serves both:
the terms log p(y_i | the other rows) do not sum to log p(y). `SplitByRow` therefore always sums
to log p(y), and a rewrite substitutes the LOO terms only where it is a function's own output.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph import Apply, FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter

from bkm.arrays import Values
from bkm.model import CollapsedModel
from bkm.pymc_model.data_nodes import get_row_arrays, is_training_data
from bkm.pymc_model.ops import CHANGED_DATA_MESSAGE, LeaveOneOutOp, ModelOp, find_parameters

PRIOR_FACTOR_NAME = "intercept_logprob"
"""PyMC's name for a factor of the prior that every builder's model has."""


class SplitByRow(ModelOp):
    """A joint log density as n equal terms. Further inputs are the data, for the LOO terms."""

    def __init__(self, collapsed: CollapsedModel, data_names: list[str]) -> None:
        super().__init__(collapsed, ["log_density", *data_names])

    def get_output_types(self, inputs: dict[str, Any]) -> list[Any]:
        return [pt.tensor(dtype="float64", shape=(self.collapsed.row_count,))]

    def compute_outputs(self, values: Values) -> list[Any]:
        return [np.full(self.collapsed.row_count, values["log_density"] / self.collapsed.row_count)]

    def build_gradients(self, inputs: list[Any], cotangent: Any) -> dict[str, Any]:
        return {"log_density": cotangent.mean()}


class LooLogLikelihood(LeaveOneOutOp):
    """log p(y_i | the other rows, hyperparameters), (n,)."""

    def get_output_types(self, inputs: dict[str, Any]) -> list[Any]:
        return [pt.tensor(dtype="float64", shape=(self.collapsed.row_count,))]

    def compute_outputs(self, values: Values) -> list[Any]:
        if not is_training_data(get_row_arrays(self.collapsed) | {"y": self.collapsed.y}, values):
            raise ValueError(CHANGED_DATA_MESSAGE)
        self.require_parameters()
        return [self.leave_one_out.compute_distribution(values)[2]]


@node_rewriter([SplitByRow])
def resolve_row_terms(fgraph: FunctionGraph, node: Apply) -> list[Any]:
    """Replace `SplitByRow` with the LOO terms, or with tensor operations that need no Python."""
    (joint, *data), collapsed = node.inputs, node.op.collapsed
    # `compile_logp(sum=False)` lists the prior's factors too, and that list must sum to logp.
    includes_prior = any(output.name == PRIOR_FACTOR_NAME for output in fgraph.outputs)
    if node.outputs[0] in fgraph.outputs and not includes_prior:
        inputs = find_parameters(collapsed, fgraph, joint.owner.inputs)
        inputs |= dict(zip(joint.owner.op.names, joint.owner.inputs, strict=True))
        inputs |= dict(zip(node.op.names[1:], data, strict=True))
        return [LooLogLikelihood(collapsed, list(inputs))(*inputs.values())]
    return [pt.full(collapsed.row_count, joint / collapsed.row_count)]


# Before all other rewrites, which may rename outputs or remove the operations on them.
optdb.register("bkm_row_terms", in2out(resolve_row_terms), "fast_run", "fast_compile", position=-1)
