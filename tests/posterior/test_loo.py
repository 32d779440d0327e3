"""ArviZ's leave-one-out functions and `bkm.predict_loo`, against refits without the row."""

from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bkm
from benchmarks.reference import ReferenceModel
from bkm.posterior import mixture
from bkm.sampling import limits
from tests.reference.cases import NORMAL, ONE_CHAIN, PROBIT, make_small_data
from tests.reference.monte_carlo import (
    assert_agreement,
    compute_z_score,
    draw_weighted_prior,
    estimate_chain_mean,
    estimate_weighted_mean,
)

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore:Pareto k")

ROW_COUNT = 30
rng = np.random.default_rng(0)
INDEX = pd.Index([f"id{i}" for i in range(ROW_COUNT)])
X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), INDEX, ["a", "b"])
AGE, CLUSTERS, NOISE = rng.normal(size=ROW_COUNT), np.arange(ROW_COUNT) % 6, rng.normal(size=30)
SIGNAL = np.sin(1.5 * X["a"].to_numpy()) + 0.3 * AGE + 0.4 * rng.normal(size=6)[CLUSTERS]
OUTCOMES = {
    "normal": SIGNAL + 0.5 * NOISE,
    "student_t": SIGNAL + 0.4 * rng.standard_t(4, ROW_COUNT),
    "poisson": rng.poisson(np.exp(1 + SIGNAL)),
    "negative_binomial": rng.negative_binomial(5, 5 / (5 + np.exp(1 + SIGNAL))),
    "probit": SIGNAL + NOISE > 0,
    "softmax": np.digitize(SIGNAL + NOISE, [-0.5, 0.5]),
    "normal_mixture": SIGNAL + 0.4 * np.exp(0.7 * NOISE),
}
UNOBSERVED_ROWS = [3, 17]
OBSERVED_INDEX = INDEX.delete(UNOBSERVED_ROWS)


def build_model(family_name, held_out=()):
    """A model with a covariate, clusters and NaN outcomes, which include the `held_out` rows."""
    y = pd.Series(OUTCOMES[family_name], INDEX, float)
    y[[*INDEX[UNOBSERVED_ROWS], *held_out]] = np.nan
    options = {"covariates": AGE, "clusters": CLUSTERS, "scales": bkm.Fixed(0.5)}
    units = {"centre": 0.0, "scale": 1.0, "coefficient_sd": 1.0}
    family = {
        "normal": bkm.Normal,
        "normal_mixture": bkm.NormalMixture,
        "student_t": bkm.StudentT,
        "poisson": bkm.Poisson,
        "negative_binomial": bkm.NegativeBinomial,
        "probit": bkm.Probit,
        "softmax": bkm.Softmax,
    }[family_name](**units)
    builder = bkm.classification if family.kind == "class" else bkm.regression
    return builder(X, y, family=family, **options)


def add_predictive_draws(idata, model):
    # The Python backend skips numba's compilation, which would take most of these tests' time.
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    pm.sample_posterior_predictive(
        idata, model, extend_inferencedata=True, random_seed=1, **options
    )
    return idata


@cache
def get_fit(family_name):
    model = build_model(family_name)
    idata = bkm.sample(model, 400, tune=100, random_seed=1, **ONE_CHAIN)
    return model, add_predictive_draws(idata, model)


def estimate_loo_mean(idata, samples):
    """Each row's importance-weighted mean of `samples` (draw, row), and its Monte Carlo error."""
    weights = special.softmax(-idata["log_likelihood"]["y"].values[0], axis=0)
    means = (weights * samples).sum(axis=0)
    influences = len(samples) * weights * (samples - means)
    return means, np.array([estimate_chain_mean(column)[1] for column in influences.T])


def compute_exact_refits(model, y, draw_count):
    """E[y_i | other rows] and P(Y_i < y_i | other rows) as (estimate, error) pairs, (n, 2, 2).

    Each refit reweights prior draws of the independent reference implementation.
    """
    draws, log_likelihood = draw_weighted_prior(model, y, draw_count)
    if model.family.kind == "real":
        precision = np.linalg.inv(model.compute_marginal_covariance(draws))
        variance = 1 / np.einsum("kii->ki", precision)
        mean = y - variance * (precision @ (y - model.family.centre))
        conditional = stats.norm(mean, np.sqrt(variance))
        log_weights, below = log_likelihood[:, None] - conditional.logpdf(y), conditional.cdf(y)
    else:
        outcome = model.build_outcome_distribution(draws)
        terms, mean = np.maximum(outcome.logpmf(y), -500), outcome.mean()
        log_weights, below = terms.sum(axis=1, keepdims=True) - terms, y * (1 - mean)
    return np.array(
        [
            [estimate_weighted_mean(x[:, i], log_weights[:, i]) for x in (mean, below)]
            for i in range(len(y))
        ]
    )


