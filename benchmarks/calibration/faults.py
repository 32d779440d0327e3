"""Deliberate errors in the sampler, which calibration and the drift tests must detect."""

from unittest.mock import patch

import numpy as np

from bkm.mcmc import metropolis
from bkm.mcmc.hyperparameters import HyperparameterIndex


def drop_jacobian():
    """A context in which the prior of the log hyperparameters lacks the Jacobian of exp."""
    log_prior = HyperparameterIndex.compute_log_prior
    gradient = HyperparameterIndex.compute_prior_gradient
    return patch.multiple(
        HyperparameterIndex,
        compute_log_prior=lambda self, x: log_prior(self, x) - np.log(x[x > 0]).sum(),
        compute_prior_gradient=lambda self, x: gradient(self, x) - 1,
    )


def drop_hastings_ratio():
    """A context in which every Metropolis–Hastings proposal counts as symmetric."""
    select_state = metropolis.select_state
    return patch.object(metropolis, "select_state", lambda *x: select_state(*x[:-1], 0.0))


FAULTS = {"jacobian": drop_jacobian, "ratio": drop_hastings_ratio}
