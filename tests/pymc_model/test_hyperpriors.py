"""Models in which PyMC distributions replace the default priors."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import bkm
from benchmarks.reference import ReferenceModel
from bkm.mcmc.hyperparameters import HyperparameterIndex
from tests.conftest import get_collapsed_model
from tests.reference.cases import NORMAL, ONE_CHAIN, UNITS, make_skewed_data, make_small_data
from tests.reference.monte_carlo import (
    assert_agreement,
    compute_z_score,
    draw_weighted_prior,
    estimate_chain_mean,
    estimate_weighted_mean,
    get_draws,
)

X, y = make_small_data(NORMAL, 12)
PLAIN = {"kernel": bkm.RBF(), "family": "normal"}


def test_tight_priors_move_the_posterior_as_importance_sampling_says(tmp_path):
    # The proposal is the default prior, whose draws the reference implementation makes.
    reference = ReferenceModel(X, NORMAL, scales=bkm.SpikeSlab(slab_scale=0.3))
    draws, default_weights = draw_weighted_prior(reference, y, 60_000)
    amplitude, sigma, size = draws["amplitude"], draws["sigma"], (draws["nu"] > 0).sum(axis=1)
    log_weights = (
        default_weights
        + stats.gamma.logpdf(amplitude, 40, scale=1 / 25)
        - stats.fisk.logpdf(amplitude, 2)
        + stats.uniform.logpdf(sigma, 0.7, 0.3)
        - stats.halfnorm.logpdf(sigma)
        + special.betaln(2 + size, 9 + 2 - size)
        - special.betaln(1 + size, 2 / 3 + 2 - size)
    )
    model = bkm.regression(
        X,
        y,
        kernel=bkm.RBF(),
        prior=bkm.GaussianProcess(amplitude=pm.Gamma.dist(40, 25)),
        scales=bkm.SpikeSlab(slab_scale=0.3, inclusion_prior=pm.Beta.dist(2, 9)),
        family=bkm.Normal(centre=0.2, noise_sd=pm.Uniform.dist(0.7, 1.0), **UNITS),
    )
    fit = bkm.sample(model, 700, tune=150, random_seed=1, **ONE_CHAIN)
    chain = get_draws(fit)
    pairs = {
        "amplitude": (chain["amplitude"], amplitude),
        "sigma": (chain["sigma"], sigma),
        "size": (chain["included"].sum(axis=1), size),
    }
    scores = {}
    for name, (sampled, proposed) in pairs.items():
        estimate = estimate_chain_mean(sampled)
        scores[name] = compute_z_score(estimate, estimate_weighted_mean(proposed, log_weights))
        unmoved = estimate_weighted_mean(proposed, default_weights)
        assert abs(compute_z_score(estimate, unmoved)) > 10
    expected_rate = estimate_weighted_mean((2 + size) / 13, log_weights)
    scores["rate"] = compute_z_score(estimate_chain_mean(chain["inclusion_rate"]), expected_rate)
    assert_agreement(scores)

    fit.to_netcdf(tmp_path / "fit.nc")
    assert bkm.predict(bkm.load(tmp_path / "fit.nc"), X).equals(bkm.predict(fit, X))
    with pytest.raises(bkm.FitError, match="other data or another model"):
        bkm.sample(bkm.regression(X, y, **PLAIN), 1, resume=tmp_path / "fit.nc", **ONE_CHAIN)
    with pytest.raises(bkm.FitError, match="psense_summary"):
        bkm.prior_sensitivity(fit)


def test_logp_has_the_sampled_prior_of_every_replaced_hyperparameter():
    names = ["warp_odds", "main_effect_odds", "main_effect_bandwidth", "background_nu"]
    priors = {name: pm.LogNormal.dist(0.1 * k, 0.5) for k, name in enumerate(names)}
    model = bkm.regression(
        *make_skewed_data(NORMAL, 12),
        clusters=np.arange(12) % 3,
        prior=bkm.GaussianProcess(amplitude=pm.HalfNormal.dist(50), hyperpriors=priors),
        scales=bkm.SpikeSlab(background=True),
        family=bkm.Normal(noise_sd=pm.Exponential.dist(3), cluster_sd=pm.HalfCauchy.dist(2)),
    )
    assert "amplitude ~ HalfNormal(0, 50)" in model.str_repr()
    index = HyperparameterIndex(get_collapsed_model(model).parameters.values())
    assert {*index.scalars} == {*names, "amplitude", "sigma", "cluster_sd"}
    logp = model.compile_logp([model[name] for name in index.scalars], mode="FAST_COMPILE")
    rng, point, differences = np.random.default_rng(0), model.initial_point(), []
    for k in range(6):
        point |= {name: np.array(rng.lognormal()) for name in index.scalars}
        point["background_nu"] = point["background_nu"] * (k % 2)
        vector = index.pack_subset(point)
        sampled = index.compute_log_prior(index.pack(point)) - np.log(vector[vector > 0]).sum()
        differences.append(logp(point) - sampled)
    assert np.ptp(differences) < 1e-6


def test_the_slabs_rate_is_integrated_out_under_its_prior():
    scales = bkm.PerVariable(slab_shape=2.0, hyperpriors={"slab_rate": pm.LogNormal.dist(1, 0.7)})
    model = bkm.regression(X, y, scales=scales, **PLAIN)
    assert "slab_rate ~ LogNormal(1, 0.7)" in model.str_repr()
    collapsed, rng = get_collapsed_model(model), np.random.default_rng(0)
    slab, points = collapsed.parameters["nu"].distribution, rng.lognormal(-1, 1, (4, 2))

    def integrate_rate(nu, power=0):
        def compute_density(s):
            given_rate = np.prod(nu * stats.gamma.pdf(nu, 2, scale=1 / (2 * s)))
            return s**power * stats.lognorm.pdf(s, 0.7, scale=np.e) * given_rate

        return integrate.fixed_quad(np.vectorize(compute_density), 0, 40, n=150)[0]

    expected = np.log([integrate_rate(nu) for nu in points])
    assert np.ptp(slab.compute_marginal_log_density(points) - expected) < 1e-5
    nu, steps = points[0], np.exp(1e-5 * np.eye(2))
    after, before = (slab.compute_marginal_log_density(nu * x) for x in (steps, 1 / steps))
    np.testing.assert_allclose(slab.compute_marginal_gradient(nu), (after - before) / 2e-5, 1e-5)
    values = {"nu": nu, "slab_rate": 1.0}
    rates = [collapsed.kernel_term.draw_collapsed(rng, values)["slab_rate"] for _ in range(1000)]
    mean = integrate_rate(nu, 1) / integrate_rate(nu)
    assert_agreement({"slab_rate": compute_z_score(estimate_chain_mean(rates), (mean, 0))})


NARROW = pm.Uniform.dist(2.0, 2.1)
MIXTURE_PRIORS = {"tail_spread": pm.Uniform.dist(0.2, 0.21), "noise_skew": NARROW}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("alpha", {"prior": bkm.DirichletProcess(NARROW, truncation=5)}),
        ("sharpness_spread", {"prior": bkm.Levy(3, max_kernels=8, width_spread=NARROW)}),
        ("diffusion_time", {"prior": bkm.Diffusion(time=NARROW)}),
        ("total_nu", {"scales": bkm.Shared(NARROW)}),
        ("dispersion", {"family": bkm.NegativeBinomial(NARROW)}),
        ("noise_skew", {"family": bkm.NormalMixture(hyperpriors=MIXTURE_PRIORS)}),
        (
            "amplitude_linear",
            {"kernel": bkm.RBF() + bkm.Linear(), "prior": bkm.GaussianProcess(amplitude=NARROW)},
        ),
    ],
)
def test_chains_move_within_a_bounded_prior(name, options):
    outcomes = np.round(np.exp(y)) if name == "dispersion" else y
    model = bkm.regression(X, outcomes, **PLAIN | options)
    draws = get_draws(bkm.sample(model, 12, tune=12, random_seed=1, **ONE_CHAIN))[name]
    assert 2.0 <= draws.min() < draws.max() <= 2.1


@pytest.mark.parametrize(
    ("build_options", "message"),
    [
        (lambda: {"prior": bkm.GaussianProcess(amplitude=pm.Normal.dist(1, 1))}, "below 0"),
        (lambda: {"prior": bkm.GPrior(hyperpriors={"alpha": NARROW})}, r"\['alpha'\]"),
        (lambda: {"prior": bkm.GPrior(hyperpriors={"sigma": NARROW})}, "to the family"),
        (lambda: {"prior": bkm.GPrior(hyperpriors={"nu": NARROW})}, "scalar parameters"),
        (lambda: {"prior": bkm.GPrior(df=NARROW)}, "df must be a positive number"),
        (lambda: {"prior": bkm.DirichletProcess(NARROW, NARROW)}, "given twice"),
        (lambda: {"prior": bkm.DirichletProcess(pm.HalfCauchy.dist(5))}, "set truncation"),
        (lambda: {"scales": bkm.SpikeSlab(inclusion_prior=NARROW)}, r"outside \[0, 1\]"),
    ],
)
def test_priors_that_cannot_apply_are_refused(build_options, message):
    with pytest.raises(ValueError, match=message):
        bkm.regression(X, y, **build_options())
