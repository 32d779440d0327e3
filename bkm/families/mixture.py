"""Continuous outcomes whose noise may be skewed, heavy-tailed, outlying or uneven."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from scipy.special import ndtr, ndtri

from bkm.arrays import Array, Values
from bkm.data import Data, Rows
from bkm.distributions import Categorical, Distribution, Gaussian, PointMassMixture
from bkm.families.base import UpdateContext
from bkm.families.continuous import Normal
from bkm.families.noise_parameters import (
    COMPONENT,
    FEATURE,
    SKEW,
    SLOPE,
    TAIL_SPREAD,
    compute_log_sds,
    declare_shape_parameters,
    declare_variance_parameters,
    get_shape,
    select_noise_values,
)
from bkm.families.noise_sampler import SHIFT, NoiseSampler, NoiseState
from bkm.families.noise_shape import NODE_WEIGHTS, RowScores, compute_components, compute_weights
from bkm.families.spikes import has_spikes
from bkm.families.variance_design import VarianceDesign
from bkm.hyperpriors import replace_priors
from bkm.observations import PseudoObservations
from bkm.parameters import Parameter, declare_auxiliary

MAX_TIED_SHARE = 0.2
"""If more of the outcomes than this share one value, the noise would collapse onto it."""


@dataclass(frozen=True)
class NormalMixture(Normal):
    """y = η + σ·s(x)·e, where e has mean 0, so that η is the mean of y. The default family.

    e is a mixture of normals with a learned `tail_spread` and `noise_skew`, and rare outliers of
    any size. log s(x) depends on up to three columns of X or the covariates, which does not make
    them included. Each departure from `Normal` is exactly absent with a positive prior probability.

    Parameters
    ----------
    heavy_tails, uneven
        Whether e may be other than normal, and whether s may differ from 1. By default they may,
        unless over a fifth of the outcomes share one value, or the signal has narrow peaks, which
        they would take for noise.
    """

    heavy_tails: bool | None = field(default=None, kw_only=True)
    uneven: bool | None = field(default=None, kw_only=True)

    supports_weights = False

    @property
    def design(self) -> VarianceDesign:
        """At the rows that `bind` or `select_rows` last set."""
        return vars(self)["_design"]

    def estimate_centre_and_scale(self, y: Array, offset: Array) -> tuple[float, float]:
        """The mean and sd, after gross outliers are pulled in."""
        lower, upper = np.quantile(y - offset, [0.1, 0.9])
        margin = 4 * (upper - lower) or np.inf
        clipped = np.clip(y - offset, lower - margin, upper + margin)
        return float(clipped.mean()), float(clipped.std())

    def bind(self, data: Data) -> Self:
        y, bound = data.y[data.observed], super().bind(data)
        tied_count = np.unique(y, return_counts=True)[1].max()
        has_density = tied_count <= max(MAX_TIED_SHARE * len(y), 1)
        is_suitable = bool(has_density) and not has_spikes(data.fitted_rows.values, y)
        defaults: dict[str, Any] = {
            n: is_suitable for n in ("heavy_tails", "uneven") if getattr(self, n) is None
        }
        bound = replace(bound, **defaults)
        vars(bound)["_design"] = VarianceDesign(data, data.fitted_rows)
        return bound

    def select_rows(self, rows: Rows) -> Self:
        selected = copy(self)
        vars(selected)["_design"] = self.design.select_rows(rows)
        return selected

    def declare_parameters(self, row_count: int) -> list[Parameter]:
        parameters = super().declare_parameters(row_count)
        if self.heavy_tails:
            prior = Categorical(compute_weights(row_count))
            components = declare_auxiliary(COMPONENT, prior, row=row_count)
            parameters += [*declare_shape_parameters(), components]
        if self.uneven:
            parameters += declare_variance_parameters(self.design.feature_count)
        return parameters

    def adjust_initial_values(self, y: Array, values: Values) -> Values:
        """Normal, even noise, but for gross outliers, which the kernel must never start to fit."""
        changed = super().adjust_initial_values(y, values)
        if self.heavy_tails:
            residuals = (y - self.design.rows.offset - self.centre) / self.unit
            shape = get_shape({TAIL_SPREAD: 0.0})
            log_joint = shape.compute_log_joint(residuals, np.full(len(y), 3.0), 0.0)
            changed |= {TAIL_SPREAD: 0.0, COMPONENT: log_joint.argmax(axis=0).astype(np.int8)}
        return changed | ({FEATURE: 0 * values[FEATURE]} if self.uneven else {})

    def build_observations(self, y: Array, values: Values) -> PseudoObservations:
        sds = np.exp(compute_log_sds(self.design, values))
        if not self.heavy_tails:
            return PseudoObservations(y[:, None], sds**2)
        shape, components = get_shape(values), values[COMPONENT]
        z = y - sds * shape.means.take(components)
        return PseudoObservations(z[:, None], (sds * shape.sds.take(components)) ** 2)

    def information(self, y: Array, values: Values) -> float:
        if FEATURE in values and any(values[FEATURE].tolist()):
            return float((1 / self.build_observations(y, values).variance).sum())
        if not values.get(TAIL_SPREAD):
            return super().information(y, values)
        precisions = get_shape(values).sds ** -2
        return float(precisions.take(values[COMPONENT]).sum() / values["sigma"] ** 2)

    def update_parameters(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Values:
        """Steps with the components summed out, then a draw of those.

        The data fix the noise's mode far better than its mean, so the intercept moves too.
        """
        offset, sd = context.intercept_score * context.intercept_sd, context.intercept_sd
        residuals, variance = context.y - context.eta[:, 0] + offset, np.zeros(len(context.y))

        def evaluate_noise(values: Values) -> NoiseState:
            return NoiseState(
                values, self.compute_row_scores(residuals - values[SHIFT], variance, values)
            )

        sampler = NoiseSampler(
            self.design, self.get_priors() | {SHIFT: Gaussian(sd)}, evaluate_noise
        )
        noise = sampler.draw_values(rng, select_noise_values(values) | {SHIFT: offset})
        standardized = (residuals - noise.pop(SHIFT)) * np.exp(-compute_log_sds(self.design, noise))
        if not self.heavy_tails:
            return noise
        return noise | {COMPONENT: get_shape(noise).draw_components(rng, standardized)}

    def get_priors(self) -> dict[str, Distribution]:
        """Those that a `NoiseSampler` needs."""
        declared = replace_priors(
            [*super().declare_parameters(0), *declare_shape_parameters()], self
        )
        priors = {x.name: x.distribution for x in declared}
        return priors | {TAIL_SPREAD: cast(PointMassMixture, priors[TAIL_SPREAD]).continuous}

    def compute_row_scores(self, residuals: Array, variance: Array, values: Values) -> RowScores:
        """Of residuals (n,) that are the noise plus N(0, variance)."""
        sds = np.exp(compute_log_sds(self.design, values))
        return get_shape(values).compute_scores(residuals, sds, variance)

    def compute_pointwise(self, y: Array, mean: Array, variance: Array, values: Values) -> Array:
        """Row i's own component is summed out."""
        residuals, sds = y - mean[:, 0], np.exp(compute_log_sds(self.design, values))
        return get_shape(values).compute_log_densities(residuals, sds, variance[:, 0])

    def compute_cdf(self, y: Array, eta: Array, values: Values) -> Array:
        standardized = (y - eta[..., 0]) * np.exp(-compute_log_sds(self.design, values))
        if not self.heavy_tails:
            return ndtr(standardized)
        shape = get_shape(values)
        return ndtr((standardized[..., None] - shape.means) / shape.sds) @ compute_weights(len(y))

    def compute_noise_variance(self, y: Array, values: Values) -> float:
        return float(np.exp(2 * compute_log_sds(self.design, values)).mean())

    def simulate(self, rng: np.random.Generator, eta: Array, values: Values) -> Array:
        """New outcomes are no outliers, which stand for errors of recording."""
        noise = self._compute_noise(values, *rng.random((2, *eta.shape[:-1])))
        return eta[..., 0] + np.exp(compute_log_sds(self.design, values)) * noise

    def simulate_grid(self, eta: Array, values: Values) -> Array:
        rng, count = np.random.default_rng(1), eta.shape[1]
        uniform = [(rng.permutation(count) + 0.5) / count for _ in range(2)]
        noise = values["sigma"] * self._compute_noise(values, *uniform)
        if not (self.uneven and values[FEATURE].any()):
            return eta[..., 0] + noise
        numbers = np.unique(values[FEATURE][values[FEATURE] > 0])
        slopes = np.einsum("sjk,sj->ks", values[FEATURE][..., None] == numbers, values[SLOPE])
        features = np.column_stack([self.design.get_feature(number) for number in numbers])
        return eta[..., 0] + np.exp(features @ slopes) * noise

    def _compute_noise(self, values: Values, normal_quantile: Array, node_quantile: Array) -> Array:
        """The body of e, from two uniform variates. Parameters may have their shape."""
        if not self.heavy_tails:
            return ndtri(normal_quantile)
        means, sds = compute_components(values[TAIL_SPREAD], values[SKEW])
        selected = np.eye(sds.shape[-1])[NODE_WEIGHTS.cumsum()[:-1].searchsorted(node_quantile)]
        return (selected * means).sum(-1) + (selected * sds).sum(-1) * ndtri(normal_quantile)
