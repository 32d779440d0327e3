"""Continuous outcomes."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy import special, stats

from bkm.arrays import Array, Values
from bkm.distributions import Gamma, HalfNormal
from bkm.families.base import Family, UpdateContext
from bkm.observations import PseudoObservations
from bkm.parameters import Parameter, declare_auxiliary
from bkm.solvers.factorization import Gradient

PRECISION = "noise_precision"


@dataclass(frozen=True)
class Normal(Family):
    """y = η + N(0, σ²), with σ ~ HalfNormal(noise_sd · scale)."""

    noise_sd: float = field(default=1.0, kw_only=True)

    noise_name = "sigma"
    prior_fields: ClassVar = {"noise_sd": "sigma"}
    supports_weights = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("noise_sd")

    def estimate_centre_and_scale(self, y: Array, offset: Array) -> tuple[float, float]:
        return float(np.mean(y - offset)), float(np.std(y - offset))

    def declare_parameters(self, row_count: int) -> list[Parameter]:
        return [Parameter("sigma", HalfNormal(self.noise_sd * self.unit))]

    def adjust_initial_values(self, y: Array, values: Values) -> Values:
        # Too little noise would drive the kernel to imitate the rest.
        return {"sigma": max(values["sigma"], self.unit)}

    def build_observations(self, y: Array, values: Values) -> PseudoObservations:
        """N(y | η, σ²) to the power w is N(y | η, σ²/w) · (2πσ²)^((1 − w)/2) / √w."""
        variance, w = values["sigma"] ** 2, self.weights
        if not np.ndim(w):
            return PseudoObservations(y[:, None], np.full(len(y), variance))
        log_weight = 0.5 * np.sum((1 - w) * np.log(2 * np.pi * variance) - np.log(w))
        return PseudoObservations(y[:, None], variance / w, log_weight=log_weight)

    def compute_vjp(self, y: Array, values: Values, gradient: Gradient) -> Values:
        """σ multiplies the noise's sd, and any mean y − z that it has."""
        observations = self.build_observations(y, values)
        via_mean = gradient.z[:, 0] @ (observations.z[:, 0] - y)
        via_variance = 2 * gradient.noise_variance @ observations.variance
        return {"sigma": via_variance + via_mean + np.sum(1 - self.weights)}

    def information(self, y: Array, values: Values) -> float:
        total_weight = np.sum(self.weights) if np.ndim(self.weights) else len(y) * self.weights
        return float(total_weight) / values["sigma"] ** 2

    def compute_pointwise(self, y: Array, mean: Array, variance: Array, values: Values) -> Array:
        return _compute_normal_log_density(y - mean[:, 0], variance[:, 0] + values["sigma"] ** 2)

    def compute_cdf(self, y: Array, eta: Array, values: Values) -> Array:
        return special.ndtr((y - eta[..., 0]) / values["sigma"])

    def compute_noise_quantile(self, probability: Array) -> Array:
        return special.ndtri(probability)

    def simulate(self, rng: np.random.Generator, eta: Array, values: Values) -> Array:
        return eta[..., 0] + values["sigma"] * self.compute_noise_quantile(
            rng.random(eta.shape[:-1])
        )

    def simulate_grid(self, eta: Array, values: Values) -> Array:
        # Evenly spread noise, the same for every row, gives sharper quantiles than random noise.
        count = eta.shape[1]
        spread = (np.random.default_rng(1).permutation(count) + 0.5) / count
        return eta[..., 0] + values["sigma"] * self.compute_noise_quantile(spread)


@dataclass(frozen=True)
class StudentT(Normal):
    """y = η + σ·t(df), as N(0, σ²/ω_i) with ω_i ~ Gamma(df/2, df/2). It resists outliers.

    The default centre and scale are the median and the median absolute deviation.
    """

    df: float = 4.0

    supports_weights = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("df")

    def estimate_centre_and_scale(self, y: Array, offset: Array) -> tuple[float, float]:
        spread = stats.median_abs_deviation(y - offset, scale="normal")
        return float(np.median(y - offset)), float(spread or np.std(y - offset))

    def declare_parameters(self, row_count: int) -> list[Parameter]:
        precision = declare_auxiliary(PRECISION, Gamma(self.df / 2, self.df / 2), row=row_count)
        return [*super().declare_parameters(row_count), precision]

    def build_observations(self, y: Array, values: Values) -> PseudoObservations:
        return PseudoObservations(y[:, None], values["sigma"] ** 2 / values[PRECISION])

    def information(self, y: Array, values: Values) -> float:
        return values[PRECISION].sum() / values["sigma"] ** 2

    def update_parameters(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Values:
        """ω_i | η ~ Gamma((df + 1)/2, (df + (y_i − η_i)²/σ²)/2)."""
        rate = (self.df + ((context.y - context.eta[:, 0]) / values["sigma"]) ** 2) / 2
        return {PRECISION: rng.gamma((self.df + 1) / 2, size=len(rate)) / rate}

    def compute_pointwise(self, y: Array, mean: Array, variance: Array, values: Values) -> Array:
        """Row i's own ω is integrated out too, by the trapezoid rule in log ω."""
        residual, half = y - mean[:, 0], self.df / 2
        # The integrand lies between ω ≈ 1 and the value that would explain an outlier.
        low = -np.log1p(residual**2 / (self.df * values["sigma"] ** 2)) - _compute_lower_extent(
            half + 0.5
        )
        grid, step = np.linspace(low, _compute_lower_extent(half) / 2, 40, retstep=True)
        omega = np.exp(grid)
        terms = half * (grid + np.log(half) - omega) - special.gammaln(half)
        terms += _compute_normal_log_density(
            residual, variance[:, 0] + values["sigma"] ** 2 / omega
        )
        top = terms.max(axis=0)
        return top + np.log(np.exp(terms - top).sum(axis=0) * step)

    def compute_cdf(self, y: Array, eta: Array, values: Values) -> Array:
        return special.stdtr(self.df, (y - eta[..., 0]) / values["sigma"])

    def compute_noise_quantile(self, probability: Array) -> Array:
        return special.stdtrit(self.df, probability)


def _compute_normal_log_density(residual: Array, variance: Array) -> Array:
    return -0.5 * (residual**2 / variance + np.log(2 * np.pi * variance))


def _compute_lower_extent(shape: float) -> float:
    """How far below its mode the log of a Gamma(shape) variable goes, all but 1e-5 of the time."""
    return 8 / shape + 4 / np.sqrt(shape)
