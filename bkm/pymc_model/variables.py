"""Prior distributions as PyMC random variables."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bkm import distributions
from bkm.joint_distribution import JointDistribution
from bkm.parameters import Parameter
from bkm.pymc_model.joint_graphs import build_joint_graphs
from bkm.user_prior import UserPrior

LOG_TRANSFORM = pm.distributions.transforms.log
PYMC_KEYWORDS = {
    **dict.fromkeys(("Beta", "Cauchy", "Gamma", "InverseGamma", "Weibull"), ("alpha", "beta")),
    **dict.fromkeys(("LogNormal", "Normal"), ("mu", "sigma")),
    "Exponential": ("scale",),
    "HalfCauchy": ("beta",),
    "HalfNormal": ("", "sigma"),
    "HalfStudentT": ("nu", "sigma"),
    "Laplace": ("mu", "b"),
    "Logistic": ("mu", "s"),
    "Pareto": ("alpha", "m"),
    "StudentT": ("nu", "mu", "sigma"),
    "Triangular": ("lower", "c", "upper"),
    "Uniform": ("lower", "upper"),
    "Wald": ("mu", "lam", "alpha"),
}
"""The keyword for each of a `UserPrior`'s arguments, or "" if PyMC's class takes none."""


def declare_parameter(
    name: str, parameter: Parameter, declared: dict[str, Any], **options: Any
) -> Any:
    """Add the parameter to the current model. `declared` holds its parents."""
    prior = parameter.distribution
    parents = {argument: declared[parent] for argument, parent in parameter.parents.items()}
    match prior:
        case UserPrior():
            distribution, arguments = _translate_user_prior(prior)
            transform = {"default_transform": LOG_TRANSFORM if prior.is_positive else None}
            return distribution(name, **arguments, **transform | options)
        case distributions.Stick():
            return pm.Beta(name, 1, parents.get("concentration", prior.concentration), **options)
        case distributions.Gamma(shape=1):
            return pm.Exponential(name, prior.rate, **options)
        case JointDistribution():
            graphs = build_joint_graphs(prior, parents)
            return declare_custom(type(prior).__name__, name, *graphs, **options)
        case distributions.Gamma():
            return pm.Gamma(name, prior.shape, prior.rate, **options)
        case distributions.HalfNormal():
            return pm.HalfNormal(name, prior.scale, **options)
        case distributions.Gaussian():
            return pm.Normal(name, 0, prior.sd, **options)
        case distributions.Beta():
            return pm.Beta(name, prior.a, prior.b, **options)
        case distributions.Categorical():
            dtype = f"int{8 * parameter.item_size}"
            return pm.Categorical(name, prior.probabilities, dtype=dtype, **options)
        case distributions.LogLogistic():
            median = parents.get("median", np.float64(prior.median))
            return _declare_positive(name, prior, [median, np.float64(prior.spread)], options)
        case distributions.PointMassMixture(continuous=distributions.LogLogistic() as slab):
            inputs = [parents.get("median", np.float64(slab.median)), np.float64(slab.spread)]
            return _declare_positive(name, slab, inputs, options, has_point_mass=True)
        case distributions.PointMassMixture(continuous=UserPrior() as own):
            inputs = list(map(np.float64, own.arguments))
            return _declare_positive(name, own, inputs, options, has_point_mass=True)
        case distributions.SpikeAndSlab() if prior.always.all():
            return pm.Gamma(name, prior.shape, prior.shape * parents["slab_rate"], **options)
        case distributions.SpikeAndSlab():
            return _declare_spike_and_slab(name, prior, parents, options)
    raise TypeError(f"No PyMC distribution for {prior!r}.")


def declare_custom(
    label: str,
    name: str,
    inputs: list[Any],
    build_draw: Callable[..., Any],
    build_log_density: Callable[..., Any],
    start: Any,
    **options: Any,
) -> Any:
    """A variable with the graphs build_draw(*inputs) and build_log_density(value, *inputs)."""
    inputs = [pt.as_tensor_variable(value) for value in inputs]
    cores = [
        ",".join(f"d{i}_{axis}" for axis in range(x.ndim)) for i, x in enumerate([*inputs, start])
    ]
    return pm.CustomDist(
        name,
        *inputs,
        # The last argument is `size`, which is fixed here.
        dist=lambda *arguments: build_draw(*arguments[:-1]),
        logp=build_log_density,
        support_point=lambda *_: pt.as_tensor_variable(start),
        signature=",".join(f"({core})" for core in cores[:-1]) + f"->({cores[-1]})",
        class_name=label,
        **options,
    )


def _translate_user_prior(prior: UserPrior) -> tuple[Any, dict[str, Any]]:
    """PyMC's class, and its keyword arguments."""
    arguments = dict(zip(PYMC_KEYWORDS[prior.name], prior.arguments, strict=True))
    arguments.pop("", None)
    if prior.name == "Gamma":
        arguments["beta"] = 1 / arguments["beta"]
    if prior.lower is None and prior.upper is None:
        return getattr(pm, prior.name), arguments
    untruncated = getattr(pm, prior.name).dist(**arguments)
    return pm.Truncated, {"dist": untruncated, "lower": prior.lower, "upper": prior.upper}


