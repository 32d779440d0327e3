"""Replacing the prior of a scalar parameter by a distribution of the user's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

from bkm.distributions import Distribution, PointMassMixture
from bkm.parameters import Parameter, Role
from bkm.spec import Spec
from bkm.user_prior import UserPrior, is_pymc_distribution, read_user_prior


@dataclass(frozen=True)
class HyperpriorSpec(Spec):
    """A specification whose parameters' priors can be PyMC distributions.

    `hyperpriors` maps a parameter's name to its distribution. `prior_fields` maps a field to the
    parameter whose prior it sets: a distribution in that field is moved to `hyperpriors`.
    """

    hyperpriors: Mapping[str, Any] | None = field(default=None, kw_only=True, hash=False)

    prior_fields: ClassVar[Mapping[str, str]] = {}

    def __post_init__(self) -> None:
        owner, given = type(self).__name__, self.hyperpriors or {}
        if not isinstance(given, Mapping):
            raise ValueError(f"{owner}: hyperpriors must be a dict by name, not {given!r}.")
        priors = {n: read_user_prior(x, f"{owner}: hyperpriors[{n!r}]") for n, x in given.items()}
        names = {
            field_name: name
            for base in type(self).__mro__
            for field_name, name in vars(base).get("prior_fields", {}).items()
        }
        for entry in fields(self):
            if entry.name in names and is_pymc_distribution(value := getattr(self, entry.name)):
                if (name := names[entry.name]) in priors:
                    raise ValueError(f"{owner}: the prior of {name!r} is given twice.")
                priors[name] = read_user_prior(value, f"{owner}: {entry.name}")
                object.__setattr__(self, entry.name, entry.default)
        object.__setattr__(self, "hyperpriors", priors or None)


def collect_hyperpriors(*components: Any) -> dict[str, UserPrior]:
    """The `hyperpriors` of all these specifications, by parameter name."""
    priors: dict[str, UserPrior] = {}
    for component in components:
        own = getattr(component, "hyperpriors", None) or {}
        if repeated := sorted(own.keys() & priors.keys()):
            raise ValueError(f"The priors of {repeated} are given twice.")
        priors |= own
    return priors


def replace_priors(
    parameters: Iterable[Parameter], *components: Any, amplitude_names: Sequence[str] = ()
) -> list[Parameter]:
    """The parameters under the `hyperpriors` of `components`. Other names in those are ignored.

    "amplitude" stands for each of `amplitude_names`, the parts of a sum of kernels.
    """
    priors = collect_hyperpriors(*components)
    if "amplitude" in priors:
        priors = dict.fromkeys(amplitude_names, priors["amplitude"]) | priors
    return [
        replace(x, distribution=_substitute_prior(x, priors[x.name]))
        if x.name in priors and is_replaceable(x)
        else x
        for x in parameters
    ]


def is_replaceable(parameter: Parameter) -> bool:
    """Whether it is a scalar whose updates read its prior from its declaration."""
    is_general = parameter.role in (Role.HYPERPARAMETER, Role.LIKELIHOOD)
    return not parameter.dims and (is_general or parameter.accepts_hyperprior)


def _substitute_prior(parameter: Parameter, prior: UserPrior) -> Distribution:
    """A point mass at 0 is kept, since it switches a component off."""
    default = parameter.distribution
    if default.is_positive and prior.support[0] < 0:
        raise ValueError(
            f"{parameter.name} is positive, but its prior {prior.name} has support below 0. Use a "
            "positive distribution, or pm.Truncated.dist(..., lower=0)."
        )
    prior = replace(prior, is_positive=default.is_positive)
    return replace(default, continuous=prior) if isinstance(default, PointMassMixture) else prior
