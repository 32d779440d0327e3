"""Prior distributions, declared once for both the sampler and the PyMC model.

Transitions work on an unconstrained coordinate t: the value itself, or its logarithm if it is
positive. `compute_log_density` and `compute_gradient` refer to t, up to a constant.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from bkm.arrays import Array

LARGEST_BELOW_ONE = math.nextafter(1, 0)


class Distribution:
    """Base of all prior distributions."""

    is_positive = True

    @property
    def typical_value(self) -> float:
        """A value that chains may start near."""
        return 1.0

    @property
    def selection_groups(self) -> Array:
        """For each entry, the number of the group that sets it to exactly 0, or −1 if none does."""
        return np.array([-1])

    def compute_log_density(self, t: Any) -> Any:
        raise NotImplementedError

    def compute_gradient(self, t: Any) -> Any:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, shape: Any = None) -> Any:
        raise NotImplementedError

    def draw_parents(self, rng: np.random.Generator, value: Any) -> dict[str, Any]:
        """Given its value, draws of the collapsed parents that its component cannot draw."""
        return {}

    def clip_initial_value(self, value: Any) -> Any:
        """`value`, or a nearby one if a chain cannot start there."""
        return value

    def convert_to_recorded(self, value: Any, parents: dict[str, Any]) -> Any:
        """The value in the PyMC model and the posterior, if the sampler's is non-centred."""
        return value

    def convert_to_sampled(self, value: Any, parents: dict[str, Any]) -> Any:
        """Invert `convert_to_recorded`. Both allow leading dimensions over draws."""
        return value


@dataclass(frozen=True)
class Gamma(Distribution):
    shape: float
    rate: float

    @property
    def typical_value(self) -> float:
        return self.shape / self.rate

    def compute_log_density(self, t: Any) -> Any:
        return self.shape * t - self.rate * np.exp(t)

    def compute_gradient(self, t: Any) -> Any:
        return self.shape - self.rate * np.exp(t)

    def draw(self, rng: np.random.Generator, shape: Any = None) -> Any:
        return rng.gamma(self.shape, 1 / self.rate, shape)


@dataclass(frozen=True)
class Stick(Gamma):
    """A vector of Beta(1, α) variables v, sampled as e = −α log(1 − v) ~ Exp(1).

    That form lets α move freely. α is the parent "concentration", or else this field.
    """

    shape: float = 1.0
    rate: float = 1.0
    concentration: float | None = None

    def convert_to_recorded(self, value: Any, parents: dict[str, Any]) -> Any:
        return np.minimum(-np.expm1(-value / self._get_concentration(parents)), LARGEST_BELOW_ONE)

    def convert_to_sampled(self, value: Any, parents: dict[str, Any]) -> Any:
        return -self._get_concentration(parents) * np.log1p(-np.minimum(value, LARGEST_BELOW_ONE))

    def _get_concentration(self, parents: dict[str, Any]) -> Array:
        return np.asarray(parents.get("concentration", self.concentration))[..., None]


@dataclass(frozen=True)
class HalfNormal(Distribution):
    scale: float

    @property
    def typical_value(self) -> float:
        return 0.5 * self.scale

    def compute_log_density(self, t: Any) -> Any:
        return t - 0.5 * np.exp(2 * t) / self.scale**2

    def compute_gradient(self, t: Any) -> Any:
        return 1 - np.exp(2 * t) / self.scale**2

    def draw(self, rng: np.random.Generator, shape: Any = None) -> Any:
        return np.abs(rng.normal(0, self.scale, shape))


@dataclass(frozen=True)
class LogLogistic(Distribution):
    """log x is logistic about log(median). With spread ½, x² / (x² + median²) is uniform."""

    median: float
    spread: float

    @property
    def typical_value(self) -> float:
        return self.median

    def compute_log_density(self, t: Any) -> Any:
        return compute_logistic_log_density(t, math.log(self.median), self.spread)

    def compute_gradient(self, t: Any) -> Any:
        return -np.tanh((t - np.log(self.median)) / (2 * self.spread)) / self.spread

    def draw(self, rng: np.random.Generator, shape: Any = None) -> Any:
        return self.median * np.exp(rng.logistic(0, self.spread, shape))


@dataclass(frozen=True)
class Gaussian(Distribution):
    """N(0, sd²)."""

    sd: float = 1.0

    is_positive = False

    def compute_log_density(self, t: Any) -> Any:
        return -0.5 * (t / self.sd) ** 2

    def compute_gradient(self, t: Any) -> Any:
        return -t / self.sd**2

    def draw(self, rng: np.random.Generator, shape: Any = None) -> Any:
        return self.sd * rng.standard_normal(shape)


