"""The posterior at new rows when a kernel's remainder is predicted from nearby rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.covariances import Accuracy
from bkm.covariances.local import LocalCovariance
from bkm.inputs import ScaledInputs
from bkm.inputs.neighbors import Neighborhoods
from bkm.linalg.pivoted_cholesky import compute_pivoted_cholesky, draw_pivot_priorities
from bkm.linalg.triangular import compute_cholesky, multiply_transposed, solve_lower
from bkm.solvers.predictive import Predictive, find_distinct_rows
from bkm.solvers.system import GaussianSystem

MIN_PRECISION_SHARE = 0.05
"""The coefficients' posterior is the likelihood's, so it may seem to explain all of a row."""


class LocalPredictive(Predictive):
    """As `Predictive`, with c N⁻¹ taken over the rows around a new row's cell.

    A row's result does not depend on the other new rows. Given the coefficients, joint draws are
    independent between cells. `metric` places rows among the `neighborhoods`.
    """

    def __init__(
        self,
        system: GaussianSystem,
        form: LocalCovariance,
        metric: ScaledInputs,
        neighborhoods: Neighborhoods,
    ) -> None:
        super().__init__(system)
        self.form, self.metric, self.neighborhoods = form, metric, neighborhoods
        self.index = next(i for i, x in enumerate(system.forms) if x is form)

    def compute_moments(self, inputs: Sequence[Array]) -> tuple[Array, Array]:
        system = self.system
        extensions = [form.extend(x) for form, x in zip(self.forms, inputs, strict=True)]
        features = np.hstack([extension.features for extension in extensions])
        variance = np.zeros(len(features)) + sum(extension.variance for extension in extensions)
        mean, x = np.zeros((len(features), system.alpha.shape[1])), inputs[self.index]
        prepared = self.form.prepare_rows(x, extensions[self.index].features)
        for own, rows, lower, white_cross in self._iterate_cells(x, prepared):
            regressed = solve_lower(lower, white_cross, transposed=True).T @ self._columns[rows]
            features[own] -= regressed[:, : system.rank]
            mean[own] = regressed[:, system.rank :]
            variance[own] -= np.einsum("ij,ij->j", white_cross, white_cross)
        mean += features @ system.coefficient_mean
        white = multiply_transposed(features, system.coefficient_root, overwrite=True)
        return mean, (np.maximum(variance, 0) + np.einsum("ij,ij->i", white, white))[:, None]

    def compute_loo_precisions(self) -> tuple[Array, Array]:
        """Σ⁻¹z (n, m) and the diagonal (n,) of Σ⁻¹, with each row of N⁻¹ over its cell's rows.

        The likelihood's own precision matrix has too few neighbours to predict a row well.
        """
        system, solved = self.system, np.empty_like(self._columns)
        diagonal = np.empty(len(solved))
        for cell, own in enumerate(self.neighborhoods.cells):
            rows = self.neighborhoods.get_cell_rows(cell)
            lower = self._factorize_rows(rows)
            white = solve_lower(lower, np.eye(len(rows), len(own), order="F"))
            solved[own] = solve_lower(lower, white, transposed=True).T @ self._columns[rows]
            diagonal[own] = np.einsum("ij,ij->j", white, white)
        features, z = np.hsplit(solved, [system.rank])
        explained = (multiply_transposed(features, system.coefficient_root) ** 2).sum(axis=1)
        alpha = z - features @ system.coefficient_mean
        return alpha, np.maximum(diagonal - explained, MIN_PRECISION_SHARE * diagonal)

    def draw_form(
        self,
        rng: np.random.Generator,
        index: int,
        x: Array,
        coefficients: Array,
        accuracy: Accuracy,
    ) -> Array:
        if index != self.index:
            return super().draw_form(rng, index, x, coefficients, accuracy)
        form, system = self.form, self.system
        x, copies = find_distinct_rows(form, x)
        extension = form.extend(x)
        draw = extension.features @ coefficients[system.slices[index]]
        residuals = system.observations.z - system.apply_features(coefficients)
        left, right = prepared = form.prepare_rows(x, extension.features)
        for own, rows, lower, white_cross in self._iterate_cells(x, prepared):
            draw[own] += white_cross.T @ solve_lower(lower, residuals[rows])

            def compute_block(
                a: Array, b: Any, own: Array = own, white: Array = white_cross
            ) -> Array:
                prior = form.scale**2 * form.compute_remainder(left[own[a]], right[own[b]])
                return prior - white[:, a].T @ white[:, b]

            variance = np.asarray(extension.variance)[own] - (white_cross**2).sum(axis=0)
            priorities, tolerance = draw_pivot_priorities(rng, len(own)), 1e-3 * abs(variance.sum())
            factor = compute_pivoted_cholesky(compute_block, variance, priorities, tolerance, 300)
            draw[own] += factor.draw_normal(rng, draw.shape[1])
        return draw[copies]

    @cached_property
    def _columns(self) -> Array:
        """[G z], (n, r + m)."""
        parts = [*(form.features for form in self.forms), self.system.observations.z]
        return np.ascontiguousarray(np.hstack(parts))

    def _iterate_cells(
        self, x: Array, prepared: tuple[Array, Array]
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each cell: its new rows, its fitted rows, their Cholesky factor L of N, and L⁻¹c'."""
        form, (_, right) = self.form, self.form.fitted
        cells = self.neighborhoods.find_cells(self.metric.scale_rows(x))
        order = cells.argsort(kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)[: len(x)]:
            rows = self.neighborhoods.get_cell_rows(cells[own[0]])
            lower = self._factorize_rows(rows)
            cross = form.scale**2 * form.compute_remainder(prepared[0][own], right[rows])
            yield own, rows, lower, solve_lower(lower, cross.T)

    def _factorize_rows(self, rows: Array) -> Array:
        left, right = self.form.fitted
        matrix = self.form.compute_remainder(left[rows], right[rows])
        matrix *= self.form.scale**2
        matrix.ravel()[:: len(rows) + 1] += self.system.noise.variance[rows]
        return compute_cholesky(matrix)
