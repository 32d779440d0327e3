"""Fitting the emulator to the evaluations that warm-up makes anyway."""

from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array, find_nonzero
from bkm.linalg.triangular import compute_cholesky, invert_lower
from bkm.mcmc.emulator import (
    Emulator,
    EmulatorCoordinates,
    augment_knots,
    compute_kernel,
    split_total_scale,
)
from bkm.records import Record

CAPACITY, MAX_ACTIVE_COUNT = 1500, 24
MAX_DEFICIT = 30.0
"""Evaluations this many nats below the best say nothing about the posterior."""
KERNEL_SETTINGS = ((4.0, 15.0), (7.0, 50.0), (12.0, 150.0))
"""The length scales to try, in posterior sds, each with its prior sd in nats."""


@dataclass
class EvaluationBuffer(Record):
    """A ring buffer of the last evaluations that had at most MAX_ACTIVE_COUNT active entries.

    A row of `results` is a log marginal likelihood, its solver's tolerance, and a key for its
    observations. Results are comparable only if those two are equal.
    """

    indices: Array
    values: Array
    results: Array
    count: int = 0

    @classmethod
    def allocate(cls, size: int) -> EvaluationBuffer:
        shape = CAPACITY, min(size, MAX_ACTIVE_COUNT)
        return cls(np.zeros(shape, dtype=np.int32), np.zeros(shape), np.zeros((CAPACITY, 3)))

    def append(self, hyperparameters: Array, *result: float) -> None:
        active, row = find_nonzero(hyperparameters), self.count % CAPACITY
        if len(active) <= MAX_ACTIVE_COUNT:
            self.indices[row], self.values[row], self.results[row] = -1, 0, result
            self.indices[row, : len(active)] = active
            self.values[row, : len(active)] = hyperparameters[active]
            self.count += 1

    def select_within(self, indices: Array) -> tuple[Array, Array]:
        """Points (m, k) and results (m, 3), newest first, that have only these indices active."""
        rows = (self.count - 1 - np.arange(min(self.count, CAPACITY))) % CAPACITY
        points = np.einsum("ij,ijk->ik", self.values[rows], self.indices[rows, :, None] == indices)
        is_within = (points > 0).sum(axis=1) == (self.values[rows] > 0).sum(axis=1)
        return points[is_within], self.results[rows[is_within]]


def fit_emulator(
    points: Array, results: Array, typical_points: Array, scalar_count: int, max_size: int
) -> Emulator | None:
    """Gaussian process regression on at most `max_size` evaluations, or None if there are too few.

    `typical_points` (m, k) show where the posterior is. The length scale is chosen by
    leave-one-out error, and each set of comparable results gets an offset of its own.
    """
    _, stratum = np.unique(results[:, 1] + 1j * results[:, 2], return_inverse=True)
    best = np.full(len(results), -np.inf)
    np.maximum.at(best, stratum, results[:, 0])
    deficit = best[stratum] - results[:, 0]
    used = np.flatnonzero(deficit < MAX_DEFICIT)[:max_size]
    if len(used) < 20:
        return None
    deficit, stratum = deficit[used], stratum[used]
    coordinates = _fit_coordinates(typical_points, scalar_count)
    transformed = coordinates.transform(points[used])

    # Accuracy matters near the mode alone, and a coarse solver's results are noisy.
    noise_sd = 0.05 + 0.12 * np.sqrt(results[used, 1]) + 0.008 * np.maximum(deficit - 4, 0) ** 2
    noise = np.diag(noise_sd**2) + 25 * (stratum[:, None] == stratum)
    fits = []
    for length_scale, sd in KERNEL_SETTINGS:
        knots = augment_knots(transformed / length_scale)
        prior = sd**2 * compute_kernel(transformed / length_scale, knots)
        root = invert_lower(compute_cholesky(prior + noise))
        alpha = root.T @ (root @ (20 - deficit))
        loo_error = np.abs(alpha / (root**2).sum(axis=0) / noise_sd).mean()
        max_value = float((prior @ alpha).max() + 1)
        fits.append(
            (loo_error, Emulator(coordinates, length_scale, knots, sd**2 * alpha, max_value))
        )
    return min(fits, key=lambda pair: pair[0])[1]


def _fit_coordinates(points: Array, scalar_count: int) -> EmulatorCoordinates:
    parts = split_total_scale(points, scalar_count)
    is_active = parts > 0
    typical = np.exp(np.log(parts + ~is_active).sum(axis=0) / np.maximum(is_active.sum(axis=0), 1))
    floor = 0.007 * typical  # under a large amplitude, even a tiny ν is worth several nats
    floor[scalar_count : scalar_count + 1] *= 0.01
    logs = np.log(parts + floor)
    covariance = np.atleast_2d(np.cov(logs.T))
    covariance += np.diag(np.where(is_active.all(axis=0), 0.1 * logs.var(axis=0) + 1e-12, 0.7))
    whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
    return EmulatorCoordinates(scalar_count, floor, logs.mean(axis=0), whitener)
