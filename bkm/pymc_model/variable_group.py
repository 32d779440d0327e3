"""One collapsed model's variables inside a PyMC model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bkm.arrays import Values
from bkm.data import DataError
from bkm.families.base import LATENT
from bkm.hyperpriors import collect_hyperpriors, is_replaceable
from bkm.joint_distribution import JointDistribution
from bkm.kernel_coefficients import draw_kernel_coefficients, find_precisions
from bkm.mcmc.hyperparameters import HyperparameterIndex
from bkm.model import CollapsedModel
from bkm.parameters import Parameter, Role, convert_to_recorded
from bkm.pymc_model.data_nodes import DataNodes
from bkm.pymc_model.internals import CustomSymbolicDistRV
from bkm.pymc_model.ops import DerivedValue, LogMarginalLikelihood
from bkm.pymc_model.simulation import SimulateMarginal, draw_seed
from bkm.pymc_model.variables import declare_custom, declare_parameter
from bkm.user_prior import UserPrior

MAX_ROWS, MAX_VARIABLES = 1_000_000, 100_000
MAX_ROWS_FOR_PYMC_NUTS = 500
"""Past this many rows PyMC's NUTS, with several exact gradients a draw, is far too slow."""


class VariableGroup:
    """Declares a collapsed model's data and parameters in the current model, under a name prefix.

    `variables` maps the engine's names to random variables. Each is tagged with its group,
    which is how `KernelStep` claims it. `derived` holds the nodes of `Derived` quantities.
    `amplitude_median` is a variable of the user's, which scales the amplitudes' priors.
    """

    def __init__(
        self, collapsed: CollapsedModel, prefix: str = "", amplitude_median: Any = None
    ) -> None:
        if pytensor.config.floatX != "float64":
            raise ValueError(
                f"bkm needs double precision, but pytensor.config.floatX is "
                f"{pytensor.config.floatX!r}. Set it to 'float64' before building the model."
            )
        rows, variables = collapsed.data.rows.values.shape
        if rows > MAX_ROWS or variables > MAX_VARIABLES:
            raise DataError(
                f"X is {rows:,} × {variables:,}. bkm takes at most {MAX_ROWS:,} rows and "
                f"{MAX_VARIABLES:,} variables: subsample the rows, or screen the columns."
            )
        _require_hyperpriors_used(collapsed)
        self.collapsed, self.local_prefix, model = collapsed, prefix, pm.modelcontext(None)
        self.prefix = model.name_for(prefix + "_")[:-1]
        self.variables: dict[str, Any] = {}
        self.derived: dict[str, Any] = {}
        self.external_names = _select_external_names(collapsed)
        self.amplitude_median = amplitude_median
        self._declare_coordinates(model)
        self.data = DataNodes(collapsed, self.prefix)
        for parameter in collapsed.parameters.values():
            self._declare_parameter(parameter)
        for parameter in collapsed.parameters.values():
            self._declare_children(parameter)
        nu = pt.as_tensor_variable(collapsed.kernel_term.scales.get_nu(self.variables))
        if "nu" not in self.variables:
            nu = pm.Deterministic(prefix + "nu", nu.copy(), dims=self.get_dims("feature"))
        pm.Deterministic(
            prefix + "included", (nu > 0).astype("int8"), dims=self.get_dims("feature")
        )

    def get_dims(self, *names: str) -> tuple[str, ...] | None:
        """Dimension names with the prefix. "contrast" is dropped unless there are several."""
        has_contrasts = self.collapsed.family.output_count > 1
        return tuple(self.prefix + n for n in names if has_contrasts or n != "contrast") or None

    def register_variable(self, name: str, variable: Any, is_external: bool = False) -> Any:
        self.variables[name] = variable
        if not is_external:
            variable.tag.group = self
            if isinstance(variable.owner.op, CustomSymbolicDistRV):
                # Freezing a model drops tags but keeps this class, which is the variable's own.
                type(variable.owner.op).needs_kernel_step = True
        return variable

    def declare_latent(self) -> Any:
        """Declare `latent`, whose density given the parameters is the marginal likelihood."""
        collapsed, inputs = self.collapsed, self.gaussian_inputs
        simulate = SimulateMarginal(collapsed, ["seed", *inputs])
        log_density, count = LogMarginalLikelihood(collapsed, [LATENT, *inputs]), len(inputs)
        latent = declare_custom(
            self.marginal_label,
            self.local_prefix + LATENT,
            [*inputs.values(), *self.data.fixed.values()],
            lambda *arguments: simulate(draw_seed(), *arguments[:count]),
            lambda value, *arguments: log_density(value, *arguments[:count]),
            self._get_initial_latent(),
            dims=self.get_dims("row", "contrast"),
        )
        return self.register_variable(LATENT, latent)

    @property
    def marginal_label(self) -> str:
        return f"Marginal{type(self.collapsed.specification.prior).__name__}"

    @property
    def gaussian_inputs(self) -> dict[str, Any]:
        """The variables that the marginal likelihood depends on directly."""
        excluded = {LATENT}
        for name, x in self.collapsed.parameters.items():
            if x.role in (Role.LIKELIHOOD, Role.COLLAPSED) or x.coefficients:
                excluded.add(name)
            if x.derived:
                excluded.update(x.derived.prefix + local for local in x.derived.replaced)
        return {n: x for n, x in (self.variables | self.derived).items() if n not in excluded}

    @property
    def likelihood_inputs(self) -> dict[str, Any]:
        """The variables that the density of y given `latent` depends on."""
        own = self.collapsed.family.declare_parameters(self.collapsed.row_count)
        return {name: self.variables[name] for name in (LATENT, *(x.name for x in own))}

    def complete_draw(self, rng: np.random.Generator, values: Values) -> Values:
        """A draw of the sampler, with the variables that only the PyMC model has."""
        return values | draw_kernel_coefficients(rng, self.collapsed, values)

    def compute_deterministics(self, values: Values) -> Values:
        """The group's deterministic variables at the sampler's values, by their full names."""
        parameters = self.collapsed.parameters.values()
        nu = self.collapsed.kernel_term.scales.get_nu(values)
        computed = {"nu": nu, "included": (nu > 0).astype("int8")}
        for derived in (x.derived for x in parameters if x.derived):
            computed[derived.name] = derived.evaluate(convert_to_recorded(parameters, values))
        return {self.prefix + name: value for name, value in computed.items()}

    def _declare_parameter(self, parameter: Parameter) -> None:
        name, declared = parameter.name, self.variables
        is_external = name in self.external_names
        options: dict[str, Any] = {} if is_external else {"default_transform": None}
        if "row" in parameter.dims and not isinstance(parameter.distribution, JointDistribution):
            options["shape"] = parameter.shape  # `pm.set_data` resizes that dimension
        if self.amplitude_median is not None and name in self.collapsed.amplitude_names:
            parameter = replace(parameter, parents={"median": ""})
            declared = {
                "": self.amplitude_median * np.float64(parameter.distribution.typical_value)
            }
        dims = self.get_dims(*parameter.dims)
        variable = declare_parameter(
            self.local_prefix + name, parameter, declared, dims=dims, **options
        )
        self.register_variable(name, variable, is_external)

    def _declare_children(self, parameter: Parameter) -> None:
        """The nodes between this parameter and the marginal likelihood."""
        if derived := parameter.derived:
            dims, lengths = self.get_dims(*derived.dims) or (), pm.modelcontext(None).coords
            compute = DerivedValue(derived, tuple(len(lengths[dim]) for dim in dims))
            value = compute(*(self.variables[derived.prefix + x] for x in derived.parents))
            self.derived[derived.name] = pm.Deterministic(
                self.local_prefix + derived.name, value, dims=dims
            )
        if node := parameter.coefficients:
            precision = self.variables[parameter.name][node.precision_indices]
            coefficients = pm.Normal(
                self.local_prefix + node.name,
                tau=precision[:, None] if self.collapsed.family.output_count > 1 else precision,
                dims=self.get_dims(node.dim, "contrast"),
            )
            self.register_variable(node.name, coefficients)

    def _get_initial_latent(self) -> Any:
        collapsed = self.collapsed
        start = np.broadcast_to(
            collapsed.mean_offset, (collapsed.row_count, collapsed.family.output_count)
        )
        start = collapsed.family.get_initial_latent(collapsed.y, start)
        return start.reshape(collapsed.latent_shape).copy()

    def _declare_coordinates(self, model: pm.Model) -> None:
        collapsed, schema = self.collapsed, self.collapsed.data.schema
        index = collapsed.rows.index
        # netCDF coordinates hold only these. The exact labels are stored in `row_labels`.
        is_storable = (
            index.inferred_type in ("integer", "string")
            and index.is_unique
            and not index.hasnans
            and np.array(index.tolist()).dtype.kind in "iuU"
        )
        coordinates: dict[str, Any] = {
            "feature": schema.variables.names,
            "row": index if is_storable else np.flatnonzero(collapsed.data.observed),
            "covariate": schema.covariates.columns,
            "contrast": range(1, collapsed.family.output_count + 1)
            if collapsed.family.output_count > 1
            else [],
        }
        for term in collapsed.terms:
            coordinates |= term.dimension_labels
        for parameter in collapsed.parameters.values():
            for dim, size in parameter.dims.items():
                coordinates.setdefault(
                    dim, schema.variables.columns if dim == "column" else range(size)
                )
            if node := parameter.coefficients:
                coordinates.setdefault(node.dim, range(len(node.precision_indices)))
        for name, labels in coordinates.items():
            if len(labels):
                model.add_coord(self.prefix + name, pd.Index(labels).tolist())


