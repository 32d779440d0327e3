"""`pm.sample` and `bkm.sample` run the same Markov chain, under every prior."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bkm
from bkm.pymc_model import KernelStep
from tests.reference.cases import LEVY, NORMAL, ONE_CHAIN, STICKS, make_small_data

X, y = make_small_data(NORMAL, 15)


class FixedSeedStep(KernelStep):
    """The two functions derive different generators from one seed, so this ignores theirs."""

    def setup_chain(self, rng, tune, draws):
        super().setup_chain(np.random.default_rng(1), tune, draws)


@pytest.mark.parametrize(
    "prior",
    [
        bkm.GaussianProcess(amplitude=pm.HalfNormal.dist(2)),
        bkm.GPrior(),
        bkm.GaussianMeasure(),
        bkm.DirichletProcess(**STICKS),
        LEVY,
        bkm.Diffusion(),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_one_generator_gives_the_same_posterior(prior):
    options = {"draws": 6, "tune": 6, "compile_kwargs": {"mode": "FAST_COMPILE"}, **ONE_CHAIN}
    with bkm.regression(X, y, prior=prior) as model:
        plain, own = (
            sample(step=FixedSeedStep(model.free_RVs), **options)
            for sample in (pm.sample, bkm.sample)
        )
    assert np.ptp(own["posterior"]["intercept"].values) > 0
    xr.testing.assert_allclose(plain["posterior"].dataset, own["posterior"].dataset)
    np.testing.assert_allclose(bkm.predict(plain, -X), bkm.predict(own, -X), atol=1e-6)
