"""A joint distribution of a table's columns, from which unknown cells are drawn.

Discrete columns follow a tree: each depends on at most one earlier one, through a table of
probabilities with uniform Dirichlet priors. Given their indicators W (n, r), the d continuous
columns on their normal scales are T = W B + E, with rows of E ~ N(0, Σ). The prior is conjugate:
Σ ~ inverse Wishart(d + 2, I), and B | Σ has independent rows N(0, Σ).
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import gammaln, log_ndtr, ndtri_exp

from bkm.arrays import Array
from bkm.data.normal_scale import NormalScale, fit_normal_scale

MAX_DISCRETE_VALUES = 5
"""A numeric column that repeats at most this many values is imputed among them."""


@dataclass(frozen=True)
class ColumnParameters:
    """B (r, d), Σ⁻¹ (d, d), and each discrete column's table of log probabilities."""

    coefficients: Array
    precision: Array
    log_probabilities: dict[int, Array]


class ColumnModel:
    """The model of `columns` of a table of raw values (n, J).

    Its structure depends only on the cells that are not `is_unknown` (n, J), and on `bounds`
    (n, J), which are detection limits or ∞. `weights` (n,) have mean 1.
    """

    def __init__(
        self,
        table: Array,
        is_unknown: Array,
        bounds: Array,
        is_categorical: Array,
        columns: Iterable[int],
        weights: Array,
    ) -> None:
        self.weights = weights
        self.levels: dict[int, Array] = {}
        self.scales: dict[int, NormalScale] = {}
        for j in columns:
            known, limits = table[~is_unknown[:, j], j], bounds[bounds[:, j] < np.inf, j]
            distinct = np.unique(known)
            is_few = len(distinct) <= np.clip(len(known) // 4, 2, MAX_DISCRETE_VALUES)
            if is_categorical[j] or (is_few and not len(limits)):
                self.levels[j] = distinct
            else:
                self.scales[j] = fit_normal_scale(known, limits)
        self.positions = {j: position for position, j in enumerate(self.scales)}
        ends = np.cumsum([1, *map(len, self.levels.values())])
        self.starts = dict(zip(self.levels, ends.tolist(), strict=False))
        self.indicator_count = int(ends[-1])
        self.parents = {j: self._select_parent(table, is_unknown, j) for j in self.levels}

    def draw_parameters(self, rng: np.random.Generator, table: Array) -> ColumnParameters:
        """An exact draw given the completed fitted rows."""
        root, mean, scatter = self._compute_statistics(table)
        d = len(scatter)
        # Bartlett's decomposition: Σ⁻¹ = F F' is Wishart with scale scatter⁻¹.
        chi = np.sqrt(rng.chisquare(d + 2 + len(table) - np.arange(d)))
        bartlett = np.tril(rng.standard_normal((d, d)), -1) + np.diag(chi)
        factor = np.linalg.solve(np.linalg.cholesky(scatter).T, bartlett)
        noise = np.linalg.solve(factor.T, rng.standard_normal(mean.T.shape)).T
        gammas = {
            j: rng.gamma(1 + self._count_levels(table, j, self.parents[j])) for j in self.levels
        }
        log_probabilities = {j: np.log(x / x.sum(axis=1, keepdims=True)) for j, x in gammas.items()}
        return ColumnParameters(
            mean + np.linalg.solve(root.T, noise), factor @ factor.T, log_probabilities
        )

    def compute_log_density(self, table: Array) -> float:
        """Of the completed fitted rows, with the parameters integrated out, up to a constant."""
        if not all(np.isin(table[:, j], levels).all() for j, levels in self.levels.items()):
            return -np.inf
        root, _, scatter = self._compute_statistics(table)
        d = len(scatter)
        density = -d * np.log(root.diagonal()).sum()
        density -= (d + 2 + len(table)) / 2 * np.linalg.slogdet(scatter)[1]
        density += sum(x.compute_log_slope(table[:, j]).sum() for j, x in self.scales.items())
        for j, parent in self.parents.items():
            counts = 1 + self._count_levels(table, j, parent)
            density += gammaln(counts).sum() - gammaln(counts.sum(axis=1)).sum()
        return float(density)

    def draw_cells(
        self,
        rng: np.random.Generator,
        parameters: ColumnParameters,
        table: Array,
        is_unknown: Array,
        bounds: Array,
        columns: Iterable[int],
    ) -> Array:
        """Any rows (m, J), after a Gibbs draw of their unknown cells in each column in turn."""
        table = table.copy()
        scores, indicators = self._encode_table(table)
        residuals = scores - indicators @ parameters.coefficients
        for j in columns:
            rows = is_unknown[:, j].nonzero()[0]
            if j in self.levels:
                self._draw_levels(rng, parameters, table, residuals, rows, j)
                continue
            k, scale = self.positions[j], self.scales[j]
            precision, bound = parameters.precision[k], bounds[rows, j]
            mean, sd = (
                scores[rows, k] - residuals[rows] @ precision / precision[k],
                precision[k] ** -0.5,
            )
            log_mass = log_ndtr((scale.transform(bound) - mean) / sd)
            drawn = mean + sd * ndtri_exp(log_mass - rng.exponential(size=len(rows)))
            residuals[rows, k] += drawn - scores[rows, k]
            scores[rows, k], table[rows, j] = drawn, np.minimum(scale.invert(drawn), bound)
        return table

    def _draw_levels(
        self,
        rng: np.random.Generator,
        parameters: ColumnParameters,
        table: Array,
        residuals: Array,
        rows: Array,
        j: int,
    ) -> None:
        """Redraw discrete column j at `rows`, in place in `table` and `residuals`."""
        levels, own, log_probabilities = self.levels[j], table[rows], parameters.log_probabilities
        means = parameters.coefficients[self.starts[j] :][: len(levels)]
        others, weighted = (
            residuals[rows] + means[self._get_codes(own, j)],
            means @ parameters.precision,
        )
        log_weights = others @ weighted.T - 0.5 * (weighted * means).sum(axis=1)
        log_weights += log_probabilities[j][self._get_codes(own, self.parents[j])]
        for child in (k for k, parent in self.parents.items() if parent == j):
            log_weights += log_probabilities[child].T[self._get_codes(own, child)]
        codes = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)
        table[rows, j], residuals[rows] = levels[codes], others - means[codes]

    def _get_codes(self, table: Array, j: int | None) -> Array:
        """The index (m,) of each row's nearest level of column j; 0 if there is no column."""
        if j is None:
            return np.zeros(len(table), dtype=int)
        return ((self.levels[j][1:] + self.levels[j][:-1]) / 2).searchsorted(table[:, j])

    def _encode_table(self, table: Array) -> tuple[Array, Array]:
        """T (m, d), and W (m, r): a column of ones and an indicator for every level."""
        scores = np.empty((len(table), len(self.scales)))
        for j, k in self.positions.items():
            scores[:, k] = self.scales[j].transform(table[:, j])
        indicators = np.zeros((len(table), self.indicator_count))
        indicators[:, 0] = 1
        for j, start in self.starts.items():
            indicators[np.arange(len(table)), start + self._get_codes(table, j)] = 1
        return scores, indicators

    def _compute_statistics(self, table: Array) -> tuple[Array, Array, Array]:
        """The Cholesky factor of I + W'W, the mean of B, and the inverse Wishart's scale."""
        scores, indicators = self._encode_table(table)
        weighted = indicators.T * self.weights
        root = np.linalg.cholesky(np.eye(len(weighted)) + weighted @ indicators)
        mean = linalg.cho_solve((root, True), weighted @ scores)
        residuals = scores - indicators @ mean
        return (
            root,
            mean,
            np.eye(mean.shape[1]) + mean.T @ mean + (residuals.T * self.weights) @ residuals,
        )

    def _count_levels(
        self, table: Array, j: int, parent: int | None, weights: Array | None = None
    ) -> Array:
        """Weighted counts (parent's levels, j's levels)."""
        shape = 1 if parent is None else len(self.levels[parent]), len(self.levels[j])
        cells = np.ravel_multi_index(
            (self._get_codes(table, parent), self._get_codes(table, j)), shape
        )
        return np.bincount(
            cells, self.weights if weights is None else weights, np.prod(shape)
        ).reshape(shape)

    def _select_parent(self, table: Array, is_unknown: Array, j: int) -> int | None:
        """The earlier discrete column, if any, of the largest Bayes factor on complete pairs."""

        def compute_evidence(counts: Array) -> float:
            size = counts.shape[1]
            return np.sum(
                gammaln(1 + counts).sum(1) + gammaln(size) - gammaln(size + counts.sum(1))
            )

        gains: dict[int | None, float] = {None: 0.0}
        for parent in (k for k in self.levels if k < j):
            counts = self._count_levels(
                table, j, parent, self.weights * ~is_unknown[:, [j, parent]].any(axis=1)
            )
            gains[parent] = compute_evidence(counts) - compute_evidence(
                counts.sum(0, keepdims=True)
            )
        return max(gains, key=gains.__getitem__)
