"""Properties of a fitted warp, whose constants the reference model takes from the engine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.reference.algebra import standardize_columns
from bkm.inputs.warp import MAX_SCORE, Warp

ROW_COUNT = 300
rng = np.random.default_rng(0)
NORMAL = rng.standard_normal(ROW_COUNT)
WARPED_COLUMNS = {
    "log_normal": np.exp(1.5 * NORMAL),
    "left_skewed": -np.exp(1.5 * NORMAL),
    "cauchy": rng.standard_cauchy(ROW_COUNT),
    "censored": np.maximum(np.exp(1.5 * NORMAL), 0.5),
    "extreme_cell": np.r_[1e6, NORMAL[1:]],
}
every_warped_column = pytest.mark.parametrize("name", WARPED_COLUMNS)


def compute_scores(column, new_values=None):
    """The fully warped values, by default of the column that the warp is fitted to."""
    warp = Warp.fit(standardize_columns(column[:, None]))
    z = standardize_columns((column if new_values is None else new_values)[:, None], column)
    return (z + warp.compute_displacement(z))[:, 0]


@every_warped_column
def test_the_warp_is_monotone(name):
    values = np.unique(WARPED_COLUMNS[name])
    grid = np.interp(np.linspace(0, len(values) - 1, 5000), np.arange(len(values)), values)
    steps = np.diff(compute_scores(WARPED_COLUMNS[name], grid))
    assert steps.min() > -1e-12  # rounding error, where the tails are flat
    assert steps[100:-100].min() > 0


@every_warped_column
@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1e6, 0), (3, -1e4)])
def test_the_warp_is_invariant_to_units_and_offsets(name, unit, offset):
    column = WARPED_COLUMNS[name]
    assert_allclose(compute_scores(unit * column + offset), compute_scores(column), atol=1e-6)


@every_warped_column
def test_new_rows_far_outside_are_bounded(name):
    column = WARPED_COLUMNS[name]
    scores = compute_scores(column, column.std() * np.array([-1e9, -1e3, 1e3, 1e9]))
    assert np.abs(scores).max() < MAX_SCORE + 1.001


@pytest.mark.parametrize("row_count", [100, 300, 3000])
def test_normal_uniform_and_indicator_columns_are_unchanged(row_count):
    rng, shape = np.random.default_rng(1), (row_count, 20)
    indicators = np.arange(row_count)[:, None] < np.linspace(1, row_count - 1, 20)
    z = standardize_columns(np.hstack([rng.normal(size=shape), rng.random(shape), indicators]))
    assert_array_equal(Warp.fit(z).compute_displacement(z), 0)


def test_few_short_normal_columns_look_skewed_by_chance():
    z = standardize_columns(np.random.default_rng(1).normal(size=(30, 1000)))
    assert Warp.fit(z).is_warped.mean() < 0.05


def test_an_extreme_cell_leaves_the_other_rows_their_spread():
    scores = compute_scores(WARPED_COLUMNS["extreme_cell"])
    assert scores[0] == pytest.approx(MAX_SCORE + 1)
    assert np.corrcoef(scores[1:], NORMAL[1:])[0, 1] > 0.999
    assert scores[1:].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("log_sd", [0.7, 1.0, 2.0])
def test_a_log_normal_column_is_nearly_its_logarithm(log_sd):
    assert np.corrcoef(compute_scores(np.exp(log_sd * NORMAL)), NORMAL)[0, 1] > 0.97
