"""A probit likelihood with η integrated out.

The marginal likelihood is the probability that a Gaussian vector has the observed signs. A fast
approximation of it is the surrogate. An unbiased estimate makes the target exact, with its random
seed as part of the state (a pseudo-marginal chain). Unlike fixed sites, both follow the
hyperparameters, which nearly separable classes need.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bkm.arrays import Array
from bkm.linalg.orthant import OrthantSampler, filter_constraints, permute_and_reflect
from bkm.model import CollapsedModel, ModelEvaluation
from bkm.observations import PseudoObservations
from bkm.solvers import Factorization

PARTICLE_COUNT = 24


class OrthantFactorization(Factorization):
    """The forms of `source` under the approximation's sites, with its log marginal likelihood."""

    def __init__(self, source: Factorization, likelihood: OrthantLikelihood) -> None:
        order, signs = likelihood.order, likelihood.signs
        self.mean = signs * likelihood.offset[order, 0]
        self.covariance = permute_and_reflect(source.compute_covariance(), order, signs)
        self.log_probability, self.sites = filter_constraints(self.mean, self.covariance)
        z, variance = likelihood.restore_rows(self.sites.centre), np.empty(len(order))
        variance[order] = self.sites.variance + 1
        observations = replace(source.observations, z=z, variance=variance)
        super().__init__(source.forms, observations, source.accuracy)

    @property
    def log_marginal_likelihood(self) -> float:
        return self.log_probability

    def draw_particles(self, seed: Array) -> tuple[Array, Array]:
        return self._sampler.draw_particles(np.random.default_rng(seed), PARTICLE_COUNT)

    @cached_property
    def _sampler(self) -> OrthantSampler:
        return OrthantSampler(self.mean, self.covariance, self.sites)


class OrthantLikelihood:
    """signs·(η + N(0, 1)) > 0 at every row. The chain's `white_noise` is the particles' seed."""

    def __init__(self, model: CollapsedModel, signs: Array) -> None:
        # The approximation is poor on rows that are sorted by class.
        self.order = np.random.default_rng(0).permutation(model.row_count)
        self.signs, self.offset = signs[self.order].astype(float), model.mean_offset
        self.unit_noise = PseudoObservations(np.zeros((len(signs), 1)), np.ones(len(signs)))

    def restore_rows(self, entries: Array) -> Array:
        """Entries (n,) in the orthant's coordinates, as observations (n, 1) of the terms' sum."""
        z = np.empty((len(entries), 1))
        z[self.order, 0] = self.signs * entries
        return z - self.offset

    def integrate_predictor(self, evaluation: ModelEvaluation) -> ModelEvaluation:
        """From an evaluation under `unit_noise`."""
        factorization = OrthantFactorization(evaluation.factorization, self)
        return ModelEvaluation(evaluation.values, factorization, evaluation.solver)

    def compute_correction(self, evaluation: ModelEvaluation, seed: Array) -> float:
        """log(the unbiased estimate / the approximation)."""
        factorization = evaluation.factorization
        assert isinstance(factorization, OrthantFactorization)
        log_weights = factorization.draw_particles(seed)[1] - factorization.log_probability
        return float(np.logaddexp.reduce(log_weights)) - np.log(PARTICLE_COUNT)

    def draw_predictor(
        self, rng: np.random.Generator, factorization: Factorization, seed: Array
    ) -> tuple[Array, Array]:
        """η and the linear coefficients, given a particle that is drawn by its weight."""
        assert isinstance(factorization, OrthantFactorization)
        particles, log_weights = factorization.draw_particles(seed)
        z = self.restore_rows(particles[:, rng.choice(PARTICLE_COUNT, p=softmax(log_weights))])
        observations = replace(factorization.observations, z=z, variance=self.unit_noise.variance)
        return factorization.replace_observations(observations).draw_predictor(rng)


def draw_seed(rng: np.random.Generator) -> Array:
    return rng.integers(2**53, size=1)
