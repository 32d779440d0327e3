"""Cov f (N, rows, rows) at the standardised rows x, under each prior.

The first n rows are the fitted ones. Only `GaussianProcess` takes further rows.
"""

import numpy as np
from scipy import linalg, stats

import bkm
from benchmarks.reference.additive import compute_main_effect_covariance, warp_columns
from benchmarks.reference.algebra import (
    center_covariance,
    compute_gram_matrix,
    compute_kernel_matrix,
    normalize_covariance,
)
from benchmarks.reference.hyperpriors import assign_bands


def compute_function_covariance(prior, kernel, x, n, draws):
    nu, u = draws["nu"], warp_columns(x, n, draws)
    if "background_nu" in draws:
        weights = np.ptp(x[:n], axis=0) ** -2.0
        nu = nu + draws["background_nu"][:, None] * weights / (weights @ x[:n].var(axis=0))
    if isinstance(prior, bkm.Diffusion):
        unit = compute_heat_covariance(prior, x, draws["diffusion_time"])
    elif isinstance(prior, bkm.DirichletProcess | bkm.Levy):
        unit = _compute_atom_covariance(prior, kernel, u, draws, nu)
    else:
        matrix = center_covariance(compute_kernel_matrix(kernel, u, u, nu[:, None, None]), n)
        unit = _reweight_spectrum(prior, matrix, n, draws)
    if "main_effect_odds" in draws:
        odds = (draws["main_effect_odds"] * draws["nu"].any(axis=1))[:, None, None]
        unit = (unit + odds * compute_main_effect_covariance(x, n, draws)) / (1 + odds)
    return (draws["amplitude"] ** 2 * nu.any(axis=1))[:, None, None] * unit


def _reweight_spectrum(prior, matrix, n, draws):
    if isinstance(prior, bkm.GaussianProcess):
        return normalize_covariance(matrix, n)
    if isinstance(prior, bkm.GaussianMeasure):
        return normalize_covariance(matrix @ matrix)
    precision = draws["coefficient_precision"][:, assign_bands(prior, n)]
    spectrum, vectors = np.linalg.eigh(matrix)
    leading = slice(-1, -1 - precision.shape[1], -1)
    spectrum = np.maximum(spectrum[:, leading], 1e-300)
    d = spectrum / (spectrum + prior.taper * spectrum[:, :1])
    variances = matrix.shape[-1] * d / d.sum(axis=1, keepdims=True) / precision
    return compute_gram_matrix(vectors[:, :, leading] * np.sqrt(variances)[:, None])


def _compute_atom_covariance(prior, kernel, x, draws, nu):
    (_, n, p), locations, nu = x.shape, draws["atom_location"], nu[:, None, None]
    if isinstance(prior, bkm.Levy):
        weights = np.arange(prior.max_kernels) < draws["atom_count"][:, None]
        sharpness = np.exp(draws["sharpness_spread"][:, None] * draws["atom_sharpness"])
        nu = nu * sharpness[:, None, :, None]
    else:
        alpha = np.reshape(draws.get("alpha", prior.alpha), (-1, 1))
        remaining = np.exp(-draws["stick"] / alpha).cumprod(axis=1)
        weights = -np.diff(remaining, axis=1, prepend=1, append=0)
        if prior.data_atoms:
            off_data_mass = stats.beta.ppf(draws["off_data_quantile"][:, None], alpha, n)
            shares = draws["data_weight"] / draws["data_weight"].sum(axis=1, keepdims=True)
            weights = np.hstack([off_data_mass * weights, (1 - off_data_mass) * shares])
            locations = np.hstack([locations, x])
    origin = np.zeros((1, p))
    columns = compute_kernel_matrix(kernel, x, locations, nu)
    columns = columns - compute_kernel_matrix(kernel, origin, origin, 1.0)
    mean = columns.mean(axis=1, keepdims=True)
    total = (weights**2 * (((columns - mean) ** 2).sum(axis=1) + mean[:, 0] ** 2)).sum(axis=1)
    share = weights**2 / np.where(total > 0, total, 1)[:, None]
    loadings = np.sqrt(n * share / draws["coefficient_precision"])
    return compute_gram_matrix((columns - mean) * loadings[:, None])


def compute_heat_covariance(prior, x, time):
    """For a connected graph of distinct rows."""
    points = x / np.ptp(x, axis=0)
    distance = np.linalg.norm(points[:, None] - points, axis=-1)
    ordered = np.sort(distance, axis=1)
    is_neighbour = distance <= ordered[:, [prior.neighbours]]
    width = ordered[:, prior.width_neighbour]
    weights = np.exp(np.maximum(-(distance**2) / np.outer(width, width), -5))
    is_mutual, is_edge = is_neighbour & is_neighbour.T, is_neighbour | is_neighbour.T
    weights *= np.where(is_mutual, 1, 0.02 * is_edge) * (distance > 0)
    eigenvalues, vectors = linalg.eigh(weights, np.diag(weights.sum(axis=1)))
    kept = (eigenvalues > 0.25) & (eigenvalues < 1 - 1e-9)
    rates, vectors = 1 - eigenvalues[kept], vectors[:, kept] - vectors[:, kept].mean(axis=0)
    heat = np.exp(-time[:, None, None] * (rates - rates.min()) / 2)
    return normalize_covariance(compute_gram_matrix(vectors * heat))
