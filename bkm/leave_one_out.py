"""The leave-one-out (LOO) distribution of η at each fitted row, given one posterior draw.

Pointwise log-likelihoods, posterior predictive draws and `predict_loo` all derive from it, as
importance sampling requires: the weight of a draw is the inverse of its predictive density.
"""

from collections.abc import Iterable

import numpy as np

from bkm.arrays import Array, Values
from bkm.families import LatentFamily
from bkm.families.base import LATENT
from bkm.model import CollapsedModel
from bkm.observations import PseudoObservations
from bkm.solvers import Factorization

MAX_SITE_ITERATIONS = 30
MAX_STEP_HALVINGS = 20
SITE_TOLERANCE = 0.1
"""The iteration stops when no row's mean changes by more than this many posterior sds."""
MIN_RELATIVE_PRECISION = 1e-6
"""The lower bound on a site's precision, relative to the largest."""
QUADRATURE_NODES = np.array([-1.0, 1.0])[:, None, None]
"""The two-point Gauss–Hermite rule, in sds. Its weights are equal."""


class LeaveOneOut:
    """p(η_i | the other rows, hyperparameters), with f and all linear effects integrated out.

    It is exact where a draw implies Gaussian observations of η. Otherwise the other rows enter as
    Gaussian sites. For a scalar η these are fitted to each draw's hyperparameters. For a vector η
    the sites are isotropic, which makes that iteration unstable, so they are averaged over
    `posterior_draws`. No other family reads that iterable.
    """

    def __init__(self, model: CollapsedModel, posterior_draws: Iterable[Values]) -> None:
        self.model, family = model, model.family
        self.averaged_sites = None
        if isinstance(family, LatentFamily) and family.output_count > 1:
            self.averaged_sites = _average_sites(model, family, posterior_draws)

    def compute_distribution(self, values: Values) -> tuple[Array, Array, Array]:
        """The means (n, m) and variances (n, 1) of η, and log p(y_i | the other rows), (n,)."""
        model, family = self.model, self.model.family
        if self.averaged_sites:
            factorization = model.evaluate(values, self.averaged_sites).factorization
        elif isinstance(family, LatentFamily) and not family.has_gaussian_latent:
            factorization = _fit_sites(model, family, values)
        else:
            factorization = model.evaluate(values).factorization
        mean, variance = factorization.compute_loo_moments()
        return mean + model.mean_offset, variance, model.compute_pointwise(factorization, values)

    def build_sites(self, values: Values) -> PseudoObservations:
        """Gaussian sites for a `LatentFamily`'s likelihood, even if its `latent` is Gaussian."""
        family = self.model.family
        assert isinstance(family, LatentFamily)
        return self.averaged_sites or _fit_sites(self.model, family, values).row_observations

    def draw_outcomes(self, rng: np.random.Generator, values: Values) -> Array:
        """Independent draws (n,) from p(y_i | the other rows, hyperparameters)."""
        mean, variance, _ = self.compute_distribution(values)
        eta = mean + np.sqrt(variance) * rng.standard_normal(mean.shape)
        return self.model.family.simulate(rng, eta, values)


def _average_sites(
    model: CollapsedModel, family: LatentFamily, draws: Iterable[Values]
) -> PseudoObservations:
    """Sites with the mean gradient and curvature of each row's log-likelihood over `draws`."""
    # Running sums, since a list of the draws' derivatives would be as large as the posterior.
    eta_sum, gradient_sum = np.zeros((2, model.row_count, family.output_count))
    curvature_sum, draw_count = np.zeros(model.row_count), 0
    for values in draws:
        eta = values[LATENT].reshape(model.row_count, -1)
        gradient, curvature = family.compute_weighted_derivatives(model.y, eta, values)
        eta_sum += eta
        gradient_sum += gradient
        curvature_sum += curvature
        draw_count += 1
    variance = _invert_curvature(model, curvature_sum / draw_count)
    z = (eta_sum + variance[:, None] * gradient_sum) / draw_count - model.mean_offset
    return PseudoObservations(z, variance, family.nugget * model.family.unit**2)


def _invert_curvature(model: CollapsedModel, curvature: Array) -> Array:
    """The sites' variances (n,), finite even where the log-likelihood is flat or convex."""
    largest = max(curvature.max(), MIN_RELATIVE_PRECISION / model.family.unit**2)
    return 1 / np.maximum(curvature, MIN_RELATIVE_PRECISION * largest)


def _fit_sites(model: CollapsedModel, family: LatentFamily, values: Values) -> Factorization:
    """The factorisation under the variational approximation q of p(η | y, hyperparameters).

    Each site has the gradient and curvature of its row's log-likelihood, averaged over q. With
    prior covariance K, q's mean μ = Kα maximises E_q log p(y | η) − ½ α'μ. The iteration starts
    from sites at the draw's own η, and takes Newton steps with a backtracking line search.
    """

    def build_sites(mean: Array, sd: Array) -> PseudoObservations:
        points = model.mean_offset + mean + sd * QUADRATURE_NODES
        derivatives = [family.compute_weighted_derivatives(model.y, eta, values) for eta in points]
        gradient, curvature = (np.mean(part, axis=0) for part in zip(*derivatives, strict=True))
        variance = _invert_curvature(model, curvature)
        nugget = family.nugget * model.family.unit**2
        return PseudoObservations(mean + variance[:, None] * gradient, variance, nugget)

    def compute_objective(mean: Array, alpha: Array, sd: Array) -> float:
        with np.errstate(all="ignore"):  # a step that overflows is halved
            terms = family.compute_weighted_log_likelihood(
                model.y, model.mean_offset + mean + sd * QUADRATURE_NODES, values
            )
        return terms.sum() / len(QUADRATURE_NODES) - 0.5 * np.vdot(alpha, mean)

    latent = values[LATENT].reshape(model.row_count, -1) - model.mean_offset
    mean, alpha, sd = np.zeros_like(latent), np.zeros_like(latent), np.zeros((model.row_count, 1))
    factorization = model.evaluate(values, build_sites(latent, sd)).factorization
    for _ in range(MAX_SITE_ITERATIONS):
        mean_step, alpha_step = (
            factorization.compute_posterior_mean() - mean,
            factorization.alpha - alpha,
        )
        if (np.abs(mean_step) < SITE_TOLERANCE * sd).all():
            break
        objective = compute_objective(mean + mean_step, alpha + alpha_step, sd)
        for _ in range(MAX_STEP_HALVINGS):
            halved = compute_objective(mean + mean_step / 2, alpha + alpha_step / 2, sd)
            if objective > halved:
                break
            mean_step, alpha_step, objective = mean_step / 2, alpha_step / 2, halved
        mean, alpha = mean + mean_step, alpha + alpha_step
        cavity_variance = np.maximum(
            factorization.compute_loo_moments()[1], factorization.row_observations.nugget
        )
        sd = (1 / cavity_variance + 1 / factorization.row_observations.variance[:, None]) ** -0.5
        factorization = model.replace_observations(factorization, build_sites(mean, sd), values)
    return factorization
