"""Direct calls into a `CollapsedModel`, for comparisons with dense results."""

import numpy as np

from bkm.solvers import CheapestSolver

ACCURATE_SOLVER = CheapestSolver(tolerance=1e-10)


def compute_log_marginal_likelihood(model, values, solver=ACCURATE_SOLVER):
    return model.evaluate(values, solver=solver).factorization.log_marginal_likelihood


def assert_gradient_matches(rng, model, values, indices):
    """Compare with a central difference along a random direction in each values[name][index]."""
    gradient = model.compute_gradient(model.evaluate(values, solver=ACCURATE_SOLVER))
    for name, index in indices.items():
        step = np.zeros(np.shape(values[name]))
        step[index] = 1e-3 * rng.uniform(-1, 1, step[index].shape)
        is_positive = model.parameters[name].distribution.is_positive
        ends = [
            values[name] * np.exp(s) if is_positive else values[name] + s for s in (step, -step)
        ]
        upper, lower = (compute_log_marginal_likelihood(model, values | {name: x}) for x in ends)
        actual = np.sum(np.asarray(gradient[name])[index] * step[index])
        np.testing.assert_allclose(actual, (upper - lower) / 2, rtol=2e-3, atol=1e-7, err_msg=name)
