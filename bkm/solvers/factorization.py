"""What a solver returns. Callers use this interface alone, whichever solver ran."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Accuracy, ExplicitCovariance
from bkm.observations import PseudoObservations
from bkm.solvers.conditional import Conditional
from bkm.solvers.cost import estimate_dense_cost, estimate_low_rank_cost
from bkm.solvers.predictive import Predictive
from bkm.solvers.system import GaussianSystem, build_noise


@dataclass(frozen=True)
class Gradient:
    """Of the log marginal likelihood: in each form's parameters, the noise variances and z."""

    by_covariance: list[Values]
    noise_variance: Array
    z: Array


class Factorization:
    """z = η + noise, where η is a sum of independent Gaussian terms, one for each of `forms`.

    Everything is computed on first use, which may raise `np.linalg.LinAlgError`.
    """

    def __init__(
        self,
        forms: Sequence[ExplicitCovariance],
        observations: PseudoObservations,
        accuracy: Accuracy,
    ) -> None:
        self.forms, self.observations, self.accuracy = forms, observations, accuracy

    @property
    def row_observations(self) -> PseudoObservations:
        """The observations at the fitted rows, which a subclass may hold in another form."""
        return self.observations

    @property
    def log_marginal_likelihood(self) -> float:
        return self._system.log_density

    @property
    def alpha(self) -> Array:
        """Σ⁻¹z (n, m), where Σ is the covariance of z."""
        return self._system.alpha

    @property
    def is_dense(self) -> bool:
        return any(form.matrix is not None for form in self.forms)

    @property
    def is_rank_capped(self) -> bool:
        return any(form.is_rank_capped for form in self.forms)

    @property
    def dropped_variance(self) -> float:
        """The prior variance that a cap on the rank leaves out of the features, per row."""
        return float(sum(np.mean(form.diagonal) for form in self.forms if form.is_rank_capped))

    @property
    def rank(self) -> int:
        """The rank of the terms whose features depend on parameters."""
        ranks = (form.features.shape[1] for form in self.forms if not form.has_fixed_features)
        return len(self.observations.z) if self.is_dense else sum(ranks)

    @property
    def cost(self) -> float:
        """The counted cost of this factorisation; see `bkm.solvers.cost`."""
        n, rank = len(self.observations.z), sum(form.features.shape[1] for form in self.forms)
        return estimate_dense_cost(n) if self.is_dense else estimate_low_rank_cost(n, rank)

    @cached_property
    def conditional(self) -> Conditional:
        """The posterior of η at the fitted rows, as a map of white noise."""
        return Conditional(self._system)

    def compute_gradient(self) -> Gradient:
        adjoints = self._system.compute_adjoints()
        vjps = [form.compute_vjp(own) for form, own in zip(self.forms, adjoints, strict=True)]
        return Gradient(vjps, adjoints[0].diagonal, -self.alpha)

    def compute_covariance(self) -> Array:
        """Σ (n, n)."""
        features = np.hstack([form.features for form in self.forms])
        # For one column NumPy's product is several times slower than this.
        total = features @ features.T if features.shape[1] > 1 else np.outer(features, features)
        for form in self.forms:
            if form.matrix is not None:
                total += form.matrix
        build_noise(self.forms, self.observations)[1].add_to(total)
        return total

    def solve(self, columns: Array) -> Array:
        """Σ⁻¹ columns (n, k)."""
        return self._system.solve(columns)

    def compute_posterior_mean(self) -> Array:
        """E[η | z] (n, m)."""
        return self.observations.z - self.observations.variance[:, None] * self.alpha

    def compute_loo_moments(self) -> tuple[Array, Array]:
        """The mean (n, m) and variance (n, 1) of each η_i given the other rows' z."""
        alpha, precision = self._compute_loo_precisions()
        z_variance = 1 / precision[:, None]
        eta_variance = np.maximum(z_variance - self.observations.variance[:, None], 0)
        return self.observations.z - alpha * z_variance, eta_variance

    def get_coefficient_means(self) -> list[Array]:
        """The posterior mean (r, m) of each form's coefficients."""
        return [self._system.coefficient_mean[own] for own in self._system.slices]

    def draw_predictor(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A joint posterior draw of η (n, m), and of the fixed features' coefficients (q, m)."""
        return self.conditional.draw_posterior(rng)

    def draw_coefficients(self, rng: np.random.Generator) -> list[Array]:
        """A joint posterior draw (r, m) of each form's coefficients."""
        coefficients = self._system.draw_coefficients(rng)
        return [coefficients[own] for own in self._system.slices]

    def compute_moments(self, inputs: Sequence[Array]) -> tuple[Array, Array]:
        """The mean (rows, m) and variance (rows, 1) of η at new rows, given once for each form."""
        return self._predictive.compute_moments(inputs)

    def draw_terms(self, rng: np.random.Generator, inputs: Sequence[Array]) -> list[Array]:
        """A joint posterior draw (rows, m) of each form at new rows."""
        return self._factored._predictive.draw_terms(rng, inputs, self.accuracy)

    def draw_fitted_terms(self, rng: np.random.Generator) -> list[Array]:
        """A joint posterior draw (n, m) of each form at the fitted rows. Clusters are left at 0.

        A diagonal part is drawn from its prior.
        """
        shape, factored = self.observations.z.shape, self._factored
        pairs = zip(factored.forms, factored.draw_coefficients(rng), strict=True)
        draws = [
            form.features @ own + np.sqrt(form.diagonal).reshape(-1, 1) * rng.standard_normal(shape)
            for form, own in pairs
        ]
        return np.hsplit(self.map_to_rows(np.hstack(draws)), len(draws))

    def map_to_rows(self, function: Array) -> Array:
        """A function (·, k) at the rows of `forms`, as one (n, k) at the fitted rows."""
        return function

    def replace_observations(self, observations: PseudoObservations) -> Factorization:
        """The same covariances under other observations."""
        return Factorization(self.forms, observations, self.accuracy)

    def _compute_loo_precisions(self) -> tuple[Array, Array]:
        return self.alpha, self._system.precision_diagonal

    @cached_property
    def _system(self) -> GaussianSystem:
        return GaussianSystem(self.forms, self.observations)

    @cached_property
    def _predictive(self) -> Predictive:
        return Predictive(self._system)

    @cached_property
    def _factored(self) -> Factorization:
        """The same with no matrices, so that the coefficients carry all that z tells."""
        forms = [form.build_factor(self.accuracy) for form in self.forms]
        return Factorization(forms, self.observations, self.accuracy)
