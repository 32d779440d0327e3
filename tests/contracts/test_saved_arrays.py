"""A saved fit uses its stored knots and pivot priorities, whatever would be generated now."""

import numpy as np
import pandas as pd
import pytest

import bkm
from bkm.posterior.draws import open_fit
from tests.conftest import SINGLE_CHAIN, get_collapsed_model


@pytest.mark.parametrize(
    ("max_rank", "array_name", "generator_name", "replacement"),
    [
        (6, "knots", "select_inducing_indices", lambda x, count: np.arange(count)),
        (100, "pivot_priorities", "draw_pivot_priorities", lambda rng, n: np.linspace(1, 2, n)),
    ],
)
def test_a_capped_fit_uses_its_stored_array(
    max_rank, array_name, generator_name, replacement, monkeypatch, tmp_path
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=300)
    options = {"prior": bkm.GaussianProcess(max_rank=max_rank), "scales": bkm.Fixed(0.3)}
    # This stands for another release of NumPy or scikit-learn, at the time of the fit.
    with monkeypatch.context() as patch:
        patch.setattr(f"bkm.terms.kernel.{generator_name}", replacement)
        model = bkm.regression(X, y, **options)
        fit = bkm.sample(model, 4, tune=4, **SINGLE_CHAIN)
        expected = bkm.predict(fit, X[:5])
    assert fit.sample_stats["rank_capped"].values.all() == (array_name == "knots")
    fit.to_netcdf(tmp_path / "fit.nc")
    reloaded = bkm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bkm.predict(reloaded, X[:5]), expected, check_exact=True)

    (draws,) = open_fit(reloaded)
    original, regenerated = map(get_collapsed_model, (model, bkm.regression(X, y, **options)))
    np.testing.assert_equal(draws.model.saved_arrays, original.saved_arrays)
    original_density, reloaded_density, regenerated_density = (
        x.evaluate(draws.get_values(0, 0)).factorization.log_marginal_likelihood
        for x in (original, draws.model, regenerated)
    )
    assert original_density == reloaded_density != pytest.approx(regenerated_density, abs=1e-9)
