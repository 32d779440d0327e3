"""A standardised noise with skew, heavy tails and outliers, as a mixture of normals."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bkm.arrays import Array
from bkm.jit import compile_kernel

NODES = np.linspace(-2.5, 3.5, 13)
"""A discretised standard normal g. The body's components have sd W = exp(t g), for a t that is
about tail_spread while that is small, and tends to 1."""
OUTLIER_SDS = np.array([2e1, 6e2, 2e4, 6e5])
OUTLIER_WEIGHT, MAX_OUTLIER_COUNT = 5e-4, 0.1
NODE_WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
DIFFERENCE_STEP = 1e-6


@lru_cache(maxsize=4)
def compute_weights(row_count: int) -> Array:
    """The prior probabilities (C,) of the body's components, then of the outliers'.

    The expected number of outliers is bounded, so that a normal table of any length usually has
    none, and keeps the sampler's paths for one noise variance.
    """
    weight = min(OUTLIER_WEIGHT, MAX_OUTLIER_COUNT / max(row_count, 1))
    return np.r_[(1 - len(OUTLIER_SDS) * weight) * NODE_WEIGHTS, np.full(len(OUTLIER_SDS), weight)]


@dataclass(frozen=True)
class RowScores:
    """Σ log p(residual_i) up to a constant, and the rows' derivatives of it, each (n,).

    They are in the log of the row's noise sd, in η_i, in log `tail_spread` and in the skew.
    """

    log_likelihood: float
    log_sd: Array
    location: Array
    log_tail_spread: Array
    skew: Array


@dataclass(frozen=True, eq=False)
class NoiseShape:
    """The components' `means` and `sds` (C,). Its methods take all n fitted rows.

    The body is skew·(W − E W) + W·N(0, 1), scaled to variance 1, so it has mean 0 and is standard
    normal when tail_spread is 0. Outliers have mean 0 too, so a mistyped outcome moves no mean.
    `slopes` (2, 2, C) are the derivatives of the means and of the sds, in log tail_spread and skew.
    """

    means: Array
    sds: Array
    slopes: Array
    has_outliers: bool

    def compute_scores(self, residuals: Array, sds: Array, variance: Array) -> RowScores:
        """For this noise times `sds` (n,) plus N(0, variance)."""
        components = self._merge_components(len(residuals))
        slopes = np.ascontiguousarray(self.slopes[..., -len(components[0]) :])
        log_likelihood, scores = _compute_scores(residuals, sds, variance, *components, slopes)
        return RowScores(log_likelihood, *scores)

    def compute_fisher_variance(self, variance: float) -> float:
        """1 / J − variance, where J is the Fisher information in the body + N(0, variance).

        It is the variance of the normal noise that would tell as much: 1 for a normal body.
        """
        nodes = np.linspace(-8, 8, 401)
        x = 0.02 * np.sqrt(1 + 100 * variance) * np.sinh(nodes)
        means, total = self.means[: len(NODES), None], self.sds[: len(NODES), None] ** 2 + variance
        densities = NODE_WEIGHTS[:, None] * np.exp(-0.5 * (x - means) ** 2 / total) / np.sqrt(total)
        density, slope = densities.sum(axis=0), ((x - means) / total * densities).sum(axis=0)
        information = np.cosh(nodes) @ (slope**2 / (density + 1e-300)) / (np.cosh(nodes) @ density)
        return float(1 / information - variance)

    def compute_log_densities(self, residuals: Array, sds: Array, variance: Array) -> Array:
        """log p(residual) (n,), for this noise times `sds` plus N(0, variance)."""
        log_joint = _compute_log_joint(residuals, sds, variance, *self._merge_components(len(sds)))
        largest = log_joint.max(axis=0)
        return largest + np.log(np.exp(log_joint - largest).sum(axis=0))

    def compute_log_joint(self, residuals: Array, sds: Array, variance: Array | float) -> Array:
        """log p(component, residual) (C, n), for this noise times `sds` plus N(0, variance)."""
        weights = compute_weights(len(residuals))
        return _compute_log_joint(residuals, sds, variance, self.means, self.sds, weights)

    def draw_components(self, rng: np.random.Generator, standardized: Array) -> Array:
        """Each row's component (n,), given its noise."""
        weights, uniform = compute_weights(len(standardized)), rng.random(len(standardized))
        return _select_components(standardized, self.means, self.sds, weights, uniform)

    def _merge_components(self, row_count: int) -> tuple[Array, Array, Array]:
        """The means, sds and weights, with a normal body as one component."""
        weights, last = compute_weights(row_count), len(NODES) - 1
        if not self.has_outliers:
            return self.means[:1], self.sds[:1], np.ones(1)
        if self.sds[0] != self.sds[last]:
            return self.means, self.sds, weights
        merged = np.append(weights[: last + 1].sum(), weights[last + 1 :])
        return self.means[last:], self.sds[last:], merged


