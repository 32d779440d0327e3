import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import bkm

pytestmark = pytest.mark.filterwarnings("ignore::bkm.ConvergenceWarning")
TINY = {"draws": 4, "tune": 20, "chains": 1, "random_state": 0}
SHORT = {"draws": 30, "tune": 40, "chains": 1, "random_state": 0}
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(60, 3)), columns=["dose", "age", "noise"])
y = np.sin(X["dose"]) + 0.2 * rng.normal(size=60)


@parametrize_with_checks([bkm.KernelRegressor(**TINY), bkm.KernelClassifier(**TINY)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [bkm.KernelRegressor, bkm.KernelClassifier])
def test_column_names_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(**TINY))


def test_regressor_is_a_thin_layer_over_its_fit():
    table = X.assign(site=list("abc") * 20)
    fitted = bkm.KernelRegressor(**SHORT).fit(table, y)
    mean, sd = pickle.loads(pickle.dumps(fitted)).predict(table[:5], return_std=True)
    np.testing.assert_allclose(np.c_[mean, sd], bkm.predict(fitted.idata_, table[:5]).iloc[:, :2])
    assert list(fitted.feature_names_in_) == list(fitted.inclusion_.index) == list(table)
    assert fitted.inclusion_.loc["dose", "pip"] == 1


def test_probabilities_follow_the_order_of_classes():
    labels = np.array(["low", "mid", "high"])[np.digitize(X["dose"], [-0.5, 0.5])]
    fitted = bkm.KernelClassifier(**SHORT).fit(X, labels)
    assert list(fitted.classes_) == ["high", "low", "mid"]
    assert fitted.score(X, labels) > 0.8


def test_pipeline_cross_validates_in_parallel():
    pipeline = make_pipeline(StandardScaler(), bkm.KernelRegressor(**SHORT))
    assert cross_val_score(pipeline, X, y, cv=2, n_jobs=2).min() > 0.7


def test_declared_order_reaches_the_fit_and_classes_stay_sorted():
    labels = pd.Categorical(np.where(y > 0, "case", "control"), ["control", "case"])
    fitted = bkm.KernelClassifier(**SHORT).fit(X, pd.Series(labels))
    assert list(fitted.classes_) == ["case", "control"]
    np.testing.assert_allclose(fitted.predict_proba(X)[:, 0], bkm.predict(fitted.idata_)["mean"])
    assert fitted.score(X, labels) > 0.8


@pytest.mark.parametrize("classes", [np.array([0, 1]), np.array(["no", "yes"], dtype=object)])
def test_minus_one_marks_unlabelled_rows_under_a_semi_supervised_prior(classes):
    labels = classes[(y > 0).astype(int)]
    labels[20:] = -1
    fitted = bkm.KernelClassifier(prior=bkm.Diffusion(), **TINY).fit(X, labels)
    assert list(fitted.classes_) == list(classes)
    assert fitted.idata_["constant_data"]["unlabelled"].shape == (40, 3)
    assert fitted.predict_proba(X).shape == (60, 2)


@pytest.mark.parametrize(("prior", "classes"), [(bkm.Diffusion(), [-1, 1]), (None, [-1, 0, 1])])
def test_minus_one_is_otherwise_a_class(prior, classes):
    fitted = bkm.KernelClassifier(prior=prior, **TINY).fit(X, np.resize(classes, 60))
    assert list(fitted.classes_) == classes


@pytest.mark.parametrize(
    "scales", [bkm.Fixed(), bkm.Shared(), bkm.PerVariable(), bkm.SpikeSlab(always=list(X))]
)
def test_inclusion_is_refused_when_nothing_is_selected(scales):
    fitted = bkm.KernelRegressor(scales=scales, **TINY).fit(X, y)
    assert not hasattr(fitted, "inclusion_")
    with pytest.raises(bkm.FitError, match="selects no variables"):
        _ = fitted.inclusion_
    with pytest.raises(bkm.FitError, match="selects no variables"):
        bkm.plot_inclusion(fitted.idata_)


def test_named_covariates_and_clusters_reach_the_fit_and_predictions():
    table = X.assign(site=list("abcdef") * 10)
    outcome = y + 2 * table["age"] + 3 * (table["site"] == "a")
    estimator = bkm.KernelRegressor(covariates=["age"], clusters="site", **SHORT)
    estimator.fit(table, outcome)
    assert list(estimator.inclusion_.index) == ["dose", "noise"]
    assert estimator.idata_["posterior"]["beta"].mean() == pytest.approx(2, abs=0.2)
    np.testing.assert_allclose(estimator.predict(table), bkm.predict(estimator.idata_)["mean"])
    folds = GroupKFold(2).split(table, groups=table["site"])
    assert cross_val_score(estimator, table, y + 2 * table["age"], cv=folds).min() > 0.8


def test_pipelines_select_covariates_by_index_or_name():
    pipeline = make_pipeline(StandardScaler(), bkm.KernelClassifier(covariates=1, **TINY))
    assert list(pipeline.fit(X, y > 0)[-1].inclusion_.index) == ["x1", "x3"]
    expected = pipeline.predict_proba(X)
    pipeline.set_params(kernelclassifier__covariates="age")
    with pytest.raises(ValueError, match="set_output"):
        pipeline.fit(X, y > 0)
    pipeline.set_output(transform="pandas").fit(X, y > 0)
    np.testing.assert_allclose(pipeline.predict_proba(X), expected)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"covariates": "sex"}, "not a column of X"),
        ({"covariates": X}, "not a table"),
        ({"covariates": "age", "clusters": 1}, "repeat a column"),
        ({"clusters": ["age", "noise"]}, "one column"),
        ({"covariates": list(X)}, "leave no column"),
    ],
)
def test_invalid_column_assignments_are_rejected(columns, message):
    with pytest.raises(ValueError, match=message):
        bkm.KernelRegressor(**columns).fit(X, y)


@pytest.mark.parametrize(
    ("switch", "variable"),
    [
        ("warp", "warp_odds"),
        ("main_effects", "main_effect_odds"),
        ("curved_covariates", "curve_nu"),
    ],
)
def test_switches_reach_the_builder(switch, variable):
    table = X.assign(dose=np.exp(2 * X["dose"]))
    for value in None, False:
        fitted = bkm.KernelRegressor(covariates="age", **{switch: value}, **TINY).fit(table, y)
        assert (variable in fitted.idata_["posterior"]) == (value is None)
