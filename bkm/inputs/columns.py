"""A term's standardised columns, and everything that is cached for them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.inputs.warp import Warp

MAX_SEEDED_ROWS = 50_000
"""Knots are chosen among at most this many rows."""


@dataclass(frozen=True, eq=False)
class RowSubset:
    """The fitted rows at `indices` (R,).

    If they are knots, a function u at them stands for one at all rows, whose mean square is
    u'·`metric`·u. Terms are then still centred and scaled over all rows.
    """

    indices: Array
    metric: Array | None = None


@dataclass(frozen=True, eq=False)
class Inputs:
    """x (N, d) holds the `labelled_count` rows that have an outcome, then the unlabelled ones.

    `owner` (d,) maps columns to variables. `weights` (d,) divides a common scale among the
    columns. `pivot_priorities` (N,) and `knots`, which index rows, make a low-rank factor a
    function of the kernel alone; they are saved with a fit. With a `warp`, a kernel sees
    x + λ·displacement, where λ is a weight between 0 and 1. `metric` is a `RowSubset`'s.
    """

    x: Array
    labelled_count: int
    owner: Array
    weights: Array
    pivot_priorities: Array
    knots: Array
    warp: Warp | None = None
    metric: Array | None = None
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @cached_property
    def columns(self) -> Array:
        """x transposed (d, N), contiguous."""
        return np.ascontiguousarray(self.x.T)

    @cached_property
    def displacement(self) -> Array:
        """The warp's, transposed (d, N)."""
        assert self.warp
        return np.ascontiguousarray(self.warp.compute_displacement(self.x).T)

    @cached_property
    def is_binary(self) -> Array:
        """Whether (d,) a column has at most two values."""
        return ((self.x == self.x.min(axis=0)) | (self.x == self.x.max(axis=0))).all(axis=0)

    @cached_property
    def gram_polynomial(self) -> list[Array]:
        """u diag(weights) u' (N, N) for the warped rows u, as coefficients of 1, λ and λ²."""
        weighted = self.x * np.sqrt(self.weights)
        if not self.warp:
            return [weighted @ weighted.T]
        displacement = self.displacement.T * np.sqrt(self.weights)
        cross = weighted @ displacement.T
        return [weighted @ weighted.T, cross + cross.T, displacement @ displacement.T]

    @cached_property
    def mean_weights(self) -> Array:
        """(N,), for a function's mean over the rows."""
        weights = np.ones(len(self.x)) if self.metric is None else self.metric.sum(axis=0)
        return weights / weights.sum()

    def apply_metric(self, columns: Array) -> Array:
        """M·columns (N, k), where u'M u is N times the mean square of u over the rows."""
        return columns if self.metric is None else len(self.x) * (self.metric @ columns)

    def get_cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """A result that depends only on the rows, computed on first use."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def replace_values(self, x: Array) -> Inputs:
        """The same rows and warp with other values x (N, d), and empty caches."""
        inputs = replace(self, x=x)
        vars(inputs)["is_binary"] = self.is_binary
        return inputs

    def select_rows(self, subset: RowSubset) -> Inputs:
        """The same columns at these rows, all of them labelled."""
        x, priorities = self.x[subset.indices], self.pivot_priorities[subset.indices]
        selected = replace(self, x=x, pivot_priorities=priorities, metric=subset.metric)
        selected = replace(selected, labelled_count=len(x), knots=self.knots[:0])
        vars(selected)["is_binary"] = self.is_binary
        return selected


def select_inducing_indices(x: Array, count: int) -> Array:
    """Rows (count,) that cover x whatever the scales: k-means++ seeds, in up to 50 directions."""
    # scikit-learn takes a second to import, and most fits never get here.
    from sklearn.cluster import kmeans_plusplus

    directions = np.random.default_rng(0).standard_normal((x.shape[1], 50))
    rows = np.sort(np.random.default_rng(0).permutation(len(x))[: max(MAX_SEEDED_ROWS, count)])
    return rows[kmeans_plusplus(x[rows] @ np.linalg.qr(directions)[0], count, random_state=0)[1]]
