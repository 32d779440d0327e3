"""The fixed linear map A (n, R) from η at R knots to η at all rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import blas

from bkm.arrays import Array, Values
from bkm.covariances import Accuracy, Clusters
from bkm.covariances.nystrom import subtract_anchor
from bkm.linalg.pivoted_cholesky import compute_pivoted_cholesky, draw_pivot_priorities, split_rows
from bkm.linalg.triangular import compute_cholesky, invert_lower, multiply_transposed
from bkm.model import CollapsedModel
from bkm.records import Record
from bkm.reduction.average_covariance import AverageCovariance

MAX_STORED_BYTES = 4e8
"""A larger A is never held whole: each pass over the rows computes its blocks again."""


@dataclass(frozen=True)
class BasisDefinition(Record):
    """The arguments of an `AverageCovariance`. `tolerance` is in noise variances, over all rows."""

    draws: list[Values]
    reference_rows: Array
    tolerance: float

    def build_covariance(self, model: CollapsedModel) -> tuple[AverageCovariance, float]:
        """The covariance, and the variance that a basis may drop at an average row."""
        accuracy = Accuracy(self.tolerance, model.family.information(model.y, self.draws[0]))
        covariance = AverageCovariance(model, self.draws, self.reference_rows, accuracy)
        return covariance, accuracy.tolerance / accuracy.information


def select_knots(
    model: CollapsedModel,
    definition: BasisDefinition,
    candidates: Array,
    max_count: int,
    is_strict: bool = True,
) -> Array | None:
    """The first of the rows `candidates`, then pivots of the covariance of η(x) − η(that row).

    If the tolerance needs over `max_count`, there are that many, or None if it `is_strict`.
    """
    covariance, tolerance = definition.build_covariance(model)
    rows = covariance.prepare_rows(model.prepare_inputs(model.rows.take(candidates)), slice(None))
    to_anchor = covariance.compute_block(rows[:1], rows)[0]
    to_anchor -= 0.5 * to_anchor[0]

    def compute_block(first: Array, second: Any) -> Array:
        block = covariance.compute_block(rows[first], rows[second])
        return block - to_anchor[second] - to_anchor[first, None]

    diagonal, tolerance = (
        covariance.compute_diagonal(rows) - 2 * to_anchor,
        tolerance * len(to_anchor),
    )
    diagonal[0] = 0
    priorities = draw_pivot_priorities(np.random.default_rng(0), len(candidates))
    factor = compute_pivoted_cholesky(
        compute_block,
        diagonal,
        priorities,
        tolerance,
        max_count - 1,
        max_count / 3 if is_strict else np.inf,
    )
    if is_strict and not factor.is_within_tolerance:
        return None
    # The last round of pivots overshoots the tolerance.
    explained = np.einsum("ij,ij->j", factor.features, factor.features)
    dropped = factor.residual_diagonal.sum() + explained[::-1].cumsum()[::-1]
    return candidates[np.r_[0, factor.pivots[dropped > tolerance]]]


class BasisMap:
    """Rows of A as a function of the rows' inputs, by kriging with an unknown constant.

    With c (m, R − 1) the covariances of η − η(first knot) between rows and the other knots, and
    L L' that among those knots, their weights are c L⁻ᵀL⁻¹. The first knot's makes the sum 1.
    """

    def __init__(self, covariance: AverageCovariance, knot_inputs: Sequence[Array]) -> None:
        self.covariance, self.knots = covariance, covariance.prepare_rows(knot_inputs, slice(None))
        matrix = covariance.compute_block(self.knots, self.knots)
        self.anchor_column = matrix[1:, 0] - matrix[0, 0]
        anchored = subtract_anchor(matrix, self.anchor_column)[1:]
        self.root = invert_lower(compute_cholesky(anchored.copy()))

    def compute_rows(self, inputs: Sequence[Array], rows: Any) -> Array:
        """(m, R)."""
        white = self.compute_white_rows(inputs, rows)
        weights = blas.dtrmm(1.0, self.root, white, side=1, lower=1, overwrite_b=1)
        return np.vstack([1 - weights.sum(axis=1), weights.T]).T

    def compute_white_rows(self, inputs: Sequence[Array], rows: Any) -> Array:
        """c L⁻ᵀ (m, R − 1), at half the cost."""
        return multiply_transposed(self._compute_cross(inputs, rows), self.root, overwrite=True)

    def convert_white_gram(self, gram: Array) -> Array:
        """The Gram matrix of [A, columns], from that of [1, c L⁻ᵀ, columns]."""
        conversion, others = np.eye(len(gram)), slice(1, 1 + len(self.root))
        conversion[others, 0], conversion[others, others] = -self.root.sum(axis=1), self.root
        return conversion.T @ gram @ conversion

    def apply_rows(self, inputs: Sequence[Array], rows: Any, at_knots: Array) -> Array:
        """Those rows times at_knots (R, k), in O(m R k) rather than O(m R²)."""
        coefficients = self.root.T @ (self.root @ (at_knots[1:] - at_knots[0]))
        return at_knots[0] + self._compute_cross(inputs, rows) @ coefficients

    def apply_transposed(
        self, inputs: Sequence[Array], blocks: list[slice], columns: Array
    ) -> Array:
        """A'·columns (R, k), in O(n R k) too. The `blocks` cover the rows."""
        sums = sum(self._compute_cross(inputs, rows).T @ columns[rows] for rows in blocks)
        others = self.root.T @ (self.root @ sums)
        return np.vstack([columns.sum(axis=0) - others.sum(axis=0), others])

    def _compute_cross(self, inputs: Sequence[Array], rows: Any) -> Array:
        prepared = self.covariance.prepare_rows(inputs, rows)
        block = self.covariance.compute_block(self.knots, prepared)
        return subtract_anchor(block, self.anchor_column)


