"""The density that the transitions sample."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import numpy as np

from bkm.arrays import Array, Values
from bkm.mcmc.hyperparameters import HyperparameterIndex
from bkm.mcmc.orthant import OrthantLikelihood
from bkm.mcmc.sites import SiteApproximation
from bkm.mcmc.state import ChainState, ProposalQueue
from bkm.model import NUMERICAL_ERRORS, CollapsedModel, ModelEvaluation
from bkm.solvers import Solver


@dataclass
class EvaluationMonitor:
    """Counts evaluations and numerical failures. No transition reads it."""

    on_state: Callable[[ChainState], None] | None = None
    evaluation_count: int = 0
    failure_count: int = 0


@dataclass(frozen=True)
class Target:
    """prior × marginal likelihood under `solver` × exp(`compute_correction`), if that is given.

    With a non-Gaussian likelihood the marginal likelihood is that of the `approximation`, and the
    correction makes the target exact. Under a probit likelihood `orthant` may take its place.
    `surrogate` is a cheaper target of the same parameters.
    """

    model: CollapsedModel
    index: HyperparameterIndex
    solver: Solver
    approximation: SiteApproximation | None = None
    compute_correction: Callable[[ModelEvaluation, Array], float] | None = None
    surrogate: Target | None = None
    monitor: EvaluationMonitor = field(default_factory=EvaluationMonitor)
    orthant: OrthantLikelihood | None = None

    def evaluate(
        self, changed: Values, origin: ChainState, transport: bool = False
    ) -> ChainState | None:
        """The state that differs from `origin` in these values, or None on a numerical failure.

        With `transport`, auxiliary parameters that follow a proposal are moved too.
        """
        source = origin.evaluation if transport else None
        return self._evaluate(origin.values | changed, origin.white_noise, origin.queue, source)

    def evaluate_entries(self, origin: ChainState, indices: Any, entries: Any) -> ChainState | None:
        """The state that differs from `origin` in hyperparameters[indices], with transport."""
        return self.evaluate(self.replace_entries(origin, indices, entries), origin, True)

    def replace_entries(self, state: ChainState, indices: Any, entries: Any) -> Values:
        """The state's hyperparameters by name, with `entries` at `indices`."""
        vector = state.hyperparameters.copy()
        vector[indices] = entries
        return self.index.unpack(vector)

    def convert(self, state: ChainState) -> ChainState | None:
        """Another target's state under this one. Under one solver, it is not factorised again."""
        if state.evaluation.solver is self.solver:
            return self.reuse(state.evaluation, state)
        return self.evaluate({}, state, transport=True)

    def reuse(self, evaluation: ModelEvaluation, origin: ChainState) -> ChainState | None:
        """The state for an evaluation that is already made, with the white noise of `origin`."""
        return self._build_state(evaluation, origin.white_noise, origin.queue)

    def initialize_state(
        self, values: Values, white_noise: Array, queue: ProposalQueue | None = None
    ) -> ChainState:
        with np.errstate(all="ignore"):
            state = self._evaluate(values, white_noise, queue, None)
        if state is None:
            scalars = {name: values[name] for name in self.index.scalars}
            raise FloatingPointError(f"The model's density is not finite at {scalars}.")
        return state

    def _evaluate(
        self,
        values: Values,
        white_noise: Array,
        queue: ProposalQueue | None,
        origin: ModelEvaluation | None,
    ) -> ChainState | None:
        self.monitor.evaluation_count += 1
        try:
            evaluation = self._evaluate_model(values, origin)
        except NUMERICAL_ERRORS:
            self.monitor.failure_count += 1
            return None
        state = self._build_state(evaluation, white_noise, queue)
        if state and self.monitor.on_state:
            self.monitor.on_state(state)
        return state

    def _evaluate_model(self, values: Values, origin: ModelEvaluation | None) -> ModelEvaluation:
        if self.orthant:
            evaluation = self.model.evaluate(values, self.orthant.unit_noise, self.solver)
            return self.orthant.integrate_predictor(evaluation)
        observations = self.approximation.build_observations(values) if self.approximation else None
        return self.model.evaluate(values, observations, self.solver, origin)

    def _build_state(
        self, evaluation: ModelEvaluation, white_noise: Array, queue: ProposalQueue | None
    ) -> ChainState | None:
        vector, correct = self.index.pack(evaluation.values), self.compute_correction
        try:
            state = ChainState(
                evaluation,
                vector,
                self.index.compute_log_prior(vector),
                evaluation.factorization.log_marginal_likelihood,
                correct(evaluation, white_noise) if correct else 0.0,
                white_noise,
                queue,
            )
            if isfinite(state.log_density):
                return state
            # A likelihood of 0, such as an overflowing count's, is a rejection and no failure.
            self.monitor.failure_count += state.log_density != -np.inf
        except NUMERICAL_ERRORS:
            self.monitor.failure_count += 1
        return None
