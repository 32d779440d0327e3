"""Kernel matrices and Gaussian densities, batched over leading axes."""

import numpy as np

import bkm


def standardize_columns(values, training_values=None):
    """Scale by the mean and sd of `training_values`, by default `values` itself."""
    training_values = values if training_values is None else training_values
    return (values - training_values.mean(axis=0)) / training_values.std(axis=0)


def compute_kernel_matrix(kernel, a, b, nu):
    """K between a (…, m, d) and b (…, n, d), under scales that broadcast to (…, m, n, d)."""
    a, b = a[..., :, None, :], b[..., None, :, :]
    if isinstance(kernel, bkm.Linear | bkm.Polynomial):
        s = (nu * a * b).sum(axis=-1)
        return s if isinstance(kernel, bkm.Linear) else (1 + s) ** kernel.degree
    s = (nu * (a - b) ** 2).sum(axis=-1)
    if isinstance(kernel, bkm.RBF):
        return np.exp(-s)
    r = np.sqrt(4 * kernel.smoothness * s)
    return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[kernel.smoothness] * np.exp(-r)


def center_covariance(matrix, row_count=None):
    """The covariance of f less its mean over the first `row_count` rows."""
    matrix = matrix - matrix[..., :row_count, :].mean(axis=-2, keepdims=True)
    return matrix - matrix[..., :row_count].mean(axis=-1, keepdims=True)


def normalize_covariance(matrix, row_count=None):
    """Scale to a mean variance of 1 over the first `row_count` rows. Zero stays zero."""
    variance = np.einsum("...ii->...i", matrix)[..., :row_count].mean(axis=-1)
    return matrix / np.where(variance > 0, variance, 1)[..., None, None]


def compute_gram_matrix(features):
    return features @ features.swapaxes(-1, -2)


def compute_normal_log_density(residual, covariance):
    """log N(residual | 0, covariance), for covariances (N, n, n) and residuals (n,) or (N, n)."""
    quadratic = np.vecdot(np.linalg.solve(covariance, residual[..., None])[..., 0], residual)
    log_determinant = np.linalg.slogdet(covariance)[1]
    return -0.5 * (quadratic + log_determinant + residual.shape[-1] * np.log(2 * np.pi))
