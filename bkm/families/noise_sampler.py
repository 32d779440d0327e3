"""Metropolis–Hastings steps on `NormalMixture`'s parameters, with the components summed out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log, pi, sqrt

import numpy as np

from bkm.arrays import Array, Values
from bkm.distributions import Distribution, compute_logistic_log_density
from bkm.families.noise_parameters import (
    EMPTY_PROBABILITY,
    FEATURE,
    SKEW,
    SLOPE,
    SLOPE_PRIOR,
    SLOT_COUNT,
    TAIL_SPREAD,
)
from bkm.families.noise_shape import RowScores
from bkm.families.variance_design import VarianceDesign
from bkm.linalg.triangular import compute_cholesky, invert_lower

SHIFT = "shift"
"""The name, among a state's values, of what is added to η."""
DEGREES_OF_FREEDOM = 10.0
"""Of a scoring step. Heavy tails let it leave a point that is far from the mode."""
MIN_PRIOR_PRECISION, MAX_LOSS = 0.3, 200.0
LOG_BIRTH_ODDS = log((1 - EMPTY_PROBABILITY) / (2 * EMPTY_PROBABILITY))
"""Of a slot's being full, times the ½ with which a full one proposes to be empty."""


@dataclass(frozen=True)
class NoiseState:
    values: Values
    scores: RowScores


@dataclass(frozen=True)
class ScoringProposal:
    """A Student-t with this `centre` and the scale matrix root'·root."""

    centre: Array
    root: Array

    def draw_position(self, rng: np.random.Generator) -> Array:
        spread = sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM))
        return self.centre + spread * rng.standard_normal(len(self.centre)) @ self.root

    def compute_log_density(self, position: Array) -> float:
        white, df = np.linalg.solve(self.root.T, position - self.centre), DEGREES_OF_FREEDOM
        return -(df + len(white)) / 2 * log(df + white @ white) - np.log(self.root.diagonal()).sum()