@pytest.mark.parametrize(
    ("family", "row_count"), [(NORMAL, 18), (PROBIT, 9)], ids=["normal", "probit"]
)
def test_arviz_matches_exact_refits(family, row_count):
    inputs, y = make_small_data(family, row_count)
    scales = bkm.SpikeSlab(background=False)
    reference_model = ReferenceModel(inputs, family, scales=scales)
    model = reference_model.build_pymc_model(y)
    idata = add_predictive_draws(
        bkm.sample(model, 1500, tune=100, random_seed=1, **ONE_CHAIN), model
    )
    refits = compute_exact_refits(reference_model, y, 40_000)
    (refit_mean, refit_mean_error), (refit_pit, refit_pit_error) = refits.transpose(1, 2, 0)
    samples = idata["posterior_predictive"]["y"].values[0]
    mean_error = np.hypot(estimate_loo_mean(idata, samples)[1], refit_mean_error)
    pit_error = np.hypot(estimate_loo_mean(idata, samples < y)[1], refit_pit_error)
    if family.kind == "class":  # ArviZ randomises the PIT of a discrete outcome
        uniform = np.random.default_rng(1).uniform(size=row_count)
        refit_pit = refit_pit + uniform * np.where(y, refit_mean, 1 - refit_mean)
        pit_error = mean_error * np.where(y, 1 - uniform, uniform)

    pit = az.loo_pit(idata, random_state=1)["y"].values
    assert_agreement(dict(enumerate((pit - refit_pit) / pit_error)))
    means = bkm.predict_loo(idata, draws=None)["mean"].to_numpy()
    assert_agreement(dict(enumerate((means - refit_mean) / mean_error)))
    rmse = float(az.loo_metrics(idata, kind="rmse", round_to="none").mean)
    refit_rmse = np.sqrt(np.mean((y - refit_mean) ** 2))
    rmse_error = np.linalg.norm((y - refit_mean) * mean_error) / (row_count * refit_rmse)
    print(f"RMSE {rmse:.4f}, refits {refit_rmse:.4f}, Monte Carlo error {rmse_error:.4f}")
    print(f"largest PIT difference {abs(pit - refit_pit).max():.3f}")
    assert_agreement({"rmse": (rmse - refit_rmse) / rmse_error})


@pytest.mark.parametrize("family_name", OUTCOMES)
def test_worst_predicted_row_matches_a_refit(family_name):
    _, idata = get_fit(family_name)
    row = int(az.loo(idata).elpd_i.argmin("row"))
    label, observed = OBSERVED_INDEX[row], idata["observed_data"]["y"].values[row]
    refit = bkm.sample(build_model(family_name, [label]), 900, tune=60, random_seed=2, **ONE_CHAIN)
    refit_draws = bkm.predict_draws(refit).sel(row=label, chain=0)
    table, refit_table = bkm.predict_loo(idata), bkm.predict(refit)
    samples = idata["posterior_predictive"]["y"].values[0]
    if family_name == "softmax":
        samples, column = samples == idata["observed_data"]["y"].values, int(observed)
        expected = estimate_chain_mean(refit_draws["mu"].values[:, column])
    else:
        expected, column = estimate_chain_mean(refit_draws["mu"]), 0
    means, errors = estimate_loo_mean(idata, samples)
    assert_agreement(
        {
            "predictive draws": compute_z_score((means[row], errors[row]), expected),
            "predict_loo": compute_z_score((table.iloc[row, column], errors[row]), expected),
        }
    )
    # The tolerance is tight enough to reject the prediction that has seen the row.
    in_sample = bkm.predict(idata).loc[label].iloc[column]
    assert abs(table.iloc[row, column] - expected[0]) < abs(in_sample - expected[0]) / 2
    assert table.index.equals(OBSERVED_INDEX) and table.columns.equals(refit_table.columns)


