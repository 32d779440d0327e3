"""A proposal for all hyperparameters at once, by rejection sampling under the emulator.

Candidates come from a broad distribution q, and have weight w = emulated posterior / q. Keeping a
candidate with probability ∝ min(1, w / ceiling) + floor gives a proposal of known density, q times
that, which is close to the posterior and has q's heavy tails.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from bkm.arrays import Array
from bkm.distributions import compute_logistic_log_density
from bkm.mcmc.emulator import Emulator
from bkm.mcmc.hyperparameters import MAX_ABS_LOG_VALUE, HyperparameterIndex
from bkm.records import Record

DEGREES_OF_FREEDOM = 6.0
RARE_PROBABILITY = 0.1
"""Entries that are active less often than this are rare."""
LOG_ODDS_SHIFTS, SHIFT_WEIGHTS = np.array([-1.0, 0.0, 1.0, 2.0]), np.array([0.4, 0.3, 0.18, 0.12])
"""A candidate's log odds are all shifted by one of these, since a model's size has a long tail."""


@dataclass(frozen=True)
class CandidateDistribution(Record):
    """q over k hyperparameters, each active with about its `active_probability`.

    The logs of those that are always active are Student-t. The rest are independent and logistic.
    """

    active_probability: Array
    centre: Array
    covariance: Array

    @cached_property
    def is_certain(self) -> Array:
        return self.active_probability == 1

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Points (count, k)."""
        probabilities = rng.choice(self._shifted_probabilities, count, p=SHIFT_WEIGHTS)
        is_active, df = rng.random(probabilities.shape) < probabilities, DEGREES_OF_FREEDOM
        logs, columns = np.zeros(is_active.shape), is_active.nonzero()[1]
        logs[is_active] = self._spread[columns] * rng.logistic(size=len(columns))
        normal = rng.standard_normal((count, len(self._root))) @ self._root.T
        logs[:, self.is_certain] = normal / rng.gamma(df / 2, 2 / df, (count, 1)) ** 0.5
        return is_active * np.exp(
            np.clip(self.centre + logs, -MAX_ABS_LOG_VALUE, MAX_ABS_LOG_VALUE)
        )

    def compute_log_density(self, points: Array) -> Array:
        """The density (m,) of the active set and its logs, up to a constant."""
        is_certain, df = self.is_certain, DEGREES_OF_FREEDOM
        white = (np.log(points[:, is_certain]) - self.centre[is_certain]) @ self._whitener
        student = -(df + len(self._root)) / 2 * np.log(df + (white**2).sum(axis=1))
        rows, columns = (points * ~is_certain).nonzero()
        logs, log_odds = np.log(points[rows, columns]), logit(self.active_probability[columns])
        logistic = compute_logistic_log_density(logs, self.centre[columns], self._spread[columns])
        sizes = np.bincount(rows, minlength=len(points))
        by_size = np.log(np.exp(sizes[:, None] * LOG_ODDS_SHIFTS) @ self._empty_probabilities)
        return student + by_size + np.bincount(rows, logistic + log_odds, len(points))

    def has_rare_entry(self, points: Array) -> Array:
        """Whether (m,) a rare entry is active."""
        return points[:, self.active_probability < RARE_PROBABILITY].any(axis=1)

    @cached_property
    def _spread(self) -> Array:
        return 0.6 * np.sqrt(self.covariance.diagonal())

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(self.covariance[self.is_certain][:, self.is_certain])

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self._root).T

    @cached_property
    def _shifted_probabilities(self) -> Array:
        """(shifts, k)."""
        return expit(logit(self.active_probability) + LOG_ODDS_SHIFTS[:, None])

    @cached_property
    def _empty_probabilities(self) -> Array:
        """The probability (shifts,) of each shift with no uncertain entry active."""
        return SHIFT_WEIGHTS * (1 - self._shifted_probabilities[:, ~self.is_certain]).prod(axis=1)


@dataclass(frozen=True)
class EmulatorIndependenceProposal(Record):
    """The proposal for hyperparameters[indices].

    Models with a rare entry gain `rare_log_weight`. The emulator knows least about them, and an
    independence sampler sticks where it proposes too seldom.
    """

    indices: Array
    candidates: CandidateDistribution
    emulator: Emulator
    log_ceiling: float = 0.0
    floor: float = 1.0
    rare_log_weight: float = 0.0

    def draw(self, rng: np.random.Generator, index: HyperparameterIndex, count: int) -> Array:
        """Those of `count` candidates that are kept, each followed by its log density."""
        points = self.candidates.draw(rng, count)
        log_density, keep_probability = self.compute_log_density(index, points)
        return np.column_stack([points, log_density])[rng.random(count) < keep_probability]

    def compute_log_density(self, index: HyperparameterIndex, points: Array) -> tuple[Array, Array]:
        """The log density (m,) up to a constant, and the probability that a candidate is kept."""
        log_density, log_weights = self.compute_log_weights(index, points)
        capped = np.exp(np.minimum(log_weights - self.log_ceiling, 0))
        keep_probability = (capped + self.floor) / (1 + self.floor)
        return log_density + np.log(keep_probability), keep_probability

    def compute_log_weights(self, index: HyperparameterIndex, points: Array) -> tuple[Array, Array]:
        """log q and log w, each (m,)."""
        log_density = self.candidates.compute_log_density(points)
        log_weights = self.emulator.predict(points) + index.compute_log_priors(points, self.indices)
        log_weights += self.rare_log_weight * self.candidates.has_rare_entry(points) - log_density
        is_invalid = np.isnan(log_weights) | index.violates_groups(points, self.indices)
        return log_density, np.where(is_invalid, -np.inf, log_weights)
