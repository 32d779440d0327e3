"""The default solver, which chooses between the dense and low-rank forms by counted cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from bkm.covariances import Accuracy, Covariance, ExplicitCovariance
from bkm.solvers.base import Solver
from bkm.solvers.cost import compute_break_even_rank
from bkm.solvers.dense import DenseSolver
from bkm.solvers.low_rank import LowRankSolver

MIN_DENSE_SHARE = 0.7
"""If this share of the searches for a low rank fail, skipping the search is cheaper."""


@dataclass(frozen=True)
class CheapestSolver(Solver):
    """A low-rank factor, abandoned for a full matrix as soon as it is bound to cost more."""

    def build_explicit(
        self, covariance: Covariance, accuracy: Accuracy, row_count: int
    ) -> ExplicitCovariance:
        return covariance.build_cheapest(accuracy, compute_break_even_rank(row_count))

    def specialize_for_prediction(self, covariances: Sequence[Covariance]) -> Solver:
        """Factors, unless a lone term has high rank: a new row costs O(r²) rather than O(n²)."""
        is_lone_high_rank = len(covariances) == 1 and covariances[0].has_high_rank
        return self if is_lone_high_rank else LowRankSolver(tolerance=self.tolerance)

    def specialize(self, dense_share: float) -> Solver:
        return DenseSolver(tolerance=self.tolerance) if dense_share > MIN_DENSE_SHARE else self
