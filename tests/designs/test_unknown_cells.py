"""`detection_limits=` and `missing="impute"`."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bkm
from tests.conftest import SINGLE_CHAIN, get_collapsed_model

ROW_COUNT, LIMIT = 120, 0.8
rng = np.random.default_rng(0)
Z = rng.normal(size=(ROW_COUNT, 2)) @ np.linalg.cholesky([[1, 0.6], [0.6, 1]]).T
COMPLETE = pd.DataFrame({"lead": np.exp(Z[:, 0]), "zinc": Z[:, 1]})
SITE = pd.Series(rng.choice(["a", "b"], ROW_COUNT), name="site")
y = pd.Series(Z[:, 0] + 1.5 * (SITE == "b") + 0.25 * rng.normal(size=ROW_COUNT))
y[-3:] = np.nan
IS_CENSORED = COMPLETE["lead"] < LIMIT
X = COMPLETE.assign(lead=COMPLETE["lead"].mask(IS_CENSORED, LIMIT / 2**0.5))
X.loc[::7, "zinc"] = np.nan
COVARIATES = SITE.mask(SITE.index % 9 == 1).to_frame()
OPTIONS = {"covariates": COVARIATES, "detection_limits": {"lead": LIMIT}, "missing": "impute"}


@pytest.fixture(scope="module")
def model():
    return bkm.regression(X, y, **OPTIONS)


@pytest.fixture(scope="module")
def fit(model):
    return bkm.sample(model, 50, tune=70, **SINGLE_CHAIN)


def get_cells(fit, name, is_unknown):
    """The draws (draws, cells) of a column's unknown cells in the fitted rows, and those rows."""
    rows = np.flatnonzero(is_unknown & y.notna())
    return fit["posterior"]["imputed"].sel(cell=[f"{name}[{i}]" for i in rows]).values[0], rows


def test_the_outcome_informs_the_cells(fit):
    draws, rows = get_cells(fit, "lead", IS_CENSORED)
    assert (draws > 0).all() and (draws <= LIMIT).all()
    assert np.corrcoef(np.log(draws).mean(axis=0), Z[rows, 0])[0, 1] > 0.75
    draws, rows = get_cells(fit, "site", COVARIATES["site"].isna() & ~IS_CENSORED)
    assert_allclose(draws.mean(axis=0), SITE[rows] == "b", atol=0.1)


def test_an_effect_from_below_the_limit_is_recovered(fit):
    effect = bkm.contrast(fit, {"lead": 2.0}, {"lead": 0.4}).iloc[0]
    assert abs(effect["mean"] - np.log(5)) < 3 * effect["sd"] < 0.6


def test_what_stands_below_the_limit_and_the_form_of_the_limits_do_not_matter(model):
    expected = get_collapsed_model(model).rows.values
    for value, limits in (
        (0.0, {"lead": np.full(ROW_COUNT, LIMIT)}),
        (-np.inf, 0 * X[["lead"]] + LIMIT),
    ):
        table = X.assign(lead=X["lead"].mask(IS_CENSORED, value))
        other = bkm.regression(table, y, **OPTIONS | {"detection_limits": limits})
        assert np.array_equal(get_collapsed_model(other).rows.values, expected)


def test_predictions_average_over_the_unknown_cells_of_new_rows(model, fit):
    new = pd.DataFrame({"lead": [1.0, np.nan, 0.1, 0.7, 1], "zinc": 0.0, "site": [*"aaaa", None]})
    table = bkm.predict(bkm.sample(model, 150, resume=fit, **SINGLE_CHAIN), new)
    assert table["sd"][0] < 0.15 and (table["sd"][1:] > 0.3).all()
    assert abs(table["mean"][2] - table["mean"][3]) < 0.4 and table["mean"][2] < np.log(LIMIT)
    assert bkm.predict(fit, new, detection_limits={"lead": np.nan}, draws=10)["sd"][3] < 0.15


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_a_saved_fit_resumes_and_gives_loo_terms(model, fit, tmp_path):
    bkm.sample(model, 30, tune=70, **SINGLE_CHAIN).to_netcdf(tmp_path / "fit.nc")
    resumed = bkm.sample(model, 20, resume=tmp_path / "fit.nc", **SINGLE_CHAIN)
    assert resumed["posterior"].equals(fit["posterior"])
    assert bkm.predict(resumed, draws=5).equals(bkm.predict(fit, draws=5))
    assert_allclose(bkm.log_likelihood(fit)["y"], fit["log_likelihood"]["y"], atol=0.2)
    assert len(bkm.predict_loo(fit)) == ROW_COUNT - 3
    assert "imputed" not in bkm.remove_row_data(fit)["posterior"]


def test_curves_mark_the_limit(fit):
    plt.switch_backend("agg")
    lead, zinc = bkm.plot_response_curves(fit, draws=3, points=5)
    (span,) = [x for x in lead.patches if x.get_gid() == "detection_limit"]
    assert span.get_x() + span.get_width() == pytest.approx(LIMIT) and not zinc.patches
    plt.close("all")


def test_the_density_of_the_cells_is_zero_above_the_limit(model):
    compute_logp, point = (
        model.compile_logp(model["imputed"], mode="FAST_COMPILE"),
        model.initial_point(),
    )
    assert np.isfinite(compute_logp(point))
    assert compute_logp(point | {"imputed": np.ones_like(point["imputed"])}) == -np.inf


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"missing": None}, r"'zinc' \(18 missing\).*missing=\"impute\""),
        ({"missing": "drop"}, "missing must be"),
        ({"detection_limits": {"led": 1}}, "names 'led', but the columns are"),
        ({"detection_limits": {"site": 1}}, "categorical columns 'site'"),
        ({"detection_limits": {"lead": 1e3}}, "'lead' has under two different values"),
        ({"detection_limits": {"lead": [1, 2]}}, "has 2 rows"),
        ({"detection_limits": 0.05}, "must be a dict"),
        ({"prior": bkm.GPrior()}, "only under GaussianProcess"),
    ],
)
def test_invalid_input_is_refused(changed, message):
    with pytest.raises(ValueError, match=message):
        bkm.regression(X, y, **OPTIONS | changed)


def test_wild_cells_do_not_widen_the_imputations_of_the_rest():
    rng = np.random.default_rng(1)
    bmi = np.r_[rng.normal(20, 3, 190), rng.uniform(2e5, 3e5, 10), np.full(200, np.nan)]
    model = bkm.regression({"bmi": bmi}, rng.normal(size=400), missing="impute")
    imputed = get_collapsed_model(model).rows.values[200:, 0]
    assert_allclose(np.quantile(imputed, [0.1, 0.5, 0.8]), [16.2, 20.2, 23], atol=1.5)
