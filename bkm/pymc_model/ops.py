"""PyTensor Ops that call the engine, so that the model's logp is the sampler's target density."""

import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, FunctionGraph, Op, ancestors
from threadpoolctl import threadpool_limits

from bkm.adaptation import Sampler
from bkm.arrays import Array, Values
from bkm.families import LatentFamily
from bkm.families.base import LATENT
from bkm.kernel_coefficients import condition_on_coefficients, find_precisions
from bkm.leave_one_out import LeaveOneOut
from bkm.model import NUMERICAL_ERRORS, CollapsedModel, ModelEvaluation
from bkm.parameters import Derived, Role, convert_to_sampled, get_node_names
from bkm.predictor import Predictor, Query
from bkm.pymc_model.internals import register_python_op

CHANGED_DATA_MESSAGE = (
    "The data that a bkm model is fitted to cannot be changed: build a new model to fit other "
    "data. Rows from pm.set_data or pm.do serve predictive sampling, as those of bkm.predict do."
)
PILOT_TUNE, PILOT_DRAWS = 150, 300


class EngineOp(Op):
    """An Op whose inputs are the named values, and whose outputs `compute_outputs` returns."""

    names: list[str]

    def __str__(self) -> str:
        return type(self).__name__

    def get_output_types(self, inputs: dict[str, Any]) -> list[Any]:
        return [pt.dscalar()]

    def compute_outputs(self, values: Values) -> list[Any]:
        raise NotImplementedError

    def convert_inputs(self, values: Values) -> Values:
        """The values as `compute_outputs` takes them."""
        return values

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor_variable(value) for value in inputs]
        named_inputs = dict(zip(self.names, tensors, strict=True))
        return Apply(self, tensors, self.get_output_types(named_inputs))

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        values = {name: np.array(x)[()] for name, x in zip(self.names, inputs, strict=True)}
        with np.errstate(all="ignore"):
            results = self.compute_outputs(self.convert_inputs(values))
        for storage, result, variable in zip(outputs, results, node.outputs, strict=True):
            storage[0] = np.array(result, dtype=variable.dtype, order="C")

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def build_gradients(self, inputs: list[Any], cotangent: Any) -> dict[str, Any]:
        """The gradient for each input that has one."""
        return {}

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        gradients = self.build_gradients(inputs, cotangents[0])
        return [
            gradients[name] if name in gradients else grad_not_implemented(self, i, x)
            for i, (name, x) in enumerate(zip(self.names, inputs, strict=True))
        ]


# The work is in BLAS either way, so leaving Numba costs little.
register_python_op(EngineOp)


class ModelOp(EngineOp):
    """An Op whose inputs are variables of the PyMC model, and that computes with the sampler's."""

    def __init__(self, collapsed: CollapsedModel, names: list[str]) -> None:
        self.collapsed, self.names = collapsed, names

    def convert_inputs(self, values: Values) -> Values:
        parameters = self.collapsed.parameters.values()
        values = convert_to_sampled(parameters, values)
        for parameter in parameters:
            name, derived = parameter.name, parameter.derived
            if derived and derived.name in values and name not in values:
                inverted = derived.invert(values[derived.name]).items()
                values |= {derived.prefix + local: x for local, x in inverted}
            elif parameter.role is Role.LIKELIHOOD and name not in values:
                # The marginal likelihood reads it only to choose the solver's tolerance.
                values[name] = np.full(parameter.shape, parameter.distribution.typical_value)[()]
        return values

    def require_parameters(self) -> None:
        """Refuse a function from whose graph `find_parameters` could not recover them all."""
        parameters = self.collapsed.parameters.items()
        if missing := [
            name
            for name, x in parameters
            if x.role is not Role.COLLAPSED and name not in self.names
        ]:
            raise ValueError(
                f"Conditioning on the training data needs the draws of {missing}. They are not in "
                "the trace, or pm.do has replaced them or their children."
            )


class DerivedValue(EngineOp):
    """A `Derived` quantity, from its parents' recorded values."""

    def __init__(self, derived: Derived, shape: tuple[int, ...]) -> None:
        self.derived, self.shape, self.names = derived, shape, list(derived.parents)

    def get_output_types(self, inputs: dict[str, Any]) -> list[Any]:
        return [pt.tensor(dtype="float64", shape=self.shape)]

    def compute_outputs(self, values: Values) -> list[Any]:
        return [self.derived.compute(values)]


class LogMarginalLikelihood(ModelOp):
    """log p(y, or latent | parameters), with the Gaussian terms integrated out."""

    cache: tuple[bytes, ModelEvaluation | None] = (b"", None)

    def get_evaluation(self, values: Values) -> ModelEvaluation | None:
        """The factorisation, cached because the gradient and NUTS reuse the same `values`."""
        key = b"".join(np.asarray(value).tobytes() for value in values.values())
        if key != self.cache[0]:
            try:
                evaluation, _ = condition_on_coefficients(self.collapsed, values, values.get("y"))
                is_finite = np.isfinite(evaluation.factorization.log_marginal_likelihood)
                self.cache = key, evaluation if is_finite else None
            except NUMERICAL_ERRORS:
                self.cache = key, None
        return self.cache[1]

    def compute_outputs(self, values: Values) -> list[Any]:
        evaluation = self.get_evaluation(values)
        return [evaluation.factorization.log_marginal_likelihood if evaluation else -np.inf]

    def build_gradients(self, inputs: list[Any], cotangent: Any) -> dict[str, Any]:
        if find_precisions(self.collapsed):  # the engine differentiates only their marginal
            return {}
        gradient = MarginalLikelihoodGradient(self)
        gradients = gradient(*inputs, return_list=True)
        return {
            name: cotangent * x for name, x in zip(gradient.gradient_names, gradients, strict=True)
        }


