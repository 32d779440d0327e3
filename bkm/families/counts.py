"""Counts, with a log link. An offset is added to η: the log of each row's exposure."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy import special

from bkm.arrays import Array, Values
from bkm.distributions import LogLogistic, PointMassMixture
from bkm.families.base import LatentFamily
from bkm.parameters import Parameter, Role

MAX_LOG_MEAN = 40.0
"""NumPy cannot draw larger counts. Only extreme prior draws come near it."""


@dataclass(frozen=True)
class CountFamily(LatentFamily):
    """y has mean μ = exp η and variance μ + α μ²: negative binomial, or Poisson where α = 0."""

    kind = "count"

    def get_overdispersion(self, values: Values) -> Array | float:
        """α."""
        raise NotImplementedError

    def estimate_centre_and_scale(self, y: Array, offset: Array) -> tuple[float, float]:
        return float(np.log(y.sum()) - special.logsumexp(offset)), 1.0

    def information(self, y: Array, values: Values) -> float:
        return float(y.sum())

    def log_likelihood(self, y: Array, eta: Array, values: Values) -> Array:
        if not (alpha := self.get_overdispersion(values)):
            return y * eta[..., 0] - np.exp(eta[..., 0]) - special.gammaln(y + 1)
        size, logit = 1 / alpha, eta[..., 0] + np.log(alpha)
        log_coefficient = -special.betaln(y + 1, size) - np.log(y + size)
        return log_coefficient + y * logit - (y + size) * np.logaddexp(0, logit)

    def derivatives(self, y: Array, eta: Array, values: Values) -> tuple[Array, Array]:
        if not (alpha := self.get_overdispersion(values)):
            mean = np.exp(eta)
            return y[:, None] - mean, mean[:, 0]
        share, total = special.expit(eta[:, 0] + np.log(alpha)), y + 1 / alpha
        return (y - total * share)[:, None], total * share * (1 - share)

    def compute_cdf(self, y: Array, eta: Array, values: Values) -> Array:
        mean, count = self.mean(eta[..., 0]), np.maximum(y, 0) + 1
        if not (alpha := self.get_overdispersion(values)):
            return (y >= 0) * special.gammaincc(count, mean)
        return (y >= 0) * special.betainc(1 / alpha, count, 1 / (1 + alpha * mean))

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, MAX_LOG_MEAN))

    def simulate(self, rng: np.random.Generator, eta: Array, values: Values) -> Array:
        mean = self.mean(eta[..., 0])
        if np.any(alpha := self.get_overdispersion(values)):
            size = np.broadcast_to(1 / np.maximum(alpha, 1e-30), mean.shape)
            mean = np.minimum(mean * rng.gamma(size) / size, np.exp(MAX_LOG_MEAN))
        return rng.poisson(mean)


@dataclass(frozen=True)
class Poisson(CountFamily):
    """y ~ Poisson(exp η), unless the counts are overdispersed.

    `overdispersion` is the variance α of a gamma factor of mean 1 on each row's rate. At even odds
    it is 0, and otherwise log-logistic with median 0.2. `overdispersed=False` fixes it at 0.
    """

    overdispersed: bool = field(default=True, kw_only=True)

    def declare_parameters(self, row_count: int) -> list[Parameter]:
        prior = PointMassMixture(LogLogistic(0.2, 1.0))
        return [Parameter("overdispersion", prior, role=Role.LIKELIHOOD)] * self.overdispersed

    def get_overdispersion(self, values: Values) -> Array | float:
        return values["overdispersion"] if self.overdispersed else 0.0

    def adjust_initial_values(self, y: Array, values: Values) -> Values:
        # Too little dispersion would drive the kernel to imitate the rest.
        return {"overdispersion": 0.5} if self.overdispersed else {}


@dataclass(frozen=True)
class NegativeBinomial(CountFamily):
    """y has mean μ = exp η and variance μ + μ²/dispersion.

    `dispersion` is that parameter's prior median; its logarithm is logistic with scale 1.
    """

    dispersion: float = 5.0

    prior_fields: ClassVar = {"dispersion": "dispersion"}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("dispersion")

    def declare_parameters(self, row_count: int) -> list[Parameter]:
        return [Parameter("dispersion", LogLogistic(self.dispersion, 1.0), role=Role.LIKELIHOOD)]

    def get_overdispersion(self, values: Values) -> Array | float:
        return 1 / values["dispersion"]
