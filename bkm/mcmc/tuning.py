"""Everything that warm-up chooses. It is constant afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bkm.arrays import Array
from bkm.mcmc.emulator_proposal import EmulatorIndependenceProposal
from bkm.mcmc.sites import Sites
from bkm.mcmc.skewed_student_t import SkewedStudentT
from bkm.mcmc.state import ChainState, TransitionResult
from bkm.mcmc.target import Target
from bkm.records import Record
from bkm.solvers import Solver

BROAD_CENTRE, BROAD_SPREAD = -4.0, 1.3
"""A logistic distribution for log ν that covers weak linear effects and rough ones alike."""


@dataclass(frozen=True)
class FittedProposal(Record):
    """A summary of the posterior of the K log hyperparameters.

    `centre` and `sd` (K,) describe each entry while it is active, and `core` those that usually
    are. `add_rates` and `delete_rates` (groups,) say how often to propose switching each group,
    when `mean_size` are active. `member_probability` (K,) is each entry's share of its group.
    """

    centre: Array
    sd: Array
    core: SkewedStudentT
    add_rates: Array
    delete_rates: Array
    member_probability: Array
    mean_size: float = 1.0

    @cached_property
    def cumulative_add_rates(self) -> Array:
        return self.add_rates.cumsum()

    def compute_covariance_root(self, indices: Array) -> Array:
        """R (k, k), such that the logs of these entries have about the covariance R R'."""
        core = self.core.select_entries(np.isin(self.core.indices, indices))
        root, positions = (
            np.diag(np.minimum(self.sd[indices], 1.0)),
            indices.searchsorted(core.indices),
        )
        root[np.ix_(positions, positions)] = core.sd[:, None] * core.root
        return root


@dataclass(frozen=True)
class SweepSchedule(Record):
    """The work in one draw.

    `rates` are the expected numbers of transitions, by name. They run in random order, in batches
    of `batch_size` (0 for one batch). Each batch runs on the surrogate, if there is one, except
    for the `exact_names`. Then each transition in `row_probabilities` runs with that probability.
    """

    rates: dict[str, float]
    row_probabilities: dict[str, float]
    batch_size: int
    exact_names: list[str]


@dataclass(frozen=True)
class Tuning(Record):
    """The transitions' settings, and the solvers and sites that define their targets.

    If `is_exact` is false, the target omits the likelihood correction and may use a coarse solver.
    That is only for the start of warm-up.
    """

    schedule: SweepSchedule
    proposal: FittedProposal
    step_sizes: dict[str, float]
    solver: Solver
    surrogate_solver: Solver | None = None
    sites: Sites | None = None
    emulator_proposal: EmulatorIndependenceProposal | None = None
    is_exact: bool = True


type Transition = Callable[[np.random.Generator, Target, ChainState, Tuning], TransitionResult]
