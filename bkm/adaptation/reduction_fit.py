"""Finding a reduction of tall data whose error is negligible over the posterior.

Draws of a pilot chain give the first basis. Each round runs a short chain on the reduced model,
screens all rows for variables that it lacks, and builds a finer basis around its draws. The search
ends when that basis gives those draws the same likelihood as the one that they came from.
"""

import logging
from dataclasses import replace

import numpy as np

from bkm.adaptation.reduction_builder import ReductionBuilder
from bkm.adaptation.rounds import Round, run_round
from bkm.adaptation.settings import SamplerSettings
from bkm.arrays import Values
from bkm.model import ChainStart
from bkm.reduction import ReducedModel, Reduction
from bkm.reduction.model import truncate_basis

log = logging.getLogger("bkm")

MAX_ERROR = 0.1
"""In nats: the sd over the posterior of the reduced log marginal likelihood's error."""
TALLEST_ROW_COUNT, MAX_TALLEST_ERROR, MAX_FIRST_GROWTH = 100_000, 1.0, 5
"""Past this many rows the alternative takes hours, and has a lower rank than most bases."""
TOLERANCES = (40.0, 0.2, 0.025, 0.003, 4e-4, 5e-5)
"""Of successive bases, in noise variances."""
TRUNCATION_FACTOR, MAX_TRUNCATED_ERROR, MAX_TRUNCATION_COUNT = 0.8, 0.05, 3
"""A basis that passes loses its last knots, for as long as its error keeps a margin.
Any more would drop the variables that are too rare for the draws to show."""
MAX_ROUND_COUNT, ROUND_LENGTH, CERTIFIED_DRAW_COUNT = 7, 40, 20


def fit_reduction(
    builder: ReductionBuilder, settings: SamplerSettings, draws: list[Values]
) -> Reduction | list[Values]:
    """A reduction whose error is small enough, or else the last draws of the search from these."""
    start, tolerances = ChainStart(draws[-1]), list(TOLERANCES)
    candidate: tuple[ReducedModel, Round] | None = None
    best: tuple[float, ReducedModel, Round] | None = None
    knot_count, is_tallest = 0, builder.model.row_count > TALLEST_ROW_COUNT
    for number in range(MAX_ROUND_COUNT):
        # The coarsest basis can send its chain to scales that would need thousands of knots.
        limit = MAX_FIRST_GROWTH * knot_count if is_tallest and number == 1 else None
        reduced = builder.build_model(draws, start.screening_weights, tolerances[0], limit)
        if not reduced:
            break
        if candidate:
            error, truncated = _measure_and_truncate(*candidate, reduced)
            if error <= MAX_ERROR:
                return _finish_reduction(error, truncated, candidate[1])
            best = (error, *candidate) if error < (best[0] if best else np.inf) else best
            builder.draw_count *= 2  # the draws may vary more than a few of them show
        if (knot_count := reduced.knot_count) > builder.max_knot_count or not tolerances[1:]:
            break
        result = run_round(builder.rng, reduced, settings, start, ROUND_LENGTH)
        # No tolerance makes up for a variable that the basis was not built for.
        before, after = map(builder.compute_active_shares, (draws, result.draws))
        has_grown = (after - before).max() > 0.8
        candidate = None if has_grown or not number else (reduced, result)
        tolerances = tolerances if has_grown and number else tolerances[1:]
        draws, start = result.draws, result.start
    if best and best[0] <= MAX_TALLEST_ERROR and is_tallest:
        log.warning("The reduced likelihood errs by %.2f nats, not %g.", best[0], MAX_ERROR)
        return _finish_reduction(*best)
    return draws


def _measure_and_truncate(
    reduced: ReducedModel, result: Round, finer: ReducedModel
) -> tuple[float, ReducedModel]:
    """The error at its round's draws, and the model, of which a small error allows a truncation."""
    measure_error = result.build_error_measure(finer, CERTIFIED_DRAW_COUNT)
    error = measure_error(reduced)
    log.info("The error on %d knots is %.3f nats.", reduced.knot_count, error)
    for _ in range(MAX_TRUNCATION_COUNT * (error < MAX_TRUNCATED_ERROR)):
        smaller = truncate_basis(reduced, int(TRUNCATION_FACTOR * reduced.knot_count))
        if not (smaller_error := measure_error(smaller)) < MAX_TRUNCATED_ERROR:
            break
        reduced, error = smaller, smaller_error
    return error, reduced


def _finish_reduction(error: float, reduced: ReducedModel, result: Round) -> Reduction:
    if (sites := result.sites) and reduced.family.has_gaussian_latent:  # LOO conditions on that
        sites = replace(sites, variance=np.ones(reduced.row_count))
    return replace(reduced.average_posterior(result.draws, sites), start=result.start, error=error)
