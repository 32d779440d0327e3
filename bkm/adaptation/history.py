"""Warm-up's windows, and what one chain has recorded in them."""

from dataclasses import dataclass, field

import numpy as np

from bkm.adaptation.draws import SparseDraws, estimate_autocorrelation_time
from bkm.arrays import Array, find_nonzero
from bkm.records import Record

WINDOW_ENDS = (0.04, 0.08, 0.14, 0.22, 0.32, 0.45, 0.7, 1.0)
"""Shares of warm-up at which proposals are refitted."""
INITIAL_PHASE_END = 0.22
"""Until here the chain only searches for the posterior, on the cheapest approximation of it."""
MODE_SEARCHES = (0.14, INITIAL_PHASE_END)
"""Where it moves to the mode of its current active set."""
EXPLORATION_END = 0.45
"""Until here additions and deletions are proposed more often than their acceptance warrants."""


@dataclass(frozen=True)
class ChainDraws(Record):
    """A chain's latest draws, with η at five rows where warm-up records it."""

    hyperparameters: SparseDraws
    predictor: Array

    def select_last(self, count: int) -> ChainDraws:
        return ChainDraws(self.hyperparameters.select_last(count), self.predictor[-count:])


@dataclass
class WarmupHistory(Record):
    """The draws of a warm-up of `length` iterations, as each one's active indices and values.

    `predictor_samples` holds η at five rows, and `latent_sizes` η's prior sd and its norm.
    `statistics` holds [count, sum] by name since the last window's end. `laplace_draws` are
    synthetic, from the last mode search, at `restart_iteration`. `peers` are the other chains'.
    """

    length: int
    size: int
    window_start: int = 0
    restart_iteration: int = 0
    laplace_draws: SparseDraws | None = None
    peers: list[ChainDraws] = field(default_factory=list)
    active_indices: list[Array] = field(default_factory=list)
    active_values: list[Array] = field(default_factory=list)
    predictor_samples: list[Array] = field(default_factory=list)
    latent_sizes: list[list[float]] = field(default_factory=list)
    statistics: dict[str, list[float]] = field(default_factory=dict)

    @property
    def iteration(self) -> int:
        return len(self.active_indices)

    @property
    def progress(self) -> float:
        return self.iteration / self.length

    @property
    def is_window_end(self) -> bool:
        return self.iteration >= 4 and self.is_at(*WINDOW_ENDS)

    @property
    def has_new_active_set(self) -> bool:
        """Whether a variable has stayed active since the last mode search, with time to adapt."""
        is_due = self.is_window_end and self.iteration > self.restart_iteration + 20
        if not (self.laplace_draws and is_due and self.progress < 0.75):
            return False
        persistent = set.intersection(*map(set, self.active_indices[-20:]))
        return bool(persistent - set(self.laplace_draws.indices))

    def is_at(self, *shares: float) -> bool:
        return any(self.iteration == round(share * self.length) for share in shares)

    def has_reached(self, share: float) -> bool:
        return self.iteration >= round(share * self.length)

    def record_draw(self, hyperparameters: Array) -> None:
        self.active_indices.append(find_nonzero(hyperparameters))
        self.active_values.append(hyperparameters[self.active_indices[-1]])

    def record_statistic(self, name: str, value: float) -> None:
        count, total = self.statistics.get(name, (0, 0.0))
        self.statistics[name] = [count + 1, total + float(value)]

    def get_mean(self, name: str, default: float) -> float:
        """The window's mean of a statistic. A transition's name gives its acceptance rate."""
        count, total = self.statistics.get(name, (0, 0.0))
        return total / count if count else default

    def start_window(self) -> None:
        self.window_start, self.statistics = self.iteration, {}

    def restart(self, indices: Array, laplace_draws: Array) -> None:
        """Discard the draws so far, and use these synthetic ones until there are enough."""
        self.restart_iteration = self.iteration
        self.laplace_draws = SparseDraws(self.size, indices, laplace_draws)

    def get_recent_draws(self) -> SparseDraws:
        """The hyperparameters to fit proposals to, the other chains' included."""
        own = self._get_draws_since(max(self.restart_iteration, int(0.3 * self.iteration)))
        parts = [*(peer.hyperparameters for peer in self.peers), own]
        if self.laplace_draws is not None and sum(map(len, parts)) <= 90:
            parts.insert(0, self.laplace_draws)
        return SparseDraws.from_parts(self.size, parts)

    def add_laplace_draws(self, draws: SparseDraws) -> SparseDraws:
        """Those draws with the synthetic ones, for as long as the real ones are worth fewer."""
        if self.laplace_draws is None or len(draws) <= 90 + len(self.laplace_draws):
            return draws
        time = estimate_autocorrelation_time([np.log(draws.values[:, draws.values.all(axis=0)])])
        if len(draws) > time * len(self.laplace_draws):
            return draws
        thinned = SparseDraws(self.size, draws.indices, draws.values[:: max(int(time / 2), 1)])
        return SparseDraws.from_parts(self.size, [self.laplace_draws, thinned])

    def get_window(self) -> list[ChainDraws]:
        """This chain's draws since the last window's end, then each other chain's."""
        length = self.iteration - self.window_start
        return [self._export_since(self.window_start), *(x.select_last(length) for x in self.peers)]

    def export_draws(self) -> ChainDraws:
        """What the other chains get."""
        return self._export_since(max(self.restart_iteration, int(0.4 * self.iteration)))

    def _export_since(self, start: int) -> ChainDraws:
        predictor = np.array(self.predictor_samples[start:])
        return ChainDraws(self._get_draws_since(start), predictor)

    def _get_draws_since(self, start: int) -> SparseDraws:
        indices, values = self.active_indices[start:], self.active_values[start:]
        return SparseDraws.from_rows(self.size, indices, values)
