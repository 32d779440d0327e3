"""A spike and slab whose inclusion rate γ or slab rate s has a prior of the user's.

The sampler integrates both out. Without conjugacy that is done by the midpoint rule.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bkm.arrays import Array, Values
from bkm.distributions import SpikeAndSlab
from bkm.parameters import Parameter
from bkm.user_prior import UserPrior

CELL_COUNT = 2048
TAIL_PROBABILITY = 1e-10
"""The prior mass beyond each end of a grid."""


class Grid:
    """Equal cells in log x, or in logit x if `is_probability`, and each one's log prior mass."""

    def __init__(self, prior: UserPrior, is_probability: bool) -> None:
        self.invert = special.expit if is_probability else np.exp
        ends = prior.compute_quantile(np.array([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]))
        ends = np.clip(ends, 1e-30, 1 - 1e-15 if is_probability else np.inf)
        lower, upper = (special.logit if is_probability else np.log)(ends)
        self.width = (upper - lower) / CELL_COUNT
        self.centres = lower + self.width * (np.arange(CELL_COUNT) + 0.5)
        self.values = self.invert(self.centres)
        self.log_values = np.log(self.values)
        self.log_complements = special.log_expit(-self.centres) * is_probability
        self.log_masses = prior.compute_log_density(self.log_values) + self.log_complements

    def draw(self, rng: np.random.Generator, log_weights: Array) -> float:
        cell = rng.choice(CELL_COUNT, p=special.softmax(log_weights))
        return float(self.invert(self.centres[cell] + self.width * rng.uniform(-0.5, 0.5)))


@dataclass(frozen=True, eq=False)
class NonconjugateSpikeAndSlab(SpikeAndSlab):
    """`SpikeAndSlab` with these integrals replaced, for g of G groups and k active entries:

    ∫ γ^g (1 − γ)^(G − g) p(γ) dγ     and     ∫ s^(a k) exp(−a s Σ x) p(s) ds.
    """

    inclusion_grid: Grid | None
    rate_grid: Grid | None

    def compute_marginal_log_density(self, x: Array, indices: Any = slice(None)) -> Any:
        density, k = super().compute_marginal_log_density(x, indices), (x > 0).sum(axis=-1)
        if self.inclusion_grid:
            density = density + self._inclusion_corrections[self._count_groups(k)]
        if self.rate_grid:
            shape, rate = self.condition_rate(k, x.sum(axis=-1))
            conjugate = special.gammaln(shape) - shape * np.log(rate)
            density = density + special.logsumexp(self._weigh_rates(x), axis=-1) - conjugate
        return density

    def compute_marginal_gradient(self, x: Array) -> Array:
        if not self.rate_grid:
            return super().compute_marginal_gradient(x)
        mean_rate = special.softmax(self._weigh_rates(x)) @ self.rate_grid.values
        return self.shape * ((x > 0) - mean_rate * x)

    def draw_parents(self, rng: np.random.Generator, value: Array) -> Values:
        drawn = {}
        if self.inclusion_grid:
            log_weights = self._weigh_inclusion_rates(self._count_groups(np.count_nonzero(value)))
            drawn["inclusion_rate"] = self.inclusion_grid.draw(rng, log_weights)
        if self.rate_grid:
            drawn["slab_rate"] = self.rate_grid.draw(rng, self._weigh_rates(value))
        return drawn

    @cached_property
    def _inclusion_corrections(self) -> Array:
        """By g, the log ratio of the first integral to the conjugate one."""
        g, prior = np.arange(self.group_count + 1), self.inclusion_prior
        integrals = [special.logsumexp(self._weigh_inclusion_rates(count)) for count in g]
        return integrals - special.betaln(prior.a + g, prior.b + self.group_count - g)

    def _count_groups(self, active_count: Any) -> Any:
        return np.clip(active_count - self.always.sum(), 0, self.group_count)

    def _weigh_inclusion_rates(self, g: Any) -> Array:
        grid = self.inclusion_grid
        assert grid
        return grid.log_masses + g * grid.log_values + (self.group_count - g) * grid.log_complements

    def _weigh_rates(self, x: Array) -> Array:
        """The log integrand (…, cells) for x (…, k)."""
        grid = self.rate_grid
        assert grid
        count, total = (x > 0).sum(axis=-1)[..., None], x.sum(axis=-1)[..., None]
        return grid.log_masses + self.shape * (count * grid.log_values - total * grid.values)


def integrate_user_priors(
    parameters: list[Parameter], priors: Mapping[str, UserPrior]
) -> list[Parameter]:
    """A `ScalePrior`'s parameters, allowing for those of `priors` that are on collapsed parents."""
    by_name = {x.name: x for x in parameters}
    for child in parameters:
        if not (own := child.select_parents(dict(priors))):
            continue
        if type(slab := child.distribution) is not SpikeAndSlab:
            raise ValueError(f"The priors of {sorted(own)} cannot be replaced under these scales.")
        for name, prior in own.items():
            upper = 1 if name == "inclusion_rate" else np.inf
            if prior.support[0] < 0 or prior.support[1] > upper:
                raise ValueError(f"The prior of {name} has support outside [0, {upper}].")
            by_name[name] = replace(by_name[name], accepts_hyperprior=True)
        grids = {name: Grid(prior, name == "inclusion_rate") for name, prior in own.items()}
        distribution = NonconjugateSpikeAndSlab(
            **{x.name: getattr(slab, x.name) for x in fields(slab)},
            inclusion_grid=grids.get("inclusion_rate"),
            rate_grid=grids.get("slab_rate"),
        )
        by_name[child.name] = replace(child, distribution=distribution)
    return list(by_name.values())
