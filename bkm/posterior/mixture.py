"""Prediction tables from each row's mixture of normal distributions of η, one for each draw."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bkm.arrays import Array, Values
from bkm.families import Family
from bkm.model import CollapsedModel

SAMPLE_COUNT = 2048
"""The number of values of η per row that intervals are computed from."""
BATCH_SIZE = 512
"""The number of rows summarised at once, which keeps the arrays in cache."""
MAX_STORED_MEANS = 20_000_000
"""The limit on rows × draws × width in memory. More rows take several passes over the draws."""
COLUMNS = ["mean", "sd", "lower", "upper", "y_lower", "y_upper"]


def split_rows(row_count: int, size: int = BATCH_SIZE) -> list[slice]:
    """Consecutive slices of at most `size` rows. Zero rows give one empty slice."""
    return [slice(start, start + size) for start in range(0, max(row_count, 1), size)]


def get_chunk_size(draw_count: int, width: int) -> int:
    """The number of rows whose moments one pass over the draws may store."""
    return max(MAX_STORED_MEANS // (draw_count * width), BATCH_SIZE)


def select_family_values(family: Family, values: Values) -> Values:
    """A draw's values of the family's parameters, but for those that belong to a fitted row."""
    parameters = family.declare_parameters(0)
    return {x.name: values[x.name] for x in parameters if "row" not in x.dims}


def summarise_mixtures(
    family: Family,
    means: Array,
    variances: Array,
    family_values: list[Values],
    ci_prob: float,
    weights: Array | None = None,
) -> Array:
    """One row of summaries for each row's mixture, from a fixed, stratified sample of it.

    `means` is (rows, draws, width), `variances` (rows, draws, 1), and `family_values` has an
    entry for each draw. `weights` (rows, draws) sum to 1 in each row; by default they are equal.
    """
    row_count, draw_count, width = means.shape
    scores = _build_normal_scores(draw_count, width)
    repeats = scores.shape[1]
    eta = np.sqrt(variances, order="C")[:, :, None] * scores
    eta += means[:, :, None]
    eta = eta.reshape(row_count, draw_count * repeats, width)
    if weights is not None:
        weights = np.repeat(weights / repeats, repeats, axis=1)
    values = {
        name: np.repeat([draw[name] for draw in family_values], repeats, axis=0)
        for name in family_values[0]
    }
    expected = family.compute_response(eta, values)
    if family.lists_classes:
        return _compute_mean(expected, weights)
    expected = expected[..., 0]
    outcome_interval = []
    if family.kind in ("real", "count"):  # first, since `expected` may be a view of η
        outcomes = family.simulate_grid(eta, values).reshape(eta.shape[:2])
        outcome_interval = _compute_interval(outcomes, ci_prob, weights)
    mean = _compute_mean(expected, weights)
    sd = np.sqrt(_compute_mean((expected - mean[:, None]) ** 2, weights))
    interval = _compute_interval(expected, ci_prob, weights)
    return np.column_stack([mean, sd, *interval, *outcome_interval])


def build_prediction_table(
    model: CollapsedModel, batches: list[Array], index: pd.Index
) -> pd.DataFrame:
    """Stack the results of `summarise_mixtures`, and name the columns."""
    table = pd.DataFrame(np.vstack(batches), index)
    if model.family.lists_classes:
        return table.set_axis(model.data.schema.classes, axis=1)
    return table.set_axis(COLUMNS[: table.shape[1]], axis=1)


def _build_normal_scores(draw_count: int, width: int) -> Array:
    """A Latin hypercube of standard normal scores, (draws, samples per draw, width)."""
    pair_count = max(SAMPLE_COUNT // (2 * draw_count), 1)
    size, rng = draw_count * pair_count, np.random.default_rng(0)
    half = ndtri((np.column_stack([rng.permutation(size) for _ in range(width)]) + 0.5) / size)
    half = half.reshape(draw_count, pair_count, width)
    # Antithetic pairs make the mean of η exact, and rescaling does the same for its variance.
    return np.concatenate([half, -half], axis=1) / np.sqrt(np.mean(half**2))


def _compute_mean(samples: Array, weights: Array | None) -> Array:
    """The mean over axis 1 of `samples` (rows, k, …)."""
    return (
        samples.mean(axis=1) if weights is None else np.einsum("ij...,ij->i...", samples, weights)
    )


def _compute_interval(samples: Array, ci_prob: float, weights: Array | None) -> list[Array]:
    """The limits of each row's equal-tailed interval. It may reorder `samples` (rows, k)."""
    tail = (1 - ci_prob) / 2
    if weights is not None:
        return list(
            np.quantile(samples, [tail, 1 - tail], axis=1, weights=weights, method="inverted_cdf")
        )
    tail_count, limits = int(samples.shape[1] * tail), []
    # NumPy vectorises a partition about one index, but not about two.
    for index in tail_count, -1 - tail_count:
        samples.partition(index)
        limits.append(samples[:, index].copy())
    return limits