@pytest.mark.parametrize("family_name", ["poisson", "negative_binomial", "probit", "softmax"])
def test_stored_terms_are_the_probabilities_of_the_predictive_draws(family_name):
    _, idata = get_fit(family_name)
    probabilities = np.exp(idata["log_likelihood"]["y"].values[0])
    matches = idata["posterior_predictive"]["y"].values[0] == idata["observed_data"]["y"].values
    variances = (probabilities * (1 - probabilities)).sum(axis=0)
    differences = (matches - probabilities).sum(axis=0)
    assert_agreement(dict(enumerate(differences / np.sqrt(variances))))
    assert_agreement({"all rows": differences.sum() / np.sqrt(variances.sum())})


def test_predict_loo_intervals_match_weighted_predictive_draws():
    _, idata = get_fit("normal")
    table = bkm.predict_loo(idata, ci_prob=0.6)
    samples = idata["posterior_predictive"]["y"].values[0]
    for column, probability in ("y_lower", 0.2), ("y_upper", 0.8):
        means, errors = estimate_loo_mean(idata, samples < table[column].to_numpy())
        assert_agreement(dict(enumerate((means - probability) / errors)))
    widths = (table["upper"] - table["lower"]) / table["sd"]
    np.testing.assert_allclose(widths, 2 * stats.norm.ppf(0.8), rtol=0.15)


def test_predict_loo_does_not_depend_on_the_chunk_size(monkeypatch):
    _, idata = get_fit("poisson")
    expected = bkm.predict_loo(idata, draws=30)
    monkeypatch.setattr(mixture, "get_chunk_size", lambda *_: 10)
    pd.testing.assert_frame_equal(bkm.predict_loo(idata, draws=30), expected)


def test_predict_loo_takes_a_point_estimate():
    table = bkm.predict_loo(bkm.map_estimate(build_model("normal")))
    assert np.corrcoef(table["mean"], bkm.predict_loo(get_fit("normal")[1])["mean"])[0, 1] > 0.9


@pytest.mark.parametrize("source", ["stride", "draws"])
def test_thinned_terms_select_their_own_draws(source, monkeypatch):
    model, complete = get_fit("normal")
    if source == "stride":
        monkeypatch.setattr(limits, "MAX_LOO_TERMS", 200 * len(OBSERVED_INDEX))
        idata = bkm.sample(model, 400, tune=100, random_seed=1, **ONE_CHAIN)
    else:
        idata = complete.copy()
        idata["log_likelihood"] = bkm.log_likelihood(idata, draws=200)
    thinned = idata.sel(draw=idata["log_likelihood"]["draw"])
    assert thinned["posterior"].sizes["draw"] == 200
    expected = complete["log_likelihood"]["y"].sel(draw=thinned["posterior"]["draw"])
    np.testing.assert_allclose(thinned["log_likelihood"]["y"], expected, atol=0.02)
    if source == "stride":
        add_predictive_draws(thinned, model)
    errors = estimate_loo_mean(thinned, thinned["posterior_predictive"]["y"].values[0])[1]
    means = az.loo_expectations(thinned)[0].values
    assert_agreement(dict(enumerate((means - bkm.predict_loo(complete)["mean"].values) / errors)))
    assert az.loo_r2(thinned, "y").mean == pytest.approx(az.loo_r2(complete, "y").mean, abs=0.1)
    plt.switch_backend("agg")
    assert az.plot_loo_pit(thinned).viz["figure"].item().axes
    plt.close("all")


@pytest.mark.parametrize("function", [bkm.predict_loo, bkm.log_likelihood])
def test_pooled_fits_and_kernel_terms_are_refused(function):
    _, idata = get_fit("normal")
    with pytest.raises(bkm.FitError, match="not a pooled fit"):
        function(bkm.pool([idata, idata]))
    with pm.Model() as model:
        bkm.kernel_term("f", X)
        bkm.kernel_term("g", X)
    options = {"compile_kwargs": {"mode": "FAST_COMPILE"}, **ONE_CHAIN}
    with pytest.raises(bkm.FitError, match=r"kernel_term.*az\.loo_expectations"):
        function(bkm.sample(model, 2, tune=2, **options))