@dataclass(frozen=True)
class Beta(Distribution):
    a: float
    b: float

    def draw(self, rng: np.random.Generator, shape: Any = None) -> Any:
        return rng.beta(self.a, self.b, shape)


@dataclass(frozen=True, eq=False)
class Categorical(Distribution):
    """0, 1, 2, … with the given probabilities."""

    probabilities: Array

    def draw(self, rng: np.random.Generator, shape: Any = None) -> Any:
        return rng.choice(len(self.probabilities), shape, p=self.probabilities)


@dataclass(frozen=True)
class PointMassMixture(Distribution):
    """Exactly 0 with probability ½, and otherwise from the normalised `continuous`."""

    continuous: Distribution

    @property
    def typical_value(self) -> float:
        return self.continuous.typical_value

    @property
    def selection_groups(self) -> Array:
        return np.array([0])

    def compute_log_density(self, t: Any) -> Any:
        return self.continuous.compute_log_density(t)

    def compute_gradient(self, t: Any) -> Any:
        return self.continuous.compute_gradient(t)

    def draw(self, rng: np.random.Generator, shape: Any = None) -> Any:
        return self.continuous.draw(rng, shape) * (rng.random(shape) < 0.5)

    def clip_initial_value(self, value: Any) -> Any:
        return self.continuous.clip_initial_value(value) if np.all(value) else value


@dataclass(frozen=True, eq=False)
class SpikeAndSlab(Distribution):
    """x_k ~ Gamma(a, rate a·s) where entry k is active, and exactly 0 elsewhere; a is `shape`.

    `groups` (p,) numbers each entry's group. A group is active with probability γ, through one
    member. Entries marked `always` are active, and the rest of group −1 never are.

    With γ ~ `inclusion_prior` = Beta(α, β) and s ~ `rate_prior` = Gamma(b, rate r) integrated out,
    k active entries in g of G groups have a density in log x that is proportional to

        B(α + g, β + G − g) / Π |group| · Π (a x)^a / Γ(a) · Γ(a k + b) / (r + a Σ x)^(a k + b)
    """

    shape: float
    rate_prior: Gamma
    inclusion_prior: Beta
    groups: Array
    always: Array

    @property
    def selection_groups(self) -> Array:
        return self.groups

    @cached_property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def compute_marginal_log_density(self, x: Array, indices: Any = slice(None)) -> Any:
        """The density above, (…), where x (…, k) holds the entries `indices` and others are 0."""
        a, is_active = self.shape, x > 0
        k = is_active.sum(axis=-1)
        by_entry = a * np.log(a * x + ~is_active) - is_active * self._log_group_sizes[indices]
        shape, rate = self.condition_rate(k, x.sum(axis=-1))
        return self._log_size_terms[k] + by_entry.sum(axis=-1) - shape * np.log(rate)

    def condition_rate(self, active_count: Any, total: Any) -> tuple[Any, Any]:
        """The shape and rate of the gamma conditional of s, given k and Σ x."""
        prior = self.rate_prior
        return prior.shape + self.shape * active_count, prior.rate + self.shape * total

    def compute_marginal_gradient(self, x: Array) -> Array:
        """Its gradient in log x, (p,)."""
        shape, rate = self.condition_rate(np.count_nonzero(x), x.sum())
        return self.shape * ((x > 0) - shape / rate * x)

    def compute_typical_addition(self, active: list[float]) -> float:
        """About the median of one more entry, given the values of the active ones."""
        shape, rate = self.condition_rate(len(active), sum(active))
        return 0.8 * rate / shape

    @cached_property
    def _log_group_sizes(self) -> Array:
        return np.log(np.bincount(self.groups + 1)[self.groups + 1]) * (self.groups >= 0)

    @cached_property
    def _log_size_terms(self) -> Array:
        a, k, prior = self.shape, np.arange(len(self.groups) + 1), self.inclusion_prior
        g = np.clip(k - self.always.sum(), 0, self.group_count)
        by_group = gammaln(prior.a + g) + gammaln(prior.b + self.group_count - g)
        return by_group - k * gammaln(a) + gammaln(a * k + self.rate_prior.shape)


def compute_logistic_log_density(t: Any, centre: Any, spread: Any) -> Any:
    """The normalised log density of the logistic distribution."""
    distance = abs(t - centre) / spread
    functions: Any = math if isinstance(distance, float) else np  # ten times faster on a scalar
    return -distance - functions.log((1 + functions.exp(-distance)) ** 2 * spread)
