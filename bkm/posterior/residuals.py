"""Leave-one-out (LOO) residuals as normal scores, which are N(0, 1) under any correct model.

Row i's score is Φ⁻¹ of its probability integral transform (PIT) under the family's own predictive
distribution given the other rows. That distribution is averaged over a few draws without importance
weights, which would be noisy: the hyperparameters have seen row i, so the scores are conservative.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, softmax
from threadpoolctl import threadpool_limits

from bkm.arrays import Array, Values
from bkm.families import Family
from bkm.leave_one_out import LeaveOneOut
from bkm.posterior.draws import Draws

MAX_SAMPLED_ROWS = 2000
"""Past this many rows a random sample is judged, so that trivial departures do not fail a check."""
CANDIDATE_COUNT = 100
"""How many further rows, those of the lowest predictive density, are searched for extreme cells."""
MIN_DRAW_COUNT, MAX_DRAW_COUNT, SITE_DRAW_COUNT = 8, 32, 200
NODES, NODE_SPACING = np.linspace(-7, 7, 21, retstep=True)
MIN_PROBABILITY = 1e-12
ROW_SEED, PIT_SEED = 770_513, 770_527
"""Unusual seeds, since simulated data that shared a stream would correlate with the scores."""


@dataclass(frozen=True)
class Residuals:
    """Arrays (k,) over the fitted rows at `indices`, of which `sample_size` come first at random.

    `lower` is P(Y < y) and `upper` is P(Y ≤ y), between which a discrete outcome's PIT is uniform.
    `prediction` is E[y] at the LOO mean of η, or the probability of the last class.
    `probabilities` (k, classes) has no columns unless the outcome is a class. Over all rows,
    `explained_variance` is the variance of the terms' LOO mean, and `unexplained_variance` is their
    mean LOO variance.
    """

    indices: Array
    sample_size: int
    lower: Array
    upper: Array
    prediction: Array
    probabilities: Array
    explained_variance: float
    unexplained_variance: float

    @property
    def scores(self) -> Array:
        uniform = np.random.default_rng(PIT_SEED).random(len(self.indices))
        pit = self.lower + uniform * (self.upper - self.lower)
        return ndtri(pit.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))

    @property
    def tail_probabilities(self) -> Array:
        """The smaller of P(Y ≤ y) and P(Y ≥ y)."""
        return np.minimum(self.upper, 1 - self.lower).clip(MIN_PROBABILITY, 0.5)


def select_draws(fit: Draws) -> list[Values]:
    """The thinned draws to judge. Many rows determine the hyperparameters well, and need fewer."""
    count = MAX_DRAW_COUNT * MAX_SAMPLED_ROWS // fit.model.row_count
    return list(fit.iterate_values(min(max(count, MIN_DRAW_COUNT), MAX_DRAW_COUNT)))


def compute_residuals(fit: Draws) -> Residuals | None:
    """The residuals, or None if the family has no distribution function."""
    model, draws = fit.model, select_draws(fit)
    is_class = model.family.kind == "class"
    if not is_class and model.family.compute_cdf(model.y, model.mean_offset, draws[0]) is None:
        return None
    leave_one_out = LeaveOneOut(model, fit.iterate_values(SITE_DRAW_COUNT))
    with threadpool_limits(1):
        distributions = [leave_one_out.compute_distribution(values) for values in draws]
    means, variances, log_densities = map(np.array, zip(*distributions, strict=True))

    order = np.random.default_rng(ROW_SEED).permutation(model.row_count)
    sample, others = np.sort(order[:MAX_SAMPLED_ROWS]), order[MAX_SAMPLED_ROWS:]
    candidates = others[log_densities.mean(axis=0)[others].argsort()[:CANDIDATE_COUNT]]
    indices = np.r_[sample, candidates]
    family, y = model.family.select_rows(model.rows.take(indices)), model.y[indices]
    moments = list(zip(means[:, indices], variances[:, indices], draws, strict=True))
    if is_class:
        count = len(model.data.schema.classes or [])
        probabilities = np.mean(
            [_compute_class_probabilities(family, count, *x) for x in moments], axis=0
        )
        own = np.arange(len(y)), y.astype(int)
        upper, prediction = probabilities.cumsum(axis=1)[own], probabilities[:, -1]
        lower = upper - probabilities[own]
    else:
        below, above = family.get_outcome_bounds(y)
        upper = _compute_predictive_cdf(family, above, moments)
        lower = upper if below is above else _compute_predictive_cdf(family, below, moments)
        responses = [family.compute_response(mean, values) for mean, _, values in moments]
        prediction = np.mean(responses, axis=0)[:, 0]
        probabilities = np.zeros((len(y), 0))
    explained, unexplained = (means.mean(axis=0) - model.mean_offset).var(), variances.mean()
    return Residuals(
        indices, len(sample), lower, upper, prediction, probabilities, explained, unexplained
    )


def _compute_class_probabilities(
    family: Family, class_count: int, mean: Array, variance: Array, values: Values
) -> Array:
    """(rows, classes), for η ~ N(mean, variance)."""
    labels = (np.full(len(mean), label) for label in range(class_count))
    terms = [family.compute_pointwise(y, mean, variance, values) for y in labels]
    return softmax(np.column_stack(terms), axis=1)


def _compute_predictive_cdf(
    family: Family, y: Array, moments: list[tuple[Array, Array, Values]]
) -> Array:
    """P(Y ≤ y) (rows,), averaged over each draw's η ~ N(mean, variance) by the trapezoid rule."""
    total = np.zeros(len(y))
    for index, (mean, variance, values) in enumerate(moments):
        # Where the noise is narrower than the spacing, the draws' shifted grids fill the gaps.
        nodes = NODES + NODE_SPACING * ((index + 0.5) / len(moments) - 0.5)
        cdf = family.compute_cdf(y, mean + np.sqrt(variance) * nodes[:, None, None], values)
        total += softmax(-(nodes**2) / 2) @ cdf
    return total / len(moments)
