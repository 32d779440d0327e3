"""Whole fits against importance sampling from the reference model."""

from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytest

import bkm
from benchmarks.reference import ReferenceModel
from benchmarks.reference.algebra import (
    compute_kernel_matrix,
    compute_normal_log_density,
    standardize_columns,
)
from tests.reference.cases import (
    LEVY,
    MIXTURE,
    NEGATIVE_BINOMIAL,
    NORMAL,
    ONE_CHAIN,
    OVERDISPERSED,
    POISSON,
    PROBIT,
    STICKS,
    UNITS,
    build_default_reference,
    make_small_data,
    make_unlabelled_rows,
)
from tests.reference.monte_carlo import (
    assert_agreement,
    compute_z_score,
    draw_weighted_prior,
    estimate_chain_mean,
    estimate_weighted_mean,
    get_draws,
)

PLAIN = bkm.SpikeSlab(slab_scale=0.3)
GROUPED = bkm.SpikeSlab(groups=list("aba"), always=["x2"], slab_scale=0.3, slab_shape=2.0)
STUDENT = bkm.StudentT(centre=0.0, **UNITS)
POSITIVE_NAMES = ["amplitude", "sigma", "dispersion", "background_nu", "alpha", "atom_count"]
POSITIVE_NAMES += ["warp_odds", "main_effect_odds", "main_effect_bandwidth"]
POSITIVE_NAMES += ["overdispersion", "tail_spread", "amplitude_graph"]
SWITCHED_NAMES = ["overdispersion", "tail_spread", "amplitude_graph", "curve_nu", "noise_feature"]
CASES = {
    "process-normal": (bkm.GaussianProcess(), NORMAL, PLAIN, 12),
    "process-probit": (bkm.GaussianProcess(), PROBIT, PLAIN, 9),
    "separable": (bkm.GaussianProcess(amplitude=20.0), PROBIT, PLAIN, 6),
    "g_prior-normal": (bkm.GPrior(), NORMAL, PLAIN, 10),
    "g_prior-probit": (bkm.GPrior(), PROBIT, PLAIN, 8),
    "groups": (bkm.GaussianProcess(), NORMAL, GROUPED, 12),
    "background": (bkm.GaussianProcess(), NORMAL, replace(PLAIN, background=True), 12),
    "student_t": (bkm.GaussianProcess(), STUDENT, PLAIN, 10),
    "negative_binomial": (bkm.GaussianProcess(), NEGATIVE_BINOMIAL, PLAIN, 6),
    "overdispersed": (bkm.GaussianProcess(), OVERDISPERSED, PLAIN, 6),
    "dirichlet-probit": (bkm.DirichletProcess(**STICKS), PROBIT, PLAIN, 8),
    "data_atoms-normal": (bkm.DirichletProcess(data_atoms=True, **STICKS), NORMAL, PLAIN, 8),
    "levy-normal": (LEVY, NORMAL, PLAIN, 10),
}


def compute_summaries(draws):
    """Inclusion indicators, and bounded functions of the parameters, whose tails are heavy."""
    nu = draws["nu"]
    summaries = {
        f"x{k + 1} included": (nu[:, k] > 0) * 1.0 for k in range(nu.shape[1]) if not nu[:, k].all()
    }
    summaries |= {f"nu{k + 1}": nu[:, k] / (0.3 + nu[:, k]) for k in range(nu.shape[1])}
    for name in POSITIVE_NAMES:
        if name in draws:
            summaries[name] = draws[name] / (1 + draws[name])
    for name in SWITCHED_NAMES:
        if name in draws:
            summaries[f"{name} active"] = (draws[name] > 0).reshape(len(nu), -1).mean(axis=1)
    if "noise_skew" in draws:
        summaries["noise_skew"] = np.tanh(draws["noise_skew"])
    if "intercept" in draws:
        summaries["intercept"] = draws["intercept"].ravel()
    return summaries


def compute_z_scores(draws, prior, log_weights):
    sampled = compute_summaries(draws)
    print("inclusion", (draws["nu"] > 0).mean(axis=0))
    return {
        name: compute_z_score(
            estimate_chain_mean(sampled[name]), estimate_weighted_mean(values, log_weights)
        )
        for name, values in compute_summaries(prior).items()
    }


@pytest.mark.parametrize("case", CASES)
def test_posterior_means_and_inclusion_probabilities(case):
    prior, family, scales, n = CASES[case]
    X, y = make_small_data(family, n, 3 if scales is GROUPED else 2, 0.9 * (scales is GROUPED))
    reference = ReferenceModel(X, family, prior, scales)
    # Visits to a rough f with little noise are rare and long, so their error needs more draws.
    draw_counts = {"student_t": 2500, "process-normal": 6000, "overdispersed": 500}
    draw_counts["levy-normal"] = 600
    draw_count = draw_counts.get(case, 300 if prior.has_atoms else 1000)
    # The background alone can mimic noise: a second mode, which 80 warm-up draws may not reach.
    draw_count, tune = (3000, 300) if scales.background else (draw_count, 80)
    fit = bkm.sample(
        reference.build_pymc_model(y), draw_count, tune=tune, random_seed=1, **ONE_CHAIN
    )
    assert_agreement(compute_z_scores(get_draws(fit), *draw_weighted_prior(reference, y, 40_000)))


def compute_intercept_means(reference, y, draws):
    """E[intercept | y, each draw], for a continuous outcome."""
    residuals = (y - reference.compute_marginal_mean(draws))[..., None]
    alpha = np.linalg.solve(reference.compute_marginal_covariance(draws), residuals)[..., 0]
    covariates = reference.columns[:, reference.p :]
    origin = np.r_[1, -covariates.mean(axis=0) / covariates.std(axis=0)]
    return (
        reference.family.centre
        + reference.coefficient_sd**2 * alpha @ reference.design_matrix @ origin
    )