def _declare_positive(
    name: str,
    prior: distributions.LogLogistic | UserPrior,
    inputs: list[Any],
    options: dict[str, Any],
    has_point_mass: bool = False,
) -> Any:
    """A positive scalar, which with `has_point_mass` is exactly 0 with probability ½."""
    zero_probability = 0.5 * has_point_mass

    def build_continuous(*arguments: Any) -> Any:
        if isinstance(prior, UserPrior):
            distribution, keywords = _translate_user_prior(prior)
            return distribution.dist(**keywords)
        return pt.exp(pm.Logistic.dist(pt.log(arguments[0]), arguments[1]))

    def build_draw(*arguments: Any) -> Any:
        return build_continuous(*arguments) * pm.Bernoulli.dist(1 - zero_probability)

    def build_log_density(value: Any, *arguments: Any) -> Any:
        if isinstance(prior, UserPrior):
            slab = pm.logp(build_continuous(), value)
        else:
            logistic = pm.Logistic.dist(pt.log(arguments[0]), arguments[1])
            slab = pm.logp(logistic, pt.log(value)) - pt.log(value)
        spike = pt.switch(pt.eq(value, 0), np.log(0.5) if has_point_mass else -np.inf, -np.inf)
        return pt.switch(value > 0, slab + np.log1p(-zero_probability), spike)

    label = "ZeroOr" * has_point_mass + getattr(prior, "name", "LogLogistic")
    start, options = (
        np.array(prior.typical_value, float),
        {"default_transform": LOG_TRANSFORM} | options,
    )
    return declare_custom(label, name, inputs, build_draw, build_log_density, start, **options)


def _declare_spike_and_slab(
    name: str, prior: distributions.SpikeAndSlab, parents: dict[str, Any], options: dict[str, Any]
) -> Any:
    """The density is with respect to a point mass at 0 plus length, in each coordinate."""
    selectable = np.flatnonzero(prior.groups >= 0)
    groups = prior.groups[selectable]
    sizes = np.bincount(groups)
    order = np.argsort(groups, kind="stable")
    index_in_group = np.empty_like(groups)
    index_in_group[order] = np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups[order]]

    def build_draw(inclusion: Any, rate: Any) -> Any:
        chosen = pm.Bernoulli.dist(inclusion, shape=len(sizes))[groups]
        member = pt.floor(pm.Uniform.dist(shape=len(sizes)) * sizes)[groups]
        is_active = pt.as_tensor(prior.always * 1.0)[selectable].set(
            chosen * pt.eq(member, index_in_group)
        )
        return is_active * pm.Gamma.dist(prior.shape, prior.shape * rate, shape=len(prior.groups))

    def build_log_density(nu: Any, inclusion: Any, rate: Any) -> Any:
        is_active = pt.neq(nu, 0)
        slab = pm.logp(pm.Gamma.dist(prior.shape, prior.shape * rate), pt.switch(is_active, nu, 1))
        members = pt.zeros(len(sizes))[groups].inc(is_active[selectable])
        chosen = pt.switch(members > 0, pt.log(inclusion / sizes), pt.log1p(-inclusion))
        allowed = pt.all(members <= 1) & pt.all(
            pt.eq(is_active, prior.always) | (prior.groups >= 0)
        )
        return pt.switch(allowed, pt.switch(is_active, slab, 0).sum() + chosen.sum(), -np.inf)

    start = 0.05 * prior.always
    start[selectable[:1]] = 0.05
    inputs = [parents.get("inclusion_rate", np.float64(0.5)), parents["slab_rate"]]
    return declare_custom(
        "SpikeSlab", name, inputs, build_draw, build_log_density, start, **options
    )
