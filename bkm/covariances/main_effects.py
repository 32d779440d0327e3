"""A sum of functions of one column each, in a sine basis."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances.base import (
    Accuracy,
    Adjoints,
    Covariance,
    ExplicitCovariance,
    Extension,
    FeatureMatrix,
)
from bkm.covariances.nystrom import MAX_DENSE_ROWS
from bkm.inputs import ScaledInputs
from bkm.inputs.warp import MAX_SCORE
from bkm.jit import compile_kernel

HALF_PERIOD = 5.0
"""The basis spans standardised values within ± this, where its functions are 0."""
FREQUENCIES = np.pi * np.arange(1, 21) / (2 * HALF_PERIOD)
LINEAR_SHARE = 0.5
"""Of a main effect's prior variance, roughly."""
WEIGHT_EXPONENT = 0.25
"""A main effect's prior variance is proportional to its variable's ν to this power. It is small,
so that a variable can have a large main effect and almost no part in interactions."""


@lru_cache(maxsize=4)
def compute_basis_sds(bandwidth: float) -> Array:
    """Prior sds (1 + J,) of the linear function and of the sines, in that order.

    The sines have an RBF kernel's spectrum, exp(−ω² / bandwidth²).
    """
    spectrum = np.exp((FREQUENCIES[0] ** 2 - FREQUENCIES**2) / bandwidth**2)
    # Over a standard normal column, centring leaves a sine about (1 − exp(−ω²)) / 2 of variance.
    variances = 2 * (1 - LINEAR_SHARE) * spectrum / (spectrum @ -np.expm1(-(FREQUENCIES**2)))
    return np.sqrt(np.concatenate([[LINEAR_SHARE], variances]))


@dataclass(frozen=True, eq=False)
class MainEffectCovariance(Covariance):
    """Σ_k g_k(u_k) over the columns that have a scale of their own, centred, of sd `amplitude`.

    g_k is √(ν_k^WEIGHT_EXPONENT) times a random combination of u_k and of the sines. A column with
    two values needs no sines.
    """

    scaled: ScaledInputs
    amplitude: float
    bandwidth: float

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        return MainEffectFeatures(self, accuracy.get_relative_tolerance(self.amplitude))

    def build_matrix(self, accuracy: Accuracy) -> ExplicitCovariance:
        return self.build_cheapest(accuracy, 0)

    def build_cheapest(self, accuracy: Accuracy, break_even_rank: int) -> ExplicitCovariance:
        factor = self.build_factor(accuracy)
        row_count, rank = factor.features.shape
        # Even beside another matrix, a few features cost less than a further pass over n² entries.
        is_wide = rank > max(break_even_rank, row_count / 8) and row_count <= MAX_DENSE_ROWS
        return FeatureMatrix(factor) if is_wide else factor


class MainEffectFeatures(ExplicitCovariance):
    """The basis functions that the tolerance needs."""

    def __init__(self, source: MainEffectCovariance, relative_tolerance: float) -> None:
        self.scaled = scaled = source.scaled
        self.active_columns = columns = scaled.selected_columns
        weights = scaled.own_scales[columns] ** WEIGHT_EXPONENT
        self.column_sds, self.basis_sds = (
            np.sqrt(weights / weights.sum()),
            compute_basis_sds(source.bandwidth),
        )
        tail_variances = (self.basis_sds[:0:-1] ** 2).cumsum()
        bounds = relative_tolerance / len(columns) / self.column_sds**2
        needed = len(tail_variances) - tail_variances.searchsorted(bounds, side="right")
        self.counts = 1 + needed * ~scaled.inputs.is_binary[columns]

        values = scaled.get_warped_columns(columns)[:, : scaled.inputs.labelled_count]
        features = evaluate_basis(values, self.counts, self.column_sds, self.basis_sds).T
        self.mean, self.variances = _centre_rows(features.T, scaled.inputs.mean_weights)
        if scaled.inputs.metric is not None:
            self.variances = np.einsum("ij,ij->j", scaled.inputs.apply_metric(features), features)
        self.scale = source.amplitude * np.sqrt(len(features) / self.variances.sum())
        features *= self.scale
        self.features = features

    def extend(self, x: Array) -> Extension:
        values = np.ascontiguousarray(self.scaled.warp_rows(x, self.active_columns).T)
        features = evaluate_basis(values, self.counts, self.column_sds, self.basis_sds).T
        return Extension((features - self.mean) * self.scale)

    def compute_vjp(self, adjoints: Adjoints) -> Values:
        by_feature = np.einsum("ij,ij->j", adjoints.features, self.features)
        amplitude_gradient = by_feature.sum()
        by_feature -= amplitude_gradient * self.variances / self.variances.sum()
        owner = self.scaled.inputs.owner[self.active_columns].repeat(self.counts)
        nu_gradient = np.bincount(owner, WEIGHT_EXPONENT / 2 * by_feature, len(self.scaled.nu))
        return {"amplitude": amplitude_gradient, "nu": nu_gradient}


@compile_kernel(fastmath=True)
def evaluate_basis(values: Array, counts: Array, column_sds: Array, basis_sds: Array) -> Array:
    """The first counts[k] basis functions at values[k], times their sds, as (Σ counts, rows).

    They are u, then sin(ω_j (compress_tails(u) + HALF_PERIOD)), by Chebyshev's recurrence.
    """
    row_count, start = values.shape[1], 0
    features = np.empty((counts.sum(), row_count))
    previous, current, twice_cosine = np.empty(row_count), np.empty(row_count), np.empty(row_count)
    for k in range(len(counts)):
        for i in range(row_count):
            u = values[k, i]
            features[start, i] = column_sds[k] * basis_sds[0] * u
            if abs(u) > MAX_SCORE:
                u = np.sign(u) * (MAX_SCORE + np.tanh(abs(u) - MAX_SCORE))
            current[i] = np.pi * u / (2 * HALF_PERIOD)
        for i in range(row_count):
            # Taylor's series in the angle less π/2, which unlike np.sin is vectorised.
            x, sine, cosine = current[i], 1.0, 1.0
            for order in range(18, 0, -2):
                sine = 1 - sine * x * x * (1 / (order * (order + 1)))
                cosine = 1 - cosine * x * x * (1 / (order * (order - 1)))
            previous[i], current[i], twice_cosine[i] = 0.0, cosine, -2 * x * sine
        for j in range(1, counts[k]):
            sd, row = column_sds[k] * basis_sds[j], features[start + j]
            for i in range(row_count):
                row[i] = sd * current[i]
                previous[i], current[i] = current[i], twice_cosine[i] * current[i] - previous[i]
        start += counts[k]
    return features


@compile_kernel(fastmath=True)
def _centre_rows(rows: Array, weights: Array) -> tuple[Array, Array]:
    """Centre each of rows (r, n) in place, and return their weighted means and sums of squares."""
    means, squares = np.zeros(len(rows)), np.zeros(len(rows))
    total_weight = weights[: rows.shape[1]].sum()
    for j, row in enumerate(rows):
        total = square = 0.0
        for i in range(len(row)):
            total += weights[i] * row[i]
        mean = total / total_weight
        for i in range(len(row)):
            row[i] -= mean
            square += row[i] * row[i]
        means[j], squares[j] = mean, square
    return means, squares
