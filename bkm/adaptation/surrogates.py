"""Choosing the solvers of the exact target and of its surrogate, by counted cost and error."""

from contextlib import suppress
from dataclasses import dataclass, replace

from bkm.adaptation.history import WarmupHistory
from bkm.adaptation.problem import SamplingProblem
from bkm.adaptation.workload import Workload, has_frequent_row_updates
from bkm.arrays import Values
from bkm.covariances import DEFAULT_TOLERANCE
from bkm.mcmc import delayed_acceptance
from bkm.mcmc.state import ChainState
from bkm.model import NUMERICAL_ERRORS
from bkm.records import Record
from bkm.solvers import Solver


@dataclass(frozen=True)
class SolverChoice(Record):
    """The `exact` solver. If it `uses_coarse`, the model's at `coarse_tolerance` is a surrogate."""

    exact: Solver
    uses_coarse: bool
    coarse_tolerance: float = 5.0

    def get_surrogate(self, problem: SamplingProblem) -> Solver | None:
        coarse = replace(problem.model.solver, tolerance=self.coarse_tolerance)
        return coarse if self.uses_coarse else None


def allows_coarse_solver(problem: SamplingProblem) -> bool:
    """With a non-Gaussian likelihood the surrogate is a Gaussian approximation instead."""
    is_disabled = "low_rank_surrogate" in problem.settings.disabled
    return not (problem.likelihood or problem.orthant or problem.model.start or is_disabled)


def adapt_coarse_solver(
    problem: SamplingProblem,
    state: ChainState,
    choice: SolverChoice,
    workload: Workload,
    history: WarmupHistory,
) -> SolverChoice:
    """Set the tolerance by the rate of delayed acceptance, and use it if it saves work."""
    is_last, tolerance = history.progress == 1, choice.coarse_tolerance
    if not allows_coarse_solver(problem) or (is_last and not choice.uses_coarse):
        return choice
    acceptance = history.get_mean(delayed_acceptance.NAME, 0.9)
    # Never end on an untested tolerance that is looser.
    tolerance *= 0.3 if acceptance < 0.8 else 2.5 if acceptance > 0.92 and not is_last else 1
    choice = replace(choice, coarse_tolerance=tolerance, uses_coarse=False)
    factor_bytes = 8 * problem.model.row_count * state.evaluation.factorization.rank
    is_large = factor_bytes > problem.settings.max_surrogate_bytes
    if tolerance < 3 * DEFAULT_TOLERANCE or (
        is_large and not state.evaluation.factorization.is_dense
    ):
        return choice
    draws = history.get_recent_draws()
    thinned = map(draws.get_vector, range(len(draws))[:: max(len(draws) // 8, 1)][:8])
    values = [{}, *map(problem.index.unpack, thinned)]
    coarse = replace(problem.model.solver, tolerance=tolerance)
    costs = [_count_cost(problem, solver, state, values) for solver in (coarse, choice.exact)]
    # One exact evaluation is added to each batch, and a family's update repeats a coarse one.
    delayed_share = 1 - workload.emulator_share * workload.emulator_suffices
    count = workload.continuous * delayed_share + workload.discrete
    max_ratio = 0.6 if has_frequent_row_updates(problem, workload) else 1 - 1 / count
    return replace(
        choice, uses_coarse=costs[0] < costs[1] * (max_ratio if history.progress > 0.7 else 0.9)
    )


def _count_cost(
    problem: SamplingProblem, solver: Solver, state: ChainState, draws: list[Values]
) -> float:
    cost = 0.0
    for values in draws:
        with suppress(*NUMERICAL_ERRORS):
            cost += problem.model.evaluate(state.values | values, solver=solver).factorization.cost
    return cost
