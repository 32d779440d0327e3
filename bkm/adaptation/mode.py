"""Optimisation that takes a chain to the posterior's main mode. None of it preserves the target."""

from itertools import chain, combinations

import numpy as np

from bkm.arrays import Array
from bkm.families.base import UpdateContext
from bkm.mcmc.state import ChainState
from bkm.mcmc.target import Target

MIN_GAIN_WITHOUT_MIXED_TERMS = 1.5
"""While a step gains this many nats without them, the costly mixed derivatives are skipped."""
MAX_MIXED_EVALUATIONS = 250
"""The search ends once those have taken about this many."""
MAX_MODE_DIMENSION = 32
"""Of a search on tall data whose solver has no gradient, where chains have nothing better."""


def find_mode(
    target: Target, state: ChainState, indices: Array, steps: Array
) -> tuple[ChainState, Array]:
    """The state at the mode of hyperparameters[indices], and the covariance of their logs there.

    Derivatives are finite differences over about one posterior sd, at first the rows of `steps`
    (k, k). That smooths over the small discontinuities of a low-rank factor, and needs no gradient
    from the prior. Steps follow the last full Hessian's axes, along which its diagonal is enough.
    """

    def evaluate_step(step: Array) -> ChainState | None:
        return target.evaluate_entries(
            state, indices, state.hyperparameters[indices] * np.exp(step)
        )

    def compute_gain(step: Array) -> float:
        if not (new := evaluate_step(step)):
            return -1e3
        return new.log_density + new.evaluation.transport_log_ratio - state.log_density

    def search_line() -> tuple[float, Array, Array]:
        """The best gain and step along Newton's direction, and a root R of the covariance R'R."""
        values, vectors = np.linalg.eigh(negative_hessian)
        root = vectors / np.sqrt(np.maximum(np.abs(values), 0.03)) @ vectors.T @ steps
        direction = root.T @ root @ np.linalg.solve(steps, forward - backward) / 2
        direction /= max(np.abs(direction).max() / 2, 1)
        gain, length = max((compute_gain(direction * x), x) for x in (1, 0.4, 0.1))
        return gain, direction * length, root

    full_hessian_count = 0
    for _ in range(30):
        steps = steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / 0.7, 1)
        forward, backward = (np.array([compute_gain(s * x) for x in steps]) for s in (1, -1))
        negative_hessian = np.diag(curvature := -forward - backward)
        gain, step, root = search_line()
        if is_full := gain < MIN_GAIN_WITHOUT_MIXED_TERMS:
            for i, j in combinations(range(len(indices)), 2):
                diagonal_sum = sum(compute_gain(s * (steps[i] + steps[j])) for s in (1, -1))
                mixed = -(diagonal_sum + curvature[i] + curvature[j]) / 2
                negative_hessian[i, j] = negative_hessian[j, i] = mixed
            gain, step, root = search_line()
            full_hessian_count += 1
        if gain > 0:
            state = evaluate_step(step) or state
        if is_full and (
            full_hessian_count * len(steps) ** 2 > MAX_MIXED_EVALUATIONS
            or (gain < 2 and curvature.max() < 10)
        ):
            break
        steps = root
    return state, root.T @ root


def select_restart(target: Target, state: ChainState) -> ChainState:
    """The most probable of this state and those that the terms propose in other modes.

    The density is flat where a kernel imitates noise or finds no signal, so no gradient leads out.
    """
    noise_name, terms = target.model.family.noise_name, target.model.terms
    restarts = (
        [x for t in terms for x in t.propose_restarts(state.values, noise_name)]
        if noise_name
        else []
    )
    # One at a time, since each holds a factorisation.
    candidates = filter(None, (target.evaluate(x, state) for x in restarts))
    return max(chain([state], candidates), key=lambda x: x.log_density)


def fit_noise_to_loo_residuals(
    rng: np.random.Generator, target: Target, state: ChainState
) -> ChainState:
    """Update a Gaussian family's parameters, with each η_i predicted from the other rows.

    Given a draw of η, an outlier that the kernel has fitted leaves no residual, and would stay in
    the kernel. Left out, it shows. A true spike is predicted by its neighbours, and does not.
    """
    model = target.model
    eta = state.evaluation.factorization.compute_loo_moments()[0] + model.mean_offset
    context = UpdateContext(model.y, eta, 0.0, model.linear.coefficient_sd)
    return (
        target.evaluate(model.family.update_parameters(rng, state.values, context), state) or state
    )
