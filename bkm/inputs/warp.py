"""Monotone maps of skewed or outlying columns toward normal scores."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from bkm.arrays import Array

PROBABILITIES = np.linspace(0.04, 0.96, 24)
"""The quantiles that a map is fitted to. They exclude the tails, and so any mistyped cell."""
RELATIVE_WIDTHS = np.geomspace(0.002, 0.7, 9)
MAX_SCORE = 3.0
MIN_DISTINCT_QUANTILES = 5
"""A column with fewer is an indicator or a code, and is left as it is."""


@dataclass(frozen=True, eq=False)
class Warp:
    """r_k = compress((asinh((z_k − location_k) / width_k) − centre_k) / scale_k), for z (m, d).

    asinh is a logarithm on either side of its location, and is defined everywhere. The location
    and width bring the column's quantiles nearest to a normal's; if none does so clearly, asinh is
    nearly linear. `compress_tails` then bounds extreme cells. Where not `is_warped` (d,), r = z.
    """

    is_warped: Array
    location: Array
    width: Array
    centre: Array
    scale: Array

    @classmethod
    def fit(cls, z: Array) -> Self:
        """Fit to standardised columns (n, d)."""
        quantiles = np.sort(z, axis=0)[np.around((len(z) - 1) * PROBABILITIES).astype(int)]
        extent = quantiles[-1] - quantiles[0]
        is_continuous = (np.diff(quantiles, axis=0) > 0).sum(axis=0) >= MIN_DISTINCT_QUANTILES - 1
        extent = np.where(is_continuous, extent, 1.0)
        median, scores = np.median(quantiles, axis=0), ndtri(PROBABILITIES)
        location, width = median, 1e6 * extent
        # The margin is what sampling noise alone could gain, and then some.
        best = _compute_squared_correlations(quantiles, scores) + 0.01 + 2 / len(z)
        for candidate in quantiles[0], median, quantiles[-1]:
            for candidate_width in RELATIVE_WIDTHS[:, None] * extent:
                fit = _compute_squared_correlations(
                    np.arcsinh((quantiles - candidate) / candidate_width), scores
                )
                is_better = fit > best
                location = np.where(is_better, candidate, location)
                width, best = np.where(is_better, candidate_width, width), np.maximum(fit, best)
        transformed = np.arcsinh((quantiles - location) / width)
        centre = transformed.mean(axis=0)
        scale = np.where(is_continuous, transformed.std(axis=0) / scores.std(), 1.0)
        extremes = np.arcsinh((np.array([z.min(axis=0), z.max(axis=0)]) - location) / width)
        has_outlier = np.abs((extremes - centre) / scale).max(axis=0) > 3 + ndtri(1 - 0.5 / len(z))
        is_warped = is_continuous & ((width < extent) | has_outlier)
        return cls(is_warped, location, width, centre, scale)

    def compute_displacement(self, z: Array, columns: Any = slice(None)) -> Array:
        """r − z (m, k), where z (m, k) holds these columns."""
        is_warped, displacement = self.is_warped[columns], np.zeros_like(z, dtype=float)
        # In a wide table few columns are warped, and transforming all would dominate prediction.
        indices, values = np.arange(len(self.is_warped))[columns][is_warped], z[:, is_warped]
        transformed = np.arcsinh((values - self.location[indices]) / self.width[indices])
        scores = compress_tails((transformed - self.centre[indices]) / self.scale[indices])
        displacement[:, is_warped] = scores - values
        return displacement


def compress_tails(scores: Array) -> Array:
    """The identity within ±MAX_SCORE, continued smoothly to a bound 1 further out."""
    inner = np.clip(scores, -MAX_SCORE, MAX_SCORE)
    return inner + np.tanh(scores - inner)


def _compute_squared_correlations(quantiles: Array, scores: Array) -> Array:
    """The squared correlation (d,) of each column with the normal scores, whose mean is 0."""
    variance = len(scores) * quantiles.var(axis=0) * (scores @ scores)
    return (scores @ quantiles) ** 2 / np.where(variance > 0, variance, 1)
