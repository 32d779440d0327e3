"""Selection of groups through any of their members, or through all of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from bkm.arrays import Array, Values
from bkm.distributions import SpikeAndSlab
from bkm.joint_distribution import JointDistribution


@dataclass(frozen=True, eq=False)
class NestedSpikeAndSlab(JointDistribution, SpikeAndSlab):
    """A group is active with probability γ, through any non-empty subset of its members.

    In a group of size s the number m of active members is uniform on 1 … s, and so is the subset
    of that size. Each active group then contributes 1 / (s·C(s, m)) to the density of
    `SpikeAndSlab`, in place of 1 / s.
    """

    @cached_property
    def selection_groups(self) -> Array:
        """The general transitions switch each member by itself."""
        is_selectable = self.groups >= 0
        return np.where(is_selectable, is_selectable.cumsum() - 1, -1)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.groups[self.groups >= 0])

    def compute_marginal_log_density(self, x: Array, indices: Any = slice(None)) -> Any:
        a, is_active, prior = self.shape, x > 0, self.inclusion_prior
        k = is_active.sum(axis=-1)
        g, log_subsets = self._count_groups(is_active, self.groups[indices])
        by_group = gammaln(prior.a + g) + gammaln(prior.b + self.group_count - g) + log_subsets
        by_entry = a * np.log(a * x + ~is_active).sum(axis=-1) - k * gammaln(a)
        shape, rate = self.condition_rate(k, x.sum(axis=-1))
        return by_group + by_entry + gammaln(shape) - shape * np.log(rate)

    def get_support_point(self) -> Array:
        return 0.05 * (self.always | (self.selection_groups == 0))

    def compute_joint_log_density(self, value: Array, parents: Values) -> float:
        is_active, is_fixed = value != 0, self.groups < 0
        if (value < 0).any() or (is_active != self.always)[is_fixed].any():
            return -np.inf
        a, x, inclusion = self.shape, value[is_active], parents["inclusion_rate"]
        rate, (g, log_subsets) = (
            a * parents["slab_rate"],
            self._count_groups(is_active, self.groups),
        )
        slab = a * np.log(rate) - gammaln(a) + (a - 1) * np.log(x) - rate * x
        return (
            slab.sum()
            + log_subsets
            + xlogy(g, inclusion)
            + xlog1py(self.group_count - g, -inclusion)
        )

    def draw_joint(self, rng: np.random.Generator, parents: Values) -> Array:
        is_active = self.always.copy()
        for group in np.flatnonzero(rng.random(self.group_count) < parents["inclusion_rate"]):
            members = rng.permutation(np.flatnonzero(self.groups == group))
            is_active[members[: rng.integers(len(members)) + 1]] = True
        return (
            is_active
            * rng.gamma(self.shape, size=len(is_active))
            / (self.shape * parents["slab_rate"])
        )

    def _count_groups(self, is_active: Array, groups: Array) -> tuple[Array, Array]:
        """The number of active groups (…), and the log probability of their subsets (…)."""
        is_used = is_active.any(axis=tuple(range(is_active.ndim - 1))) & (groups >= 0)
        used = np.unique(groups[is_used])
        counts, sizes = (
            is_active[..., is_used] @ (groups[is_used, None] == used * 1.0).astype(float),
            self.sizes[used],
        )
        log_subsets = gammaln(counts + 1) + gammaln(sizes - counts + 1) - gammaln(sizes + 1)
        return (counts > 0).sum(axis=-1), ((log_subsets - np.log(sizes)) * (counts > 0)).sum(
            axis=-1
        )
