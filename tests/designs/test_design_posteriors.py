"""Each design's sampler against importance sampling from an independent implementation."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import bkm
from benchmarks.calibration.replication import (
    build_reference_model,
    compute_quantities,
    simulate_data,
)
from tests.conftest import SINGLE_CHAIN
from tests.reference.monte_carlo import (
    assert_agreement,
    compute_z_score,
    draw_weighted_prior,
    estimate_chain_mean,
    estimate_weighted_mean,
    get_draws,
)

PRIOR_DRAW_COUNT, DRAW_COUNT = 20_000, 400
WEIGHTS = np.tile([0.2, 0.4, 1.2], 4)


def compute_statistics(draws):
    """Bounded functions of the parameters, whose Monte Carlo errors are near normal."""
    quantities = compute_quantities(draws)
    quantities.pop("f", None)
    inclusion = {f"x{k + 1}": x > 0 for k, x in enumerate(draws["nu"].T)}
    return {name: np.arctan(x) for name, x in quantities.items()} | inclusion


def compare_posteriors(statistics, log_weights, model, draw_count=None):
    draw_count = draw_count or DRAW_COUNT
    actual = compute_statistics(get_draws(bkm.sample(model, draw_count, tune=80, **SINGLE_CHAIN)))
    z_scores = {}
    for name, x in statistics.items():
        expected, (mean, error) = (
            estimate_weighted_mean(x, log_weights),
            estimate_chain_mean(actual[name]),
        )
        if x.dtype == bool:  # a chain with few visits to a rare state underestimates its own error
            effective_count = (
                min(actual[name].var() / error**2, draw_count) if error else draw_count
            )
            error = max(error, np.sqrt(expected[0] * (1 - expected[0]) / effective_count))
        z_scores[name] = compute_z_score((mean, error), expected)
    assert_agreement(z_scores)


@pytest.mark.parametrize(
    ("prior", "family"),
    [
        ("gaussian_process", "ordered_probit"),
        ("gaussian_process", "survival"),
        ("group_any", "normal"),
        ("group_all", "normal"),
        ("crossed_clusters", "normal"),
    ],
)
def test_the_posterior_agrees_with_importance_sampling(prior, family):
    reference, rng = build_reference_model(prior, family), np.random.default_rng(0)
    y = simulate_data(rng, reference)[1]
    if family == "normal":
        y = y / y.std() + 0.7 * rng.normal(size=len(y))  # so that no variable is certain
        draws, log_weights = draw_weighted_prior(reference, y, PRIOR_DRAW_COUNT)
        draws.pop("cluster_sd", None)
    else:
        draws = reference.draw_joint(rng, PRIOR_DRAW_COUNT)
        log_weights = reference.compute_log_likelihood(draws, y).sum(axis=1)
    # With many variables in, σ has a lower tail that a short chain can miss.
    draw_count = DRAW_COUNT * (4 if prior == "group_any" else 1)
    model = reference.build_pymc_model(y)
    compare_posteriors(compute_statistics(draws), log_weights, model, draw_count)


@pytest.mark.parametrize(("prior", "family"), [("censored", "normal"), ("missing", "probit")])
def test_imputation_agrees_with_importance_sampling(prior, family):
    reference, rng = build_reference_model(prior, family), np.random.default_rng(0)
    truth = reference.weighted_tables[0][reference.weighted_tables[1].argmax()]
    y = np.log(truth[:, 1] / np.median(truth[:, 1])) + 0.8 * rng.normal(size=len(truth))
    y = y if family == "normal" else 1 * (y > 0)
    # The draws of a batch share their cells, so each batch counts as one weighted draw.
    batches, log_weights = [], []
    for _ in range(500):
        completed, cells = reference.draw_completion(rng)
        draws, own = draw_weighted_prior(completed, y, 40, rng)
        draws["imputed"] = np.tile(cells, (40, 1))
        batches.append({n: softmax(own) @ x for n, x in compute_statistics(draws).items()})
        log_weights.append(logsumexp(own))
    compare_posteriors(pd.DataFrame(batches), log_weights, reference.build_pymc_model(y))


@pytest.mark.parametrize("family", ["normal", "ordered_probit"])
def test_survey_weights_are_exponents_of_the_likelihood(family):
    reference, rng = build_reference_model("gaussian_process", family), np.random.default_rng(1)
    y = simulate_data(rng, reference)[1]
    draws = reference.draw_joint(rng, PRIOR_DRAW_COUNT)
    X, options = reference.build_arguments()
    design = bkm.SurveyDesign(50 * WEIGHTS, design_effect=1 / WEIGHTS.mean())
    build = bkm.regression if family == "normal" else bkm.classification
    log_weights = reference.compute_log_likelihood(draws, y) @ WEIGHTS
    compare_posteriors(
        compute_statistics(draws), log_weights, build(X, y, design=design, **options)
    )


def test_the_nested_prior_has_the_same_density_in_pymc():
    reference, rng = build_reference_model("group_any", "normal"), np.random.default_rng(0)
    model = reference.build_pymc_model(rng.normal(size=12))
    compute_logp = model.compile_logp(model["nu"], mode="FAST_COMPILE")
    point = {"nu": np.array([0.5, 0.0, 0.25, 0.0]), "inclusion_rate": 0.2, "slab_rate": 2.0}
    # One of two groups; two members of three, in one of three ways; two exponential densities.
    expected = np.log(0.2 * 0.8 / (3 * 3) * 2**2) - 2 * 0.75
    assert compute_logp(model.initial_point() | point) == pytest.approx(expected)
