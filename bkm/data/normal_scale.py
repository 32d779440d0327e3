"""The scale on which an incomplete numeric column is nearest to normal."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from bkm.arrays import Array

RELATIVE_WIDTHS = (0.05, 0.3, 1.0)
MIN_GAIN = 2.0
"""In nats, over the preferred scale: the logarithm of a positive column, else the identity."""
EM_STEP_COUNT = 60
KNOT_PROBABILITIES = ndtr(np.linspace(-2.4, 2.4, 13))


@dataclass(frozen=True)
class NormalScale:
    """t = (g(x) − centre) / sd, where g is asinh(x / width): log x at width 0, and x at ∞."""

    width: float
    centre: float = 0.0
    sd: float = 1.0

    def transform(self, x: Array) -> Array:
        if not self.width:  # a new row may be non-positive where no fitted row is
            x = np.log(np.where(x > 0, x, np.exp(self.centre - 6 * self.sd)))
        elif self.width < np.inf:
            x = np.arcsinh(x / self.width)
        return (x - self.centre) / self.sd

    def invert(self, t: Array) -> Array:
        g = self.centre + self.sd * t
        if self.width == np.inf:
            return g
        return self.width * np.sinh(g) if self.width else np.exp(g)

    def compute_log_slope(self, x: Array) -> Array:
        """log dt/dx, and −∞ outside the support."""
        if self.width == np.inf:
            return np.full(len(x), -np.log(self.sd))
        slope = -np.log(self.sd * np.hypot(x, self.width))
        return np.where((x > 0) | (self.width > 0), slope, -np.inf)


@dataclass(frozen=True, eq=False)
class RankScale(NormalScale):
    """The same, followed by a piecewise linear map from `knots` to their normal `scores`.

    The outer knots lie far beyond the data.
    """

    knots: Array = field(kw_only=True)
    scores: Array = field(kw_only=True)

    def transform(self, x: Array) -> Array:
        return np.interp(super().transform(x), self.knots, self.scores)

    def invert(self, t: Array) -> Array:
        return super().invert(np.interp(t, self.scores, self.knots))

    def compute_log_slope(self, x: Array) -> Array:
        slopes = np.diff(self.scores) / np.diff(self.knots)
        segments = self.knots[1:-1].searchsorted(super().transform(x))
        return super().compute_log_slope(x) + np.log(slopes[segments])


def fit_normal_scale(known: Array, limits: Array) -> NormalScale:
    """By censored maximum likelihood, from the known values and the censored cells' limits."""
    magnitude = np.median(np.abs(known[known != 0]))
    widths = [0.0] * bool(np.r_[known, limits].min() > 0) + [np.inf]
    widths += [magnitude * width for width in RELATIVE_WIDTHS]
    fits = [_fit_moments(NormalScale(width), known, limits) for width in widths]
    scores = [score + MIN_GAIN * (k == 0) for k, (_, score) in enumerate(fits)]
    scale, score = fits[int(np.nanargmax(scores))]
    # A few wild cells would otherwise widen the distribution of every imputed one.
    if ranked := _fit_ranks(scale, known, limits):
        penalty = len(ranked.knots) / 2 * np.log(len(known))
        if _compute_log_likelihood(ranked, known, limits) > score + penalty:
            return ranked
    return scale


def _fit_ranks(scale: NormalScale, known: Array, limits: Array) -> RankScale | None:
    """Knots at quantiles above the limits, where ranks are known. None if they are too few."""
    t, bounds = np.sort(scale.transform(known)), scale.transform(limits)
    knots = np.unique(np.quantile(t, KNOT_PROBABILITIES, method="nearest"))
    knots = np.union1d(knots, t[[0, -1]])
    if len(knots := knots[knots >= bounds.max(initial=-np.inf)]) < 4:
        return None
    ranks = len(bounds) + (t.searchsorted(knots) + t.searchsorted(knots, "right")) / 2
    scores = ndtri(ranks / (len(t) + len(bounds)))
    extent = np.array([-100.0, 100.0])
    outer = knots[[0, -1]] + extent * np.median(np.diff(knots) / np.diff(scores))
    knots, scores = np.sort(np.r_[knots, outer]), np.sort(np.r_[scores, scores[[0, -1]] + extent])
    return RankScale(scale.width, scale.centre, scale.sd, knots=knots, scores=scores)


def _compute_log_likelihood(scale: NormalScale, known: Array, limits: Array) -> float:
    score = np.sum(scale.compute_log_slope(known) - 0.5 * scale.transform(known) ** 2)
    return score + log_ndtr(scale.transform(limits)).sum()


def _fit_moments(scale: NormalScale, known: Array, limits: Array) -> tuple[NormalScale, float]:
    """The scale with its centre and sd, by the EM algorithm, and the log-likelihood."""
    g, bounds = scale.transform(known), scale.transform(limits)
    centre, sd = g.mean(), g.std()
    for _ in range(EM_STEP_COUNT * bool(len(bounds))):
        b = (bounds - centre) / sd
        hazard = np.exp(-0.5 * b**2 - log_ndtr(b)) / np.sqrt(2 * np.pi)
        means = np.r_[g, centre - sd * hazard]
        hidden_variance = sd**2 * np.maximum(1 - b * hazard - hazard**2, 0).sum() / len(means)
        centre, sd = means.mean(), np.sqrt(means.var() + hidden_variance)
    fitted = replace(scale, centre=float(centre), sd=float(sd))
    return fitted, _compute_log_likelihood(fitted, known, limits)
