"""Gaussian linear algebra: from covariances and pseudo-observations to a `Factorization`.

A solver turns each lazy `Covariance` into a form: an `ExplicitCovariance` that holds features, a
diagonal or a full matrix. `GaussianSystem` factorises their sum, and `Factorization` is its public
interface. Shapes use n rows, m outputs (1 except with more than two classes) and rank r.
"""

from bkm.solvers.base import Solver
from bkm.solvers.conditional import Conditional
from bkm.solvers.dense import DenseSolver
from bkm.solvers.factorization import Factorization
from bkm.solvers.low_rank import LowRankSolver
from bkm.solvers.selection import CheapestSolver
from bkm.solvers.vecchia import VecchiaSolver

__all__ = [
    "CheapestSolver",
    "Conditional",
    "DenseSolver",
    "Factorization",
    "LowRankSolver",
    "Solver",
    "VecchiaSolver",
]
