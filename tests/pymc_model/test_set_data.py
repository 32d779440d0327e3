"""Predictive sampling after `pm.set_data` and `pm.do`, against `bkm.predict`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bkm
from tests.reference.cases import NORMAL, ONE_CHAIN, STICKS
from tests.reference.monte_carlo import MAX_Z_SCORE

pytestmark = pytest.mark.filterwarnings("error::pymc.exceptions.ImplicitFreezeWarning")

PYTHON_BACKEND = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "random_seed": 1}
rng = np.random.default_rng(0)
table = pd.DataFrame({"dose": rng.normal(size=34), "site": rng.choice(["a", "b"], 34)})
X, X_new = table[:30], table[30:]
age, clinic = rng.normal(size=34), np.array([*"pqr" * 11, "unseen"])
y = (np.sin(table["dose"]) + (table["site"] == "b") + 0.3 * rng.normal(size=34)).to_numpy()[:30]
NEW_ROWS = {"row": list("wxyz")}


def draw_predictions(model, fit, repeats=10, **options):
    """(draws, rows), with `repeats` independent outcomes for each posterior draw."""
    repeated = fit.isel(draw=np.tile(np.arange(fit["posterior"].sizes["draw"]), repeats))
    result = pm.sample_posterior_predictive(
        repeated, model, predictions=True, progressbar=False, **options or PYTHON_BACKEND
    )
    return result["predictions"]["y"].isel(chain=0)


def assert_means_agree(outcomes, expected):
    sds = outcomes.std("draw").values
    if outcomes.isin([0, 1]).all():  # a rare class may never be drawn, which gives an sd of 0
        sds = np.sqrt(expected * (1 - expected))
    errors = sds / np.sqrt(outcomes.sizes["draw"])
    assert (np.abs(outcomes.mean("draw").values - expected) < MAX_Z_SCORE * errors).all()


@pytest.fixture(scope="module")
def adjusted():
    outcomes = np.r_[np.nan, (y + age[:30])[1:]]
    model = bkm.regression(X, outcomes, covariates=age[:30], clusters=clinic[:30])
    return model, bkm.sample(model, 30, tune=60, random_seed=1, **ONE_CHAIN)


def test_tables_are_read_by_name_and_give_the_predictive_distribution(adjusted):
    model, fit = adjusted[0].copy(), adjusted[1]
    new = {"X": X_new[["site", "dose"]], "covariates": age[30:], "clusters": clinic[30:]}
    pm.set_data(new, coords=NEW_ROWS, model=model)
    outcomes = draw_predictions(model, fit, random_seed=1)
    expected = bkm.predict(fit, X_new, age[30:], ci_prob=0.5, clusters=clinic[30:])
    assert list(outcomes["row"].values) == NEW_ROWS["row"]
    assert_means_agree(outcomes, expected["mean"])
    is_inside = (outcomes > expected["y_lower"].values) & (outcomes < expected["y_upper"].values)
    assert_means_agree(is_inside, 0.5)


def test_do_replaces_x_and_keeps_the_covariates(adjusted):
    model, fit = adjusted
    encoded = model["X"].get_value()
    encoded[:, 0] = 1.0
    outcomes = draw_predictions(pm.do(model, {"X": encoded}), fit)
    expected = bkm.predict(fit, X.assign(dose=1.0), age[:30], clusters=clinic[:30])
    assert_means_agree(outcomes, expected["mean"][1:])


@pytest.mark.parametrize("kind", ["probit", "counts"])
def test_latent_models_predict_new_rows(kind):
    if kind == "probit":
        model, offset = bkm.classification(X, y > 0.5, prior=bkm.DirichletProcess(**STICKS)), {}
    else:
        model = bkm.regression(X, np.round(np.exp(y)), family="poisson", offset=np.zeros(30))
        offset = {"offset": np.arange(4.0) / 2}
    fit = bkm.sample(model, 30, tune=40, random_seed=1, **ONE_CHAIN)
    pm.set_data({"X": X_new, **offset}, coords=NEW_ROWS, model=model)
    assert_means_agree(draw_predictions(model, fit), bkm.predict(fit, X_new, **offset)["mean"])


def test_prior_draws_at_new_rows_do_not_depend_on_the_outcomes():
    draws = []
    for outcomes in y, 100 * y:
        with bkm.regression(X, outcomes, kernel=bkm.RBF(), family=NORMAL):
            pm.set_data({"X": X_new}, coords=NEW_ROWS)
            prior = pm.sample_prior_predictive(10, return_inferencedata=False, **PYTHON_BACKEND)
        draws.append(prior["y"])
    assert draws[0].shape == (10, 4)
    np.testing.assert_allclose(*draws, atol=1e-6)


def test_inconsistent_data_are_refused(adjusted):
    model, fit = adjusted[0].copy(), adjusted[1]
    with pytest.raises(bkm.DataError, match="dose"):
        pm.set_data({"X": X_new.assign(dose=np.nan)}, coords=NEW_ROWS, model=model)
    pm.set_data({"X": X_new}, coords=NEW_ROWS, model=model)
    with pytest.raises(bkm.DataError, match="Set all of them"):
        draw_predictions(model, fit)
    with pytest.raises(ValueError, match="build a new model"):
        pm.compute_log_likelihood(fit, model=model, compile_kwargs={"mode": "FAST_COMPILE"})


def test_a_precomputed_kernel_refuses_new_rows():
    model = bkm.regression(X, y, kernel=bkm.Precomputed(np.eye(30) + np.outer(y, y)))
    fit = bkm.sample(model, 2, tune=2, **ONE_CHAIN)
    pm.set_data({"X": X_new}, coords=NEW_ROWS, model=model)
    with pytest.raises(bkm.DataError, match=r"bkm\.predict"):
        draw_predictions(model, fit)
