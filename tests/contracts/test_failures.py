"""A component's numerical failures are rejections, and its other exceptions surface."""

import builtins
from dataclasses import dataclass

import numpy as np
import pytest

import bkm
from bkm.distributions import LogLogistic
from bkm.parameters import Parameter
from tests.conftest import SINGLE_CHAIN

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2))
y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=30)


@dataclass(frozen=True)
class FailingKernel(bkm.RBF):
    """An RBF that raises `error_name` whenever the learned `trigger` exceeds `threshold`."""

    error_name: str = "LinAlgError"
    threshold: float = 1.0
    trigger: float = 1.0

    def declare_parameters(self):
        return [Parameter("trigger", LogLogistic(1.0, 1.0))]

    def profile(self, s):
        if self.trigger > self.threshold:
            raise getattr(builtins, self.error_name, np.linalg.LinAlgError)("raised in profile")
        return super().profile(s)


def sample_with_kernel(kernel):
    model = bkm.regression(X, y, kernel=kernel, scales=bkm.Shared())
    return bkm.sample(model, 40, tune=20, initvals={"trigger": 0.5}, **SINGLE_CHAIN)


@pytest.mark.parametrize("error", [ValueError, IndexError])
def test_a_bug_in_a_kernel_surfaces(error):
    with pytest.raises(error, match="raised in profile"):
        sample_with_kernel(FailingKernel(error.__name__))


@pytest.mark.parametrize("error_name", ["LinAlgError", "FloatingPointError"])
def test_many_numerical_failures_fail_the_convergence_check(error_name):
    fit = sample_with_kernel(FailingKernel(error_name))
    assert fit.posterior["trigger"].max() <= 1
    report = bkm.convergence(fit)
    assert not report.converged
    assert any("failed numerically" in problem for problem in report.problems)


def test_a_fit_without_failures_reports_none():
    fit = sample_with_kernel(FailingKernel(threshold=1e300))
    assert fit.sample_stats["failures"].sum() == 0
    assert not any("failed numerically" in problem for problem in bkm.convergence(fit).problems)
