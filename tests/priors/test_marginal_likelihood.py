"""Every prior's marginal likelihood and gradient, against the reference model and differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bkm
from benchmarks.reference import ReferenceModel, select_draws
from benchmarks.reference.algebra import compute_normal_log_density
from tests.reference.cases import (
    KERNELS,
    LEVY,
    MIXTURE,
    NORMAL,
    STICKS,
    build_collapsed_model,
    build_default_reference,
    build_skewed_noise,
    make_linear_terms,
    make_small_data,
    make_unlabelled_rows,
)
from tests.reference.engine import assert_gradient_matches, compute_log_marginal_likelihood

ROW_COUNT = 15
LINEAR_TERMS = make_linear_terms(ROW_COUNT)
DIFFERENTIABLE_PRIORS = {
    "dense": bkm.GaussianProcess(),
    "low_rank": bkm.GaussianProcess(max_rank=ROW_COUNT),
    "dirichlet": bkm.DirichletProcess(**STICKS),
    "data_atoms": bkm.DirichletProcess(data_atoms=True, **STICKS),
    "levy": LEVY,
}
PRIORS = DIFFERENTIABLE_PRIORS | {
    "g_prior": bkm.GPrior(),
    "unbanded": bkm.GPrior(banded=False),
    "literal": bkm.GPrior(taper=0, rank=2),
    "measure": bkm.GaussianMeasure(),
}


def assert_matches_reference(reference, y):
    model = build_collapsed_model(reference, y)
    draws = reference.draw_hyperparameters(np.random.default_rng(0), 12)
    # At huge scales eigenvalues tie, and GPrior's directions are no longer unique.
    draws |= {"sigma": draws["sigma"] + 0.2, "nu": np.minimum(draws["nu"], 2)}
    marginal = reference.compute_marginal_covariance(draws)
    expected = compute_normal_log_density(y - reference.compute_marginal_mean(draws), marginal)
    actual = [compute_log_marginal_likelihood(model, select_draws(draws, i)) for i in range(12)]
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("prior", PRIORS)
def test_marginal_likelihood_matches_the_documented_model(prior, kernel):
    X, y = make_small_data(NORMAL, ROW_COUNT, 3)
    scales = bkm.SpikeSlab(always=["x1", "x2"], background=True, slab_scale=0.3)
    reference = ReferenceModel(X, NORMAL, PRIORS[prior], scales, kernel, **LINEAR_TERMS)
    assert_matches_reference(reference, y)


def test_diffusion_and_student_t_match_the_documented_model():
    X, y = make_small_data(NORMAL, ROW_COUNT)
    prior, family = bkm.Diffusion(4, 3, time=5), bkm.StudentT(centre=0.0, scale=2.0)
    assert_matches_reference(ReferenceModel(X, family, prior, bkm.Fixed()), y)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("prior", DIFFERENTIABLE_PRIORS)
def test_gradient_matches_finite_differences(prior, kernel):
    (X, y), scales = make_small_data(NORMAL, ROW_COUNT, 3), bkm.SpikeSlab(background=True)
    reference = ReferenceModel(X, NORMAL, PRIORS[prior], scales, kernel, **LINEAR_TERMS)
    rng, model = np.random.default_rng(3), build_collapsed_model(reference, y)
    values = select_draws(reference.draw_hyperparameters(rng, 1), 0)
    values |= {"nu": np.array([0.4, 0, 0.15]), "background_nu": 0.1, "sigma": 0.5, "atom_count": 3}
    indices = {"nu": ..., "amplitude": ..., "sigma": ...} | model.get_coordinates(values)
    assert_gradient_matches(rng, model, values, indices)


@pytest.mark.parametrize("prior", PRIORS)
def test_the_default_components_match_the_documented_model_under_every_prior(prior):
    scales = bkm.SpikeSlab(always=["x1", "x2"], background=True, slab_scale=0.3)
    options = {"prior": PRIORS[prior], "scales": scales, "clusters": LINEAR_TERMS["clusters"]}
    assert_matches_reference(*build_default_reference(MIXTURE, ROW_COUNT, 3, **options))


@pytest.mark.parametrize("background", [False, True])
def test_the_graph_term_and_an_indicator_match_the_documented_model(background):
    family = bkm.NormalMixture(centre=0.0, scale=2.0, heavy_tails=True, uneven=True)
    scales = bkm.SpikeSlab(background=background)
    reference, y = build_default_reference(family, ROW_COUNT, 3, scales=scales)
    X, unlabelled = reference.X.copy(), make_unlabelled_rows(3)
    X[:, 2] = X[:, 2] > 0
    assert_matches_reference(replace(reference, X=X), y)
    assert_matches_reference(replace(reference, unlabelled=unlabelled), y)


def test_the_cached_gram_matrix_of_wide_data_follows_the_warp():
    scales = bkm.SpikeSlab(always=["x1"], inclusion_prior=(1, 20), background=True)
    reference, y = build_default_reference(NORMAL, ROW_COUNT, 60, scales=scales)
    X = reference.X.copy()
    X[:, 1::2] = np.exp(3 * X[:, 1::2])
    reference = replace(reference, X=X)
    assert_matches_reference(reference, y)
    rng, model = np.random.default_rng(0), build_collapsed_model(reference, y)
    values = select_draws(reference.draw_hyperparameters(rng, 1), 0) | {"background_nu": 0.5}
    assert model.kernel_term.scale_inputs(values).uses_cached_gram
    assert_gradient_matches(rng, model, values | {"sigma": 0.5}, {"nu": ..., "amplitude": ...})


@pytest.mark.parametrize("prior", DIFFERENTIABLE_PRIORS)
def test_gradient_under_the_default_components_matches_finite_differences(prior):
    options = {"prior": PRIORS[prior], "scales": bkm.SpikeSlab(background=True)}
    reference, y = build_default_reference(MIXTURE, ROW_COUNT, 3, **options)
    rng, model = np.random.default_rng(3), build_collapsed_model(reference, y)
    values = select_draws(reference.draw_hyperparameters(rng, 1), 0) | build_skewed_noise(ROW_COUNT)
    values |= {"nu": np.array([0.4, 0, 0.15]), "background_nu": 0.1, "atom_count": 3}
    values |= {"curve_nu": np.array([0.2, 0.1])}
    indices = {"nu": ..., "amplitude": ..., "sigma": ...} | model.get_coordinates(values)
    assert_gradient_matches(rng, model, values, indices)
