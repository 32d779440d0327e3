"""Class labels. y holds each label's position in sorted order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, special
from scipy.stats import qmc

from bkm.arrays import Array, Values
from bkm.data import Data
from bkm.families.base import LATENT, LatentFamily
from bkm.observations import PseudoObservations


@dataclass(frozen=True)
class ThresholdFamily(LatentFamily):
    """y is a step function of η + N(0, 1), and each draw keeps that sum as `latent`.

    A likelihood that is raised to a survey weight has no such form, so there `latent` is η.
    """

    kind = "class"
    nugget = 0.0
    has_gaussian_latent = True

    def classify_latent(self, latent: Array, values: Values) -> Array:
        """y (…) at η + N(0, 1) = `latent` (…, 1)."""
        raise NotImplementedError

    def draw_noisy_latent(
        self, rng: np.random.Generator, y: Array, eta: Array, values: Values
    ) -> Array:
        """η + N(0, 1) given y, (n, 1)."""
        raise NotImplementedError

    def bind(self, data: Data) -> Self:
        bound = super().bind(data)
        if data.has_design:
            vars(bound).update(has_gaussian_latent=False, nugget=LatentFamily.nugget)
        return bound

    def information(self, y: Array, values: Values) -> float:
        return len(y)

    def compute_noise_variance(self, y: Array, values: Values) -> float:
        return 1.0

    def draw_latent(self, rng: np.random.Generator, y: Array, eta: Array, values: Values) -> Array:
        return self.draw_noisy_latent(rng, y, eta, values) if self.has_gaussian_latent else eta

    def simulate_given_latent(
        self, rng: np.random.Generator, latent: Array, values: Values
    ) -> Array:
        if self.has_gaussian_latent:
            return self.classify_latent(latent, values)
        return self.simulate(rng, latent, values)

    def compute_log_likelihood_given_latent(self, y: Array, latent: Array, values: Values) -> Array:
        if self.has_gaussian_latent:
            return np.where(self.classify_latent(latent, values) == y, 0.0, -np.inf)
        return super().compute_log_likelihood_given_latent(y, latent, values)

    def build_observations(self, y: Array, values: Values) -> PseudoObservations:
        if self.has_gaussian_latent:
            return PseudoObservations(values[LATENT].reshape(len(y), 1), np.ones(len(y)))
        return super().build_observations(y, values)

    def simulate(self, rng: np.random.Generator, eta: Array, values: Values) -> Array:
        return self.classify_latent(eta + rng.standard_normal(eta.shape), values)


@dataclass(frozen=True)
class Probit(ThresholdFamily):
    """Two classes: y = 1 when η + N(0, 1) > 0. Each draw keeps that sum as `latent`."""

    def log_likelihood(self, y: Array, eta: Array, values: Values) -> Array:
        return special.log_ndtr((2 * y - 1) * eta[..., 0])

    def derivatives(self, y: Array, eta: Array, values: Values) -> tuple[Array, Array]:
        sign = 2 * y - 1
        margin = sign * eta[:, 0]
        hazard = np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2))
        return (sign * hazard)[:, None], np.clip(hazard * (hazard + margin), 0, 1)

    def get_orthant_signs(self, y: Array) -> Array | None:
        return 2 * y - 1 if self.has_gaussian_latent else None

    def get_initial_latent(self, y: Array, eta: Array) -> Array:
        return (2 * y - 1)[:, None]

    def draw_noisy_latent(
        self, rng: np.random.Generator, y: Array, eta: Array, values: Values
    ) -> Array:
        """A truncated normal, by inverting its distribution function in logarithms."""
        tail = self.log_likelihood(y, eta, {}) - rng.exponential(size=len(y))
        return eta - ((2 * y - 1) * special.ndtri_exp(tail))[:, None]

    def classify_latent(self, latent: Array, values: Values) -> Array:
        return (latent[..., 0] > 0).astype(int)

    def compute_pointwise(self, y: Array, mean: Array, variance: Array, values: Values) -> Array:
        return self.log_likelihood(y, mean / np.sqrt(1 + variance), values)

    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)


@dataclass(frozen=True)
class Softmax(LatentFamily):
    """Three or more classes: P(class c) ∝ exp(score_c), with one function per class.

    The functions share the scales ν. Only differences between scores matter, so η holds their
    orthonormal (Helmert) contrasts, and no class is special.
    """

    classes: int = 3

    kind = "class"
    lists_classes = True

    @property
    def output_count(self) -> int:
        return self.classes - 1

    @cached_property
    def contrasts(self) -> Array:
        return linalg.helmert(self.classes)

    def information(self, y: Array, values: Values) -> float:
        return len(y) / 2

    def compute_scores(self, eta: Array) -> Array:
        return eta @ self.contrasts

    def log_likelihood(self, y: Array, eta: Array, values: Values) -> Array:
        scores = self.compute_scores(eta)
        return scores[..., np.arange(len(y)), y.astype(int)] - np.logaddexp.reduce(scores, axis=-1)

    def derivatives(self, y: Array, eta: Array, values: Values) -> tuple[Array, Array]:
        """The curvature is a matrix; its mean eigenvalue stands in for it."""
        probabilities = self.mean(eta)
        gradient = self.contrasts.T[y.astype(int)] - probabilities @ self.contrasts.T
        return gradient, (probabilities * (1 - probabilities)).sum(axis=1) / self.output_count

    def compute_pointwise(self, y: Array, mean: Array, variance: Array, values: Values) -> Array:
        """A quasi-Monte Carlo average, whose points treat each row's own class alike."""
        own, rows = y.astype(int), np.arange(len(y))
        order = (own[:, None] + np.arange(1, self.classes)) % self.classes
        scores = self.compute_scores(mean)
        differences = (scores[rows[:, None], order] - scores[rows, own][:, None]).T
        differences = (
            differences[:, None] + np.sqrt(variance[:, 0]) * self._difference_noise[..., None]
        )
        return np.log((1 / (1 + np.exp(np.minimum(differences, 600)).sum(axis=0))).mean(axis=0))

    @cached_property
    def _difference_noise(self) -> Array:
        """Points (output_count, 64) for the other scores less a row's own, under unit variance."""
        points = qmc.MultivariateNormalQMC(np.zeros(self.output_count), rng=0).random(64)
        points -= points.mean(axis=0)
        white = np.linalg.solve(np.linalg.cholesky(points.T @ points / len(points)), points.T)
        spectrum, vectors = np.linalg.eigh(np.eye(self.output_count) + 1)
        return (vectors * np.sqrt(spectrum))[:, ::-1] @ white

    def mean(self, eta: Array) -> Array:
        return special.softmax(self.compute_scores(eta), axis=-1)

    def simulate(self, rng: np.random.Generator, eta: Array, values: Values) -> Array:
        scores = self.compute_scores(eta)
        return (scores + rng.gumbel(size=scores.shape)).argmax(axis=-1)
