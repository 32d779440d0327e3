"""ArviZ's functions on saved fits, with values checked against direct computations.

Left out: those that refit (`reloo`, `loo_kfold`, `lfo_*`, `loo_moment_match`), and those for
simulation-based calibration, censoring or approximate posteriors.
"""

import subprocess
import sys

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import bkm
from bkm.posterior.function_draws import add_function_draws
from tests.conftest import SERIAL
from tests.reference.cases import NORMAL, make_small_data

pytestmark = pytest.mark.filterwarnings("ignore")

X, y = make_small_data(NORMAL, 12)
OF_POSTERIOR = """summary ess rhat mcse hdi eti mean median mode std var mad iqr kde histogram qds
thin diagnose extract""".split()  # noqa: SIM905
OF_PREDICTIONS = """loo loo_expectations loo_metrics loo_pit loo_score loo_influence loo_resample
metrics text_loo_pit text_ppc_pit""".split()  # noqa: SIM905
POSTERIOR_PLOTS = """autocorr convergence_dist dgof dgof_dist dist ess ess_evolution forest mcse
pair parallel prior_posterior rank rank_dist ridge trace trace_dist""".split()  # noqa: SIM905


def build_term_model():
    with pm.Model(coords={"row": range(len(y))}) as model:
        mean = pm.Normal("intercept") + bkm.kernel_term("f", X, dims="row")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y, dims="row")
    return model


