"""By how much a survey's design inflates the variance of slopes, under a linear working model."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from bkm.arrays import Array
from bkm.data.follow_up import ENTRY, EVENT
from bkm.data.schema import Rows
from bkm.data.survey import SamplingUnits

ROWS_PER_COLUMN = 10
"""The working model has at most one column of X, or its square, for this many rows."""


def compute_working_outcome(y: Array, rows: Rows, kind: str) -> Array:
    """An outcome (n,) whose linear regression has about the scores of the family's own."""
    if kind == "time":
        durations, events = y - rows.extras[ENTRY], rows.extras[EVENT]
        return events - durations * events.sum() / durations.sum()
    if kind == "count":
        return y - np.exp(rows.offset) * y.sum() / np.exp(rows.offset).sum()
    return y - rows.offset


def estimate_design_effect(
    x: Array, covariates: Array, y: Array, weights: Array, units: SamplingUnits
) -> float:
    """The design effect, at least 1, for standardised x (n, d) and covariates (n, q).

    A null column's inclusion is governed by its score Σ w x e, with e the residuals. The result is
    the larger of two ratios of the score's variance to its model-based one: the mean over columns
    of the stratified estimate, and the largest over columns of Moulton's, which replaces a
    column's own noisy estimate by the residuals' correlation within PSUs.
    """
    x = ndtri((rankdata(x, axis=0) - 0.5) / len(x))  # a few extreme cells must not decide it
    w, base = weights / weights.mean(), np.column_stack([np.ones(len(y)), covariates])
    x, y = _compute_residuals(base, x, w), _compute_residuals(base, y[:, None], w)
    x = x[:, w @ x**2 > 1e-8 * len(y)]
    # A signal left in the residuals would dilute their correlation.
    candidates = np.hstack([x, _compute_residuals(base, x**2, w)])
    strengths = np.abs((w * y[:, 0]) @ candidates) / np.sqrt(w @ candidates**2 + 1e-12)
    leading = np.argsort(-strengths)[: len(y) // ROWS_PER_COLUMN]
    errors = _compute_residuals(np.hstack([base, candidates[:, leading]]), y, w)
    if not (x.size and (variance := np.average(errors[:, 0] ** 2, weights=w)) > 0):
        return float(np.mean(w**2))
    errors, weighted = errors / np.sqrt(variance), w[:, None] * x
    information = w @ x**2
    stratified = (units.centre_totals(units.sum_rows(weighted * errors)) ** 2).sum(axis=0)
    squares = (weighted**2).sum(axis=0)
    pair_sums = (units.sum_rows(weighted) ** 2).sum(axis=0) - squares
    moulton = np.average(errors[:, 0] ** 2, weights=w**2) * squares
    moulton += _estimate_correlation(errors, w, units) * pair_sums
    return float(max(1, np.mean(stratified / information), np.max(moulton / information)))


def _compute_residuals(design_matrix: Array, columns: Array, weights: Array) -> Array:
    root = np.sqrt(weights)[:, None]
    return columns - design_matrix @ np.linalg.lstsq(root * design_matrix, root * columns)[0]


def _estimate_correlation(errors: Array, weights: Array, units: SamplingUnits) -> float:
    """Of two standardised errors (n, 1) in one PSU, between 0 and 1."""
    weighted = weights[:, None] * errors
    pair_weight = (units.sum_rows(weights[:, None]) ** 2).sum() - weights @ weights
    excess = (units.sum_rows(weighted) ** 2).sum() - (weighted**2).sum()
    return float(np.clip(excess / pair_weight, 0, 1)) if pair_weight > 1e-6 * len(errors) else 0.0
