from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from bkm.linalg.column_selection import select_columns
from tests.reference.monte_carlo import MAX_Z_SCORE

RNG = np.random.default_rng(0)
COLUMNS, Z = RNG.normal(size=(7, 4)), 1.5 * RNG.normal(size=(7, 2))


def compute_log_likelihood(is_used):
    covariance = np.eye(7) + COLUMNS[:, is_used] @ COLUMNS[:, is_used].T
    return stats.multivariate_normal.logpdf(Z.T, cov=covariance).sum()


@pytest.mark.parametrize("block_size", [1, 2])
def test_a_sweep_keeps_the_enumerated_posterior_and_reports_its_change(block_size):
    rng, log_weights = np.random.default_rng(1), np.array([0.0, 1.0, 0.5, 3.0, -np.inf])
    subsets = np.array(list(product([False, True], repeat=4)))
    log_likelihoods = np.array([compute_log_likelihood(x) for x in subsets])
    expected = special.softmax(log_likelihoods + log_weights[subsets.sum(axis=1)])
    starts, ends = rng.choice(16, 4000, p=expected), []
    for start in starts:
        is_used, change = select_columns(
            rng, COLUMNS.T @ COLUMNS, COLUMNS.T @ Z, subsets[start], block_size, log_weights
        )
        ends.append(is_used @ [8, 4, 2, 1])
        assert change == pytest.approx(log_likelihoods[ends[-1]] - log_likelihoods[start])
    errors = np.sqrt(expected * (1 - expected) / len(starts))
    assert np.mean(starts != ends) > 0.1
    assert (
        abs(np.bincount(ends, minlength=16) / len(starts) - expected) <= MAX_Z_SCORE * errors
    ).all()
