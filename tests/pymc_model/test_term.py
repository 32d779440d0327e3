"""`kernel_term` inside the user's own models."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bkm
from tests.conftest import SEEDED
from tests.reference.monte_carlo import (
    assert_agreement,
    compute_z_score,
    estimate_chain_mean,
    estimate_weighted_mean,
    get_draws,
)

SHORT = {"draws": 60, "tune": 80, "chains": 1, "cores": 1, **SEEDED}
rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
truth, noise, treated = 2 * np.sin(X[:, 0]), 0.3 * rng.normal(size=60), np.arange(60) % 2


def agreement(a, b):
    return np.corrcoef(a, b)[0, 1]


@pytest.fixture(scope="module")
def fitted():
    with pm.Model() as model:
        f = bkm.kernel_term("f", pm.Data("rows", X))
        mean, sd = pm.Normal("a", 0, 3) + f, pm.HalfNormal("s")
        pm.Normal("y", mean, sd, observed=truth + noise, shape=f.shape)
    return model, bkm.sample(model, **SHORT)


def test_users_variables_get_nuts_and_loo_terms(fitted):
    _, fit = fitted
    assert "tree_depth" in fit.sample_stats
    assert fit.posterior["s"].mean() == pytest.approx(0.3, abs=0.1)
    assert fit.log_likelihood["y"].shape == (1, 60, 60)
    assert agreement(bkm.predict(fit)["mean"], truth) > 0.98


def test_saved_term_predicts_and_resumes_draw_for_draw(fitted, tmp_path):
    model, whole = fitted
    first = bkm.sample(model, **SHORT | {"draws": 25})
    first.to_netcdf(tmp_path / "fit.nc")
    assert bkm.predict(az.from_netcdf(tmp_path / "fit.nc"), -X).equals(bkm.predict(first, -X))
    resumed = bkm.sample(model, 35, resume=tmp_path / "fit.nc", cores=1, **SEEDED)
    assert resumed.posterior.equals(whole.posterior)
    assert resumed.log_likelihood.equals(whole.log_likelihood)


@pytest.mark.filterwarnings("ignore:.*frozen|.*freez")
@pytest.mark.parametrize("rows", [-X, -X[:7]], ids=["as many", "fewer"])
def test_set_data_gives_values_at_the_new_rows(fitted, rows):
    model, fit = fitted
    with model.copy():
        pm.set_data({"rows": rows})
        drawn = pm.sample_posterior_predictive(
            fit, var_names=["f", "y"], progressbar=False, random_seed=1
        ).posterior_predictive.mean(("chain", "draw"))
        with pytest.raises(ValueError, match="build a new model"):
            bkm.sample(**SHORT)
    assert agreement(drawn["f"], np.sin(rows[:, 0])) > 0.95
    assert agreement(drawn["y"], np.sin(rows[:, 0])) > 0.95


def test_two_terms_keep_their_own_names_and_state():
    with pm.Model():
        mean = bkm.kernel_term("f", X) + treated * bkm.kernel_term("g", X)
        pm.Normal("y", mean, 0.3, observed=truth - truth.mean() + treated * X[:, 1] + noise)
        fit = pm.sample(**SHORT)
    assert bkm.inclusion(fit, term="f").loc["x1", "pip"] > 0.9
    assert bkm.inclusion(fit, term="g").loc["x2", "pip"] > 0.9
    assert agreement(bkm.predict(fit, X, term="f")["mean"], truth) > 0.9
    assert agreement(bkm.predict(fit, X, term="g")["mean"], X[:, 1]) > 0.9
    with pytest.raises(bkm.FitError, match="term="):
        bkm.inclusion(fit)
    with pytest.raises(bkm.FitError, match="no kernel term 'h'"):
        bkm.predict(fit, term="h")


LIKELIHOODS = {
    "bernoulli": lambda f: pm.Bernoulli("y", logit_p=f, observed=truth + noise > 0),
    "censored": lambda f: pm.Censored(
        "y", pm.Normal.dist(f, 0.3), None, 1, observed=np.minimum(truth + noise, 1)
    ),
    "potential": lambda f: pm.Potential("y", -((f - truth - noise) ** 2).sum() / 0.18),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_other_likelihoods(name):
    with pm.Model():
        LIKELIHOODS[name](bkm.kernel_term("f", X))
        fit = pm.sample(**SHORT)
    assert bkm.inclusion(fit).loc["x1", "pip"] > 0.9
    assert agreement(bkm.predict(fit)["mean"], truth) > 0.85


def test_a_potential_on_the_terms_scales_is_refused():
    with pm.Model() as model:
        pm.Normal("y", bkm.kernel_term("f", X), observed=truth)
        pm.Potential("penalty", -model["f_nu"].sum())
        with pytest.raises(ValueError, match="depends on"):
            pm.sample(**SHORT)


def test_inputs_cannot_be_random():
    with pm.Model(), pytest.raises(bkm.DataError, match="expression"):
        bkm.kernel_term("f", X * pm.HalfNormal("w"))


def test_dims_label_the_term_and_a_distribution_is_the_prior_of_its_sd():
    with pm.Model(coords={"person": range(60), "site": range(3)}) as model:
        bkm.kernel_term("f", X, dims="person", scale=pm.HalfNormal.dist(2))
        for dims, message in ("site", "has length 3"), ("other", "must be one of"):
            with pytest.raises(ValueError, match=message):
                bkm.kernel_term("g", X, dims=dims)
        with pytest.raises(ValueError, match="must be a scalar"):
            bkm.kernel_term("g", X, scale=pm.HalfNormal("s", dims="site"))
    assert model.named_vars_to_dims["f"] == ("person",)
    assert "f_amplitude ~ HalfNormal(0, 2)" in model.str_repr()


def test_a_random_scale_has_the_posterior_of_importance_sampling():
    rows, outcomes = X[:10, :2], 3 * (truth + noise)[:10]
    with pm.Model() as model:
        scale = pm.LogNormal("s", -1, 1)
        f = bkm.kernel_term("f", rows, kernel=bkm.RBF(), scales=bkm.Fixed(0.5), scale=scale)
        pm.Normal("y", f, 1.0, observed=outcomes)
    chain = get_draws(bkm.sample(model.copy(), 500, tune=80, chains=1, cores=1, **SEEDED))

    z, centring = (rows - rows.mean(axis=0)) / rows.std(axis=0), np.eye(10) - 0.1
    matrix = centring @ np.exp(-0.5 * ((z[:, None] - z) ** 2).sum(axis=2)) @ centring
    spectrum, vectors = np.linalg.eigh(10 * matrix / matrix.trace())
    generator = np.random.default_rng(1)
    log_scales = generator.normal(-1, 1, 100_000)
    log_amplitudes = log_scales + generator.logistic(0, 0.5, len(log_scales))
    sds = np.sqrt(np.exp(2 * log_amplitudes)[:, None] * spectrum.clip(0) + 1)
    log_weights = stats.norm.logpdf(vectors.T @ outcomes, 0, sds).sum(axis=1)
    assert_agreement(
        {
            name: compute_z_score(
                estimate_chain_mean(np.log(chain[name])), estimate_weighted_mean(logs, log_weights)
            )
            for name, logs in {"s": log_scales, "f_amplitude": log_amplitudes}.items()
        }
    )