class MarginalLikelihoodGradient(ModelOp):
    """The analytic gradient of `LogMarginalLikelihood`."""

    def __init__(self, density: LogMarginalLikelihood) -> None:
        super().__init__(density.collapsed, density.names)
        names = [*self.collapsed.linear.coefficient_names, *self.collapsed.gradient_names]
        self.density = density
        self.gradient_names = [name for name in names if name in self.names]

    def get_output_types(self, inputs: dict[str, Any]) -> list[Any]:
        return [
            pt.tensor(dtype="float64", shape=inputs[name].type.shape)
            for name in self.gradient_names
        ]

    def compute_outputs(self, values: Values) -> list[Any]:
        collapsed, evaluation = self.collapsed, self.density.get_evaluation(values)
        if evaluation is None:
            return [np.full(np.shape(values[name]), np.nan) for name in self.gradient_names]
        log_gradients = collapsed.compute_gradient(evaluation).items()
        gradients = {
            n: np.where(values[n] > 0, s / values[n], 0)
            for n, s in log_gradients
            if n in self.gradient_names
        }
        gradients |= collapsed.compute_coefficient_gradient(evaluation)
        return [
            np.reshape(gradients.get(n, 0 * values[n]), np.shape(values[n]))
            for n in self.gradient_names
        ]


class LogObserved(ModelOp):
    """log p(y | latent)."""

    def compute_outputs(self, values: Values) -> list[Any]:
        family = self.collapsed.family
        assert isinstance(family, LatentFamily)
        latent = values[LATENT].reshape(self.collapsed.row_count, -1)
        return [family.compute_log_likelihood_given_latent(values["y"], latent, values).sum()]


class LeaveOneOutOp(ModelOp):
    """An Op that needs the leave-one-out distributions of the fitted rows."""

    @cached_property
    def leave_one_out(self) -> LeaveOneOut:
        return LeaveOneOut(self.collapsed, self._sample_pilot_chain())

    def _sample_pilot_chain(self) -> Iterator[Values]:
        """Posterior draws to average softmax sites over, since an Op sees one draw at a time."""
        sampler, rng = Sampler(self.collapsed), np.random.default_rng(0)
        with threadpool_limits(1):
            sampler.start(rng, PILOT_TUNE)
            for _ in range(PILOT_TUNE):
                sampler.step(rng)
            for _ in range(PILOT_DRAWS):
                yield sampler.step(rng)[0]


class TermAtRows(ModelOp):
    """A term at the rows X: `latent` at the training rows, and a conditional draw elsewhere."""

    def get_output_types(self, inputs: dict[str, Any]) -> list[Any]:
        return [pt.dvector()]

    def is_training_data(self, X: Array) -> bool:
        return np.array_equal(np.ravel(X), self.collapsed.rows.values.ravel())

    def compute_outputs(self, values: Values) -> list[Any]:
        collapsed, X = self.collapsed, values["X"]
        if self.is_training_data(X):
            return [values[LATENT]]
        # Seeded by the draw, so that repeated evaluations return the same f.
        rng = np.random.default_rng(zlib.crc32(values[LATENT].tobytes()))
        query = Query(collapsed, collapsed.data.schema.read(X))
        return [Predictor(collapsed, values).draw(rng, query)[0][:, 0]]

    def build_gradients(self, inputs: list[Any], cotangent: Any) -> dict[str, Any]:
        return {LATENT: cotangent}


def get_outcome_dtype(collapsed: CollapsedModel) -> str:
    """The dtype of y: integer for counts and class codes."""
    return "int64" if collapsed.family.kind in ("count", "class") else "float64"


def find_parameters(
    collapsed: CollapsedModel, fgraph: FunctionGraph, parents: list[Any]
) -> dict[str, Any]:
    """A builder's variables by name, among a function's inputs and the ancestors of `parents`.

    A node has only its parents in the hierarchy as inputs, but conditioning on data needs all.
    """
    names = [*get_node_names(collapsed.parameters.values()), *collapsed.linear.coefficient_names]
    found = {x.name: x for x in (*fgraph.inputs, *ancestors(parents))}
    return {name: found[name] for name in names if name in found}


def find_terms(outputs: list[Any], blockers: Any = None) -> list[Any]:
    """The kernel terms that these variables are computed from."""
    variables = ancestors(outputs, blockers)
    return [x for x in variables if x.owner and isinstance(x.owner.op, TermAtRows)]
