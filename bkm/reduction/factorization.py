"""A factorisation at the knots, with the interface of one at all rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from bkm.arrays import Array
from bkm.covariances import ClusterCovariance
from bkm.linalg.triangular import compute_cholesky
from bkm.observations import PseudoObservations
from bkm.reduction.basis import RowBasis
from bkm.solvers import Conditional, Factorization
from bkm.solvers.noise import ClusteredNoise, IndependentNoise
from bkm.solvers.system import GaussianSystem

MAX_LEVERAGE = 0.999


class RowSource(Protocol):
    """What a `ReducedFactorization` needs of its model."""

    basis: RowBasis

    @property
    def posterior_variances(self) -> Array: ...


@dataclass(frozen=True)
class RowMap:
    """(u, ξ) ↦ η = A u + Z b, with the cluster effects b drawn given u and z by white noise ξ."""

    basis: RowBasis
    z: Array
    noise: ClusteredNoise | None

    @property
    def cluster_count(self) -> int:
        return self.noise.clusters.count if self.noise else 0

    def map_to_predictor(self, at_knots: Array, white: Array | float = 0.0) -> Array:
        smooth = self.basis.map_to_rows(at_knots)
        if not (noise := self.noise):
            return smooth
        effects = noise.compute_effect_means(self.z - smooth)
        effects += np.sqrt(noise.effect_variance)[:, None] * white
        return smooth + effects[noise.clusters.codes]

    def compute_vjp(self, gradient: Array) -> tuple[Array, Array]:
        """The gradients in u and ξ, from the one in η."""
        if not (noise := self.noise):
            return self.basis.map_to_knots(gradient), gradient[:0]
        sums, variance = noise.clusters.membership @ gradient, noise.effect_variance[:, None]
        gradient = gradient - (variance * sums)[noise.clusters.codes] / noise.variance[:, None]
        return self.basis.map_to_knots(gradient), np.sqrt(variance) * sums


class KnotConditional(Conditional):
    """The same map under the knots' correlated noise, followed by that to the rows of `source`."""

    def __init__(self, system: GaussianSystem, source: ReducedFactorization) -> None:
        super().__init__(system)
        # No reference to `source` itself: a cycle would keep its arrays until a collection.
        self.row_map, self.noise_matrix = source.row_map, source.noise_matrix
        self.noise_root = compute_cholesky(self.noise_matrix.copy())
        self.cluster_rows = slice(self.shape[0], self.shape[0] + self.row_map.cluster_count)
        self.shape = self.cluster_rows.stop, self.shape[1]

    def map_to_posterior(self, white: Array) -> tuple[Array, Array]:
        denoised = self.z - self.noise_root @ white[self.noise_rows]
        alpha = self.system.solve(denoised - self.map_to_prior(white))
        coefficients = white[self.fixed_rows] + self.fixed_features.T @ alpha
        at_knots = denoised - self.noise_matrix @ alpha
        return self.row_map.map_to_predictor(at_knots, white[self.cluster_rows]), coefficients

    def compute_vjp(self, gradient: Array) -> Array:
        at_knots, at_clusters = self.row_map.compute_vjp(gradient)
        solved = self.system.solve(self.noise_matrix @ at_knots)
        result = self._apply_transpose(solved)
        result[self.noise_rows] = self.noise_root.T @ (solved - at_knots)
        result[self.cluster_rows] = at_clusters
        return result


class ReducedFactorization(Factorization):
    """Its forms and `observations` are at the knots. What is over the n rows takes a pass."""

    def __init__(
        self,
        at_knots: Factorization,
        model: RowSource,
        build_row_observations: Callable[[], PseudoObservations],
        clusters: ClusterCovariance | None,
    ) -> None:
        super().__init__(at_knots.forms, at_knots.observations, at_knots.accuracy)
        assert at_knots.observations.noise_matrix is not None
        self.model, self.noise_matrix = model, at_knots.observations.noise_matrix
        self.build_row_observations, self.clusters = build_row_observations, clusters

    @cached_property
    def row_observations(self) -> PseudoObservations:
        return self.build_row_observations()

    @cached_property
    def row_map(self) -> RowMap:
        rows, clusters = self.row_observations, self.clusters
        noise = ClusteredNoise(rows.variance + rows.nugget, clusters) if clusters else None
        return RowMap(self.model.basis, rows.z, noise)

    @cached_property
    def conditional(self) -> Conditional:
        return KnotConditional(self._system, self)

    @property
    def knot_alpha(self) -> Array:
        return self._system.alpha

    @property
    def alpha(self) -> Array:
        observations = self.row_observations
        return (observations.z - self.compute_posterior_mean()) / observations.variance[:, None]

    def compute_posterior_mean(self) -> Array:
        noise = self.noise_matrix @ self.knot_alpha
        return self.row_map.map_to_predictor(self.observations.z - noise)

    def compute_loo_moments(self) -> tuple[Array, Array]:
        """Each row's own observation is divided out of its posterior."""
        rows = self.row_observations
        given_knots = (
            self.row_map.noise or IndependentNoise(rows.variance)
        ).compute_precision_diagonal()
        leverage = np.minimum(self.model.posterior_variances * given_knots, MAX_LEVERAGE)
        z_variance = 1 / (given_knots * (1 - leverage))[:, None]
        return rows.z - self.alpha * z_variance, np.maximum(z_variance - rows.variance[:, None], 0)

    def draw_predictor(self, rng: np.random.Generator) -> tuple[Array, Array]:
        coefficients = self._factored.draw_coefficients(rng)
        at_knots = self._factored._system.apply_features(np.vstack(coefficients))
        white = rng.standard_normal((self.row_map.cluster_count, at_knots.shape[1]))
        return self.row_map.map_to_predictor(at_knots, white), coefficients[0]

    def map_to_rows(self, function: Array) -> Array:
        return self.model.basis.map_to_rows(function)
