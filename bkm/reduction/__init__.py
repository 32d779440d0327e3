"""Tall data, reduced to a few hundred knots or else given a cheaper solver."""

from bkm.reduction.model import ReducedModel, Reduction, can_reduce, reduce_rows
from bkm.reduction.solver_approximation import SolverApproximation

type TallApproximation = Reduction | SolverApproximation
"""What a fit saves, and `build_model` applies to its model."""

__all__ = [
    "ReducedModel",
    "Reduction",
    "SolverApproximation",
    "TallApproximation",
    "can_reduce",
    "reduce_rows",
]
