"""Proposals for the logarithms of the active hyperparameters."""

import numpy as np

from bkm.arrays import Array, find_nonzero
from bkm.distributions import compute_logistic_log_density
from bkm.mcmc.metropolis import build_proposal
from bkm.mcmc.state import ChainState
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import BROAD_CENTRE, BROAD_SPREAD, Tuning
from bkm.parameters import Proposal

DEGREES_OF_FREEDOM = 8.0
"""Of the Student-t that is fitted to the core hyperparameters."""


def propose_pcn(
    rng: np.random.Generator,
    target: Target,
    state: ChainState,
    tuning: Tuning,
    angle: float | None = None,
) -> Proposal:
    """A preconditioned Crank–Nicolson step on the core hyperparameters, under their fitted density.

    In whitened coordinates u, draw the t's variance v | u, and propose
    u' = u cos a + √v·N(0, I) sin a. That is reversible for the fitted density q, so the Hastings
    ratio is q(u)/q(u'). At a = π/2 it is nearly an independence proposal; a little beyond, it is
    antithetic, which offsets the correlation that rejections bring. `angle` replaces the tuned a.

    A vector's other active entries move by its core entries' mean step, since they share a scale.
    """
    core = tuning.proposal.core.select_active(state.hyperparameters)
    logs = np.log(state.hyperparameters[core.indices])
    points, log_slopes = core.remove_skew(logs)
    current = core.whitener @ (points - core.mean)
    df, angle = DEGREES_OF_FREEDOM, angle or tuning.step_sizes["pcn"]
    shape = (df + len(current)) / 2
    sd = np.sqrt((df + current @ current) / (2 * rng.gamma(shape)))
    angles = _draw_angles(rng, angle, len(current))
    proposed = np.cos(angles) * current + np.sin(angles) * rng.normal(0, sd, len(current))
    log_values = core.add_skew(core.mean + core.root @ proposed)
    log_ratio = shape * np.log((df + proposed @ proposed) / (df + current @ current))
    log_ratio += (log_slopes - core.remove_skew(log_values)[1]).sum()
    indices = find_nonzero(state.hyperparameters)
    steps, positions = np.zeros(len(indices)), indices.searchsorted(core.indices)
    for entries, _ in target.index.vectors.values():
        start, end = core.indices.searchsorted([entries.start, entries.stop])
        if end > start:
            own = slice(*indices.searchsorted([entries.start, entries.stop]))
            steps[own] = (log_values - logs)[start:end].sum() / (end - start)
    steps[positions] = log_values - logs
    log_values = np.log(state.hyperparameters[indices]) + steps
    return build_proposal(target, state, indices, log_values, log_ratio)


def _draw_angles(rng: np.random.Generator, angle: float, dimension: int) -> Array:
    """Angles (dimension,) with the mean cosine of `angle`, as many as possible π/2 and the rest 0.

    Redrawing a few coordinates is accepted more often than an equally long step in all of them,
    which the one that q fits worst would limit.
    """
    if angle >= np.pi / 2:
        return np.full(dimension, angle)
    progress = dimension * (1 - np.cos(angle)) - rng.permutation(dimension)
    return np.arccos(1 - np.clip(progress, 0, 1))


def propose_random_walk(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> Proposal | None:
    """A step of random size on one hyperparameter or on all scales, or an independent scale.

    It needs no fitted proposal, so it finds the posterior and returns from its tails. Half of the
    single steps go to the monitored hyperparameters.
    """
    index, active, kind = target.index, find_nonzero(state.hyperparameters), rng.random()
    if kind < 0.15:
        return propose_independent_scale(rng, target, state, tuning)
    if kind > 0.8 and active[-1] >= index.scalar_count:
        indices, step = (
            active[active >= index.scalar_count],
            rng.normal(0, rng.lognormal(-0.2, 0.8)),
        )
    else:
        monitored = active[index.is_monitored[active]]
        candidates = monitored if len(monitored) and rng.random() < 0.5 else active
        indices = candidates[[rng.integers(len(candidates))]]
        step = rng.normal(0, tuning.proposal.sd[indices[0]] * rng.lognormal(0.3, 0.8))
    return build_proposal(
        target, state, indices, np.log(state.hyperparameters[indices]) + step, 0.0
    )


def propose_independent_scale(
    rng: np.random.Generator, target: Target, state: ChainState, tuning: Tuning
) -> Proposal | None:
    """Redraw one active log scale from a broad logistic q. The ratio is q(old) / q(new)."""
    first = target.index.scalar_count
    active = first + find_nonzero(state.hyperparameters[first:])
    if not len(active):
        return None
    indices, q = active[[rng.integers(len(active))]], (BROAD_CENTRE + 2.5, BROAD_SPREAD + 0.5)
    old, new = np.log(state.hyperparameters[indices]), rng.logistic(*q, 1)
    reverse, forward = (compute_logistic_log_density(t[0], *q) for t in (old, new))
    return build_proposal(target, state, indices, new, reverse - forward)
