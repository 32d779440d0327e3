"""Fitting the hyperparameters' proposal to warm-up's draws."""

from dataclasses import replace

import numpy as np

from bkm.adaptation.draws import SparseDraws, estimate_autocorrelation_time
from bkm.arrays import Array
from bkm.mcmc.hyperparameters import HyperparameterIndex
from bkm.mcmc.skewed_student_t import SkewedStudentT
from bkm.mcmc.state import ChainState
from bkm.mcmc.target import Target
from bkm.mcmc.tuning import BROAD_CENTRE, FittedProposal

MIN_DECISIVE_LOG_RATIO = 15.0
"""A variable worth this much log marginal likelihood is almost never deleted."""


def build_initial_proposal(index: HyperparameterIndex, hyperparameters: Array) -> FittedProposal:
    centre, sd = np.full(index.size, BROAD_CENTRE), np.full(index.size, 1.5)
    centre[: index.scalar_count] = [np.log(x.typical_value) for x in index.scalars.values()]
    sd[: index.scalar_count] = 0.7
    indices = np.flatnonzero((index.groups < 0) & (hyperparameters > 0))
    zeros, identity = np.zeros(len(indices)), np.eye(len(indices))
    core = SkewedStudentT(indices, centre[indices], sd[indices], zeros, zeros, identity)
    group_sizes = np.bincount(index.groups + 1)[index.groups + 1]
    delete = np.full(index.group_count, 0.3)
    add = delete / max(index.group_count, 1)
    return FittedProposal(centre, sd, core, add, delete, 1 / group_sizes)


def fit_marginals(
    previous: FittedProposal, index: HyperparameterIndex, draws: SparseDraws, excluded: Array
) -> FittedProposal:
    """Refit the centres, the sds and the core, which omits the entries `excluded`."""
    seen, first, is_active = draws.indices, index.scalar_count, draws.values > 0
    logs = np.log(draws.values, where=is_active, out=np.zeros(is_active.shape))
    counts = is_active.sum(axis=0)
    mean = logs.sum(axis=0) / counts
    deviations = (logs - mean) * is_active
    variance = (deviations**2).sum(axis=0) / counts
    # A value that repeats is one rejected proposal, not more information.
    distinct_counts = 1 + (is_active[1:] & (logs[1:] != logs[:-1])).sum(axis=0)

    is_core = counts > len(draws) / 2
    is_rare = ~is_core & (seen >= first)
    # A variable that is seldom active has a smaller scale than the weakest that usually is.
    prior_centre = min(mean[is_core & (seen >= first)].min(initial=0) - 1.5, BROAD_CENTRE)
    centre, sd, weights = previous.centre.copy(), previous.sd.copy(), distinct_counts[is_rare]
    centre[first:] = (2 * prior_centre + weights @ mean[is_rare]) / (2 + weights.sum())
    sd[first:] = 1.5
    # Shrink toward those pooled values, except in the core, which may be far tighter.
    data_weight = np.where(is_core, 1, distinct_counts / (distinct_counts + 3))
    centre[seen] += data_weight * (mean - centre[seen])
    prior_variance = np.where(
        is_core, 0.3**2 / distinct_counts**3, (1 - data_weight) * sd[seen] ** 2
    )
    sd[seen] = np.sqrt(data_weight * variance + prior_variance)

    is_core &= ~np.isin(seen, excluded)
    core_logs = np.where(is_active, logs, np.nan)[:, is_core]
    core = _fit_core(seen[is_core], core_logs, sd[seen[is_core]])
    return replace(previous, centre=centre, sd=sd, core=core)


