"""How a component declares its unknowns, and the transitions that only it can make."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from bkm.arrays import Array, Values
from bkm.distributions import Categorical, Distribution


class Role(Enum):
    """What updates a parameter."""

    HYPERPARAMETER = auto()
    """Positive, or 0 when inactive. The general transitions update its logarithm."""
    AUXILIARY = auto()
    """The component's own updates do, or NUTS if the component lists it as a coordinate."""
    LIKELIHOOD = auto()
    """Its family does. It enters a non-Gaussian likelihood, and not the Gaussian model."""
    COLLAPSED = auto()
    """None does. It is integrated out, and drawn from its conditional for each recorded draw."""


@dataclass(frozen=True)
class Derived:
    """A named function of some parameters, through which alone the `replaced` ones act.

    It is a deterministic node of the PyMC model. `compute` takes the recorded values of `parents`.
    `invert` returns sampled values of `replaced` that give the same result. Both see names
    without `prefix`.
    """

    name: str
    dims: tuple[str, ...]
    parents: tuple[str, ...]
    replaced: tuple[str, ...]
    compute: Callable[[Values], Array]
    invert: Callable[[Array], Values]
    prefix: str = ""

    def add_prefix(self, prefix: str) -> Derived:
        dims = tuple(prefix + dim for dim in self.dims)
        return replace(self, name=prefix + self.name, dims=dims, prefix=prefix + self.prefix)

    def evaluate(self, recorded: Values) -> Array:
        return self.compute({name: recorded[self.prefix + name] for name in self.parents})


@dataclass(frozen=True)
class Coefficients:
    """The node of a covariance's normal coefficients, along `dim`.

    Entry j has entry `precision_indices`[j] of its parameter as its precision.
    """

    name: str
    dim: str
    precision_indices: list[int]

    def add_prefix(self, prefix: str) -> Coefficients:
        return replace(self, name=prefix + self.name, dim=prefix + self.dim)


@dataclass(frozen=True)
class Parameter:
    """A named unknown.

    `dims` maps each dimension's name to its length. `parents` maps an argument of the distribution
    to the parameter that supplies it. Convergence is judged on every parameter that `is_monitored`.

    It has `coefficients` if its entries are their precisions. It `accepts_hyperprior` if its own
    updates allow for a user's prior. It `splits` an amplitude if it is the ratio of two parts of
    that variance.
    """

    name: str
    distribution: Distribution
    dims: dict[str, int] = field(default_factory=dict)
    role: Role = Role.HYPERPARAMETER
    is_monitored: bool = True
    parents: dict[str, str] = field(default_factory=dict)
    derived: Derived | None = None
    coefficients: Coefficients | None = None
    accepts_hyperprior: bool = False
    splits: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dims.values())

    @property
    def item_size(self) -> int:
        """Bytes per stored entry. A category for each row and draw adds up, so it takes one."""
        return 1 if isinstance(self.distribution, Categorical) and "row" in self.dims else 8

    def add_prefix(self, prefix: str) -> Parameter:
        return replace(
            self,
            name=prefix + self.name,
            dims={prefix + dim: size for dim, size in self.dims.items()},
            parents={argument: prefix + name for argument, name in self.parents.items()},
            derived=self.derived.add_prefix(prefix) if self.derived else None,
            coefficients=self.coefficients.add_prefix(prefix) if self.coefficients else None,
            splits=self.splits and prefix + self.splits,
        )

    def select_parents(self, values: Values) -> Values:
        """Its parents' entries in `values`, by the distribution's argument names."""
        return {argument: values[name] for argument, name in self.parents.items() if name in values}


def declare_auxiliary(name: str, distribution: Distribution, **dims: int) -> Parameter:
    """An auxiliary parameter, which is not identifiable and so is not monitored."""
    return Parameter(name, distribution, dims, Role.AUXILIARY, is_monitored=False)


def convert_to_recorded(parameters: Iterable[Parameter], values: Values) -> Values:
    """The sampler's values as the PyMC model and the posterior hold them."""
    return values | {
        x.name: x.distribution.convert_to_recorded(values[x.name], x.select_parents(values))
        for x in parameters
        if x.name in values
    }


def convert_to_sampled(parameters: Iterable[Parameter], values: Values) -> Values:
    """Invert `convert_to_recorded`."""
    return values | {
        x.name: x.distribution.convert_to_sampled(values[x.name], x.select_parents(values))
        for x in parameters
        if x.name in values
    }


def get_node_names(parameters: Iterable[Parameter]) -> list[str]:
    """The names of these parameters, and of the derived and coefficient nodes that they add."""
    return [node.name for x in parameters for node in (x, x.derived, x.coefficients) if node]


type Proposal = tuple[Values, float]
"""The changed values, and the log Hastings ratio times the prior ratio of any auxiliary ones."""


class UpdateKind(Enum):
    """How an `Update` is accepted, and what warm-up scales its rate by."""

    GIBBS = auto()
    """A draw from a conditional, which is always accepted. Its rate is fixed."""
    CONTINUOUS = auto()
    """A Metropolis–Hastings proposal, scaled by the continuous hyperparameters' mixing time."""
    INDEPENDENT = auto()
    """The same, from the prior, and scaled by its acceptance rate too."""
    DISCRETE = auto()
    """The same, scaled by the mixing time of the active set and by its acceptance rate."""


@dataclass(frozen=True)
class Update[Context]:
    """A component's own transition, attempted about `rate` times per draw.

    `propose` returns None if it has nothing to propose. A Gibbs draw assumes Gaussian observations;
    `propose_marginally` is a Metropolis–Hastings proposal for a chain that has none.
    """

    name: str
    propose: Callable[[np.random.Generator, Values, Context], Proposal | None]
    kind: UpdateKind = UpdateKind.CONTINUOUS
    rate: float = 1.0
    propose_marginally: Callable[[np.random.Generator, Values, Context], Proposal] | None = None
