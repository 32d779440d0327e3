"""`check_model` fails a misspecified model by name, and passes one that models the feature."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bkm
from bkm.posterior import residuals
from bkm.posterior.draws import open_fit
from tests.reference.cases import ONE_CHAIN

PLAIN = {"kernel": bkm.RBF(), "family": "normal"}
LITERAL_POISSON = {"kernel": bkm.RBF(), "family": bkm.Poisson(overdispersed=False)}

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(120, 4)), columns=list("abcd"))
SIGNAL, NOISE = np.sin(2 * X["a"]) + 0.5 * X["b"], rng.normal(size=120)
Y, IS_FIRST_ROW = SIGNAL + 0.5 * NOISE, X.index == 0
FAULTS = {
    "skew": (X, np.exp(NOISE), PLAIN, {}),
    "uneven_variance": (X, SIGNAL + 0.5 * np.exp(0.7 * X["c"]) * NOISE, PLAIN, {}),
    "extreme_y": (X, Y.mask(IS_FIRST_ROW, 9999), PLAIN, {}),
    "extreme_x": (X.assign(a=X["a"].mask(IS_FIRST_ROW, 9999)), Y, PLAIN, {}),
    "overdispersion": (
        X,
        rng.negative_binomial(2, 0.2, 120),
        LITERAL_POISSON,
        {"family": "poisson"},
    ),
}
"""For each check: X, y, a model that fails it, and one that passes."""


def sample_model(model, **options):
    return bkm.sample(model, 20, tune=30, random_seed=1, **ONE_CHAIN | options)


def sample_with_warnings(model, **options):
    """The fit, and the text of its `ModelWarning`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        idata = sample_model(model, **{"compute_convergence_checks": True} | options)
    assert not any("Checking the model failed" in str(x.message) for x in caught)
    return idata, " ".join(str(x.message) for x in caught if x.category is bkm.ModelWarning)


@pytest.fixture(scope="module")
def fit():
    return sample_model(
        bkm.regression(X, Y, covariates=pd.DataFrame({"age": NOISE[::-1]}), **PLAIN)
    )


@pytest.mark.parametrize("check", FAULTS)
def test_a_fault_fails_its_check_unless_it_is_modelled(check):
    x, y, misspecified, suitable = FAULTS[check]
    row = bkm.check_model(sample_model(bkm.regression(x, y, **misspecified))).loc[check]
    assert not row["passed"] and "=" in row["remedy"]
    assert bkm.check_model(sample_model(bkm.regression(x, y, **suitable)))["passed"].all()


def test_a_correct_model_passes_the_checks_of_its_family(fit):
    table = bkm.check_model(fit)
    assert list(table.columns) == ["statistic", "passed", "remedy"]
    assert table["passed"].all() and (table["remedy"] == "").all()
    assert "overdispersion" not in table.index
    pd.testing.assert_frame_equal(bkm.check_model(bkm.pool([fit, fit])), table)


@pytest.mark.parametrize("thresholds", [[0], [-0.5, 0.5]])
def test_classes_are_checked_for_calibration(thresholds):
    idata = sample_model(bkm.classification(X[:60], np.digitize(Y[:60], thresholds)))
    table = bkm.check_model(idata)
    assert list(table.index) == ["calibration", "extreme_x", "rank_cap"] and table["passed"].all()
    assert "P(y = " in bkm.plot_residuals(idata, ax=Figure().subplots(1, 2))[0].get_xlabel()


def test_scores_match_the_closed_form_of_a_normal_model(fit):
    (draws,) = open_fit(fit)
    model, probabilities = draws.model, []
    for values in residuals.select_draws(draws):
        mean, variance = model.evaluate(values).factorization.compute_loo_moments()
        sd = np.sqrt(variance[:, 0] + values["sigma"] ** 2)
        probabilities.append(stats.norm.cdf(model.y, (mean + model.mean_offset)[:, 0], sd))
    expected = stats.norm.ppf(np.mean(probabilities, axis=0))
    np.testing.assert_allclose(residuals.compute_residuals(draws).scores, expected, atol=0.01)


@pytest.mark.parametrize(
    ("family", "values", "distribution"),
    [
        (bkm.StudentT(df=3), {"sigma": 2.0}, stats.t(3, 1, 2)),
        (bkm.Poisson(), {"overdispersion": 0.0}, stats.poisson(np.e)),
        (bkm.NegativeBinomial(), {"dispersion": 2.0}, stats.nbinom(2, 2 / (2 + np.e))),
    ],
)
def test_distribution_functions_match_scipy(family, values, distribution):
    y = np.arange(-1.0, 9)
    np.testing.assert_allclose(family.compute_cdf(y, np.ones((10, 1)), values), distribution.cdf(y))


def test_an_extreme_outcome_outside_the_sampled_rows_is_found(monkeypatch):
    monkeypatch.setattr(residuals, "MAX_SAMPLED_ROWS", 20)
    monkeypatch.setattr(residuals, "CANDIDATE_COUNT", 2)
    idata = sample_model(bkm.regression(X, Y.mask(X.index == 7, 30), **PLAIN))
    assert 7 not in residuals.compute_residuals(open_fit(idata)[0]).indices[:20]
    assert "row 7" in bkm.check_model(idata).loc["extreme_y", "remedy"]


def test_sample_warns_about_an_explicit_model_unless_checks_are_off():
    model = bkm.regression(X, np.exp(NOISE), **PLAIN)
    _, message = sample_with_warnings(model)
    assert "skew" in message and 'family="normal_mixture"' in message
    assert not sample_with_warnings(model, compute_convergence_checks=False)[1]


def test_sample_warns_about_a_default_model_only_for_its_rank_cap():
    mostly_zero = np.maximum(NOISE - 0.5, 0)
    idata, message = sample_with_warnings(bkm.regression(X, mostly_zero, scales=bkm.Fixed(0.01)))
    assert not message and not bkm.check_model(idata)["passed"].all()
    x = np.random.default_rng(1).random((120, 5))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:] @ [10, 5]
    _, message = sample_with_warnings(
        bkm.regression(x, y + NOISE, prior=bkm.GaussianProcess(max_rank=10))
    )
    assert "rank_cap" in message and "max_rank" in message


def test_a_kernel_term_has_no_residual_checks_and_is_not_debiased():
    with pm.Model() as model:
        pm.Normal("y", bkm.kernel_term("f", X[:20]), 0.5, observed=Y[:20])
    idata = bkm.sample(model, 3, tune=3, compile_kwargs={"mode": "FAST_COMPILE"}, **ONE_CHAIN)
    assert list(bkm.check_model(idata).index) == ["extreme_x", "rank_cap"]
    attributes = bkm.overall_effect(idata).attrs
    assert attributes["method"] == "model_averaged" and "Model-averaged" in attributes["note"]


def test_the_residual_plot_shows_the_scores_against_a_labelled_column(fit):
    axes = Figure().subplots(1, 2)
    left, _ = bkm.plot_residuals(fit, "age", ax=axes, labels={"age": "Age"}, units={"age": "years"})
    scores = residuals.compute_residuals(open_fit(fit)[0]).scores
    np.testing.assert_allclose(left.collections[0].get_offsets(), np.c_[NOISE[::-1], scores])
    assert left.get_xlabel() == "Age (years)"
    with pytest.raises(bkm.DataError, match="variable='agee'"):
        bkm.plot_residuals(fit, "agee")
