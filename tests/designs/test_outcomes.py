"""Ordered and survival outcomes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bkm
from bkm.families.base import UpdateContext
from tests.conftest import SINGLE_CHAIN, get_collapsed_model

ROW_COUNT, GRADES = 400, ["none", "mild", "bad", "worst"]
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
COVARIATES = pd.DataFrame({"age": rng.normal(size=ROW_COUNT) + 0.5 * X["a"]})
ETA = 0.6 * X["a"] - 0.4 * COVARIATES["age"]
CODES = np.digitize(ETA + rng.normal(size=ROW_COUNT), [-0.8, 0.3, 1.8])
LABELS = pd.Series(pd.Categorical.from_codes(CODES, GRADES, ordered=True), name="grade")
ENTRY = rng.uniform(0, 0.6, ROW_COUNT)
LIFETIME = np.sqrt(ENTRY**2 + rng.exponential(size=ROW_COUNT) * np.exp(-ETA))
END = ENTRY + rng.uniform(0.2, 2, ROW_COUNT)
TIME, EVENT = np.minimum(LIFETIME, END), LIFETIME < END
LINEAR = {"kernel": bkm.Linear(), "scales": bkm.Fixed(), "covariates": COVARIATES}


@pytest.fixture(scope="module")
def ordered_fit():
    return bkm.sample(bkm.classification(X, LABELS, **LINEAR), 200, tune=60, **SINGLE_CHAIN)


@pytest.fixture(scope="module")
def survival_fit():
    return bkm.sample(bkm.survival(X, TIME, EVENT, ENTRY, **LINEAR), 400, tune=100, **SINGLE_CHAIN)


def assert_slopes_agree(fit, estimates, standard_errors):
    """The slopes of a and of age, within 0.35 standard errors and with sds within 20%."""
    effect = bkm.contrast(fit, {"a": 1}, {"a": 0}, method="model_averaged").iloc[0]
    beta = fit["posterior"]["beta"].values
    estimates, standard_errors = np.array(estimates)[[0, 2]], np.array(standard_errors)[[0, 2]]
    assert_allclose(([effect["mean"], beta.mean()] - estimates) / standard_errors, 0, atol=0.35)
    assert_allclose([effect["sd"], beta.std()], standard_errors, rtol=0.2)


def test_the_ordered_probit_agrees_with_statsmodels(ordered_fit):
    peer = OrderedModel(LABELS, X.join(COVARIATES)).fit(method="bfgs", disp=False)
    assert_slopes_agree(ordered_fit, peer.params, peer.bse)
    table = bkm.predict(ordered_fit, draws=50)
    assert list(table) == GRADES
    assert_allclose(table, peer.predict(), atol=0.04)


def test_proportional_hazards_agree_with_a_cox_model(survival_fit):
    peer = PHReg(TIME, X.join(COVARIATES), EVENT, entry=ENTRY).fit()
    assert_slopes_agree(survival_fit, peer.params, peer.bse)


def test_ordered_effects_are_on_the_latent_scale_or_by_class(ordered_fit):
    arguments = ordered_fit, {"a": 1}, {"a": 0}
    assert "class" not in bkm.contrast(*arguments, draws=5)
    table = bkm.contrast(*arguments, scale="difference", draws=50)
    shift = ndtr(-0.8 - 0.6 + 0.4 * COVARIATES["age"]) - ndtr(-0.8 + 0.4 * COVARIATES["age"])
    assert table["class"].tolist() == GRADES and table["mean"].sum() == pytest.approx(0, abs=1e-9)
    assert abs(table["mean"][0] - shift.mean()) < 3 * table["sd"][0]
    draws = bkm.predict_draws(ordered_fit, draws=4)
    assert draws["f"].dims[2:] == ("row",) and draws["mu"].dims[2:] == ("row", "class")


def test_survival_effects_are_hazard_ratios_or_survival_at_a_time(survival_fit):
    arguments, options = (survival_fit, {"a": 1}, {"a": 0}), {"draws": 50}
    log_ratio = bkm.contrast(*arguments, **options).iloc[0]
    ratio = bkm.contrast(*arguments, scale="ratio", **options).iloc[0]
    assert abs(np.log(ratio["mean"]) - log_ratio["mean"]) < 0.6 * log_ratio["sd"]
    difference = bkm.contrast(*arguments, scale="difference", time=1, **options).iloc[0]
    risk = np.exp(-0.4 * COVARIATES["age"])
    expected = np.mean(np.exp(-risk * np.exp(0.6)) - np.exp(-risk))
    assert abs(difference["mean"] - expected) < 3 * difference["sd"]
    table = bkm.predict(survival_fit, time=0.8, **options)
    assert (abs(table["mean"] - np.exp(-(0.8**2) * np.exp(ETA))) < 4 * table["sd"]).mean() > 0.98
    with pytest.raises(ValueError, match="needs it"):
        bkm.contrast(*arguments, scale="difference")


@pytest.mark.filterwarnings("ignore:Pareto k")
@pytest.mark.parametrize("name", ["ordered_fit", "survival_fit"])
def test_the_fit_is_saved_checked_and_shared(name, request, tmp_path):
    fit = request.getfixturevalue(name).isel(draw=slice(30))
    fit.to_netcdf(tmp_path / "fit.nc")
    table = bkm.predict(bkm.load(tmp_path / "fit.nc"))
    assert table.equals(bkm.predict(fit))
    assert np.corrcoef(bkm.predict_loo(fit).iloc[:, 0], table.iloc[:, 0])[0, 1] > 0.98
    # The sampler's sites and refitted ones differ, so the terms agree on average over the draws.
    longer = request.getfixturevalue(name).isel(draw=slice(0, None, 3))
    difference = (bkm.log_likelihood(longer)["y"] - longer["log_likelihood"]["y"]).mean("draw")
    assert abs(difference).max() < 0.1
    assert bkm.check_model(fit)["passed"].all()
    shared = bkm.remove_row_data(fit)
    assert {"cutpoint_gap", "baseline_increment"} & set(shared["posterior"])
    assert set(shared["constant_data"]) == {"format"} and "latent" not in shared["posterior"]


def test_only_an_order_selects_the_ordered_probit():
    def get_family(labels, **options):
        return type(get_collapsed_model(bkm.classification(X, labels, **options)).family)

    assert get_family(LABELS) is get_family(CODES, family=bkm.OrderedProbit()) is bkm.OrderedProbit
    assert get_family(CODES) is get_family(LABELS, family=bkm.Softmax()) is bkm.Softmax
    with pytest.raises(bkm.DataError, match="needs the order"):
        get_family(LABELS.astype(str), family=bkm.OrderedProbit())


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"entry": TIME + (X.index == 7)}, "must be after entry"),
        ({"entry": -ENTRY}, "entry is missing, infinite or negative"),
        ({"time": TIME - 0.5, "entry": None}, "time must be positive"),
        ({"event": EVENT + 1}, "event must be 1 or True"),
        ({"event": 0 * EVENT}, "event is 0 in every row"),
        ({"event": EVENT[1:]}, "event has 399 rows"),
    ],
)
def test_invalid_follow_up_is_refused(changed, message):
    with pytest.raises(bkm.DataError, match=message):
        bkm.survival(X, **{"time": TIME, "event": EVENT, "entry": ENTRY} | changed)


def test_an_extreme_risk_leaves_the_baseline_unchanged():
    model = get_collapsed_model(bkm.survival(X, TIME, EVENT))
    eta = np.zeros((ROW_COUNT, 1))
    eta[TIME.argmin()] = 600
    values = {"baseline_increment": np.zeros(model.parameters["baseline_increment"].shape)}
    with np.errstate(all="ignore"):
        context = UpdateContext(model.y, eta, 0.0, 1.0)
        changed = model.family.update_parameters(np.random.default_rng(0), values, context)
    assert np.array_equal(changed["baseline_increment"], values["baseline_increment"])
