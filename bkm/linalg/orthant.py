"""P(z > 0) for z ~ N(mean, covariance): a fast approximation, and an unbiased estimate.

Both replace each constraint by a Gaussian site N(centre_i | z_i, variance_i).
"""

import math
from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array
from bkm.jit import compile_kernel
from bkm.linalg.triangular import compute_cholesky, invert_lower

PANEL_SIZE = 40
MIN_VARIANCE_REDUCTION = 1e-4
"""A floor for constraints that hardly bind, whose sites would have an infinite variance."""


@dataclass(frozen=True)
class OrthantSites:
    centre: Array
    variance: Array


def filter_constraints(mean: Array, covariance: Array) -> tuple[float, OrthantSites]:
    """About log P, by imposing the constraints in turn and matching a Gaussian after each.

    This is assumed density filtering. It costs one Cholesky factorisation.
    """
    n, mean, log_probability = len(mean), mean.copy(), 0.0
    factor, centre, variance = np.zeros((n, n)), np.empty(n), np.empty(n)
    for start in range(0, n, PANEL_SIZE):
        own = slice(start, start + PANEL_SIZE)
        panel = covariance[own, start:] - factor[:start, own].T @ factor[:start, start:]
        log_probability += _filter_panel(panel, mean[start:], centre[own], variance[own])
        factor[own, start:] = panel
    return log_probability, OrthantSites(centre, variance)


class OrthantSampler:
    """Importance sampling of z given z > 0, one entry at a time (GHK), guided by the sites.

    Entry i is drawn given the earlier entries and the later sites, and truncated to its
    constraint. Poor sites add variance, and no bias.
    """

    def __init__(self, mean: Array, covariance: Array, sites: OrthantSites) -> None:
        total = covariance.copy()
        total.ravel()[:: len(total) + 1] += sites.variance
        root = invert_lower(compute_cholesky(total))
        white = root @ (sites.centre - mean)
        self.sites, self.mean = sites, sites.centre - sites.variance * (root.T @ white)
        self.log_site_evidence = np.log(root.diagonal()).sum() - 0.5 * white @ white
        root *= sites.variance
        posterior = -(root.T @ root)
        posterior.ravel()[:: len(posterior) + 1] += sites.variance
        self.lower = np.ascontiguousarray(compute_cholesky(posterior))

    def draw_particles(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """z (n, count), and log weights (count,) whose exponentials have expectation P."""
        sites = self.sites
        z, log_weights = _draw_particles(
            rng, self.mean, self.lower, sites.centre, sites.variance, count
        )
        return z, log_weights + self.log_site_evidence


@compile_kernel()
def permute_and_reflect(covariance: Array, order: Array, signs: Array) -> Array:
    """The covariance of signs·z[order]."""
    result = np.empty_like(covariance)
    for i in range(len(order)):
        row = covariance[order[i]]
        for j in range(len(order)):
            result[i, j] = signs[i] * signs[j] * row[order[j]]
    return result


@compile_kernel(inline="always")
def _compute_tail(t: float) -> tuple[float, float]:
    """log Φ(t), and φ(t) / Φ(t)."""
    if t < -30:
        hazard = -t - 1 / t + 2 / t**3
        return -0.5 * t * t - math.log(hazard * math.sqrt(2 * math.pi)), hazard
    probability = 0.5 * math.erfc(-t / math.sqrt(2))
    return math.log(probability), math.exp(-0.5 * t * t) / (math.sqrt(2 * math.pi) * probability)


@compile_kernel(inline="always", error_model="numpy")
def _match_site(mean: float, variance: float) -> tuple[float, float, float]:
    """log P(z > 0) for z ~ N(mean, variance), and the site that gives z its truncated moments."""
    sd = math.sqrt(variance)
    log_probability, hazard = _compute_tail(mean / sd)
    reduction = min(max(hazard * (hazard + mean / sd), MIN_VARIANCE_REDUCTION), 0.999)
    return log_probability, mean + sd * hazard / reduction, variance * (1 / reduction - 1)


@compile_kernel(fastmath={"contract", "reassoc"}, error_model="numpy")
def _filter_panel(panel: Array, mean: Array, centre: Array, variance: Array) -> float:
    """Filter the constraints of these rows of the covariance, which become rows of its downdate."""
    total, width = 0.0, panel.shape[1]
    for i in range(len(panel)):
        row = panel[i]
        for k in range(i):
            earlier, loading = panel[k], panel[k, i]
            for j in range(width):
                row[j] -= loading * earlier[j]
        log_probability, centre[i], variance[i] = _match_site(mean[i], row[i])
        total += log_probability
        scale = 1 / math.sqrt(row[i] + variance[i])
        innovation = (centre[i] - mean[i]) * scale
        for j in range(width):
            row[j] *= scale
            mean[j] += innovation * row[j]
    return total


@compile_kernel(fastmath={"contract", "reassoc"}, error_model="numpy")
def _draw_particles(
    rng: np.random.Generator, mean: Array, lower: Array, centre: Array, variance: Array, count: int
) -> tuple[Array, Array]:
    z, white = np.empty((len(mean), count)), np.empty((len(mean), count))
    log_weights, conditional = np.zeros(count), np.empty(count)
    for i in range(len(mean)):
        conditional[:] = mean[i]
        for k in range(i):
            loading, earlier = lower[i, k], white[k]
            for m in range(count):
                conditional[m] += loading * earlier[m]
        # Row i's own site is divided out, and its constraint imposed instead.
        cavity_variance = 1 / (1 / lower[i, i] ** 2 - 1 / variance[i])
        sd, total_variance = math.sqrt(cavity_variance), cavity_variance + variance[i]
        log_weights += 0.5 * math.log(total_variance)
        for m in range(count):
            cavity = conditional[m] + (conditional[m] - centre[i]) * cavity_variance / variance[i]
            log_weights[m] += 0.5 * (centre[i] - cavity) ** 2 / total_variance
            if cavity < 8 * sd:
                log_weights[m] += _compute_tail(cavity / sd)[0]
            z[i, m] = cavity + sd * _draw_above(rng, -cavity / sd)
            white[i, m] = (z[i, m] - conditional[m]) / lower[i, i]
    return z, log_weights


@compile_kernel(inline="always")
def _draw_above(rng: np.random.Generator, bound: float) -> float:
    """N(0, 1) given that it exceeds `bound`, by rejection from itself or from an exponential."""
    if not math.isfinite(bound):
        return math.nan
    rate = 0.5 * (bound + math.sqrt(bound * bound + 4))
    while True:
        if bound < 0:
            x = rng.standard_normal()
            if x > bound:
                return x
        else:
            x = bound + rng.standard_exponential() / rate
            if 0.5 * (x - rate) ** 2 < rng.standard_exponential():
                return x
