"""Draws of η whose spread is that of a survey's design.

Given a draw's hyperparameters, a posterior draw is η₀* + A(z − η₀ − ε) (Matheron's rule), where η₀
is a prior draw, ε is noise and A maps observations to the posterior mean at the new rows. Row i's
influence on that mean is A_i e_i, with e its residual. Here ε_i = e_i·g_psu(i), with normal
multipliers g that are centred within strata. So Aε has the stratified variance of the influences'
PSU totals, while η₀ still contributes the uncertainty that smoothing leaves.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtrit

from bkm.arrays import Array, Values
from bkm.data.survey import SamplingUnits
from bkm.observations import PseudoObservations
from bkm.posterior.draws import Draws
from bkm.posterior.pointwise import build_leave_one_out
from bkm.predictor import Query

UNINFORMATIVE_VARIANCE = 1e16
"""In the family's unit squared. Under such noise the posterior is the prior."""


class DesignResampler:
    """Draws at new rows, which `inputs` holds once for each covariance."""

    def __init__(self, fit: Draws, inputs: list[Array]) -> None:
        self.model, self.inputs = model, _ = fit.model, inputs
        self.units = SamplingUnits(model.data.rows.extras, model.data.observed)
        self.leave_one_out = build_leave_one_out(fit) if model.has_latent else None

    def draw(self, rng: np.random.Generator, values: Values) -> tuple[Array, PseudoObservations]:
        """η (rows, m) without the mean offset, and the observations z − η₀ − ε behind it."""
        model, count = self.model, len(self.inputs[0])
        sites = self.leave_one_out.build_sites(values) if self.leave_one_out else None
        factorization = model.evaluate(values, sites).factorization
        observations = factorization.observations
        variance = np.full(model.row_count, UNINFORMATIVE_VARIANCE * model.family.unit**2)
        prior = factorization.replace_observations(replace(observations, variance=variance))
        fitted = Query(model, model.get_rows(values), np.flatnonzero(model.data.observed))
        stacked = [np.concatenate(pair) for pair in zip(self.inputs, fitted.inputs, strict=True)]
        at_new, at_fitted = np.split(np.sum(prior.draw_terms(rng, stacked), axis=0), [count])

        multipliers = self.units.centre_totals(rng.standard_normal((len(self.units.strata), 1)))
        noise = (observations.z - factorization.compute_posterior_mean()) * multipliers[
            self.units.codes
        ]
        perturbed = replace(observations, z=observations.z - at_fitted - noise)
        mean, _ = factorization.replace_observations(perturbed).compute_moments(self.inputs)
        return at_new + mean, replace(perturbed, nugget=sites.nugget if sites else 0.0)


def compute_t_inflation(degrees_of_freedom: int, ci_prob: float) -> float:
    """How much wider a Student-t interval is than a normal one."""
    probability = (1 + ci_prob) / 2
    return float(stdtrit(degrees_of_freedom, probability) / ndtri(probability))
