"""The stateful driver of one chain: it holds the current state, tuning and warm-up."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bkm.adaptation.initialization import (
    draw_dispersed_values,
    draw_near_start,
    initialize_chain,
    select_pilot_rows,
)
from bkm.adaptation.problem import SamplingProblem
from bkm.adaptation.settings import SamplerSettings
from bkm.adaptation.site_fit import find_exact_sites, recenter_sites, transfer_state
from bkm.adaptation.warmup import Warmup, WarmupState
from bkm.arrays import Array, Values
from bkm.mcmc.sites import Likelihood
from bkm.mcmc.state import ChainState, ProposalQueue
from bkm.mcmc.sweep import draw_all_values
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import Tuning
from bkm.model import CollapsedModel
from bkm.records import Record, dump_records, load_records

STATISTIC_TYPES = {
    "rank": int,
    "rank_capped": bool,
    "accept": float,
    "evaluations": int,
    "failures": int,
}


@dataclass(frozen=True)
class SavedChain(Record):
    """A chain without its factorisation, which is computed again on loading."""

    values: Values
    white_noise: Array
    queue: ProposalQueue | None
    tuning: Tuning
    warmup: WarmupState | None


class Sampler:
    """A chain that adapts for `tune` draws, and then runs under a constant tuning.

    `likelihood` and `has_external_nuts` are as in `SamplingProblem`.
    """

    state: ChainState
    tuning: Tuning
    warmup: Warmup | None

    def __init__(
        self,
        model: CollapsedModel,
        settings: SamplerSettings | None = None,
        likelihood: Likelihood | None = None,
        has_external_nuts: bool = False,
    ) -> None:
        settings = settings or SamplerSettings()
        self.problem = SamplingProblem(model, settings, likelihood, has_external_nuts)

    def start(self, rng: np.random.Generator, tune: int, given: Values | None = None) -> None:
        """Begin a chain at a dispersed point, in which any `given` values are set."""
        model = self.problem.model
        uses_pilot = tune > 0 and self.problem.settings.uses_pilot(model)
        values = draw_dispersed_values(rng, model)
        if uses_pilot and model.start:
            values |= draw_near_start(rng, self.problem, model.start)
        elif uses_pilot:
            index, pilot_values = (
                self.problem.index,
                run_pilot(rng, model, self.problem.settings)[-1],
            )
            values |= index.unpack(index.pack(values | pilot_values))
        values |= given or {}
        with np.errstate(all="ignore"):
            self.state, self.tuning, warmup = initialize_chain(
                rng, self.problem, values, tune, uses_pilot
            )
        self.warmup = Warmup(self.problem, warmup) if tune else None

    def step(self, rng: np.random.Generator) -> tuple[Values, dict[str, Any]]:
        """One draw: every parameter's value in the user's units, and the draw's statistics."""
        target, state, warmup = self.build_target(), self.state, self.warmup
        if warmup:  # `load` drops this cache, and what warm-up records must not depend on that
            state = replace(state, surrogate_state=None)
        with np.errstate(all="ignore"):
            state, info = self.problem.sweep(rng, target, state, self.tuning)
            values = draw_all_values(rng, target, state)
            probabilities = [probability for _, probability in info.acceptance_probabilities]
            statistics = {
                "rank": state.evaluation.factorization.rank,
                "rank_capped": state.evaluation.factorization.is_rank_capped,
                "accept": sum(probabilities) / max(len(probabilities), 1),
                "evaluations": target.monitor.evaluation_count,
                "failures": target.monitor.failure_count,
                "diverging": info.is_divergent,
            }
            self.state = state
            if warmup:
                self.state, self.tuning = warmup.update(rng, state, self.tuning, info)
                self.warmup = warmup if warmup.state.history.progress < 1 else None
        for term in self.problem.model.terms:
            statistics |= term.compute_statistics(values)
        return values, statistics

    def build_target(self) -> Target:
        return (self.warmup or self.problem).build_target(self.tuning)

    def compute_pointwise(self, values: Values) -> Array:
        """The LOO terms (n,) of the draw just made, from its factorisation."""
        model, factorization = self.problem.model, self.state.evaluation.factorization
        if model.family.has_gaussian_latent:  # exact, where the sites would be approximate
            observations = model.build_observations(values)
            factorization = model.replace_observations(factorization, observations, values)
        return model.compute_pointwise(factorization, values)

    def set_values(self, changed: Values) -> None:
        """Take over values that another step method has changed."""
        values, state = self.state.values | changed, self.state
        self.state = self.build_target().initialize_state(values, state.white_noise, state.queue)

    def recenter_sites(self, rng: np.random.Generator) -> None:
        """Follow a likelihood whose other variables another step method has changed.

        The sites of a normal likelihood follow its variance too, and so stay exact.
        """
        approximation = self.build_target().approximation
        assert approximation
        if self.warmup:
            self.warmup.state.observation_key += 1
        if sites := find_exact_sites(approximation, self.state.values):
            tuning = replace(self.tuning, sites=sites)
            target = (self.warmup or self.problem).build_target(tuning)
            if state := transfer_state(rng, target, self.state):
                self.state, self.tuning = state, tuning
                return
        sites, white_noise = recenter_sites(approximation, self.state)
        self.tuning = replace(self.tuning, sites=sites)
        self.state = self.build_target().initialize_state(self.state.values, white_noise)

    def save(self) -> dict[str, Any]:
        """All that `load` needs to continue exactly, as plain values and arrays."""
        state, warmup = self.state, self.warmup.state if self.warmup else None
        return dump_records(
            SavedChain(state.values, state.white_noise, state.queue, self.tuning, warmup)
        )

    def load(self, saved: dict[str, Any]) -> None:
        chain: SavedChain = load_records(saved)
        self.tuning, self.warmup = (
            chain.tuning,
            Warmup(self.problem, chain.warmup) if chain.warmup else None,
        )
        target = self.problem.build_target(chain.tuning)
        self.state = target.initialize_state(chain.values, chain.white_noise, chain.queue)


def run_pilot(
    rng: np.random.Generator, model: CollapsedModel, settings: SamplerSettings
) -> list[Values]:
    """The first half of a short warm-up on a random subsample, without its row-level values."""
    pilot = Sampler(model.select_rows(select_pilot_rows(rng, model, settings)), settings)
    pilot.start(rng, 2 * settings.pilot_length)
    shapes = {name: parameter.shape for name, parameter in model.parameters.items()}
    draws = (pilot.step(rng)[0] for _ in range(settings.pilot_length))
    return [{n: x for n, x in draw.items() if np.shape(x) == shapes.get(n)} for draw in draws]
