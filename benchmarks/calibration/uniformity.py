"""Tests that the truth's ranks are uniform."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.calibration.replication import DRAW_COUNT, Record
from bkm.arrays import Array

SIGNIFICANCE_LEVEL = 0.01
"""The probability that a correct sampler fails anywhere in the grid."""


def compute_rank_autocovariance(ranks: Array) -> float:
    """The mean product of successive kept draws' centred ranks among themselves."""
    centred = stats.rankdata(ranks[:, 1:], axis=1) - (DRAW_COUNT + 1) / 2
    return float((centred[:, 1:] * centred[:, :-1]).mean())


@cache
def simulate_null_distribution(correlation: float) -> tuple[float, Array]:
    """The rank autocovariance and rank probabilities of a correct sampler with AR(1) draws."""
    series = np.random.default_rng(0).standard_normal((100_000, DRAW_COUNT + 1))
    for t in range(2, DRAW_COUNT + 1):
        series[:, t] = correlation * series[:, t - 1] + np.sqrt(1 - correlation**2) * series[:, t]
    probabilities = np.bincount((series[:, 1:] < series[:, :1]).sum(axis=1)) / len(series)
    return compute_rank_autocovariance(series), (probabilities + probabilities[::-1]) / 2


def compute_uniformity_test(ranks: Array) -> Record:
    """Neyman's smooth test of the truth's ranks, for a shift and for a wrong spread.

    Autocorrelation that thinning leaves pushes ranks outward even when the sampler is correct. So
    the null distribution has the autocorrelation measured among the kept draws, up to 0.6.
    `plain_p` is the chi-squared test against the uniform distribution itself.
    """
    observed = compute_rank_autocovariance(ranks)
    correlation = min(
        np.arange(13) / 20, key=lambda c: abs(simulate_null_distribution(c)[0] - observed)
    )
    probabilities, scores = simulate_null_distribution(correlation)[1], []
    for power in 1, 2:
        score = (np.arange(DRAW_COUNT + 1) - DRAW_COUNT / 2) ** power
        score = score - probabilities @ score
        scores.append(score[ranks[:, 0]].sum() / np.sqrt(len(ranks) * probabilities @ score**2))
    return {
        "replications": len(ranks),
        "autocorrelation": correlation,
        "shift_z": scores[0],
        "spread_z": scores[1],
        "p": stats.chi2.sf(scores[0] ** 2 + scores[1] ** 2, 2),
        "plain_p": stats.chisquare(np.bincount(ranks[:, 0], minlength=DRAW_COUNT + 1)).pvalue,
    }


def group_ranks(records: list[Record]) -> dict[tuple[str, str, str], Array]:
    """Ranks (replications, DRAW_COUNT + 1) by prior, family and quantity."""
    lists: dict[tuple[str, str, str], list[Any]] = {}
    for record in records:
        for name, ranks in record["ranks"].items():
            lists.setdefault((record["prior"], record["family"], name), []).append(ranks)
    return {key: np.array(ranks) for key, ranks in lists.items()}


def build_test_table(records: list[Record]) -> pd.DataFrame:
    """One test per prior, family and quantity, with Bonferroni's correction.

    The prior or family "all" pools the others, and so finds smaller errors in what they share.
    """
    pooled = [
        record | {axis: "all"}
        for axis in ("prior", "family")
        if len({record[axis] for record in records}) > 1
        for record in records
    ]
    groups = group_ranks(records + pooled)
    tests = {key: compute_uniformity_test(ranks) for key, ranks in groups.items()}
    table = pd.DataFrame.from_dict(tests, orient="index")
    table["passed"] = table["p"] > SIGNIFICANCE_LEVEL / len(table)
    return table.rename_axis(["prior", "family", "quantity"])