@dataclass(frozen=True)
class NoiseSampler:
    """Steps on the likelihood that `evaluate_noise` gives.

    `priors` are those of `tail_spread` when it is not 0 and of the skew, and of σ and SHIFT if
    they are to move.
    """

    design: VarianceDesign
    priors: dict[str, Distribution]
    evaluate_noise: Callable[[Values], NoiseState]

    def draw_values(self, rng: np.random.Generator, values: Values) -> Values:
        """One sweep. Noise that is normal and even keeps its σ, and so its observations."""
        state = self.evaluate_noise(values)
        if FEATURE in values:
            state = self._switch_feature(rng, self._switch_feature(rng, state))
        if TAIL_SPREAD in values:
            state = self._switch_tails(rng, state)
        if state.values.get(TAIL_SPREAD) or np.any(state.values.get(FEATURE, 0)):
            for is_joint in True, False, True:
                state = self._step_scoring(rng, state, is_joint)
        return state.values

    def _switch_tails(self, rng: np.random.Generator, state: NoiseState) -> NoiseState:
        """Switch the tails on from their prior, or off. The skew matters only while they are on."""
        tail_spread = 0.0 if state.values[TAIL_SPREAD] else self.priors[TAIL_SPREAD].draw(rng)
        values = state.values | {TAIL_SPREAD: tail_spread, SKEW: self.priors[SKEW].draw(rng)}
        state = self._select_state(rng, state, self.evaluate_noise(values), 0.0)
        if state.values[TAIL_SPREAD]:
            return state
        return replace(state, values=state.values | {SKEW: self.priors[SKEW].draw(rng)})

    def _switch_feature(self, rng: np.random.Generator, state: NoiseState) -> NoiseState:
        """Fill a random slot if it is empty, and otherwise empty it or change its feature."""
        features, slopes = state.values[FEATURE].copy(), state.values[SLOPE].copy()
        slopes[features == 0] = SLOPE_PRIOR.draw(rng, SLOT_COUNT)[features == 0]
        state = replace(state, values=state.values | {SLOPE: slopes.copy()})
        slot = rng.integers(SLOT_COUNT)
        old, old_slope, log_ratio = features[slot], slopes[slot], 0.0
        features[slot] = new = 1 + int(rng.integers(self.design.feature_count))
        if not old:
            slopes[slot] = rng.logistic(*self._fit_slope(state, new))
            log_ratio = self._compute_birth_ratio(state, new, slopes[slot])
        elif rng.random() < 0.5:
            features[slot], slopes[slot] = 0, SLOPE_PRIOR.draw(rng)
        else:
            slopes[slot] *= rng.choice([-1, 1])
        proposed = self.evaluate_noise(state.values | {FEATURE: features, SLOPE: slopes})
        if not features[slot]:
            log_ratio = -self._compute_birth_ratio(proposed, old, old_slope)
        return self._select_state(rng, state, proposed, log_ratio)

    def _step_scoring(
        self, rng: np.random.Generator, state: NoiseState, is_joint: bool
    ) -> NoiseState:
        """Move the continuous parameters that are in use, or one of them, by Fisher scoring.

        With g the gradient, I the outer product of the rows' scores plus the priors' curvature, and
        a random angle a, the proposal has centre x + (1 − cos a) I⁻¹g and scale sin²a · I⁻¹. At
        π/2 that is nearly an independent draw, however the parameters are correlated.
        """
        coordinates = self._list_coordinates(state.values)
        if not is_joint:
            coordinates = [coordinates[rng.integers(len(coordinates))]]
        angle = pi / 2 * min(rng.lognormal(0, 0.9), 1)
        position, log_prior, forward = self._build_proposal(state, coordinates, angle)
        moved, values = forward.draw_position(rng), state.values.copy()
        for (name, slot), x in zip(coordinates, moved, strict=True):
            if slot is None:
                values[name] = np.exp(x) if self.priors[name].is_positive else x
            else:
                values[name] = np.where(np.arange(SLOT_COUNT) == slot, x, values[name])
        proposed = self.evaluate_noise(values)
        # The scores of so improbable a point may have overflowed.
        if not proposed.scores.log_likelihood > state.scores.log_likelihood - MAX_LOSS:
            return state
        _, new_log_prior, reverse = self._build_proposal(proposed, coordinates, angle)
        log_ratio = reverse.compute_log_density(position) - forward.compute_log_density(moved)
        return self._select_state(rng, state, proposed, log_ratio + new_log_prior - log_prior)

    def _list_coordinates(self, values: Values) -> list[tuple[str, int | None]]:
        """Each parameter's name, with its slot if it is a slope."""
        names = [x for x in self.priors if x == "sigma" or values.get(TAIL_SPREAD)]
        slots = np.flatnonzero(values.get(FEATURE, 0)).tolist()
        return [*((name, None) for name in names), *((SLOPE, slot) for slot in slots)]

    def _build_proposal(
        self, state: NoiseState, coordinates: list[tuple[str, int | None]], angle: float
    ) -> tuple[Array, float, ScoringProposal]:
        """The state's position and log prior in these coordinates, and the proposal from there."""
        values, rows, columns, moments = state.values, state.scores, [], []
        by_name = {"sigma": rows.log_sd, SHIFT: rows.location}
        by_name |= {TAIL_SPREAD: rows.log_tail_spread, SKEW: rows.skew}
        for name, slot in coordinates:
            if slot is None:
                prior = self.priors[name]
                x = log(values[name]) if prior.is_positive else values[name]
                columns.append(by_name[name])
            else:
                prior, x = SLOPE_PRIOR, values[name][slot]
                columns.append(rows.log_sd * self.design.get_feature(values[FEATURE][slot]))
            unit = values["sigma"] if name == SHIFT else 1.0
            gradient, ahead = prior.compute_gradient(x), prior.compute_gradient(x + 0.01 * unit)
            precision = max((gradient - ahead) / (0.01 * unit), MIN_PRIOR_PRECISION / unit**2)
            moments.append((x, prior.compute_log_density(x), gradient, precision))
        scores, (position, log_priors, gradient, precision) = np.array(columns), np.array(moments).T
        root = invert_lower(compute_cholesky(scores @ scores.T + np.diag(precision)))
        step = root @ (gradient + scores.sum(axis=1)) @ root
        proposal = ScoringProposal(position + (1 - np.cos(angle)) * step, np.sin(angle) * root)
        return position, log_priors.sum(), proposal

    def _fit_slope(self, state: NoiseState, number: int) -> tuple[float, float]:
        """The centre and spread of a logistic for a new feature's slope, by one scoring step."""
        scores = state.scores.log_sd * self.design.get_feature(number)
        precision = scores @ scores + SLOPE_PRIOR.sd**-2
        return scores.sum() / precision, 0.7 / sqrt(precision)

    def _compute_birth_ratio(self, without: NoiseState, number: int, slope: float) -> float:
        """The log of the prior ratio times the Hastings ratio, for adding this feature."""
        log_prior = SLOPE_PRIOR.compute_log_density(slope) - log(sqrt(2 * pi) * SLOPE_PRIOR.sd)
        log_proposal = compute_logistic_log_density(slope, *self._fit_slope(without, number))
        return LOG_BIRTH_ODDS + log_prior - log_proposal

    def _select_state(
        self, rng: np.random.Generator, state: NoiseState, proposed: NoiseState, log_ratio: float
    ) -> NoiseState:
        log_ratio += proposed.scores.log_likelihood - state.scores.log_likelihood
        return proposed if log_ratio > -rng.exponential() else state
