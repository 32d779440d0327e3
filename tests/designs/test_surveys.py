"""`SurveyDesign`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bkm
from tests.conftest import SINGLE_CHAIN, get_collapsed_model

ROW_COUNT, PSU_COUNT = 320, 16
rng = np.random.default_rng(0)
UNIT = np.arange(ROW_COUNT) % PSU_COUNT
STRATA, PSU = UNIT // 2, UNIT % 2
X = pd.DataFrame(
    {
        "a": rng.normal(size=PSU_COUNT)[UNIT] + 0.5 * rng.normal(size=ROW_COUNT),
        "b": rng.normal(size=ROW_COUNT),
    }
)
y = 0.7 * X["a"] + 0.5 * rng.normal(size=PSU_COUNT)[UNIT] + rng.normal(size=ROW_COUNT)
WEIGHTS = np.exp(0.4 * X["b"] + 0.2 * y).to_numpy() * (np.arange(ROW_COUNT) >= 20)
DESIGN = bkm.SurveyDesign(WEIGHTS, STRATA, PSU)
LINEAR = {"kernel": bkm.Linear(), "scales": bkm.Fixed(), "design": DESIGN}


@pytest.fixture(scope="module")
def fit():
    return bkm.sample(bkm.regression(X, y, **LINEAR), 400, tune=30, **SINGLE_CHAIN)


def compute_standard_errors(design_matrix, scores, curvatures):
    """The linearisation estimate, which with two PSUs in each stratum sums squared differences."""
    totals = (
        pd.DataFrame(design_matrix * (WEIGHTS * scores)[:, None]).groupby(UNIT).sum().to_numpy()
    )
    information = design_matrix.T * (WEIGHTS * curvatures) @ design_matrix
    return np.linalg.norm(np.linalg.solve(information, (totals[::2] - totals[1::2]).T), axis=1)


def assert_slopes_agree(fit, slopes, standard_errors):
    table = bkm.contrast(fit, {"a": [1, 0], "b": [0, 1]}, {"a": 0, "b": 0})
    assert_allclose((table["mean"] - slopes[1:]) / standard_errors[1:], 0, atol=0.3)
    assert_allclose(table["sd"], standard_errors[1:], rtol=0.15)
    width = 2 * stats.t.ppf(0.975, PSU_COUNT // 2) * standard_errors[1:]
    assert_allclose(table["upper"] - table["lower"], width, rtol=0.2)


def test_intervals_agree_with_the_linearisation_estimate(fit):
    design_matrix, root = np.column_stack([np.ones(ROW_COUNT), X]), np.sqrt(WEIGHTS)
    slopes = np.linalg.lstsq(root[:, None] * design_matrix, root * y)[0]
    residuals = y.to_numpy() - design_matrix @ slopes
    assert_slopes_agree(fit, slopes, compute_standard_errors(design_matrix, residuals, 1))


def test_intervals_of_counts_agree_with_the_linearisation_estimate():
    counts = np.random.default_rng(1).poisson(np.exp(1 + 0.3 * y))
    model = bkm.regression(X, counts, family=bkm.Poisson(overdispersed=False), **LINEAR)
    design_matrix, slopes = np.column_stack([np.ones(ROW_COUNT), X]), np.array([1.0, 0, 0])
    for _ in range(20):
        mean = np.exp(design_matrix @ slopes)
        weighted = design_matrix.T * WEIGHTS
        slopes += np.linalg.solve(weighted * mean @ design_matrix, weighted @ (counts - mean))
    standard_errors = compute_standard_errors(design_matrix, counts - mean, mean)
    assert_slopes_agree(bkm.sample(model, 300, tune=30, **SINGLE_CHAIN), slopes, standard_errors)


def test_quantiles_are_weighted_and_zero_weights_are_only_predicted(fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = bkm.load(tmp_path / "fit.nc")
    table = bkm.overall_effect(loaded, quantiles=[0.5, 0.75], draws=5)
    assert np.average(X["b"] <= table["at_b"][0.75], weights=WEIGHTS) == pytest.approx(
        0.75, abs=0.01
    )
    assert table["sd"][0.5] == 0
    assert len(bkm.predict(loaded, draws=5)) == ROW_COUNT
    assert fit["log_likelihood"].sizes["row"] == ROW_COUNT - 20
    assert set(bkm.remove_row_data(fit)["constant_data"]) == {"format"}


def test_the_design_effect_follows_clustering():
    def get_design_effect(design):
        return 1 / get_collapsed_model(bkm.regression(X, y, design=design)).family.weights.mean()

    ones = np.ones(ROW_COUNT)
    assert get_design_effect(bkm.SurveyDesign(ones)) < 1.3
    assert get_design_effect(bkm.SurveyDesign(ones, STRATA, PSU)) > 2
    assert get_design_effect(bkm.SurveyDesign(WEIGHTS, design_effect=1)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": bkm.SurveyDesign(WEIGHTS - 0.5)}, "weights is negative"),
        ({"design": bkm.SurveyDesign(np.r_[np.nan, WEIGHTS[1:]])}, "weights is missing"),
        (
            {"design": bkm.SurveyDesign(WEIGHTS, STRATA, PSU * (STRATA != 3))},
            "strata 3 have only one",
        ),
        ({"design": WEIGHTS}, "takes a bkm.SurveyDesign"),
        ({"design": DESIGN, "family": "student_t"}, "does not take survey weights"),
        ({"design": DESIGN, "unlabelled": X}, "no sampling weights"),
    ],
)
def test_an_invalid_design_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bkm.regression(X, y, **options)
