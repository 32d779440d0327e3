"""The length of a default run."""

import numpy as np
import pytest

import bkm
from bkm.posterior.convergence import Convergence
from bkm.sampling import job, stopping
from tests.conftest import QUIET

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2))
y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=30)


@pytest.mark.parametrize(
    ("rhat", "early_ess", "late_ess", "mcse", "expected_draws"),
    [
        pytest.param(1.0, 900, 900, 0.0, 4, id="converged with a margin"),
        pytest.param(1.0, 450, 450, 0.0, 40, id="ESS within the margin"),
        pytest.param(1.0, 900, 900, 0.024, 40, id="inclusion error within the margin"),
        pytest.param(1.05, 300, 300, 0.0, 40, id="ESS reachable"),
        pytest.param(1.05, 20, 20, 0.0, 9, id="ESS unreachable"),
        pytest.param(1.05, 20, 300, 0.0, 40, id="one early excursion"),
    ],
)
@pytest.mark.parametrize("discard", [True, False])
def test_a_default_run_is_extended_only_if_that_can_help(
    rhat, early_ess, late_ess, mcse, expected_draws, discard, monkeypatch
):
    def report_convergence(fit):
        return Convergence(rhat, early_ess if 0 in fit.posterior["draw"] else late_ess, mcse, ())

    monkeypatch.setattr(stopping, "MIN_DRAWS", 4)
    monkeypatch.setattr(stopping, "MAX_DRAWS_BY_ROWS", [(30, 40)])
    for module in job, stopping:
        monkeypatch.setattr(module, "convergence", report_convergence)
    model = bkm.regression(X, y, kernel=bkm.RBF(), family="normal")
    fit = bkm.sample(model, tune=10, chains=2, discard_tuned_samples=discard, cores=1, **QUIET)
    assert fit.posterior.sizes["draw"] == expected_draws


def test_a_default_run_is_a_prefix_of_a_longer_run_and_has_a_margin():
    model = bkm.regression(X, y, kernel=bkm.RBF(), family="normal")
    stopped = bkm.sample(model, tune=100, random_seed=1, cores=1, **QUIET)
    count, report = stopped.posterior.sizes["draw"], bkm.convergence(stopped)
    assert 200 <= count < 1000
    assert report.converged
    assert report.ess >= 500
    longer = bkm.sample(model, count + 1, tune=100, random_seed=1, cores=1, **QUIET)
    assert longer.posterior.dataset.isel(draw=slice(count)).equals(stopped.posterior.dataset)
