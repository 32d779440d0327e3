"""Non-Gaussian likelihoods, through Gaussian sites and an exact correction.

Warm-up fits a Gaussian site N(z_i | η_i, 1/w_i) to each row's likelihood. Under the sites the
marginal likelihood of the hyperparameters θ is known, and η = T_θ(ξ) maps white noise to the
approximate posterior. The exact posterior of (θ, ξ) is then

    p(θ) · marginal likelihood(θ) · N(ξ | 0, I) · r(T_θ(ξ)),      r = likelihood / sites.

r is nearly flat, so θ moves at fixed ξ almost as if η were integrated out. Poor sites slow the
chain; they do not change what it samples.
"""

from dataclasses import dataclass
from functools import cached_property
from math import hypot
from typing import Protocol

import numpy as np

from bkm.arrays import Array, Values
from bkm.families import LatentFamily
from bkm.model import CollapsedModel, ModelEvaluation
from bkm.observations import PseudoObservations
from bkm.records import Record


class Likelihood(Protocol):
    """A log-likelihood of η (n, m), which excludes the model's mean offset."""

    def compute_log_density(self, eta: Array, values: Values) -> float: ...

    def compute_gradient(self, eta: Array, values: Values) -> Array: ...

    def compute_derivatives(self, eta: Array, values: Values) -> tuple[Array, Array]:
        """The gradient (n, m), and the negated curvature (n,)."""


class FamilyLikelihood:
    """The `Likelihood` of a model's own family."""

    def __init__(self, model: CollapsedModel) -> None:
        assert isinstance(model.family, LatentFamily)
        self.family, self.y, self.mean_offset = model.family, model.y, model.mean_offset

    def compute_log_density(self, eta: Array, values: Values) -> float:
        return float(
            self.family.compute_weighted_log_likelihood(
                self.y, eta + self.mean_offset, values
            ).sum()
        )

    def compute_gradient(self, eta: Array, values: Values) -> Array:
        return self.compute_derivatives(eta, values)[0]

    def compute_derivatives(self, eta: Array, values: Values) -> tuple[Array, Array]:
        return self.family.compute_weighted_derivatives(self.y, eta + self.mean_offset, values)


@dataclass(frozen=True)
class Sites(Record):
    """A quadratic in η / s for each row: its expansion point, gradient and negated curvature.

    Separable classes fix η's signs, and its size then follows the amplitude. So the sites scale
    too, by s = (`compute_latent_sd` / reference_sd)^exponent. Otherwise the exponent is 0.
    """

    eta: Array
    gradient: Array
    curvature: Array
    reference_sd: float = 1.0
    exponent: float = 0.0


@dataclass(frozen=True)
class SiteApproximation:
    """A likelihood, and the sites that approximate it."""

    model: CollapsedModel
    likelihood: Likelihood
    sites: Sites

    @cached_property
    def unscaled_observations(self) -> PseudoObservations:
        """The Gaussian with the sites' gradient and curvature."""
        sites, family = self.sites, self.model.family
        assert isinstance(family, LatentFamily)
        min_curvature = 1e-6 * max(sites.curvature.max(), 1e-6 / family.unit**2)
        variance = 1 / np.maximum(sites.curvature, min_curvature)
        z = sites.eta + variance[:, None] * sites.gradient
        return PseudoObservations(z, variance, family.nugget * family.unit**2)

    def compute_scale(self, values: Values) -> float:
        """s."""
        sites = self.sites
        return (compute_latent_sd(self.model, values) / sites.reference_sd) ** sites.exponent

    def build_observations(self, values: Values) -> PseudoObservations:
        """The sites at these values. N(z | η/s, v) is sⁿ·N(s z | η, s² v)."""
        unscaled = self.unscaled_observations
        if not self.sites.exponent:
            return unscaled
        s, z = self.compute_scale(values), unscaled.z
        return PseudoObservations(
            s * z, s**2 * unscaled.variance, unscaled.nugget, z.size * np.log(s)
        )

    def compute_correction(self, evaluation: ModelEvaluation, white_noise: Array) -> float:
        """log r(T_θ(ξ))."""
        eta, _ = evaluation.factorization.conditional.map_to_posterior(white_noise)
        return self.compute_log_ratio(eta, evaluation.values)

    def compute_log_ratio(self, eta: Array, values: Values) -> float:
        """log r(η), up to a constant."""
        # The sites are expanded about their own η: z itself can be huge where w is tiny.
        offset = eta / self.compute_scale(values) - self.sites.eta
        secant = self.sites.gradient - 0.5 * offset / self.unscaled_observations.variance[:, None]
        return self.likelihood.compute_log_density(eta, values) - float(np.vdot(offset, secant))


def compute_latent_sd(model: CollapsedModel, values: Values) -> float:
    """The prior sd of f plus a unit noise."""
    return hypot(1, *(values[name] for name in model.amplitude_names))
