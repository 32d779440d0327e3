"""A cheap regression of the log marginal likelihood on the hyperparameters."""

from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array
from bkm.records import Record


@dataclass(frozen=True)
class EmulatorCoordinates(Record):
    """Whitened logs of the `scalar_count` scalars, of Σν, and of each ν's share of that sum.

    A `floor` under each logarithm joins inactive to nearly inactive, so that one smooth function
    covers every active set.
    """

    scalar_count: int
    floor: Array
    centre: Array
    whitener: Array

    def transform(self, points: Array) -> Array:
        """Hyperparameters (m, k) as coordinates (m, k + 1), or (m, k) if there is no ν."""
        logs = np.log(split_total_scale(points, self.scalar_count) + self.floor)
        # Far points are clipped, or rounding error would dominate their distances.
        return np.clip((logs - self.centre) @ self.whitener, -60, 60)


@dataclass(frozen=True)
class Emulator(Record):
    """The mean of a Gaussian process with a rational quadratic kernel, capped at `max_value`."""

    coordinates: EmulatorCoordinates
    length_scale: float
    augmented_knots: Array
    weights: Array
    max_value: float

    def predict(self, points: Array) -> Array:
        """The log marginal likelihood (m,) at hyperparameters (m, k), up to a constant."""
        scaled = self.coordinates.transform(points) / self.length_scale
        return np.minimum(
            compute_kernel(scaled, self.augmented_knots) @ self.weights, self.max_value
        )


def split_total_scale(points: Array, scalar_count: int) -> Array:
    """The scalars, Σν and the shares ν / Σν of points (m, k)."""
    if scalar_count == points.shape[1]:
        return points
    total = points[:, scalar_count:].sum(axis=1, keepdims=True)
    return np.hstack([points[:, :scalar_count], total, points[:, scalar_count:] / (total + 1e-300)])


def augment_knots(knots: Array) -> Array:
    """Knots (r, d) as (d + 2, r), so that `compute_kernel` is one product."""
    return np.vstack([-knots.T, np.ones(len(knots)), 1 + 0.5 * (knots**2).sum(axis=1)])


def compute_kernel(points: Array, augmented_knots: Array) -> Array:
    """1 / (1 + distance²/2) between points (m, d) and the knots, (m, r)."""
    half_squares = 0.5 * (points**2).sum(axis=1)
    denominators = np.column_stack([points, half_squares, np.ones(len(points))]) @ augmented_knots
    return np.reciprocal(denominators, out=denominators)
