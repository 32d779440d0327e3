"""The positive hyperparameters as one vector, on which the general transitions work."""

from collections.abc import Iterable
from math import log
from typing import Any, cast

import numpy as np

from bkm.arrays import Array, Values, find_nonzero
from bkm.distributions import SpikeAndSlab
from bkm.parameters import Parameter, Role

MAX_ABS_LOG_VALUE = 200
"""Proposals beyond this are rejected: exp would soon overflow, or underflow to inactive."""


class HyperparameterIndex:
    """Maps values by name to a vector of `size` entries: `scalar_count` scalars, then vectors.

    An entry of 0 is inactive. `groups` (size,) numbers the `group_count` selection groups, with
    −1 for entries that are never switched. At most one of a group's `members` is active.

    Where odds split an amplitude A, its entry is A / √(1 + odds). The data fix that part, so the
    posterior of log A lies on a thin curve. In logs this map has Jacobian 1.
    """

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        selected = [x for x in parameters if x.role is Role.HYPERPARAMETER]
        self.scalars = {x.name: x.distribution for x in selected if not x.dims}
        names = list(self.scalars)
        self._splits = [(names.index(x.splits), names.index(x.name)) for x in selected if x.splits]
        self.scalar_count = self.size = len(self.scalars)
        self.vectors: dict[str, tuple[slice, SpikeAndSlab]] = {}
        self.groups, self.is_monitored = np.zeros(0, dtype=int), np.zeros(0, dtype=bool)
        for parameter in sorted(selected, key=lambda x: len(x.dims)):
            own = parameter.distribution.selection_groups
            numbered = np.where(own < 0, -1, own + self.groups.max(initial=-1) + 1)
            self.groups = np.r_[self.groups, numbered]
            self.is_monitored = np.r_[self.is_monitored, np.full(len(own), parameter.is_monitored)]
            if parameter.dims:
                entries, self.size = slice(self.size, self.size + len(own)), self.size + len(own)
                self.vectors[parameter.name] = entries, cast(SpikeAndSlab, parameter.distribution)
        self.group_count = int(self.groups.max()) + 1
        order = np.argsort(self.groups, kind="stable")
        edges = np.searchsorted(self.groups[order], np.arange(self.group_count + 1))
        self.members = np.split(order, edges)[1:-1]
        self.has_shared_groups = np.count_nonzero(self.groups >= 0) > self.group_count

    def pack(self, values: Values) -> Array:
        scalars = self._convert_scalars([values[name] for name in self.scalars], -0.5)
        return np.concatenate([scalars, *(values[name] for name in self.vectors)])

    def pack_subset(self, values: Values) -> Array:
        """Entries as given, with 0 for a name that `values` lacks. A vector may be one number."""
        packed = np.zeros(self.size)
        packed[: self.scalar_count] = [values.get(name, 0) for name in self.scalars]
        for name, (entries, _) in self.vectors.items():
            packed[entries] = values.get(name, 0)
        return packed

    def unpack(self, vector: Array) -> Values:
        values: Values = dict(zip(self.scalars, self._get_scalars(vector), strict=True))
        for name, (entries, _) in self.vectors.items():
            values[name] = vector[entries]
        return values

    def compute_log_prior(self, vector: Array) -> float:
        """The prior density of the active set and of its logarithms."""
        scalars = zip(self.scalars.values(), self._get_scalars(vector), strict=True)
        density = sum(prior.compute_log_density(log(x)) for prior, x in scalars if x)
        for entries, prior in self.vectors.values():
            active = find_nonzero(vector[entries])
            density += prior.compute_marginal_log_density(vector[entries][active], active)
        return float(density)

    def compute_log_priors(self, points: Array, indices: Array) -> Array:
        """The same (m,), for points (m, k) that hold the entries `indices` and are 0 elsewhere."""
        priors, density = list(self.scalars.values()), np.zeros(len(points))
        held, scalars = (
            indices[indices < self.scalar_count],
            np.zeros((self.scalar_count, len(points))),
        )
        scalars[held] = points.T[: len(held)]
        for k, x in zip(held, self._convert_scalars(scalars, 0.5)[held], strict=True):
            density += (x > 0) * priors[k].compute_log_density(np.log(x + (x == 0)))
        for entries, prior in self.vectors.values():
            own = slice(*indices.searchsorted([entries.start, entries.stop]))
            local_indices = indices[own] - entries.start
            density += prior.compute_marginal_log_density(points[:, own], local_indices)
        return density

    def compute_typical_value(self, k: int, active: dict[int, float]) -> float:
        """About the prior median of entry k if it is added to these active ones."""
        for entries, prior in self.vectors.values():
            if entries.start <= k < entries.stop:
                own = [x for i, x in active.items() if entries.start <= i < entries.stop]
                return prior.compute_typical_addition(own)
        return list(self.scalars.values())[k].typical_value

    def compute_prior_gradient(self, vector: Array) -> Array:
        """The gradient (size,) of `compute_log_prior` in the logarithms of the parameters."""
        gradient = np.zeros(self.size)
        for k, (prior, x) in enumerate(
            zip(self.scalars.values(), self._get_scalars(vector), strict=True)
        ):
            gradient[k] = prior.compute_gradient(log(x)) if x else 0
        for entries, slab in self.vectors.values():
            gradient[entries] = slab.compute_marginal_gradient(vector[entries])
        return gradient

    def violates_groups(self, points: Array, indices: Array) -> Array:
        """Whether (…) points (…, k) of the entries `indices` have two members of a group active."""
        if not self.has_shared_groups:
            return np.array(False)
        groups, is_active = self.groups[indices], (points > 0) * 1.0
        is_same_group = (groups[:, None] == groups) & (groups >= 0)
        return (is_active @ is_same_group * is_active > 1).any(axis=-1)

    def _get_scalars(self, vector: Array) -> list[float]:
        return self._convert_scalars(vector[: self.scalar_count].tolist(), 0.5)

    def _convert_scalars(self, scalars: Any, exponent: float) -> Any:
        """Multiply each split amplitude by (1 + odds)^exponent, in place."""
        for amplitude, odds in self._splits:
            scalars[amplitude] = scalars[amplitude] * (1 + scalars[odds]) ** exponent
        return scalars
