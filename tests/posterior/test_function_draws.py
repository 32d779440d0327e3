"""`add_function_draws`, against the kernel's formula and against `bkm.predict`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bkm
from bkm.posterior.function_draws import add_function_draws
from tests.reference.cases import LEVY, NORMAL, ONE_CHAIN, STICKS, make_small_data
from tests.reference.engine import ACCURATE_SOLVER
from tests.reference.monte_carlo import MAX_Z_SCORE, get_draws

X, y = make_small_data(NORMAL, 10)
PLAIN = {"kernel": bkm.RBF(), "scales": bkm.Fixed(0.4), "solver": ACCURATE_SOLVER}


@pytest.mark.parametrize(
    "prior",
    [bkm.GPrior(), bkm.GaussianMeasure(), bkm.DirichletProcess(**STICKS), LEVY],
    ids=lambda prior: type(prior).__name__,
)
def test_f_is_the_sum_of_kernels_weighted_by_w(prior):
    model = bkm.regression(X, y, prior=prior, family=NORMAL, **PLAIN)
    draws = get_draws(add_function_draws(bkm.sample(model, 3, tune=2, random_seed=1, **ONE_CHAIN)))
    z = (X - X.mean(axis=0)) / X.std(axis=0)
    for i in range(3):
        centres = draws["atom_location"][i] if prior.has_atoms else z
        nu = 0.4
        if prior is LEVY:
            nu = nu * np.exp(draws["sharpness_spread"][i] * draws["atom_sharpness"][i])
        f = np.exp(-nu * ((z[:, None] - centres) ** 2).sum(axis=2)) @ draws["w"][i]
        assert_allclose(draws["f"][i], f - f.mean(), atol=1e-5)


def test_f_has_the_mean_of_predict_and_the_fit_is_unchanged():
    model = bkm.regression(X, np.r_[np.nan, y[1:]], family=NORMAL)
    fit = bkm.sample(model, 100, tune=20, random_seed=1, **ONE_CHAIN)
    posterior = add_function_draws(fit)["posterior"]
    assert "f" not in fit["posterior"] and "w" not in posterior
    assert list(posterior["row"]) == list(range(1, 10))
    eta = (posterior["f"] + posterior["intercept"]).values[0]
    errors = np.abs(eta.mean(axis=0) - bkm.predict(fit)["mean"][1:])
    assert (errors < MAX_Z_SCORE * eta.std(axis=0) / 10).all()


def test_classes_and_pooled_fits_get_their_dimensions():
    model = bkm.classification(X, np.arange(10) % 3, prior=bkm.GPrior(), unlabelled=-X)
    fit = bkm.sample(model, 2, tune=2, random_seed=1, **ONE_CHAIN)
    posterior = add_function_draws(bkm.pool([fit, fit]))["posterior"]
    assert dict(posterior["f"].sizes) == {"chain": 2, "draw": 2, "row": 10, "contrast": 2}
    assert dict(posterior["w"].sizes) == {"chain": 2, "draw": 2, "kernel_row": 20, "contrast": 2}
