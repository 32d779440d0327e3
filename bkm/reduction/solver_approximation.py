"""Tall data that a few hundred knots cannot stand for, under a cheaper solver than the model's."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from bkm.arrays import Values
from bkm.families.matched_mixture import MatchedMixture
from bkm.model import ChainStart, CollapsedModel
from bkm.observations import Cavities
from bkm.records import Record
from bkm.reduction.model import Reduction
from bkm.solvers import Solver


@dataclass(frozen=True)
class SolverApproximation(Record):
    """The `solver` that replaces the model's.

    `error` is the sd, over draws, of the change in the log marginal likelihood under a finer one:
    the model's own, or a `VecchiaSolver` with twice as many neighbours. The latter has `cavities`,
    at one draw. With a `noise_shape`, the family is a `MatchedMixture` on them. A coarse factor has
    a reduced `surrogate`.
    """

    solver: Solver
    start: ChainStart
    error: float = np.nan
    cavities: Cavities | None = None
    noise_shape: Values | None = None
    surrogate: Reduction | None = None

    def describe_size(self) -> dict[str, float]:
        return self.solver.describe_size()

    def build_model(self, model: CollapsedModel) -> CollapsedModel:
        approximate = copy(model)
        approximate.solver, approximate.start = self.solver, self.start
        approximate.gradient_names = model.gradient_names * self.solver.has_gradient
        approximate.cavities = self.cavities
        if self.cavities and self.noise_shape:
            approximate.family = MatchedMixture.from_mixture(
                model.family, model.y, self.cavities, self.noise_shape
            )
        if self.surrogate:
            approximate.surrogate = self.surrogate.build_model(model)
            approximate.gradient_names = approximate.surrogate.gradient_names
        return approximate
