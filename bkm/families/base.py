"""What every family offers. Throughout, y is (n,) and the linear predictor η is (n, m).

m is 1 except with more than two classes.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from bkm.arrays import Array, Values
from bkm.data import Data, Rows
from bkm.data.survey import WEIGHT
from bkm.hyperpriors import HyperpriorSpec, replace_priors
from bkm.observations import PseudoObservations
from bkm.parameters import Parameter, Role
from bkm.solvers.factorization import Gradient

LATENT = "latent"


@dataclass(frozen=True)
class UpdateContext:
    """What a family's update conditions on: y (n,) and η (n, m).

    η's intercept is `intercept_score` prior sds of `intercept_sd` from its prior mean.
    """

    y: Array
    eta: Array
    intercept_score: float
    intercept_sd: float


@dataclass(frozen=True)
class Family(HyperpriorSpec):
    """Base of all families.

    Parameters
    ----------
    centre, scale
        The prior mean of η at average covariates, and the unit of every prior sd. By default
        they are the mean and sd of a continuous outcome, and otherwise the scale is 1.
    coefficient_sd
        The prior sd of the intercept and of each standardised covariate's coefficient.
    cluster_sd
        The scale of the half-normal prior on the sd of the cluster effects.
    """

    centre: float | None = field(default=None, kw_only=True)
    scale: float | None = field(default=None, kw_only=True)
    coefficient_sd: float = field(default=5.0, kw_only=True)
    cluster_sd: float = field(default=1.0, kw_only=True)

    kind = "real"  # what `read_data` checks the outcome to be
    noise_name: ClassVar[str | None] = (
        None  # the hyperparameter that is the noise sd, if there is one
    )
    resolution = 1e-5  # noise below this share of the amplitude is not resolved
    has_gaussian_latent = False  # `latent` is η plus Gaussian noise, and y is a function of it
    weights: ClassVar[Array | float] = 1.0  # the exponent of each fitted row's likelihood
    supports_weights = False
    has_fixed_sites = False  # `update_parameters` never changes the observations
    lists_classes = False  # `compute_response` has a column for each class

    prior_fields: ClassVar = {"cluster_sd": "cluster_sd"}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("scale", "coefficient_sd", "cluster_sd")

    @property
    def output_count(self) -> int:
        """m."""
        return 1

    @property
    def unit(self) -> float:
        """The `scale`, once `bind` has set it."""
        return self.scale or 1.0

    def bind(self, data: Data) -> Self:
        """The same family, with the defaults of `centre` and `scale` estimated from y."""
        y, offset = data.y[data.observed], data.rows.offset[data.observed]
        centre, scale = self.estimate_centre_and_scale(y, offset)
        centre = centre if self.centre is None else self.centre
        bound = replace(self, centre=centre, scale=self.scale or scale)
        if data.has_design:
            if not self.supports_weights:
                raise ValueError(
                    f"{type(self).__name__} does not take survey weights. With design= use "
                    'family="normal", whose design-based intervals hold for any noise.'
                )
            vars(bound)["weights"] = data.rows.extras[WEIGHT][data.observed]
        return bound

    def select_rows(self, rows: Rows) -> Self:
        """The bound family at other rows than the fitted ones, for `simulate`."""
        return self

    def select_time(self, time: Any) -> Self:
        """The family whose response is survival until `time`, unless that is None."""
        if time is not None:
            raise ValueError("time= is for a fit of bkm.survival.")
        return self

    def estimate_centre_and_scale(self, y: Array, offset: Array) -> tuple[float, float]:
        """The default centre and scale."""
        return 0.0, 1.0

    def declare_parameters(self, row_count: int) -> list[Parameter]:
        return []

    def adjust_initial_values(self, y: Array, values: Values) -> Values:
        """Changes to a dispersed starting point."""
        return {}

    def get_initial_latent(self, y: Array, eta: Array) -> Array:
        """A `latent` (n, m) at which y is possible, given η (n, m) at its prior mean."""
        return eta

    def build_observations(self, y: Array, values: Values) -> PseudoObservations:
        """The Gaussian observation of η that a draw's values imply."""
        raise NotImplementedError

    def get_orthant_signs(self, y: Array) -> Array | None:
        """Signs s (n,), if all that y says is s·(η + N(0, 1)) > 0."""
        return None

    def information(self, y: Array, values: Values) -> float:
        """A bound on the rows' total precision about η, which sets the low-rank tolerance."""
        raise NotImplementedError

    def compute_vjp(self, y: Array, values: Values, gradient: Gradient) -> Values:
        """From the gradient in `build_observations` to that in log `noise_name`."""
        return {}

    def update_parameters(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Values:
        """A transition given η, if the family has parameters other than hyperparameters."""
        return {}

    def compute_pointwise(self, y: Array, mean: Array, variance: Array, values: Values) -> Array:
        """log ∫ p(y_i | η) N(η | mean_i, variance_i) dη, (n,)."""
        raise NotImplementedError

    def get_outcome_bounds(self, y: Array) -> tuple[Array, Array]:
        """Outcomes (n,) between whose `compute_cdf` a row's integral transform is uniform."""
        return (y - 1 if self.kind == "count" else y), y

    def compute_cdf(self, y: Array, eta: Array, values: Values) -> Array | None:
        """P(Y_i ≤ y_i | η_i), (…, n). With None, `check_model` omits the checks of residuals."""
        return None

    def compute_noise_variance(self, y: Array, values: Values) -> float:
        """The noise's share of the variance on the scale of η, before normalising."""
        return float(np.mean(self.weights * self.build_observations(y, values).variance))

    def compute_scores(self, eta: Array) -> Array:
        """η (…, m) with one entry per class, where there are more than two."""
        return eta

    def mean(self, eta: Array) -> Array:
        """E[y | η] (…, 1), or each class's probability (…, classes)."""
        return eta

    def compute_response(self, eta: Array, values: Values) -> Array:
        """What predictions summarise: `mean`, unless it depends on the family's parameters.

        These may have leading axes, which broadcast against those of η.
        """
        return self.mean(eta)

    def simulate(self, rng: np.random.Generator, eta: Array, values: Values) -> Array:
        """Outcomes (…) at η (…, m)."""
        raise NotImplementedError

    def simulate_grid(self, eta: Array, values: Values) -> Array:
        """Outcomes (rows, samples) for intervals. A row's do not depend on the other rows."""
        return np.array([self.simulate(np.random.default_rng(0), row, values) for row in eta])


@dataclass(frozen=True)
class LatentFamily(Family):
    """A family with a non-Gaussian likelihood. Each draw keeps η as `latent`.

    η has a tiny independent part, of variance `nugget`·scale², so that it has a density at any
    rank of f.
    """

    nugget = 1e-6
    supports_weights = True

    def log_likelihood(self, y: Array, eta: Array, values: Values) -> Array:
        """log p(y_i | η_i), (…, n)."""
        raise NotImplementedError

    def derivatives(self, y: Array, eta: Array, values: Values) -> tuple[Array, Array]:
        """The log-likelihood's gradient (n, m), and its curvature (n,) negated."""
        raise NotImplementedError

    def compute_weighted_log_likelihood(self, y: Array, eta: Array, values: Values) -> Array:
        """`log_likelihood` at the fitted rows, times their weights."""
        return self.weights * self.log_likelihood(y, eta, values)

    def compute_weighted_derivatives(
        self, y: Array, eta: Array, values: Values
    ) -> tuple[Array, Array]:
        gradient, curvature = self.derivatives(y, eta, values)
        return (self.weights * gradient.T).T, self.weights * curvature

    def information(self, y: Array, values: Values) -> float:
        return len(y) / self.unit**2

    def update_parameters(
        self, rng: np.random.Generator, values: Values, context: UpdateContext
    ) -> Values:
        """For each likelihood parameter: a draw of its prior, then random walks on its log."""
        y, eta = context.y, context.eta
        current = dict(values)
        log_likelihood = self.compute_weighted_log_likelihood(y, eta, values).sum()
        declared = replace_priors(self.declare_parameters(len(y)), self)
        own = [x for x in declared if x.role is Role.LIKELIHOOD]
        for parameter, step_size in product(own, np.array([0, 4, 10, 30]) / np.sqrt(len(y) + 30)):
            prior, value, log_ratio = parameter.distribution, current[parameter.name], 0.0
            if not step_size:
                value = prior.draw(rng)
            elif value:
                log_ratio -= prior.compute_log_density(np.log(value))
                value *= np.exp(step_size * rng.standard_normal())
                log_ratio += prior.compute_log_density(np.log(value))
            proposed = current | {parameter.name: value}
            proposed_log_likelihood = self.compute_weighted_log_likelihood(y, eta, proposed).sum()
            if proposed_log_likelihood - log_likelihood + log_ratio > -rng.exponential():
                current, log_likelihood = proposed, proposed_log_likelihood
        return {parameter.name: current[parameter.name] for parameter in own}

    def compute_noise_variance(self, y: Array, values: Values) -> float:
        """One over the mean information about η."""
        return float(1 / self.derivatives(y, values[LATENT].reshape(len(y), -1), values)[1].mean())

    def draw_latent(self, rng: np.random.Generator, y: Array, eta: Array, values: Values) -> Array:
        """What a draw keeps of η."""
        return eta

    def simulate_given_latent(
        self, rng: np.random.Generator, latent: Array, values: Values
    ) -> Array:
        """y given `latent`."""
        return self.simulate(rng, latent, values)

    def compute_log_likelihood_given_latent(self, y: Array, latent: Array, values: Values) -> Array:
        """log p(y_i | latent_i), (n,)."""
        return self.compute_weighted_log_likelihood(y, latent, values)

    def build_observations(self, y: Array, values: Values) -> PseudoObservations:
        variance = self.nugget * self.unit**2
        return PseudoObservations(values[LATENT].reshape(len(y), -1), np.full(len(y), variance))

    def compute_pointwise(self, y: Array, mean: Array, variance: Array, values: Values) -> Array:
        """Gauss–Hermite quadrature about the integrand's mode, for a scalar η."""
        variance = np.maximum(variance, 1e-12)
        # A row of high leverage can have a mean in the thousands, whose exponential overflows.
        mode = np.minimum(mean, 30)
        for _ in range(100):
            gradient, curvature = self.derivatives(y, mode, values)
            precision = curvature[:, None] + 1 / variance
            step = (gradient - (mode - mean) / variance) / precision
            max_step = np.maximum(1.5, np.abs(mode) / 2)
            mode += np.clip(step, -max_step, max_step)
            if (step**2 * precision).max() < 0.01:
                break
        sd = precision**-0.5
        eta = mode + sd * NODES[:, None, None]
        kernel = np.log(sd / np.sqrt(variance)) - 0.5 * (eta - mean) ** 2 / variance
        weights = np.log(WEIGHTS) + 0.5 * NODES**2
        terms = self.log_likelihood(y, eta, values) + kernel[..., 0] + weights[:, None]
        return np.logaddexp.reduce(terms, axis=0)


@dataclass(frozen=True)
class Unobserved(LatentFamily):
    """The family of a kernel term, whose likelihood belongs to the user's model."""

    kind = "none"
    # The outcome's units are unknown, so the independent part follows the amplitude.
    nugget = 1e-30
    resolution = 1e-4

    def information(self, y: Array, values: Values) -> float:
        # Nothing is known of the noise, so allow for a signal-to-noise ratio of about 20.
        amplitude = max(values[name] for name in values if name.startswith("amplitude"))
        return 400 * len(y) / amplitude**2


NODES, WEIGHTS = special.roots_hermitenorm(9)
WEIGHTS /= WEIGHTS.sum()
