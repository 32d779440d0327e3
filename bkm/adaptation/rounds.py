"""A short chain on an approximation of tall data, which shows where to build the next one."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from bkm.adaptation.draws import SparseDraws
from bkm.adaptation.sampler import Sampler
from bkm.adaptation.settings import SamplerSettings
from bkm.arrays import Array, Values
from bkm.mcmc.components import step_family
from bkm.model import ChainStart, CollapsedModel
from bkm.observations import PseudoObservations

MIN_FAMILY_UPDATES, MAX_FAMILY_UPDATES = 2, 12


@dataclass(frozen=True)
class Round:
    """A chain's `draws`, where to `start` next, and the `sites` of a non-Gaussian likelihood."""

    draws: list[Values]
    start: ChainStart
    sites: PseudoObservations | None

    def build_error_measure(
        self, reference: CollapsedModel, count: int
    ) -> Callable[[CollapsedModel], float]:
        """A model's error: the sd of its log marginal likelihood less that of `reference`.

        It is over about `count` evenly thinned draws.
        """
        thinned = self.draws[:: len(self.draws) // count]

        def compute_log_likelihoods(model: CollapsedModel) -> Array:
            factorizations = (model.evaluate(x, self.sites).factorization for x in thinned)
            return np.array([x.log_marginal_likelihood for x in factorizations])

        expected = compute_log_likelihoods(reference)
        return lambda model: float(np.std(compute_log_likelihoods(model) - expected, ddof=1))


def run_round(
    rng: np.random.Generator,
    model: CollapsedModel,
    settings: SamplerSettings,
    start: ChainStart,
    draw_count: int,
) -> Round:
    """Search for the mode from `start`, then warm up for twice the `draw_count` that is kept."""
    model = copy(model)
    model.start = replace(start, evaluations=None)
    sampler = Sampler(model, settings)
    model.start = _settle_family(rng, sampler, model.start)
    sampler.start(rng, 2 * draw_count)
    assert sampler.warmup
    if len(start.draws):  # they scale the search, and the chain has not made it yet
        sampler.state, sampler.tuning = sampler.warmup.restart_at_mode(
            rng, sampler.state, sampler.tuning
        )
    warmup, draws = sampler.warmup.state, []
    for _ in range(2 * draw_count):
        sampler.step(rng)
        draws.append(sampler.state.values)
    draws, alpha = draws[draw_count:], sampler.state.evaluation.factorization.alpha
    weights = model.compute_screening_weights(draws[-1], alpha)
    start = replace(model.start, values=draws[-1], screening_weights=weights)
    if not sampler.tuning.sites:  # each chain fits its own
        start = replace(start, evaluations=warmup.evaluations)
    if laplace := warmup.history.laplace_draws:
        vectors = np.array([sampler.problem.index.pack(values) for values in draws])
        start = replace(start, indices=laplace.indices, draws=_recenter_draws(laplace, vectors))
    approximation = sampler.build_target().approximation
    return Round(draws, start, approximation.unscaled_observations if approximation else None)


def _settle_family(rng: np.random.Generator, sampler: Sampler, start: ChainStart) -> ChainStart:
    """Update a Gaussian family's noise alone, until it stops changing or the budget is spent."""
    model, changes = sampler.problem.model, list[float]()
    if model.has_latent or not model.has_family_update:
        return replace(start, family_change_rate=0.0)
    sampler.start(rng, 0, start.values)
    while len(changes) < MIN_FAMILY_UPDATES or (
        any(changes[-2:]) and len(changes) < MAX_FAMILY_UPDATES
    ):
        target = sampler.build_target()
        sampler.state, info = step_family(rng, target, sampler.state, sampler.tuning)
        changes.append(info.acceptance_probabilities[0][1])
    rate = float(np.mean(changes[-2:]))
    return replace(start, values=sampler.state.values, family_change_rate=rate)


def _recenter_draws(laplace: SparseDraws, vectors: Array) -> Array:
    """The synthetic draws, moved to the real ones (m, size), since the noise may have changed."""
    logs, real = np.log(laplace.values), np.ma.log(vectors[:, laplace.indices])
    return np.exp(logs + (real.mean(axis=0) - logs.mean(axis=0)).filled(0))
