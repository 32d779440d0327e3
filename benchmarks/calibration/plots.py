"""Rank histograms, and the reliability of inclusion probabilities."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.calibration.replication import DRAW_COUNT, FAMILIES, QUANTITIES, Record
from benchmarks.calibration.uniformity import group_ranks


def plot_ranks(records: list[Record]) -> Figure:
    """Each rank's frequency relative to uniform, in a pointwise 99% band."""
    ranks, priors = group_ranks(records), list(dict.fromkeys(r["prior"] for r in records))
    figure = Figure((1.85 * len(QUANTITIES), 1 + 1.3 * len(priors)), layout="constrained")
    axes = figure.subplots(len(priors), len(QUANTITIES), sharex=True, sharey=True, squeeze=False)
    lines = {}
    for (prior, family, name), table in ranks.items():
        axis, expected = (
            axes[priors.index(prior), QUANTITIES.index(name)],
            len(table) / (DRAW_COUNT + 1),
        )
        if not axis.lines:
            band = np.array(stats.binom.interval(0.99, len(table), 1 / (DRAW_COUNT + 1))) / expected
            axis.axhspan(*band, color="0.9")
        heights = np.bincount(table[:, 0], minlength=DRAW_COUNT + 1) / expected
        (lines[family],) = axis.plot(heights, lw=1, color=f"C{list(FAMILIES).index(family)}")
    for axis, name in zip(axes[0], QUANTITIES, strict=True):
        axis.set_title(name)
    for axis, prior in zip(axes[:, 0], priors, strict=True):
        axis.set_ylabel(prior.replace("_", "\n"))
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=len(lines))
    figure.supxlabel(f"Rank of the truth among {DRAW_COUNT} draws")
    figure.supylabel("Frequency / uniform")
    return figure


def plot_reliability(records: list[Record]) -> Figure:
    """How often a variable is truly included, against the share of kept draws that include it.

    The correction for so few draws takes them as independent. Autocorrelation flattens the curve,
    and a larger --thin removes that.
    """
    pip, included = (np.concatenate([r[key] for r in records]) for key in ("pip", "included"))
    groups = pd.Series(included).groupby(np.round(pip * DRAW_COUNT).astype(int))
    observed, counts = groups.mean(), groups.size()
    # The truth is one more draw, so P(included | k) follows from the frequencies of k + truth.
    totals = np.bincount(
        np.round(pip * DRAW_COUNT + included).astype(int), minlength=DRAW_COUNT + 2
    )
    k = observed.index.to_numpy()
    present, absent = (k + 1) * totals[k + 1], (DRAW_COUNT + 1 - k) * totals[k]
    figure = Figure((5, 5), layout="constrained")
    axis = figure.subplots()
    axis.plot([0, 1], [0, 1], color="0.7")
    axis.errorbar(
        present / (present + absent),
        observed,
        2 * np.sqrt(observed * (1 - observed) / counts),
        None,
        "o",
    )
    axis.set_xlabel(f"Inclusion probability, allowing for its estimation from {DRAW_COUNT} draws")
    axis.set_ylabel("Share truly included (± 2 standard errors)")
    return figure