MODELS = {
    "regression": lambda: bkm.regression(X, y),
    "probit": lambda: bkm.classification(X, y > 0, prior=bkm.DirichletProcess(truncation=3)),
    "term": build_term_model,
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory, options = (
        tmp_path_factory.mktemp("fits"),
        {"compile_kwargs": {"mode": "FAST_COMPILE"}},
    )
    for kind, build_model in MODELS.items():
        with build_model():
            fit = bkm.sample(draws=50, tune=20, chains=2, **SERIAL, **options)
            pm.stats.compute_log_prior(fit, progressbar=False, **options)
            pm.sample_posterior_predictive(
                fit, extend_inferencedata=True, progressbar=False, random_seed=1, **options
            )
            fit["prior"] = pm.sample_prior_predictive(100, random_seed=1, **options)["prior"]
        add_function_draws(fit).to_netcdf(directory / f"{kind}.nc")
    return {kind: directory / f"{kind}.nc" for kind in MODELS}


@pytest.fixture(scope="module", params=MODELS)
def fit(request, paths):
    return az.from_netcdf(paths[request.param]).load()


def get_name(fit, name):
    return name if name in fit["posterior"] else f"f_{name}"


def test_summaries_and_diagnostics(fit):
    for name in OF_POSTERIOR:
        assert getattr(az, name)(fit) is not None, name
    assert az.ecdf(fit["posterior"].dataset) and az.ci_in_rope(fit, (-1, 1)) is not None
    assert az.bayes_factor(fit, "intercept") is not None
    options = {"var_names": "intercept", "num_samples": 100}
    assert az.wasserstein(fit, fit, **options) == pytest.approx(0)
    az.kl_divergence(fit, fit, **options)
    assert az.rhat_nested(fit, superchain_ids=[0, 1])["intercept"] >= 1

    draws = fit["posterior"]["intercept"].values
    row = az.summary(fit, round_to="none").loc["intercept"].astype(float)
    expected = [draws.mean(), *np.quantile(draws, [0.055, 0.945])]
    assert_allclose(row[["mean", "eti89_lb", "eti89_ub"]], expected)
    halves = draws.reshape(4, 25)
    ratio = halves.mean(axis=1).var(ddof=1) / halves.var(axis=1, ddof=1).mean()
    assert_allclose(az.rhat(fit, method="split")["intercept"], np.sqrt(24 / 25 + ratio))
    if "energy" in fit["sample_stats"]:  # from PyMC's NUTS
        assert az.bfmi(fit) is not None and az.plot_energy(fit, backend="none").viz


def test_explained_variance(fit):
    fit, observed = fit.copy(), fit["observed_data"]["y"].values
    mean = fit["posterior"]["f"] + fit["posterior"]["intercept"]
    is_binary = observed.dtype.kind == "i"
    fit["posterior"]["mu"] = mean = special.ndtr(mean) if is_binary else mean
    explained, residual = mean.var("row").values, (observed - mean).var("row").values
    shares = az.residual_r2(fit, "mu", "y", summary=False)
    assert_allclose(np.mean(shares), np.mean(explained / (explained + residual)), rtol=1e-6)
    assert 0 < az.bayesian_r2(fit, "mu", None if is_binary else "sigma").mean < 1
    fit["constant_data"]["dose"] = xr.DataArray(X[:, 0], {"row": mean["row"]})
    assert az.plot_lm(fit, x="dose", y="y", backend="none").viz
    if is_binary:
        assert az.plot_ppc_pava_residuals(fit, X[:, 0], backend="none").viz


def test_loo(fit):
    for name in OF_PREDICTIONS:
        getattr(az, name)(fit)
    loo, terms = az.loo(fit), fit["log_likelihood"]["y"].values.reshape(100, -1)
    assert len(az.compare({"first": fit, "second": fit})) == 2
    assert np.isfinite([az.loo_r2(fit, "y").mean, az.loo_subsample(fit, 6).elpd]).all()
    assert_allclose(az.loo_i(0, fit).elpd, loo.elpd_i[0])
    # Pareto smoothing changes plain importance sampling little where the weights' tail is light.
    is_light = loo.pareto_k.values < 0.5
    unsmoothed = np.log(100) - special.logsumexp(-terms, axis=0)
    assert is_light.any()
    assert_allclose(loo.elpd_i[is_light], unsmoothed[is_light], atol=0.05)


def test_sensitivity(fit):
    name = get_name(fit, "amplitude")
    median = 1 if get_name(fit, "latent") in fit["posterior"] else y.std()
    expected = stats.fisk.logpdf(fit["posterior"][name], 2, scale=median)
    assert_allclose(fit["log_prior"][name], expected)
    table = az.psense_summary(fit, var_names=[name, "intercept"], prior_var_names=[name])
    assert np.isfinite(table[["prior", "likelihood"]].to_numpy(float)).all()
    assert az.psense(fit, var_names=[name])[name] > 0
    # ArviZ gives the power's dimension the name of the Dirichlet process's concentration.
    renamed = fit.map_over_datasets(
        lambda x: x.rename(alpha="concentration") if "alpha" in x else x
    )
    for plot in az.plot_psense_dist, az.plot_psense_quantities:
        assert plot(renamed, var_names=[name], backend="none").viz


def test_plots(fit):
    options = {"var_names": [get_name(fit, "nu"), "intercept"], "backend": "none"}
    for name in POSTERIOR_PLOTS:
        assert getattr(az, f"plot_{name}")(fit, **options).viz, name
    is_binary = fit["observed_data"]["y"].dtype.kind == "i"
    by_kind = ["ppc_pava", "loo_pava", "ppc_rootogram"] if is_binary else ["ppc_dist_pit"]
    for name in (
        "ppc_dist",
        "ppc_interval",
        "ppc_pit",
        "ppc_tstat",
        "loo_pit",
        "loo_interval",
        *by_kind,
    ):
        assert getattr(az, f"plot_{name}")(fit, backend="none").viz, name
    assert az.plot_pair_focus(fit, get_name(fit, "amplitude"), **options).viz
    assert az.plot_bf(fit, "intercept", backend="none").viz
    assert az.plot_khat(az.loo(fit), backend="none").viz
    assert az.plot_compare(az.compare({"first": fit, "second": fit}), backend="none").viz

    plt.switch_backend("agg")
    figure = az.plot_trace(fit, var_names=["intercept"], backend="matplotlib").viz["figure"].item()
    assert_allclose(figure.axes[0].lines[1].get_ydata(), fit["posterior"]["intercept"][1])
    plt.close(figure)


def test_a_saved_fit_needs_no_bkm(paths):
    code = """
import sys, arviz as az
fit = az.from_netcdf(sys.argv[1])
assert "nu[x1]" in az.summary(fit, var_names=["nu"]).index and az.loo(fit).elpd < 0
az.plot_rank(fit, var_names=["nu"], backend="none")
assert "bkm" not in sys.modules and "pymc" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, paths["probit"]], check=True)
