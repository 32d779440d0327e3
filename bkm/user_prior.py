"""A user's PyMC distribution as a prior that the sampler can evaluate and a fit can store.

Only the distribution's name and numeric arguments are kept, so loading one runs no code.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import stats

from bkm.distributions import Distribution
from bkm.spec import Spec

SCIPY_EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "Beta": stats.beta,
    "Cauchy": stats.cauchy,
    "Exponential": lambda scale: stats.expon(0, scale),
    "Gamma": lambda shape, scale: stats.gamma(shape, 0, scale),
    "HalfCauchy": lambda scale: stats.halfcauchy(0, scale),
    "HalfNormal": stats.halfnorm,
    "HalfStudentT": lambda df, scale: stats.t(df, 0, scale),
    "InverseGamma": lambda shape, scale: stats.invgamma(shape, 0, scale),
    "Laplace": stats.laplace,
    "LogNormal": lambda mean, sd: stats.lognorm(sd, 0, math.exp(mean)),
    "Logistic": stats.logistic,
    "Normal": stats.norm,
    "Pareto": lambda shape, minimum: stats.pareto(shape, 0, minimum),
    "StudentT": stats.t,
    "Triangular": lambda low, mode, high: stats.triang(
        (mode - low) / (high - low), low, high - low
    ),
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "Wald": lambda mean, shape, shift: stats.invgauss(mean / shape, shift, shape),
    "Weibull": lambda shape, scale: stats.weibull_min(shape, 0, scale),
}
"""By PyMC's class name. The arguments are those of its random variable's Op, in that order."""

OP_NAMES = {name.lower(): name for name in SCIPY_EQUIVALENTS} | {
    "invgamma": "InverseGamma",
    "t": "StudentT",
    "truncated_normal": "Normal",
}
DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True)
class UserPrior(Spec, Distribution):
    """The PyMC distribution `name` with these `arguments`, truncated to [`lower`, `upper`].

    The density is normalised. It is that of log x if the parameter `is_positive`.
    """

    name: str
    arguments: tuple[float, ...]
    lower: float | None = None
    upper: float | None = None
    is_positive: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", tuple(self.arguments))
        with np.errstate(all="ignore"):
            if not np.isfinite(self.typical_value) or not self._probabilities[1] > 0:
                raise ValueError(f"{self} is not a valid distribution.")

    @cached_property
    def support(self) -> tuple[float, float]:
        lower, upper = self._untruncated.support()
        lower = max(lower, 0.0) if self.name == "HalfStudentT" else lower
        lower = lower if self.lower is None else max(lower, self.lower)
        return float(lower), float(upper if self.upper is None else min(upper, self.upper))

    @cached_property
    def typical_value(self) -> float:  # type: ignore[override]
        return float(self.compute_quantile(0.5))

    def compute_quantile(self, probability: Any) -> Any:
        below, mass = self._probabilities
        return self._untruncated.ppf(below + mass * probability)

    def compute_log_density(self, t: Any) -> Any:
        return self._evaluate(t) if np.ndim(t) else _evaluate_cached(self, float(t))

    def _evaluate(self, t: Any) -> Any:
        x, (lower, upper) = np.exp(t) if self.is_positive else t, self.support
        density = self._untruncated.logpdf(x) + t * self.is_positive
        is_inside = (lower <= x) & (x <= upper)
        return np.where(is_inside, density - math.log(self._probabilities[1]), -np.inf)[()]

    def compute_gradient(self, t: Any) -> Any:
        """A central difference, and 0 at a bound. NUTS is exact under any such function of t."""
        after, before = self.compute_log_density(
            np.array([t + DIFFERENCE_STEP, t - DIFFERENCE_STEP])
        )
        with np.errstate(invalid="ignore"):
            return np.nan_to_num((after - before) / (2 * DIFFERENCE_STEP), posinf=0, neginf=0)

    def draw(self, rng: np.random.Generator, shape: Any = None) -> Any:
        return self.compute_quantile(rng.random(shape))

    def clip_initial_value(self, value: Any) -> Any:
        return np.clip(value, *self.compute_quantile(np.array([0.02, 0.98])))

    @cached_property
    def _untruncated(self) -> Any:
        return SCIPY_EQUIVALENTS[self.name](*self.arguments)

    @cached_property
    def _probabilities(self) -> tuple[float, float]:
        """The untruncated distribution's mass below the support, and within it."""
        below, through = self._untruncated.cdf(self.support)
        return float(below), float(through - below)


# SciPy takes 0.1 ms a call, and most proposals leave most hyperparameters unchanged.
_evaluate_cached = lru_cache(maxsize=256)(UserPrior._evaluate)


def is_pymc_distribution(value: Any) -> bool:
    """Whether it is the result of a PyTensor Op, as `pm.Gamma.dist(2, 1)` is."""
    return hasattr(getattr(value, "owner", None), "op")


def read_user_prior(value: Any, label: str) -> UserPrior:
    """Convert a scalar PyMC distribution with constant arguments. `label` is for messages."""
    if isinstance(value, UserPrior):
        return value
    if not is_pymc_distribution(value):
        raise ValueError(f"{label} must be a distribution such as pm.HalfNormal.dist(1).")
    if value.name is not None:
        raise ValueError(
            f"{label} is the model variable {value.name!r}. Pass an unnamed distribution, such "
            "as pm.HalfNormal.dist(1)."
        )
    op = getattr(value.owner.op, "base_rv_op", value.owner.op)
    if (name := OP_NAMES.get(getattr(op, "name", ""))) is None:
        raise ValueError(
            f"{label} must be one of PyMC's {', '.join(SCIPY_EQUIVALENTS)}, truncated or not; "
            f"it is {type(op).__name__}."
        )
    if value.ndim:
        raise ValueError(f"{label} must be a scalar distribution, but has {value.ndim} dimensions.")
    # The first two inputs are the generator and the size.
    arguments = [_evaluate_constant(x, label) for x in value.owner.inputs[2:]]
    if op is value.owner.op and op.name != "truncated_normal":
        return UserPrior(name, tuple(arguments))
    bounds = [x if math.isfinite(x) else None for x in arguments[-2:]]
    return UserPrior(name, tuple(arguments[:-2]), bounds[0], bounds[1])


def _evaluate_constant(variable: Any, label: str) -> float:
    pending = [variable]
    while pending:
        ancestor = pending.pop()
        if ancestor.owner:
            pending += ancestor.owner.inputs
        elif not hasattr(ancestor, "data"):
            raise ValueError(f"The arguments of {label} must be numbers, not random or pm.Data.")
    return float(variable.eval(mode="FAST_COMPILE") if variable.owner else variable.data)
