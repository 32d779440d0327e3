"""A baseline hazard whose logarithm is piecewise linear in log time."""

from functools import cached_property

import numpy as np

from bkm.arrays import Array

CELLS_PER_SEGMENT = 8
"""The hazard is a step function on this many cells between two knots, so it integrates exactly."""
EVENTS_PER_SEGMENT, MAX_SEGMENT_COUNT = 30, 6


def select_knots(event_times: Array, duration: float) -> Array:
    """Increasing times: quantiles of the event times, from the first to the last."""
    count = np.clip(len(event_times) // EVENTS_PER_SEGMENT, 1, MAX_SEGMENT_COUNT)
    knots = np.unique(np.quantile(event_times, np.linspace(0, 1, count + 1), method="nearest"))
    return knots if len(knots) > 1 else np.array([knots[0] / 2, duration])


class Baseline:
    """log h₀ = `basis` · increments on M cells, where the J increments are those between knots.

    Cell m is (edges[m], edges[m + 1]], and the last has no end. So the hazard is constant before
    the first knot and after the last. log h₀ averages 0 over the cells.
    """

    def __init__(self, knots: Array) -> None:
        count = len(knots) - 1
        positions = np.arange(count * CELLS_PER_SEGMENT + 1) / CELLS_PER_SEGMENT
        inner = np.exp(np.interp(positions, np.arange(count + 1), np.log(knots)))
        inner[::CELLS_PER_SEGMENT] = knots  # exactly, since events lie on them
        self.edges = np.r_[0.0, inner]
        centres = np.r_[0, (positions[1:] + positions[:-1]) / 2, count]
        ramps = np.clip(centres[:, None] - np.arange(count), 0, 1)
        self.basis = ramps - ramps.mean(axis=0)

    @cached_property
    def widths(self) -> Array:
        """Of the cells, with 0 for the last, which no time lies beyond."""
        return np.r_[np.diff(self.edges), 0.0]

    def locate(self, times: Array) -> tuple[Array, Array]:
        """Each time's cell, and the time since that cell's start."""
        cells = np.maximum(self.edges.searchsorted(times) - 1, 0)
        return cells, times - self.edges[cells]

    def compute_log_hazards(self, increments: Array) -> Array:
        """(…, M), for increments (…, J)."""
        return increments @ self.basis.T

    def integrate(self, times: Array, increments: Array) -> Array:
        """The cumulative hazard H₀ (…, k) at times (k,), for increments (…, J)."""
        hazards, starts = self._tabulate_hazards(increments)
        cells, remainders = self.locate(times)
        return starts[..., cells] + hazards[..., cells] * remainders

    def invert(self, cumulative_hazards: Array, increments: Array) -> Array:
        """The times at which H₀ reaches these values, for increments (J,)."""
        hazards, starts = self._tabulate_hazards(increments)
        cells = np.maximum(starts.searchsorted(cumulative_hazards) - 1, 0)
        return self.edges[cells] + (cumulative_hazards - starts[cells]) / hazards[cells]

    def sum_durations(self, times: Array, weights: Array) -> Array:
        """Σ_i weights_i × the length of (0, times_i] within each cell, (M,)."""
        (cells, remainders), size = self.locate(times), len(self.edges)
        totals = np.bincount(cells, weights, size)
        beyond = totals[::-1].cumsum()[::-1] - totals
        return beyond * self.widths + np.bincount(cells, weights * remainders, size)

    def _tabulate_hazards(self, increments: Array) -> tuple[Array, Array]:
        """Each cell's hazard, and H₀ at its start."""
        hazards = np.exp(self.compute_log_hazards(increments))
        areas = (hazards * self.widths)[..., :-1]
        return hazards, np.cumulative_sum(areas, axis=-1, include_initial=True)