def _fit_core(indices: Array, logs: Array, sd: Array) -> SkewedStudentT:
    """Fit to logs (m, k) that are NaN where inactive. Few effective draws shrink the shape."""
    lower, median, upper = np.nanquantile(logs, [0.07, 0.5, 0.93], axis=0).reshape(3, -1)
    is_active = ~np.isnan(logs)
    logs = np.where(is_active, logs, median)
    effective_count = len(logs) / max(estimate_autocorrelation_time([logs]), 1)
    skew = 0.55 * np.log((upper - median + 0.2 * sd) / (median - lower + 0.2 * sd))
    skew *= effective_count / (effective_count + 30)
    core = SkewedStudentT(indices, median, sd, skew, 0 * sd, np.eye(len(sd)))
    points, counts = core.remove_skew(logs)[0], is_active.sum(axis=0)
    mean = (points * is_active).sum(axis=0) / counts
    deviations = (points - mean) * is_active
    # `sd` has a floor for a chain that has hardly moved, and this keeps it.
    spread = np.sqrt(np.maximum((deviations**2).sum(axis=0) / counts, 0.9))
    correlation = (deviations / spread).T @ (deviations / spread) / len(logs)
    # Few distinct draws span few directions. Otherwise any shrinkage would blunt a thin ridge.
    correlation *= 0.9999 - 0.99 * np.exp(-1.5 * len(np.unique(logs, axis=0)) / max(len(sd), 1))
    np.fill_diagonal(correlation, 1)
    # A power shrinks spurious correlations, and leaves a ridge narrow.
    values, vectors = np.linalg.eigh(correlation)
    ratio = len(sd) / effective_count
    values = np.minimum(values ** (1 / (1 + 0.7 * ratio)), values * (1 + 2.5 * ratio))
    correlation = vectors * values @ vectors.T
    spread /= np.sqrt(correlation.diagonal())
    return replace(core, mean=mean, covariance=correlation * np.outer(spread, spread))


def fit_switch_rates(
    previous: FittedProposal,
    index: HyperparameterIndex,
    draws: SparseDraws,
    screening_weights: Array,
    weak_groups: list[int],
    is_exploring: bool,
) -> FittedProposal:
    """Refit the rates of adding and deleting.

    They are min(1, odds) and min(1, 1/odds) of inclusion, under which independent groups would
    always be accepted (Griffin, Łatuszyński and Steel's individual adaptation). Floors keep every
    group reachable. `screening_weights` (K,) directs extra additions, and `weak_groups` deletions.
    """
    if not index.group_count:
        return previous

    def sum_by_group(weights: Array) -> Array:
        return np.bincount(index.groups + 1, weights)[1:]

    active_share = draws.compute_active_shares()
    pip = np.clip(sum_by_group(active_share), 1e-9, 1 - 1e-9)
    odds, extra_rate = pip / (1 - pip), 0.5 if is_exploring else 0.2
    # Where rare variables are often active, those not yet seen are as likely as the rest.
    unseen_rate = min(pip[pip < 0.3].sum(), 3.0) * np.mean(pip < 1e-8)
    floor = extra_rate * sum_by_group(screening_weights)
    floor += (extra_rate + unseen_rate) / index.group_count
    scalar_groups = index.groups[: index.scalar_count]
    floor[scalar_groups[scalar_groups >= 0]] = extra_rate
    delete = np.minimum(1 / odds + extra_rate**2 / (1 + pip.sum()), 0.9)
    delete[weak_groups] = np.maximum(delete[weak_groups], 0.3)
    weights = active_share + 0.05 + screening_weights
    return replace(
        previous,
        add_rates=np.minimum(odds + floor, 0.9),
        delete_rates=delete,
        member_probability=weights / np.bincount(index.groups + 1, weights)[index.groups + 1],
        mean_size=float(pip.sum()),
    )


def find_weak_groups(target: Target, state: ChainState) -> list[int]:
    """The active groups whose deletion costs little, however seldom they have been inactive."""
    weak_groups, groups = [], target.index.groups
    for k in np.flatnonzero((state.hyperparameters > 0) & (groups >= 0))[:20]:
        deleted = target.evaluate_entries(state, k, 0)
        loss = (
            state.log_marginal_likelihood - deleted.log_marginal_likelihood if deleted else np.inf
        )
        if loss < MIN_DECISIVE_LOG_RATIO:
            weak_groups.append(int(groups[k]))
    return weak_groups