@pytest.mark.parametrize("case", ["default", "graph"])
def test_posterior_of_the_default_model(case):
    if case == "default":
        reference, y = build_default_reference(MIXTURE, 12)
        y[3] += 2  # so that the noise's shape moves from its prior
    else:
        X, y = make_small_data(NORMAL, 10)
        reference = ReferenceModel(X, NORMAL, scales=PLAIN, unlabelled=make_unlabelled_rows(2))
    fit = bkm.sample(reference.build_pymc_model(y), 500, tune=80, random_seed=1, **ONE_CHAIN)
    prior, log_weights = draw_weighted_prior(reference, y, 20_000)
    prior["intercept"] = compute_intercept_means(reference, y, prior)
    assert_agreement(compute_z_scores(get_draws(fit), prior, log_weights))


def test_a_user_defined_likelihood_gives_the_posterior_of_regression():
    X, y = make_small_data(NORMAL, 12)
    with pm.Model() as pymc_model:
        intercept = pm.Normal("intercept", NORMAL.centre, 0.7)
        mean = intercept + bkm.kernel_term("f", X, kernel=bkm.RBF(), scales=PLAIN)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)
    term = get_draws(bkm.sample(pymc_model, 1500, tune=300, random_seed=1, **ONE_CHAIN))
    term = {name.removeprefix("f_"): x for name, x in term.items()}
    reference = ReferenceModel(X, NORMAL, scales=PLAIN)
    built = compute_summaries(
        get_draws(
            bkm.sample(reference.build_pymc_model(y), 1000, tune=80, random_seed=1, **ONE_CHAIN)
        )
    )
    assert_agreement(
        {
            n: compute_z_score(estimate_chain_mean(x), estimate_chain_mean(built[n]))
            for n, x in compute_summaries(term).items()
        }
    )
    assert_agreement(compute_z_scores(term, *draw_weighted_prior(reference, y, 40_000)))


def compute_exact_loo(reference, y, count):
    """Exact log p(y_i | the other outcomes): each row's refit reweights the same prior draws."""
    draws, log_likelihood = draw_weighted_prior(reference, y, count)
    if reference.family.kind == "real":
        marginal, z = reference.compute_marginal_covariance(draws), y - reference.family.centre
        other_rows = [np.delete(np.arange(len(y)), i) for i in range(len(y))]
        log_weights = [
            compute_normal_log_density(z[rows], marginal[:, rows[:, None], rows])
            for rows in other_rows
        ]
    else:
        terms = np.maximum(reference.build_outcome_distribution(draws).logpmf(y), -500)
        log_likelihood = terms.sum(axis=1)
        log_weights = log_likelihood - terms.T
    means, errors = np.transpose(
        [estimate_weighted_mean(np.exp(log_likelihood - x), x) for x in log_weights]
    )
    return np.log(means), errors / means


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize(
    ("family", "n", "count", "tolerance"),
    # With only 10 normal rows, importance sampling misses one row's refit by 0.07 even from exact
    # independent draws: that refit gives 5% to a noiseless fit that the full posterior rules out.
    # A count's LOO term approximates the other rows by a Gaussian, so it is not exact.
    [(NORMAL, 18, 40_000, 0), (PROBIT, 9, 100_000, 0), (POISSON, 7, 200_000, 0.05)],
    ids=["normal", "probit", "poisson"],
)
def test_loo_matches_refits(family, n, count, tolerance):
    X, y = make_small_data(family, n)
    reference = ReferenceModel(X, family, scales=PLAIN)
    fit = bkm.sample(reference.build_pymc_model(y), 1000, tune=200, random_seed=1, **ONE_CHAIN)
    actual = az.loo(fit, pointwise=True).elpd_i.values
    expected, errors = compute_exact_loo(reference, y, count)
    means, chain_errors = np.transpose(
        [estimate_chain_mean(np.exp(-x)) for x in fit["log_likelihood"]["y"][0].T]
    )
    print("elpd", actual.sum(), expected.sum(), "largest error", np.abs(actual - expected).max())
    excess = np.maximum(np.abs(actual - expected) - tolerance, 0)
    assert_agreement(dict(enumerate(excess / np.hypot(errors, chain_errors / means))))


def test_the_representer_theorem():
    """As α → 0 the mass off the data vanishes, and f is an expansion on the rows alone."""
    X, y = make_small_data(NORMAL, 12)
    grid = np.random.default_rng(0).normal(0, 1.5, (80, 2))
    x, new = standardize_columns(X), standardize_columns(grid, X)
    span = np.column_stack([np.ones(80), compute_kernel_matrix(bkm.RBF(), new, x, 1.0)])
    masses, residuals = [], []
    for alpha in 10, 0.3, 1e-4:
        prior = bkm.DirichletProcess(alpha, truncation=6, data_atoms=True)
        model = bkm.regression(
            X, y, prior=prior, scales=bkm.Fixed(1.0), kernel=bkm.RBF(), family=bkm.Normal()
        )
        fit = bkm.sample(model, 30, tune=20, random_seed=1, **ONE_CHAIN)
        f = bkm.predict_draws(fit, grid)["f"].values[0].T
        masses.append(float(fit["sample_stats"]["off_data_mass"].mean()))
        residuals.append(np.sqrt(np.linalg.lstsq(span, f)[1].sum() / (f**2).sum()))
    print("mass", masses, "residual", residuals)
    assert masses[0] > 0.2 > masses[1] > 1e-3 > masses[2]
    assert residuals[0] > 0.05 > 1e-6 > residuals[2]
