"""Random draws of `latent` and y, for prior and posterior predictive sampling.

With f integrated out, a posterior draw of y is conditional on the training data and a prior draw
is not. PyMC uses one graph for both. They differ in the compiled function, whose inputs are the
variables taken from a trace, so a rewrite chooses there.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable, optdb
from pytensor.graph import Apply, FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter

from bkm.arrays import Array, Values
from bkm.families import LatentFamily
from bkm.families.base import LATENT
from bkm.kernel_coefficients import condition_on_coefficients
from bkm.model import CollapsedModel
from bkm.predictor import Predictor, Query
from bkm.pymc_model.data_nodes import build_rows, get_row_arrays, is_training_data
from bkm.pymc_model.ops import (
    CHANGED_DATA_MESSAGE,
    LeaveOneOutOp,
    ModelOp,
    find_parameters,
    get_outcome_dtype,
)


class SimulateMarginal(ModelOp):
    """A prior draw of `latent`, or of a Gaussian y, at the training rows."""

    def get_output_types(self, inputs: dict[str, Any]) -> list[Any]:
        return [pt.tensor(dtype="float64", shape=self.collapsed.latent_shape)]

    def compute_outputs(self, values: Values) -> list[Any]:
        return [draw_marginal(np.random.default_rng(values["seed"]), self.collapsed, values)]


class SimulateOutcome(LeaveOneOutOp):
    """A draw of y at the rows that the model's data hold now.

    At new rows it is a joint draw given the training outcomes, which under the prior are simulated
    first. At the training rows, each y_i of a posterior draw is given the other rows, so that the
    pointwise log-likelihood is its log density, as ArviZ's LOO functions assume.
    """

    def __init__(self, collapsed: CollapsedModel, names: list[str], is_posterior: bool) -> None:
        super().__init__(collapsed, names)
        self.is_posterior = is_posterior

    def get_output_types(self, inputs: dict[str, Any]) -> list[Any]:
        return [pt.tensor(dtype=get_outcome_dtype(self.collapsed), shape=(None,))]

    def compute_outputs(self, values: Values) -> list[Any]:
        collapsed, family = self.collapsed, self.collapsed.family
        rng = np.random.default_rng(values["seed"])
        if not is_training_data({"unlabelled": collapsed.data.unlabelled}, values):
            raise ValueError(CHANGED_DATA_MESSAGE)
        if not is_training_data(self.training_arrays, values):
            return [self._draw_at_new_rows(rng, values)]
        if self.is_posterior:
            self.require_parameters()
            return [self.leave_one_out.draw_outcomes(rng, values)]
        if isinstance(family, LatentFamily):
            latent = values[LATENT].reshape(collapsed.row_count, -1)
            return [family.simulate_given_latent(rng, latent, values)]
        return [draw_marginal(rng, collapsed, values)]

    @cached_property
    def training_arrays(self) -> dict[str, Array]:
        return get_row_arrays(self.collapsed)

    def _draw_at_new_rows(self, rng: np.random.Generator, values: Values) -> Array:
        self.require_parameters()
        collapsed = self.collapsed
        rows = build_rows(collapsed, {name: values[name] for name in self.training_arrays})
        predictor = Predictor(collapsed, values)
        if not (self.is_posterior or collapsed.has_latent):
            y = draw_marginal(rng, collapsed, values)
            evaluation = collapsed.condition_on_draw(values, predictor.solver, y)
            predictor.factorization = evaluation.factorization
        _, eta = predictor.draw(rng, Query(collapsed, rows))
        return collapsed.family.select_rows(rows).simulate(rng, eta, values)


def draw_marginal(rng: np.random.Generator, collapsed: CollapsedModel, values: Values) -> Array:
    """`latent`, or y if there is none, given all other values."""
    family, values = collapsed.family, {LATENT: np.zeros(collapsed.latent_shape), **values}
    evaluation, mean = condition_on_coefficients(collapsed, values)
    conditional = evaluation.factorization.conditional
    white = rng.standard_normal(conditional.shape)
    mean = mean + collapsed.mean_offset + collapsed.compute_linear_part(values)
    noise = conditional.noise_sd * white[conditional.noise_rows]
    if not collapsed.has_latent:
        # Weights divide the observations' variance. A component of skewed noise has mean y − z.
        noise *= np.sqrt(family.weights).reshape(-1, 1)
        noise += collapsed.y[:, None] - family.build_observations(collapsed.y, values).z
    return (mean + conditional.map_to_prior(white) + noise).reshape(collapsed.latent_shape)


def draw_seed() -> Any:
    """A random integer, for the Ops that draw with NumPy."""
    return convert_to_seed(pm.Uniform.dist())


def convert_to_seed(uniform: Any) -> Any:
    return (uniform * 2**53).astype("int64")


@node_rewriter([pm.SymbolicRandomVariable])
def resolve_outcome_draw(fgraph: FunctionGraph, node: Apply) -> list[Any] | None:
    """Give y's draw all parameters, and condition it on the data if a trace supplies those."""
    if (simulate := getattr(node.op, "simulate_outcome", None)) is None:
        return None
    _, *parents, rng = node.inputs
    collapsed, direct = simulate.collapsed, dict(zip(simulate.names[1:], parents, strict=True))
    is_posterior = any(
        x in fgraph.inputs and not isinstance(x, SharedVariable)
        for x in ([direct[LATENT]] if collapsed.has_latent else parents)
    )
    inputs = find_parameters(collapsed, fgraph, parents) | direct
    uniform = pm.Uniform.dist(rng=rng)
    resolved = SimulateOutcome(collapsed, ["seed", *inputs], is_posterior)
    return [resolved(convert_to_seed(uniform), *inputs.values()), uniform.owner.outputs[0]]


# Before all other rewrites, which may rename variables or inline y.
optdb.register("bkm_outcome", in2out(resolve_outcome_draw), "fast_run", "fast_compile", position=-1)
