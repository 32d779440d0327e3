"""Draws of the linear predictor η at the fitted rows, as an affine map of white noise."""

from functools import cached_property, reduce
from itertools import accumulate, pairwise, starmap

import numpy as np

from bkm.arrays import Array
from bkm.covariances import ExplicitCovariance
from bkm.linalg.triangular import compute_cholesky
from bkm.solvers.noise import ClusteredNoise
from bkm.solvers.system import GaussianSystem


class CovarianceRoot:
    """R (n, n) with R R' = the sum of these forms' matrices and F F'.

    R changes smoothly with that sum, whatever the rank is and whichever pivots were chosen: it is
    the Cholesky factor of a matrix, and the symmetric root of factors alone.
    """

    def __init__(self, forms: list[ExplicitCovariance], row_count: int) -> None:
        features = np.hstack([np.zeros((row_count, 0)), *(form.features for form in forms)])
        matrices = [form.matrix for form in forms if form.matrix is not None]
        self.is_symmetric = not matrices
        if matrices:
            total = reduce(np.add, matrices[1:], matrices[0].copy())
            if features.size:
                total += features @ features.T
            total.flat[:: row_count + 1] += 1e-10 * total.diagonal().max()
            self.factor = compute_cholesky(total)
            return
        # A with A A' = (F F')^½, from the smaller of F'F and F F'.
        is_wide = row_count < features.shape[1]
        values, vectors = np.linalg.eigh(
            features @ features.T if is_wide else features.T @ features
        )
        kept = values > 1e-14 * values.max(initial=0)
        vectors, roots = vectors[:, kept], values[kept] ** 0.25
        self.factor = vectors * roots if is_wide else features @ (vectors / roots)

    def multiply(self, columns: Array, transposed: bool = False) -> Array:
        if self.is_symmetric:
            return self.factor @ (self.factor.T @ columns)
        return (self.factor.T if transposed else self.factor) @ columns


class Conditional:
    """ξ ~ N(0, I) ↦ η ~ p(η | z), by correcting a prior draw (Matheron's rule).

    With η₀ and e the prior draws of η and of the noise that ξ makes, and D the noise variance,

        η = z − e − D Σ⁻¹(z − η₀ − e).

    ξ has the same `shape` (size, m) at all parameter values, and the same ξ gives a nearby η under
    nearby ones. Its rows `fixed_rows` are the coefficients of the features that are fixed.
    """

    def __init__(self, system: GaussianSystem) -> None:
        self.system, self.z = system, system.observations.z
        n, m = self.z.shape
        self.noise_variance = system.observations.variance[:, None]
        self.noise_sd = np.sqrt(self.noise_variance)
        self.nugget_sd = np.sqrt(system.nugget).reshape(-1, 1)
        fixed = [form.features for form in system.forms if form.has_fixed_features]
        self.fixed_features = np.hstack(fixed) if fixed else np.zeros((n, 0))
        self.clustered = system.noise if isinstance(system.noise, ClusteredNoise) else None
        cluster_count = self.clustered.clusters.count if self.clustered else 0
        ends = list(accumulate([0, n, n, n, self.fixed_features.shape[1], cluster_count]))
        self.noise_rows, self.nugget_rows, self.root_rows, self.fixed_rows, self.cluster_rows = (
            starmap(slice, pairwise(ends))
        )
        self.shape = ends[-1], m

    @cached_property
    def root(self) -> CovarianceRoot:
        forms = [form for form in self.system.forms if not form.has_fixed_features]
        return CovarianceRoot(forms, len(self.z))

    def map_to_prior(self, white: Array) -> Array:
        """η₀ (n, m)."""
        eta = self.root.multiply(white[self.root_rows])
        eta += self.fixed_features @ white[self.fixed_rows]
        if self.clustered:
            eta += self.clustered.sd * white[self.cluster_rows][self.clustered.clusters.codes]
        return eta + self.nugget_sd * white[self.nugget_rows]

    def map_to_posterior(self, white: Array) -> tuple[Array, Array]:
        """η (n, m), and the coefficients (q, m) of the fixed features that go with it."""
        denoised = self.z - self.noise_sd * white[self.noise_rows]
        alpha = self.system.solve(denoised - self.map_to_prior(white))
        coefficients = white[self.fixed_rows] + self.fixed_features.T @ alpha
        return denoised - self.noise_variance * alpha, coefficients

    def draw_posterior(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """What `map_to_posterior` gives for a fresh ξ. Features alone need no root for that."""
        system = self.system
        if system.whitener is not system.noise or self.clustered:
            return self.map_to_posterior(rng.standard_normal(self.shape))
        coefficients = system.draw_coefficients(rng)
        pairs = zip(system.forms, system.slices, strict=True)
        fixed = [coefficients[own] for form, own in pairs if form.has_fixed_features]
        smooth = system.apply_features(coefficients)
        # The nugget, given the rest.
        share = (system.nugget / system.noise.variance)[:, None]
        noise = np.sqrt(share * self.noise_variance) * rng.standard_normal(self.z.shape)
        return smooth + share * (self.z - smooth) + noise, np.vstack([coefficients[:0], *fixed])

    def compute_vjp(self, gradient: Array) -> Array:
        """The gradient in ξ of a function whose gradient in η is `gradient` (n, m)."""
        result = self._apply_transpose(self.system.solve(self.noise_variance * gradient))
        result[self.noise_rows] -= self.noise_sd * gradient
        return result

    def convert_to_noncentered(self, white: Array) -> Array:
        """u with η = map_to_prior(u): the same draw, in the white noise of the prior."""
        return white + self._apply_transpose(self.system.solve(self._compute_residual(white)))

    def draw_centered(self, rng: np.random.Generator, noncentered: Array) -> Array:
        """A draw of ξ given u. What u lacks is the simulated η₀ + e, which is independent of it."""
        residual = self._compute_residual(rng.standard_normal(self.shape))
        white = noncentered - self._apply_transpose(self.system.solve(residual))
        white[self.noise_rows] = (self.z - residual - self.map_to_prior(white)) / self.noise_sd
        return white

    def _compute_residual(self, white: Array) -> Array:
        """z − η₀ − e."""
        return self.z - self.noise_sd * white[self.noise_rows] - self.map_to_prior(white)

    def _apply_transpose(self, columns: Array) -> Array:
        """The transpose of ξ ↦ η₀ + e."""
        result = np.empty(self.shape)
        result[self.noise_rows] = self.noise_sd * columns
        result[self.nugget_rows] = self.nugget_sd * columns
        result[self.root_rows] = self.root.multiply(columns, transposed=True)
        result[self.fixed_rows] = self.fixed_features.T @ columns
        if self.clustered:
            sums = self.clustered.clusters.membership @ columns
            result[self.cluster_rows] = self.clustered.sd * sums
        return result
