"""How many transitions a draw makes, which follows how slowly the chains mix."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.stats import rankdata

from bkm.adaptation.draws import SparseDraws, estimate_autocorrelation_time
from bkm.adaptation.history import WarmupHistory
from bkm.adaptation.problem import SamplingProblem
from bkm.mcmc.tuning import Tuning
from bkm.records import Record
from bkm.solvers.cost import estimate_dense_cost

TARGET_AUTOCORRELATION_TIME = 5.0
"""In draws. The workload is scaled toward it."""
MIN_GOOD_EMULATOR_SHARE = 0.65
"""The share that an acceptance rate of ½ earns."""


@dataclass(frozen=True)
class Workload(Record):
    """Transitions per draw on the `continuous` hyperparameters, and on the active set (`discrete`).

    `emulator_share` of the former use the emulator's proposal. `acceptance_rates` are the last
    window's, by transition. Until it `updates_family`, the family keeps its initial shape.
    """

    continuous: float = 2.0
    discrete: float = 2.0
    emulator_share: float = 0.0
    updates_family: bool = True
    acceptance_rates: dict[str, float] = field(default_factory=dict)

    @property
    def emulator_suffices(self) -> bool:
        """Whether an independence step or two make a draw, which a surrogate would only slow."""
        return self.emulator_share > MIN_GOOD_EMULATOR_SHARE and self.continuous < 3


def has_frequent_row_updates(problem: SamplingProblem, workload: Workload) -> bool:
    """Whether row-level variables keep changing, so that they alternate with short batches."""
    is_changing = workload.acceptance_rates.get("family", 1.0) > 0.4
    return problem.model.has_latent or (problem.model.has_family_update and is_changing)


def _choose_reduced_rate(problem: SamplingProblem, workload: Workload) -> float:
    """Continuous transitions that cost about as much as the rest of a reduced model's draw.

    That rest grows with the rows: their part of the trace, their LOO terms, and any noise update.
    """
    is_regressed = has_frequent_row_updates(problem, workload) and not problem.model.has_latent
    rows_per_transition = 1000 if is_regressed else 8000 if problem.model.has_latent else 25_000
    cost = estimate_dense_cost(problem.model.knot_count) / estimate_dense_cost(250)
    return float(np.clip(problem.model.row_count / (cost * rows_per_transition), 3, 30))


def adapt_workload(
    problem: SamplingProblem, tuning: Tuning, workload: Workload, history: WarmupHistory
) -> Workload:
    """Scale each kind of transition by how slowly its quantities mixed in the last window."""
    window = history.get_window()
    if len(window[0].hyperparameters) < 30 or problem.has_external_nuts:
        return workload
    window = [chain for chain in window if len(chain.hyperparameters) >= 25]
    draws = SparseDraws.from_parts(problem.index.size, [chain.hyperparameters for chain in window])
    index, seen, is_active = problem.index, draws.indices, draws.values > 0
    active_share, is_monitored = is_active.mean(axis=0), index.is_monitored[seen]
    is_amplitude = index.pack_subset(dict.fromkeys(problem.model.amplitude_names, 1))[seen] > 0
    continuous = draws.values[:, (active_share > 0.95) & (is_monitored | is_amplitude)]
    if problem.model.has_atoms:
        predictor = np.vstack([chain.predictor for chain in window])
        continuous = np.hstack([draws.values[:, is_monitored], predictor])
    model_size = is_active[:, index.groups[seen] >= 0].sum(axis=1, keepdims=True)
    discrete = np.hstack(
        [model_size, draws.values[:, (active_share <= 0.95) & (active_share > 0.4)]]
    )
    edges = np.cumsum([len(chain.hyperparameters) for chain in window])[:-1]
    # Early on, slow mixing is mostly due to poor proposals, and improves with them.
    max_factor = 2.5 if history.progress > 0.5 else 1.25
    rates = []
    for rate, series, bounds in zip(
        (workload.continuous, workload.discrete),
        (continuous, discrete),
        (x(problem, tuning, workload) for x in (get_continuous_bounds, get_discrete_bounds)),
        strict=True,
    ):
        time = estimate_autocorrelation_time(np.split(rankdata(series, axis=0), edges))
        factor = time / TARGET_AUTOCORRELATION_TIME
        # The estimate is noisy, so a time only a little over the target changes nothing.
        factor = 1.0 if 1 < factor < 1.4 else np.clip(factor, 0.6, max_factor)
        rates.append(float(np.clip(rate * factor, bounds[0], bounds[1])))
    return replace(workload, continuous=rates[0], discrete=rates[1])


def is_stiff_for_nuts(problem: SamplingProblem, tuning: Tuning) -> bool:
    """Whether NUTS needs such short steps that the atoms' own updates do better."""
    return problem.model.has_atoms and tuning.step_sizes["nuts"] < 0.01


def get_continuous_bounds(
    problem: SamplingProblem, tuning: Tuning | None, workload: Workload
) -> tuple[float, float]:
    """Bounds on the continuous rate, beyond which more draws are more efficient."""
    model = problem.model
    if model.is_reduced:
        count = _choose_reduced_rate(problem, workload)
        return count, 2 * count + 9
    if model.surrogate:
        return 8.0, 20.0
    if model.has_atoms:
        highest = 4.0 if tuning and is_stiff_for_nuts(problem, tuning) else 1.5
        return highest if model.has_family_update else 1.5, highest
    lowest = 1.1 if _has_good_emulator(tuning, workload) else 2.0
    if problem.settings.is_tall(model):
        return 5.0 if has_frequent_row_updates(problem, workload) else lowest, 9.0
    if model.has_family_update or (
        model.family.kind == "none" and tuning and tuning.emulator_proposal
    ):
        return 3.5, 9.0  # the family's update, or PyMC's steps, cost about as many evaluations
    return lowest, 9.0


def get_discrete_bounds(
    problem: SamplingProblem, tuning: Tuning | None, workload: Workload
) -> tuple[float, float]:
    """The same for the discrete rate."""
    group_count = problem.index.group_count
    if problem.model.is_reduced:
        count = _choose_reduced_rate(problem, workload)
        return count / 5, count / 2 + 9
    if problem.model.surrogate:
        return 4.0, 12.0
    lowest, highest = 2.5, 12.0 if problem.likelihood or group_count > 200 else 30.0
    if problem.settings.is_tall(problem.model):
        lowest, highest = 0.5, 6.0
    if tuning and tuning.emulator_proposal and _has_good_emulator(tuning, workload):
        # Where many variables are in doubt, the model size has a tail that the emulator misses.
        inclusion = tuning.emulator_proposal.candidates.active_probability
        if len(inclusion) >= group_count and inclusion @ (1 - inclusion) < 0.6:
            lowest = 1.5
    return lowest, highest


def _has_good_emulator(tuning: Tuning | None, workload: Workload) -> bool:
    return (
        bool(tuning and tuning.emulator_proposal)
        and workload.emulator_share > MIN_GOOD_EMULATOR_SHARE
    )
