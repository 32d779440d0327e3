"""Draws of the hyperparameters, without the entries that are never active."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bkm.arrays import Array
from bkm.records import Record


@dataclass(frozen=True)
class SparseDraws(Record):
    """m draws of a vector of `size` entries, which are 0 but for `values` (m, k) at `indices`."""

    size: int
    indices: Array
    values: Array

    @classmethod
    def from_rows(cls, size: int, indices: Sequence[Array], values: Sequence[Array]) -> Self:
        """From each draw's active indices and their values."""
        return cls.from_parts(
            size, [cls(size, i, x[None]) for i, x in zip(indices, values, strict=True)]
        )

    @classmethod
    def from_parts(cls, size: int, parts: Sequence[SparseDraws]) -> Self:
        indices = np.unique(np.concatenate([np.zeros(0, dtype=int), *(x.indices for x in parts)]))
        values, start = np.zeros((sum(map(len, parts)), len(indices))), 0
        for part in parts:
            values[start : start + len(part), indices.searchsorted(part.indices)] = part.values
            start += len(part)
        is_seen = values.any(axis=0)
        return cls(size, indices[is_seen], values[:, is_seen])

    def __len__(self) -> int:
        return len(self.values)

    def select_last(self, count: int) -> SparseDraws:
        return SparseDraws(self.size, self.indices, self.values[max(len(self) - count, 0) :])

    def get_vector(self, draw: int) -> Array:
        return self._scatter_entries(self.values[draw])

    def compute_active_shares(self) -> Array:
        """How often (size,) each entry is active."""
        return self._scatter_entries((self.values > 0).mean(axis=0))

    def _scatter_entries(self, entries: Array) -> Array:
        vector = np.zeros(self.size)
        vector[self.indices] = entries
        return vector


def estimate_autocorrelation_time(chains: Sequence[Array]) -> float:
    """About the longest autocorrelation time among the columns of chains (draws, k) that vary.

    Deviations are from the mean over all chains, so a chain that stays apart counts as slow.
    """
    pooled, length = np.vstack(chains), min(map(len, chains))
    is_varying = np.ptp(pooled, axis=0) > 0
    if not is_varying.any() or length < 2:
        return 1.0
    covariance = np.zeros((length - length % 2, is_varying.sum()))
    for chain in chains:
        deviations = (chain - pooled.mean(axis=0))[:, is_varying]
        power = np.abs(np.fft.rfft(deviations, 2 * len(chain), axis=0)) ** 2
        covariance += np.fft.irfft(power, axis=0)[: len(covariance)]
    # Geyer's initial monotone sequence: sums of pairs of lags, while they are positive.
    pairs = np.minimum.accumulate((covariance[::2] + covariance[1::2]) / covariance[0])
    times = 2 * np.maximum(pairs, 0).sum(axis=0) - 1
    # The largest of several noisy estimates is biased upward.
    return float(0.7 * times.max() + 0.3 * times.mean())
