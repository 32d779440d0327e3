"""A quick, seeded part of `python -m benchmarks.calibration`."""

import numpy as np
import pytest

from benchmarks.calibration.plots import plot_ranks, plot_reliability
from benchmarks.calibration.replication import DRAW_COUNT, run_replication
from benchmarks.calibration.uniformity import build_test_table, compute_uniformity_test


def run_replications(prior, family, count, fault=None):
    return [run_replication(prior, family, index, fault) for index in range(count)]


def test_ranks_are_uniform(tmp_path):
    records = run_replications("low_rank", "normal", 16)
    records += run_replications("clusters", "softmax", 8)
    table = build_test_table(records)
    assert table["passed"].all(), table
    for plot in plot_ranks, plot_reliability:
        plot(records).savefig(tmp_path / "figure.png", dpi=30)


def test_a_dropped_jacobian_is_detected():
    records = run_replications("gaussian_process", "normal", 12, "jacobian")
    assert not build_test_table(records)["passed"].all()


@pytest.mark.parametrize(("sd", "is_correct"), [(1.0, True), (0.7, False), (1.4, False)])
def test_uniformity_allows_for_autocorrelation_but_not_for_a_wrong_spread(sd, is_correct):
    series = np.random.default_rng(1).standard_normal((1000, DRAW_COUNT + 1))
    for t in range(2, DRAW_COUNT + 1):
        series[:, t] = 0.5 * series[:, t - 1] + np.sqrt(0.75) * series[:, t]
    series[:, 1:] *= sd
    assert (compute_uniformity_test(series.argsort().argsort())["p"] > 0.001) == is_correct


def test_warm_up_survives_an_event_whose_site_has_almost_no_curvature():
    """Unless the site's peak is bounded, this chain's amplitude reaches 380 and exp η overflows."""
    ranks = run_replication("crossed_clusters", "survival", 1)["ranks"]
    assert 0 < ranks["amplitude"][0] < DRAW_COUNT
