"""Transitions that terms and families declare."""

from dataclasses import dataclass, replace

import numpy as np

from bkm.arrays import Array
from bkm.families.base import UpdateContext
from bkm.mcmc import metropolis
from bkm.mcmc.state import ChainState, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Tuning
from bkm.parameters import UpdateKind
from bkm.terms import TermUpdate
from bkm.terms.base import TermPosterior


@dataclass(frozen=True)
class TermTransition:
    """The update of the term whose first covariance is `form_index`."""

    update: TermUpdate
    form_index: int

    def __call__(
        self, rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
    ) -> TransitionResult:
        posterior = TermPosterior(state.evaluation.factorization, self.form_index)
        propose_marginally = self.update.propose_marginally if target.orthant else None
        propose = propose_marginally or self.update.propose
        if (proposal := propose(rng, state.values, posterior)) is None:
            return state, TransitionInfo()
        # A Gibbs draw ignores any likelihood correction, so it runs under delayed acceptance.
        if self.update.kind is UpdateKind.GIBBS and not propose_marginally:
            state, probability = target.evaluate(proposal[0], state) or state, 1.0
        else:
            state, probability = metropolis.accept_or_reject(rng, target, state, proposal)
        return state, TransitionInfo.for_proposal(self.update.name, probability)


def step_family(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> TransitionResult:
    """Draw η, then update the family's parameters given it.

    With a Gaussian likelihood it counts as accepted if it changes the observations.
    """
    model, (eta, coefficients) = target.model, draw_predictor(rng, target, state)
    intercept = coefficients[0, 0], model.linear.coefficient_sd
    context = UpdateContext(model.y, eta + model.mean_offset, *intercept)
    values = state.values | model.family.update_parameters(rng, state.values, context)
    evaluation = replace(state.evaluation, values=values)
    if target.approximation:  # the sites do not depend on these values, only the correction does
        return target.reuse(evaluation, state) or state, TransitionInfo()
    before, after = evaluation.factorization.row_observations, model.build_observations(values)
    unchanged = TransitionInfo.for_proposal("family", 0.0)
    if np.array_equal(before.variance, after.variance) and np.array_equal(before.z, after.z):
        return replace(state, evaluation=evaluation, surrogate_state=None), unchanged
    return target.evaluate(values, state) or state, TransitionInfo.for_proposal("family", 1.0)


def draw_predictor(
    rng: np.random.Generator, target: Target, state: ChainState
) -> tuple[Array, Array]:
    """η (n, m) less the mean offset, and the linear coefficients (q, m), given the state."""
    factorization = state.evaluation.factorization
    if target.orthant:
        return target.orthant.draw_predictor(rng, factorization, state.white_noise)
    if target.approximation:
        return factorization.conditional.map_to_posterior(state.white_noise)
    return factorization.draw_predictor(rng)
