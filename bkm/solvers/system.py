"""The linear system of a Gaussian model with every linear unknown integrated out."""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise, starmap

import numpy as np

from bkm.arrays import Array
from bkm.covariances import Adjoints, ClusterCovariance, ExplicitCovariance
from bkm.linalg.pivoted_cholesky import BLOCK_SIZE, split_rows
from bkm.linalg.triangular import compute_cholesky, invert_lower, multiply_transposed, solve_lower
from bkm.observations import PseudoObservations
from bkm.solvers.noise import ClusteredNoise, CorrelatedNoise, IndependentNoise
from bkm.solvers.vecchia_noise import VecchiaNoise

LOG_TWO_PI = np.log(2 * np.pi)


def build_noise(
    forms: Sequence[ExplicitCovariance], observations: PseudoObservations
) -> tuple[Array | float, IndependentNoise]:
    """η's own independent variance; and that with the observations' noise and any clusters."""
    nugget = sum((form.diagonal for form in forms), observations.nugget)
    for form in forms:
        if isinstance(form, ClusterCovariance):
            return nugget, ClusteredNoise(observations.variance + nugget, form)
    return nugget, IndependentNoise(observations.variance + nugget)


class GaussianSystem:
    """z ~ N(0, Σ) by columns, with Σ = G G' + N.

    G (n, r) holds the features of all the forms. N holds the rest: the noise, diagonals, clusters
    and full matrices. With a whitener W of N, G̃ = W G and Λ = I + G̃'G̃ = L L',

        log |Σ| = log |Λ| − 2 log |W|,      z'Σ⁻¹z = |W z − G̃ a|² + |a|²,

    where a = Λ⁻¹G̃'W z is the posterior mean of the features' standard normal coefficients.
    """

    def __init__(
        self,
        forms: Sequence[ExplicitCovariance],
        observations: PseudoObservations,
        whitener: VecchiaNoise | None = None,
    ) -> None:
        self.forms, self.observations = forms, observations
        n, m = observations.z.shape
        self.nugget, self.noise = build_noise(forms, observations)
        self.whitener: IndependentNoise | CorrelatedNoise | VecchiaNoise = whitener or self.noise
        parts = (*(form.matrix for form in forms), observations.noise_matrix)
        if matrices := [matrix for matrix in parts if matrix is not None]:
            total = reduce(np.add, matrices) if matrices[1:] else matrices[0].copy()
            self.noise.add_to(total)
            self.whitener = CorrelatedNoise(total)

        self.rank = r = sum(form.features.shape[1] for form in forms)
        # By blocks of rows, which stay in cache and make no second array as large as G.
        self.is_streamed = n > 4 * BLOCK_SIZE and type(self.whitener) is IndependentNoise
        if self.is_streamed:
            blocks = (
                IndependentNoise(self.noise.variance[rows]).whiten(self._stack_columns(rows))
                for rows in split_rows(n)
            )
            gram = reduce(np.add, (block.T @ block for block in blocks))
        else:
            stacked = self.whitener.whiten(self._stack_columns())
            self.white_features, gram = stacked[:, :r], stacked.T @ stacked
        gram.ravel()[:: len(gram) + 1] += 1
        self.lower = compute_cholesky(gram[:r, :r])
        self.coefficient_mean = self._solve_inner(gram[:r, r:])
        if self.is_streamed:
            residual = observations.z - self.apply_features(self.coefficient_mean)
            self._white_residual = self.whitener.whiten(residual)
        else:
            self._white_residual = stacked[:, r:] - self.white_features @ self.coefficient_mean

        log_determinant = self.whitener.compute_log_determinant()
        log_determinant += 2 * np.log(self.lower.diagonal()).sum()
        self.log_density = observations.log_weight - 0.5 * float(
            m * (log_determinant + n * LOG_TWO_PI)
            + np.vdot(self._white_residual, self._white_residual)
            + np.vdot(self.coefficient_mean, self.coefficient_mean)
        )

    @cached_property
    def slices(self) -> list[slice]:
        """Each form's columns of G."""
        ends = accumulate((form.features.shape[1] for form in self.forms), initial=0)
        return list(starmap(slice, pairwise(ends)))

    @cached_property
    def white_features(self) -> Array:
        """G̃ (n, r)."""
        return self.whitener.whiten(self._stack_columns()[:, : self.rank])

    @cached_property
    def alpha(self) -> Array:
        """α = Σ⁻¹z (n, m)."""
        return self.whitener.whiten_transposed(self._white_residual.copy())

    @cached_property
    def coefficient_root(self) -> Array:
        """L⁻¹, so that the coefficients' posterior covariance is L⁻ᵀL⁻¹."""
        return invert_lower(self.lower)

    @cached_property
    def precision_diagonal(self) -> Array:
        """The diagonal (n,) of Σ⁻¹."""
        if not self.is_streamed:
            return self._reduce_precision([self._compute_downdate()])
        return self._reduce_precision(map(self._compute_downdate_rows, split_rows(len(self.alpha))))

    def apply_features(self, coefficients: Array) -> Array:
        """G·coefficients, (n, m)."""
        pairs = zip(self.forms, self.slices, strict=True)
        return reduce(np.add, (form.features @ coefficients[own] for form, own in pairs))

    def solve(self, columns: Array) -> Array:
        """Σ⁻¹ columns (n, m)."""
        white = self.whitener.whiten(columns.copy())
        white = white - self.white_features @ self._solve_inner(self.white_features.T @ white)
        return self.whitener.whiten_transposed(white)

    def draw_coefficients(self, rng: np.random.Generator) -> Array:
        """A posterior draw (r, m) of the features' coefficients."""
        noise = rng.standard_normal(self.coefficient_mean.shape)
        return self.coefficient_mean + solve_lower(self.lower, noise, transposed=True)

    def compute_adjoints(self) -> list[Adjoints]:
        """The gradient of `log_density` in each form's parts.

        It is ½(αα' − m Σ⁻¹) in Σ, and so (αα' − m Σ⁻¹) G in G, where Σ⁻¹G = W'G̃Λ⁻¹.
        """
        alpha, downdate, m = self.alpha, self._compute_downdate(), self.alpha.shape[1]
        features = alpha @ self.coefficient_mean.T - m * (downdate @ self.coefficient_root)
        if isinstance(self.whitener, CorrelatedNoise):
            outer = np.hstack([alpha, np.sqrt(m) * downdate])
            matrix = 0.5 * (outer @ outer.T - m * self.whitener.compute_precision())
            diagonal = matrix.diagonal()
        else:
            matrix = np.zeros((0, 0))
            diagonal = 0.5 * ((alpha**2).sum(axis=1) - m * self._reduce_precision([downdate]))
        return [Adjoints(features[:, own], diagonal, matrix) for own in self.slices]

    def _compute_downdate(self) -> Array:
        """E (n, r) with Σ⁻¹ = W'W − E E'. It is as large as G, so it is not cached."""
        rotated = multiply_transposed(self.white_features, self.coefficient_root)
        return self.whitener.whiten_transposed(rotated)

    def _compute_downdate_rows(self, rows: slice) -> Array:
        """These rows of E = W'W G L⁻ᵀ, when the noise is independent."""
        weighted = self._stack_columns(rows)[:, : self.rank] / self.noise.variance[rows, None]
        return multiply_transposed(weighted, self.coefficient_root, overwrite=True)

    def _reduce_precision(self, downdate_blocks: Iterable[Array]) -> Array:
        """The diagonal of W'W − E E', from E's blocks of rows."""
        full = self.whitener.compute_precision_diagonal()
        explained = np.concatenate([np.einsum("ij,ij->i", E, E) for E in downdate_blocks])
        return np.maximum(full - explained, 1e-15 * full)

    def _stack_columns(self, rows: slice = slice(None)) -> Array:
        """[G z] at these rows, column by column in memory."""
        parts = [*(form.features[rows].T for form in self.forms), self.observations.z[rows].T]
        stacked = np.empty((sum(map(len, parts)), parts[-1].shape[1]))
        return np.concatenate(parts, out=stacked).T

    def _solve_inner(self, scores: Array) -> Array:
        """Λ⁻¹ scores."""
        return solve_lower(self.lower, solve_lower(self.lower, scores), transposed=True)
