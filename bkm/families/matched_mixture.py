"""`NormalMixture` as one Gaussian site for each row, in place of its component.

Where f is rough, a row's noise is barely identified, and a chain on the components hardly moves.
Given its cavity, which is η_i given the other rows, y_i has a density with score a and Fisher
information b in the cavity's mean. The site has the same density, score and information there.
For normal noise, even or not, it is the likelihood itself.

The observed curvature would not do for b. Where it is near 0 the site has a high peak far from y_i,
and a kernel that imitates noise gains thousands of nats by reaching such peaks.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bkm.arrays import Array, Values
from bkm.families.base import Family, UpdateContext
from bkm.families.mixture import NormalMixture
from bkm.families.noise_parameters import COMPONENT, compute_log_sds, get_shape, select_noise_values
from bkm.families.noise_sampler import NoiseSampler, NoiseState
from bkm.observations import Cavities, PseudoObservations

LOG_VARIANCE_RATIOS = np.linspace(-9, 5, 29)
"""Of the cavity to the noise. The information is interpolated between them."""


@dataclass(frozen=True)
class MatchedMixture(NormalMixture):
    """Sites under fixed cavities and a fixed shape of the noise. They follow σ alone.

    The shape is still drawn, given σ and the cavities, but its draws do not change the sites.
    """

    has_fixed_sites = True

    @classmethod
    def from_mixture(cls, bound: Family, y: Array, cavities: Cavities, shape: Values) -> Self:
        """From a `bound` mixture. `shape` holds the noise's parameters, by name."""
        family, moments = cls(), (y - cavities.mean[:, 0], cavities.variance[:, 0])
        vars(family).update(vars(bound), _moments=moments, _shape=shape, _sites=(None, None))
        return family

    @property
    def residual_moments(self) -> tuple[Array, Array]:
        """y less the cavities' means, and their variances, each (n,)."""
        return vars(self)["_moments"]

    def build_observations(self, y: Array, values: Values) -> PseudoObservations:
        """z is the cavity's mean plus a / b, and its variance is 1 / b less the cavity's."""
        if vars(self)["_sites"][0] != (sd := values["sigma"]):
            vars(self)["_sites"] = sd, self._build_sites(vars(self)["_shape"] | {"sigma": sd})
        sites = vars(self)["_sites"][1]
        return replace(sites, z=y[:, None] + sites.z)

    def information(self, y: Array, values: Values) -> float:
        return float((1 / self.build_observations(y, values).variance).sum())

    def update_parameters(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Values:
        noise, (residuals, variance) = self.draw_shape(rng, values), self.residual_moments
        if not self.heavy_tails:
            return noise
        sds = np.exp(compute_log_sds(self.design, noise))
        log_joint = get_shape(noise).compute_log_joint(residuals, sds, variance)
        components = (log_joint + rng.gumbel(size=log_joint.shape)).argmax(axis=0)
        return noise | {COMPONENT: components.astype(np.int8)}

    def draw_shape(self, rng: np.random.Generator, values: Values) -> Values:
        """A sweep on the noise's parameters but σ, with the rows independent."""

        def evaluate_noise(values: Values) -> NoiseState:
            return NoiseState(values, self.compute_row_scores(*self.residual_moments, values))

        priors = {name: x for name, x in self.get_priors().items() if name != "sigma"}
        sampler = NoiseSampler(self.design, priors, evaluate_noise)
        return sampler.draw_values(rng, select_noise_values(values))

    @cached_property
    def _fisher_variances(self) -> Array:
        shape = get_shape(vars(self)["_shape"])
        return np.array([shape.compute_fisher_variance(x) for x in np.exp(LOG_VARIANCE_RATIOS)])

    def _build_sites(self, noise: Values) -> PseudoObservations:
        """With z − y as their z."""
        (residuals, variance), log_sds = self.residual_moments, compute_log_sds(self.design, noise)
        log_ratios = np.log(variance + 1e-300) - 2 * log_sds
        own = np.interp(log_ratios, LOG_VARIANCE_RATIOS, self._fisher_variances)
        own *= np.exp(2 * log_sds)
        scores, total = self.compute_row_scores(residuals, variance, noise), variance + own
        deviance = np.sum(scores.location**2 * total + np.log(total))
        offsets = (scores.location * total - residuals)[:, None]
        return PseudoObservations(offsets, own, log_weight=scores.log_likelihood + 0.5 * deviance)
