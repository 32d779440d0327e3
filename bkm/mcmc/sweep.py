"""One draw: the scheduled transitions, then an exact draw of everything they integrate out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from bkm.arrays import Values
from bkm.families import LatentFamily
from bkm.families.base import LATENT
from bkm.mcmc.components import draw_predictor
from bkm.mcmc.delayed_acceptance import DelayedAcceptance
from bkm.mcmc.state import ChainState, TransitionInfo, TransitionResult
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Transition, Tuning


@dataclass(frozen=True)
class Sweep:
    """The transition that runs these named ones as `tuning.schedule` says."""

    transitions: Mapping[str, Transition]

    def __call__(
        self, rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
    ) -> TransitionResult:
        schedule, info = tuning.schedule, TransitionInfo()
        order = _draw_order(rng, schedule.rates)
        for batch in batched(order, schedule.batch_size or len(order) or 1, strict=False):
            exact = [x for x in batch if not target.surrogate or x in schedule.exact_names]
            delayed = [self.transitions[name] for name in batch if name not in exact]
            exact += [
                x for x, p in schedule.row_probabilities.items() if p >= 1 or rng.random() < p
            ]
            transitions: list[Transition] = [DelayedAcceptance(delayed)] if delayed else []
            for transition in (*transitions, *(self.transitions[name] for name in exact)):
                state, step_info = transition(rng, target, state, tuning)
                info += step_info
        return _redraw_unused(rng, target, state), info


def draw_all_values(rng: np.random.Generator, target: Target, state: ChainState) -> Values:
    """The state's values, with the collapsed parameters, linear coefficients and any `latent`."""
    model, values = target.model, dict(state.values)
    for term in model.terms:
        values |= term.draw_collapsed(rng, values)
    if isinstance(model.family, LatentFamily):
        eta, coefficients = draw_predictor(rng, target, state)
        latent = model.family.draw_latent(rng, model.y, eta + model.mean_offset, values)
        values[LATENT] = latent.reshape(model.latent_shape)
    else:
        coefficients = state.evaluation.factorization.draw_coefficients(rng)[0]
    return values | model.linear.unstandardize_coefficients(coefficients)


def _draw_order(rng: np.random.Generator, rates: Mapping[str, float]) -> list[str]:
    """Names in random order. Systematic rounding of the rates keeps the total nearly constant."""
    order: list[str] = []
    cumulative_rate = rng.random()
    for name, rate in rates.items():
        cumulative_rate += rate
        order += [name] * (int(cumulative_rate) - len(order))
    rng.shuffle(order)
    return order


def _redraw_unused(rng: np.random.Generator, target: Target, state: ChainState) -> ChainState:
    """Gibbs for the parameters that the factorisation does not depend on."""
    terms = target.model.terms
    unused = {n: x for term in terms for n, x in term.redraw_unused(rng, state.values).items()}
    if not unused:
        return state
    evaluation = replace(state.evaluation, values=state.values | unused)
    return replace(state, evaluation=evaluation, surrogate_state=None)
