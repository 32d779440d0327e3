"""Telling narrow peaks of the signal from heavy tails of the noise."""

import numpy as np
from scipy import ndimage, stats

from bkm.arrays import Array

WINDOW, MAX_COLUMN_COUNT, MAX_TIED_SHARE = 25, 100, 0.1
MIN_KURTOSIS, MIN_CORRELATION, MIN_SCORE = 5.0, 0.25, 3.0


def has_spikes(x: Array, y: Array) -> bool:
    """Whether, along some column of x (n, p), the extremes of y (n,) come in runs.

    The residuals r of a running median must be heavy-tailed, and correlated with their neighbours.
    The score Σ r_i r_(i+1) / √Σ (r_i r_(i+1))² is about N(0, 1) under independent noise of any
    shape, and at most √k if k pairs carry the sum, so a few adjacent outliers do not count.
    """
    if len(y) < 4 * WINDOW or x.shape[1] > MAX_COLUMN_COUNT:
        return False
    for column in x.T:
        order = column.argsort()
        if np.mean(np.diff(column[order]) == 0) > MAX_TIED_SHARE:
            continue
        residuals = y[order] - ndimage.median_filter(y[order], WINDOW)
        residuals -= residuals.mean()
        products = residuals[1:] * residuals[:-1]
        bounds = MIN_CORRELATION * (residuals @ residuals), MIN_SCORE * np.linalg.norm(products)
        if products.sum() > max(bounds) and stats.kurtosis(residuals, fisher=False) > MIN_KURTOSIS:
            return True
    return False