class RowBasis:
    """A for the rows `knots`, under the covariance of a `definition`."""

    def __init__(self, model: CollapsedModel, definition: BasisDefinition, knots: Array) -> None:
        self.model, self.definition, self.knots = model, definition, knots
        covariance, _ = definition.build_covariance(model)
        self.map = BasisMap(covariance, model.prepare_inputs(model.rows.take(knots)))
        self.is_stored = 8 * model.row_count * len(knots) <= MAX_STORED_BYTES

    def __getstate__(self) -> dict[str, Any]:
        """A worker computes the large arrays faster than it would receive them."""
        return {name: x for name, x in vars(self).items() if name not in ("_matrix", "_inputs")}

    def compute_gram(
        self, columns: Array, weights: Array | None = None, rows: Array | None = None
    ) -> Array:
        """B' diag(weights) B for B = [A, columns (n, k)], over these rows or all of them."""
        total = np.zeros((len(self.knots) + columns.shape[1],) * 2)
        for block_rows, basis in self._iterate_blocks(rows):
            block = np.hstack([basis, columns[block_rows]])
            if weights is not None:
                block *= np.sqrt(weights[block_rows, None])
            total += block.T @ block
        return total

    def extend_gram(self, gram: Array, columns: Array, weighted: Array) -> Array:
        """`compute_gram` in O(n R k), from A's own `gram` and the columns times the weights."""
        scores = self.map_to_knots(weighted)
        return np.block([[gram, scores], [scores.T, columns.T @ weighted]])

    def map_to_rows(self, at_knots: Array) -> Array:
        """A·at_knots (n, m)."""
        if self._matrix is not None:
            return self._matrix @ at_knots
        blocks = split_rows(self.model.row_count)
        return np.vstack([self.map.apply_rows(self._inputs, rows, at_knots) for rows in blocks])

    def map_to_knots(self, columns: Array) -> Array:
        """A'·columns (R, k)."""
        if self._matrix is not None:
            return self._matrix.T @ columns
        blocks = split_rows(self.model.row_count)
        return self.map.apply_transposed(self._inputs, blocks, columns)

    def sum_within_clusters(self, clusters: Clusters, weights: Array) -> Array:
        """Z' diag(weights) A, (clusters, R)."""
        sums = np.zeros((clusters.count, len(self.knots)))
        for rows, basis in self._iterate_blocks():
            present, codes = np.unique(clusters.codes[rows], return_inverse=True)
            sums[present] += Clusters(codes, len(present)).membership @ (
                weights[rows, None] * basis
            )
        return sums

    def compute_variances(
        self, root: Array, get_centres: Callable[[Any], Any] = lambda _: 0
    ) -> Array:
        """Var (A_i − centre_i)·u at the rows (n,), where Cov u = root·root'."""
        blocks = ((basis - get_centres(rows)) @ root for rows, basis in self._iterate_blocks())
        return np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])

    @cached_property
    def _inputs(self) -> list[Array]:
        return self.model.prepare_inputs(self.model.rows)

    @cached_property
    def _matrix(self) -> Array | None:
        row_count = self.model.row_count
        if not self.is_stored:
            return None
        matrix = np.empty((row_count, len(self.knots)))
        for rows in split_rows(row_count):
            matrix[rows] = self.map.compute_rows(self._inputs, rows)
        return matrix

    def _iterate_blocks(self, rows: Array | None = None) -> Iterator[tuple[Any, Array]]:
        """Blocks of these rows or of all, each with its part of A."""
        # A few rows do not repay building the matrix.
        matrix = self._matrix if rows is None else None
        for block in split_rows(self.model.row_count if rows is None else len(rows)):
            indices = block if rows is None else rows[block]
            yield (
                indices,
                self.map.compute_rows(self._inputs, indices) if matrix is None else matrix[indices],
            )