def _require_hyperpriors_used(collapsed: CollapsedModel) -> None:
    """Refuse a user's prior for a name that is no replaceable scalar of this model."""
    specification = collapsed.specification
    priors = collect_hyperpriors(specification.prior, specification.scales, specification.family)
    replaced = {
        name
        for name, x in collapsed.parameters.items()
        if isinstance(getattr(x.distribution, "continuous", x.distribution), UserPrior)
    }
    if unused := sorted(set(priors) - replaced - {"amplitude"}):
        available = [name for name, x in collapsed.parameters.items() if is_replaceable(x)]
        raise ValueError(
            f"A prior was given for {unused}, but the scalar parameters of this model are "
            f"{available}. Give the prior of a family's parameter to the family."
        )


def _select_external_names(collapsed: CollapsedModel) -> list[str]:
    """The hyperparameters that PyMC's NUTS updates too: all differentiable ones, or none.

    That is worth it for a vector that is never switched off, under a Gaussian likelihood.
    """
    index = HyperparameterIndex(collapsed.parameters.values())
    is_smooth = [
        n in collapsed.gradient_names and x.always.all() for n, (_, x) in index.vectors.items()
    ]
    is_cheap = collapsed.row_count <= MAX_ROWS_FOR_PYMC_NUTS
    is_marginal = not (collapsed.has_latent or collapsed.has_atoms or index.group_count)
    is_marginal &= not find_precisions(collapsed)
    return (
        collapsed.gradient_names
        if is_smooth and all(is_smooth) and is_cheap and is_marginal
        else []
    )


def is_bkm_variable(variable: Any) -> bool:
    return hasattr(variable.tag, "group")
