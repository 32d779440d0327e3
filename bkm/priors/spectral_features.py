"""The eigenvectors of a kernel matrix over all rows, as the features of a spectral prior."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, solve

from bkm.arrays import Array
from bkm.covariances import Accuracy, Covariance, ExplicitCovariance, Extension
from bkm.covariances.nystrom import Nystrom, get_default_max_rank
from bkm.distributions import Gamma
from bkm.inputs import ScaledInputs
from bkm.kernels import Formula
from bkm.observations import PseudoObservations
from bkm.parameters import Proposal
from bkm.priors.density import compute_density_weights
from bkm.priors.heavy_tailed import PRECISION

RIDGE_SHARE = 0.05
"""Of the last eigenvalue kept. It keeps U from depending on what the factor drops."""
LOG_PRECISION_GRID = np.r_[-18:-3:0.6, -3:3:0.3]
LOG_GRID_SPACING = np.log(np.gradient(LOG_PRECISION_GRID))


@dataclass(frozen=True)
class SpectralCovariance(Covariance):
    """`build_features` takes the amplitude and a relative tolerance."""

    build_features: Callable[[float, float], ExplicitCovariance]
    amplitude: float
    is_transported: bool = False

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        return self.build_features(self.amplitude, accuracy.get_relative_tolerance(self.amplitude))


class Spectrum:
    """Δ/Δ_1 in decreasing order, and `rotation` with U = F·rotation, from the factor F.

    If it `is_normalised`, Δ and V are the eigenpairs of W^½ F F' W^½, with W the rows' density
    weights. U is then W^½ V, brought into the span of F by ridge regression, in unit columns.
    """

    def __init__(
        self,
        kernel: Formula,
        scaled: ScaledInputs,
        tolerance: float,
        rank: int | None = None,
        is_normalised: bool = False,
    ) -> None:
        self.nystrom = Nystrom(kernel, scaled, tolerance, get_default_max_rank(len(scaled.points)))
        factor = self.nystrom.features
        gram, size = factor.T @ factor, factor.shape[1]
        if not 0 < gram.trace() < np.inf:
            raise FloatingPointError(f"The centred kernel matrix has trace {gram.trace()}.")
        weighted_gram = gram
        if is_normalised:
            weights = compute_density_weights(self.nystrom.compute_degrees())
            weighted_gram = factor.T @ (weights[:, None] * factor)
        if rank and rank < size / 8:
            leading = size - rank, size - 1
            values, vectors = eigh(weighted_gram, subset_by_index=leading, check_finite=False)
        else:
            values, vectors = eigh(weighted_gram, driver="evd", check_finite=False)
        kept = np.flatnonzero(values > 1e-11 * values[-1])[::-1][:rank]
        self.smallest_share = values[kept[-1]] / self.nystrom.trace
        self.values = values[kept] / values[-1]
        self.rotation = vectors[:, kept] / np.sqrt(values[kept])
        if is_normalised:
            ridge = RIDGE_SHARE * values[kept[-1]] * np.eye(size)
            rotation = solve(gram + ridge, self.rotation, assume_a="pos", check_finite=False)
            self.rotation = rotation / np.linalg.norm(factor @ rotation, axis=0)


class SpectralFeatures(ExplicitCovariance):
    """f = U β with Var β_j ∝ variances[j]."""

    def __init__(self, spectrum: Spectrum, variances: Array, amplitude: float) -> None:
        self.nystrom, scaled = spectrum.nystrom, spectrum.nystrom.scaled
        self.active_columns, factor = scaled.active_columns, self.nystrom.features
        sds = amplitude * np.sqrt(len(factor) * variances / variances.sum())
        self.loadings = spectrum.rotation[:, : len(sds)] * sds
        self.features = factor[: scaled.inputs.labelled_count] @ self.loadings

    def extend(self, x: Array) -> Extension:
        return Extension(self.nystrom.compute_features(x) @ self.loadings)

    def compute_kernel_weights(self, coefficients: Array) -> tuple[str, Array]:
        """w = U Δ⁻¹ β (N, m), the shortest with F' w = loadings·a, and its dimension's name."""
        factor = self.nystrom.features
        weights = np.linalg.lstsq(factor.T, self.loadings @ coefficients)[0]
        return "row" if len(factor) == len(self.features) else "kernel_row", weights


class StudentTFeatures(SpectralFeatures):
    """The same, with the leading β_j divided by the root of precision[precision_indices[j]]."""

    def __init__(
        self,
        spectrum: Spectrum,
        variances: Array,
        amplitude: float,
        precision: Array,
        precision_indices: Array,
        prior: Gamma,
    ) -> None:
        super().__init__(spectrum, variances, amplitude)
        self.unit_features, self.unit_loadings, self.prior = self.features, self.loadings, prior
        self.precision_indices = precision_indices
        self.coefficient_indices = np.arange(len(precision_indices))
        self._moments: tuple[PseudoObservations, Array, Array] | None = None
        self._set_precision(precision)

    def transport(
        self,
        observations: PseudoObservations,
        origin: ExplicitCovariance,
        origin_observations: PseudoObservations,
        basis: Array,
    ) -> tuple[ExplicitCovariance, Proposal]:
        """Move each log τ_j so that it keeps its z-score under its conditional given the data.

        A change of ν rotates U, and a τ_j that stayed fixed would cause a rejection. The log ratio
        is that of τ's prior, plus the log Jacobian.
        """
        if not isinstance(origin, StudentTFeatures):
            return self, ({}, 0.0)
        mean, sd = self._get_conditional_moments(observations, basis)
        origin_mean, origin_sd = origin._get_conditional_moments(origin_observations, basis)
        before = np.log(self.precision)
        after = mean + sd / origin_sd * (before - origin_mean)
        log_ratios = self.prior.compute_log_density(after) - self.prior.compute_log_density(before)
        moved = copy(self)
        moved._set_precision(np.exp(after))
        log_ratio = float((log_ratios + np.log(sd / origin_sd)).sum())
        return moved, ({PRECISION: moved.precision}, log_ratio)

    def _set_precision(self, precision: Array) -> None:
        multipliers = np.ones(self.unit_features.shape[1])
        multipliers[self.coefficient_indices] = precision[self.precision_indices] ** -0.5
        self.precision, self.features = precision, self.unit_features * multipliers
        self.loadings = self.unit_loadings * multipliers

    def _get_conditional_moments(
        self, observations: PseudoObservations, basis: Array
    ) -> tuple[Array, Array]:
        """The mean and sd of each log τ_j, on a grid, as if the directions were orthogonal."""
        if self._moments is None or self._moments[0] is not observations:
            z, grid, used = observations.z, LOG_PRECISION_GRID, slice(len(self.precision_indices))
            weighted = self.unit_features[:, used] / observations.variance[:, None]
            scores = weighted.T @ (z - basis @ (basis.T @ z))
            information = np.einsum("ij,ij->j", self.unit_features[:, used], weighted)
            total = np.exp(grid) + information[:, None]
            terms = (scores**2).sum(axis=1)[:, None] / total - z.shape[1] * (np.log(total) - grid)
            membership = np.arange(len(self.precision))[:, None] == self.precision_indices
            log_density = 0.5 * membership @ terms
            log_density += self.prior.compute_log_density(grid) + LOG_GRID_SPACING
            mass = np.exp(log_density - log_density.max(axis=1, keepdims=True))
            mass /= mass.sum(axis=1, keepdims=True)
            mean = mass @ grid
            sd = np.sqrt(np.maximum(mass @ grid**2 - mean**2, 0) + 1e-3)
            self._moments = observations, mean, sd
        return self._moments[1:]
