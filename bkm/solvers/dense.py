"""One Cholesky factorisation of the whole covariance."""

from dataclasses import dataclass

from bkm.covariances import Accuracy, Covariance, ExplicitCovariance
from bkm.solvers.base import Solver


@dataclass(frozen=True)
class DenseSolver(Solver):
    """Kernels as full matrices: exact, in O(n³) time and O(n²) memory."""

    def build_explicit(
        self, covariance: Covariance, accuracy: Accuracy, row_count: int
    ) -> ExplicitCovariance:
        return covariance.build_matrix(accuracy)
