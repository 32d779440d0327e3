"""Warped columns, main effects and covariate curves. The first n rows are the fitted ones."""

import numpy as np

from benchmarks.reference.algebra import (
    center_covariance,
    compute_gram_matrix,
    normalize_covariance,
)
from bkm.inputs.warp import Warp

FREQUENCIES = np.pi * np.arange(1, 21) / 10


def compress_tails(u):
    return np.where(np.abs(u) <= 3, u, np.sign(u) * (3 + np.tanh(np.abs(u) - 3)))


def compute_warped_scores(z, n):
    """r (rows, p) for standardised z. Only the map's fitted constants come from the engine."""
    warp = Warp.fit(z[:n])
    scores = (np.arcsinh((z - warp.location) / warp.width) - warp.centre) / warp.scale
    return np.where(warp.is_warped, compress_tails(scores), z)


def warp_columns(z, n, draws):
    """u = (1 − λ) z + λ r, (N, rows, p)."""
    odds = draws.get("warp_odds", np.zeros(len(draws["nu"])))[:, None, None]
    return (z + odds * compute_warped_scores(z, n)) / (1 + odds)


def compute_main_effect_basis(u, bandwidth):
    """u and 20 sines, times their prior sds, (…, rows, 21), for u (…, rows) and bandwidth (…)."""
    log_spectrum = -((FREQUENCIES / np.asarray(bandwidth)[..., None, None]) ** 2)
    spectrum = np.exp(log_spectrum - log_spectrum[..., :1])
    total = (spectrum * (1 - np.exp(-(FREQUENCIES**2)))).sum(axis=-1, keepdims=True)
    sines = np.sin(FREQUENCIES * (compress_tails(u)[..., None] + 5))
    return np.concatenate([u[..., None] / np.sqrt(2), np.sqrt(spectrum / total) * sines], axis=-1)


def compute_main_effect_covariance(z, n, draws):
    """Cov Σ_k g_k (N, rows, rows), of mean variance 1, or 0 if no variable is included."""
    u, total = warp_columns(z, n, draws), 0
    for k in range(z.shape[1]):
        basis = compute_main_effect_basis(
            u[..., k], (draws["main_effect_bandwidth"] ** 4 + 0.65**4) ** 0.25
        )
        basis = basis if len(set(z[:n, k])) > 2 else basis[..., :1]
        total = total + draws["nu"][:, k, None, None] ** 0.25 * compute_gram_matrix(basis)
    return normalize_covariance(center_covariance(total, n), n)


def compute_dense_linear_covariance(z, n, draws):
    """Cov Σ_k b_k u_k (N, rows, rows), of mean variance 1."""
    gram = compute_gram_matrix(warp_columns(z, n, draws))
    return normalize_covariance(center_covariance(gram, n), n)


def compute_curve_features(z, n):
    """Each standardised covariate's 6 features (q, rows, 6), of total variance 1."""
    features = []
    for column, u in zip(z.T, compute_warped_scores(z, n).T, strict=True):
        basis = np.column_stack([0.35 * u**2, compute_main_effect_basis(u, 1.5)])
        line = np.column_stack([np.ones(len(z)), column])
        residuals = basis - line @ np.linalg.pinv(line[:n]) @ basis[:n]
        _, singular_values, directions = np.linalg.svd(residuals[:n])
        features.append(residuals @ directions[:6].T * np.sqrt(n / sum(singular_values[:6] ** 2)))
    return np.array(features)
