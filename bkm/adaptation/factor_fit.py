"""A coarse factor on all rows, for weak functions of many variables.

Such a function needs too many knots for a reduction, and is too faint for neighbours to see.
"""

from dataclasses import replace

from bkm.adaptation.reduction_builder import ReductionBuilder
from bkm.adaptation.reduction_fit import MAX_ERROR
from bkm.adaptation.rounds import run_round
from bkm.adaptation.settings import SamplerSettings
from bkm.arrays import Values
from bkm.covariances import Accuracy, KernelCovariance
from bkm.covariances.nystrom import Nystrom
from bkm.model import ChainStart, CollapsedModel
from bkm.reduction import SolverApproximation

TOLERANCES = (1.0, 0.4, 0.15)
"""In noise variances. The first whose error is certified is used."""
ROUND_COUNT, ROUND_LENGTH, CERTIFIED_DRAW_COUNT = 2, 20, 10
SURROGATE_SIZE = 1.0, 350
"""The tolerance of the surrogate's basis, and its most knots."""
SMOOTH_RANK, MAX_FAINT_SHARE = 200, 0.02
"""Neighbours are of no use if so many pivots leave under this share of the noise variance."""


def is_rough(model: CollapsedModel, values: Values) -> bool:
    """Whether a kernel leaves enough variance at short range for neighbours to predict it."""
    accuracy = Accuracy(
        MAX_FAINT_SHARE * model.row_count, model.family.information(model.y, values)
    )
    return not all(
        Nystrom(
            x.kernel, x.scaled, accuracy.get_relative_tolerance(x.amplitude), SMOOTH_RANK, True
        ).is_within_tolerance
        for x in model.build_covariances(values)
        if isinstance(x, KernelCovariance)
    )


def fit_factor_approximation(
    builder: ReductionBuilder, settings: SamplerSettings, draws: list[Values]
) -> SolverApproximation:
    """Run short chains under the coarsest factor, and measure each one's error at the last draws.

    A reduction around the draws, too coarse to be the target, is its surrogate.
    """
    model, start = builder.model, ChainStart(draws[-1])
    solvers = [replace(model.solver, tolerance=tolerance) for tolerance in TOLERANCES]

    def build_approximation() -> SolverApproximation:
        reduced = builder.build_model(draws, start.screening_weights, *SURROGATE_SIZE)
        assert reduced
        return SolverApproximation(solvers[0], start, surrogate=reduced.reduction)

    for _ in range(ROUND_COUNT):
        coarse = build_approximation().build_model(model)
        result = run_round(builder.rng, coarse, settings, start, ROUND_LENGTH)
        draws, start = result.draws, result.start
    approximation = build_approximation()
    measure_error = result.build_error_measure(model, CERTIFIED_DRAW_COUNT)
    for solver in solvers:
        coarse = SolverApproximation(solver, start).build_model(model)
        if (error := measure_error(coarse)) <= MAX_ERROR:
            return replace(approximation, solver=solver, error=error)
    return replace(approximation, solver=model.solver, error=0.0)
