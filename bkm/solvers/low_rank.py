"""The Woodbury identity on low-rank factors."""

from dataclasses import dataclass

from bkm.covariances import Accuracy, Covariance, ExplicitCovariance
from bkm.solvers.base import Solver


@dataclass(frozen=True)
class LowRankSolver(Solver):
    """Kernels as factors whose rank r follows the tolerance: O(n r²) time and O(n r) memory."""

    def build_explicit(
        self, covariance: Covariance, accuracy: Accuracy, row_count: int
    ) -> ExplicitCovariance:
        return covariance.build_factor(accuracy)
