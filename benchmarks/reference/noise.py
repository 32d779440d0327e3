"""The noise of `bkm.NormalMixture`: σ·s(x)·e, where e is a mixture of 17 normals."""

import numpy as np
from scipy import stats

from benchmarks.reference.hyperpriors import draw_log_logistic

NODES = np.arange(-5, 8) / 2
BODY_WEIGHTS = stats.norm.pdf(NODES) / stats.norm.pdf(NODES).sum()
OUTLIER_SDS = [20, 600, 20_000, 600_000]


def compute_weights(n):
    """The components' prior probabilities (17,), for n fitted rows."""
    outlier_weight = 0.1 / max(n, 200)
    return np.r_[(1 - 4 * outlier_weight) * BODY_WEIGHTS, [outlier_weight] * 4]


def draw_noise_parameters(rng, family, n, column_count, count):
    """`column_count` counts the columns of X and the covariates."""
    draws = {}
    if family.heavy_tails:
        is_heavy = rng.integers(2, size=count)
        draws["tail_spread"] = is_heavy * draw_log_logistic(rng, 0.55, 0.25, count)
        draws["noise_skew"] = rng.normal(0, 1.5, count)
        draws["noise_component"] = rng.choice(17, (count, n), p=compute_weights(n))
    if family.uneven:
        is_used = rng.random((count, 3)) < 0.15
        draws["noise_feature"] = is_used * rng.integers(1, 2 * column_count + 1, (count, 3))
        draws["noise_slope"] = rng.normal(0, 0.5, (count, 3))
    return draws


def compute_component_moments(draws):
    """The means and sds (N, 17) of e's components. The body is skew·(W − E W) + W·N(0, 1)."""
    spread = draws["tail_spread"][:, None]
    w = np.exp(spread * (1 + spread**4) ** -0.25 * NODES)
    deviation, skew = w - (w @ BODY_WEIGHTS)[:, None], draws["noise_skew"]
    body_sd = np.sqrt(skew**2 * (deviation**2 @ BODY_WEIGHTS) + w**2 @ BODY_WEIGHTS)[:, None]
    means = np.hstack([skew[:, None] * deviation / body_sd, np.zeros((len(w), 4))])
    return means, np.hstack([w / body_sd, np.tile(OUTLIER_SDS, (len(w), 1))])


def compute_variance_features(fitted_columns, columns):
    """(1 + 2 d, rows): 0, then each column's normal score and its absolute value, standardised."""
    features = [np.zeros(len(columns))]
    for fitted, column in zip(fitted_columns.T, columns.T, strict=True):
        order = fitted.argsort()
        scores = stats.norm.ppf((stats.rankdata(fitted) - 0.5) / len(fitted)).clip(-2.5, 2.5)
        for feature in scores, np.abs(scores):
            feature = stats.zscore(feature).clip(-3, 3) if feature.std() > 1e-6 else 0 * feature
            features.append(np.interp(column, fitted[order], feature[order]))
    return np.array(features)


def compute_noise_scales(draws, fitted_columns, columns):
    """σ·s(x), (N, rows)."""
    scales = draws["sigma"][:, None] * np.ones(len(columns))
    if "noise_feature" not in draws:
        return scales
    features = compute_variance_features(fitted_columns, columns)[draws["noise_feature"]]
    return scales * np.exp((draws["noise_slope"][..., None] * features).sum(axis=1))


def compute_noise_moments(draws, columns):
    """The mean and sd (N, n) of a continuous outcome's noise, given any row-level parameters."""
    scales = compute_noise_scales(draws, columns, columns)
    if "noise_component" not in draws:
        return 0 * scales, scales / np.sqrt(draws.get("noise_precision", 1))
    moments = compute_component_moments(draws)
    return tuple(scales * np.take_along_axis(x, draws["noise_component"], 1) for x in moments)
