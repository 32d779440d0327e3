"""Ordered classes. y holds each label's position in their order."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from bkm.arrays import Array, Values
from bkm.data import Data
from bkm.distributions import Gamma
from bkm.families.base import UpdateContext
from bkm.families.classes import ThresholdFamily
from bkm.parameters import Parameter, Role

GAP = "cutpoint_gap"
GAP_PRIOR = Gamma(1.0, 0.4)
STEP_COUNT = 3
"""Random-walk steps on each gap in one update."""


@dataclass(frozen=True)
class OrderedProbit(ThresholdFamily):
    """Three or more ordered classes: P(y ≤ class k) = Φ(c_k − η), the cumulative probit.

    The cutpoints c_0 < c_1 < … differ by `cutpoint_gap`, each exponential with mean 2.5.

    Parameters
    ----------
    classes
        The number of classes, which `classification` sets.
    reference
        The index of the cutpoint that is 0. By default it is the one that divides the rows most
        evenly, so that a rare class does not slow the intercept's mixing.
    """

    classes: int = 3
    reference: int | None = None

    lists_classes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference is not None and not (
            isinstance(self.reference, int) and self.reference >= 0
        ):
            raise ValueError(f"OrderedProbit: reference must be an index, not {self.reference!r}.")

    def bind(self, data: Data) -> Self:
        if self.reference is None:
            shares = self._compute_cumulative_shares(data.y[data.observed])
            return replace(self, reference=int(np.abs(shares - 0.5).argmin())).bind(data)
        if self.reference > self.classes - 2:
            raise ValueError(
                f"OrderedProbit: reference is {self.reference}, but {self.classes} classes have "
                f"only the cutpoints 0 to {self.classes - 2}."
            )
        return super().bind(data)

    def declare_parameters(self, row_count: int) -> list[Parameter]:
        return [Parameter(GAP, GAP_PRIOR, {"inner_class": self.classes - 2}, Role.LIKELIHOOD)]

    def adjust_initial_values(self, y: Array, values: Values) -> Values:
        return {GAP: np.diff(ndtri(self._compute_cumulative_shares(y)))}

    def get_initial_latent(self, y: Array, eta: Array) -> Array:
        gap = GAP_PRIOR.typical_value
        return gap * (y[:, None] - (self.reference or 0) - 0.5)

    def compute_cutpoints(self, values: Values) -> Array:
        """c (…, classes − 1), from gaps (…, classes − 2)."""
        cutpoints = np.cumulative_sum(values[GAP], axis=-1, include_initial=True)
        return cutpoints - cutpoints[..., self.reference or 0, None]

    def log_likelihood(self, y: Array, eta: Array, values: Values) -> Array:
        lower, upper = self._get_bounds(y, values)
        return _compute_log_mass(lower - eta[..., 0], upper - eta[..., 0])

    def derivatives(self, y: Array, eta: Array, values: Values) -> tuple[Array, Array]:
        """The mean of the truncated noise, and one less its variance."""
        bounds = np.array(self._get_bounds(y, values)) - eta[:, 0]
        densities = np.exp(-0.5 * bounds**2 - _compute_log_mass(*bounds)) / np.sqrt(2 * np.pi)
        moments = np.where(np.isfinite(bounds), bounds, 0) * densities
        gradient = densities[0] - densities[1]
        return gradient[:, None], np.clip(gradient**2 + moments[1] - moments[0], 0, 1)

    def update_parameters(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Values:
        """Random walks on each log gap given η, with the latent noise integrated out.

        Given that noise a cutpoint could move only between two neighbouring rows.
        """

        def compute_log_density(gaps: Array) -> float:
            terms = self.compute_weighted_log_likelihood(context.y, context.eta, {GAP: gaps})
            return terms.sum() + GAP_PRIOR.compute_log_density(np.log(gaps)).sum()

        weights = np.broadcast_to(self.weights, len(context.y))
        step_sizes = 2 / np.sqrt(
            1 + np.bincount(context.y.astype(int), weights, self.classes)[1:-1]
        )
        gaps, log_density = values[GAP], compute_log_density(values[GAP])
        for index in np.tile(np.arange(len(gaps)), STEP_COUNT):
            proposed = gaps.copy()
            proposed[index] *= np.exp(step_sizes[index] * rng.standard_normal())
            proposed_log_density = compute_log_density(proposed)
            if proposed_log_density - log_density > -rng.exponential():
                gaps, log_density = proposed, proposed_log_density
        return {GAP: gaps}

    def draw_noisy_latent(
        self, rng: np.random.Generator, y: Array, eta: Array, values: Values
    ) -> Array:
        lower, upper = np.array(self._get_bounds(y, values)) - eta[:, 0]
        # Reflected into the lower tail, where the distribution function keeps its precision.
        sign = np.where(lower > 0, -1, 1)
        log_mass = _compute_log_mass(lower, upper) - rng.exponential(size=len(y))
        log_cdf = np.logaddexp(log_ndtr(np.minimum(sign * lower, sign * upper)), log_mass)
        return eta + np.clip(sign * ndtri_exp(np.minimum(log_cdf, -1e-300)), lower, upper)[:, None]

    def classify_latent(self, latent: Array, values: Values) -> Array:
        return (latent > self.compute_cutpoints(values)).sum(axis=-1)

    def compute_pointwise(self, y: Array, mean: Array, variance: Array, values: Values) -> Array:
        bounds = np.array(self._get_bounds(y, values)) - mean[:, 0]
        return _compute_log_mass(*(bounds / np.sqrt(1 + variance[:, 0])))

    def compute_response(self, eta: Array, values: Values) -> Array:
        return np.diff(ndtr(self.compute_cutpoints(values) - eta), prepend=0, append=1)

    def _get_bounds(self, y: Array, values: Values) -> tuple[Array, Array]:
        """The cutpoints (n,) below and above each row's class."""
        edges, codes = np.r_[-np.inf, self.compute_cutpoints(values), np.inf], y.astype(int)
        return edges[codes], edges[codes + 1]

    def _compute_cumulative_shares(self, y: Array) -> Array:
        counts = np.bincount(y.astype(int), minlength=self.classes) + 0.5
        return counts.cumsum()[:-1] / counts.sum()


def _compute_log_mass(lower: Array, upper: Array) -> Array:
    """log (Φ(upper) − Φ(lower)), accurate in both tails."""
    is_upper_tail = lower > 0
    larger = log_ndtr(np.where(is_upper_tail, -lower, upper))
    smaller = log_ndtr(np.where(is_upper_tail, -upper, lower))
    return larger + np.log(-np.expm1(smaller - larger))