def _compute_log_joint(
    residuals: Array,
    scales: Array,
    variance: Array | float,
    means: Array,
    sds: Array,
    weights: Array,
) -> Array:
    total = variance + (sds[:, None] * scales) ** 2
    squares = (residuals - means[:, None] * scales) ** 2
    return np.log(weights)[:, None] - 0.5 * (squares / total + np.log(2 * np.pi * total))


@lru_cache(maxsize=16)
def build_noise_shape(tail_spread: float, skew: float, has_outliers: bool) -> NoiseShape:
    steps = DIFFERENCE_STEP * np.eye(3)
    moments = np.array(compute_components(tail_spread * np.exp(steps[1]), skew + steps[2]))
    slopes = (moments[:, 1:] - moments[:, :1]) / DIFFERENCE_STEP
    return NoiseShape(moments[0, 0], moments[1, 0], slopes, has_outliers)


def compute_components(tail_spread: Array | float, skew: Array | float) -> tuple[Array, Array]:
    """The components' means and sds (…, C), for parameters (…)."""
    # Past 1 the narrowest components would collapse onto duplicated rows, and σ rest on no data.
    spread = np.minimum(tail_spread, 1e4)
    sds = np.exp(np.multiply.outer(spread / (1 + spread**4) ** 0.25, NODES))
    means = np.asarray(skew)[..., None] * (sds - (sds @ NODE_WEIGHTS)[..., None])
    total_sd = np.sqrt((means**2 + sds**2) @ NODE_WEIGHTS)[..., None]
    outliers = np.broadcast_to(OUTLIER_SDS, (*sds.shape[:-1], len(OUTLIER_SDS)))
    means = np.concat([means / total_sd, 0 * outliers], axis=-1)
    return means, np.concat([sds / total_sd, outliers], axis=-1)


@compile_kernel(fastmath={"contract", "reassoc", "arcp"})
def _compute_scores(
    residuals: Array,
    scales: Array,
    variance: Array,
    means: Array,
    sds: Array,
    weights: Array,
    slopes: Array,
) -> tuple[float, Array]:
    """The fields of `RowScores`, where component c is N(scale·mean_c, scale²·sd_c² + variance)."""
    log_likelihood, scores = 0.0, np.empty((4, len(residuals)))
    for i in range(len(residuals)):
        x, extra = residuals[i] / scales[i], variance[i] / scales[i] ** 2
        # Relative to the widest component, so that nothing underflows.
        reference = 0.5 * (x - means[-1]) ** 2 / (extra + sds[-1] ** 2)
        density = log_sd = location = tail = skew = 0.0
        for c in range(len(sds)):
            precision = 1 / (extra + sds[c] ** 2)
            in_mean = (x - means[c]) * precision
            exponent = reference - 0.5 * (x - means[c]) * in_mean
            if exponent > -60:
                weight = weights[c] * np.sqrt(precision) * np.exp(exponent)
                in_sd = (in_mean**2 - precision) * sds[c]
                density += weight
                log_sd += weight * (in_mean * means[c] + in_sd * sds[c])
                location += weight * in_mean
                tail += weight * (in_mean * slopes[0, 0, c] + in_sd * slopes[1, 0, c])
                skew += weight * (in_mean * slopes[0, 1, c] + in_sd * slopes[1, 1, c])
        log_likelihood += np.log(density / scales[i]) - reference
        scores[0, i], scores[1, i] = log_sd / density, location / density / scales[i]
        scores[2, i], scores[3, i] = tail / density, skew / density
    return log_likelihood, scores


@compile_kernel()
def _select_components(x: Array, means: Array, sds: Array, weights: Array, uniform: Array) -> Array:
    selected, cumulative = np.empty(len(x), dtype=np.int8), np.empty(len(sds))
    for i in range(len(x)):
        reference, total = 0.5 * (x[i] / sds[-1]) ** 2, 0.0
        for c in range(len(sds)):
            total += (
                weights[c] / sds[c] * np.exp(reference - 0.5 * ((x[i] - means[c]) / sds[c]) ** 2)
            )
            cumulative[c] = total
        selected[i] = min(np.searchsorted(cumulative, uniform[i] * total), len(sds) - 1)
    return selected
