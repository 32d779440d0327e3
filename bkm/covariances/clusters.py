"""Random intercepts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bkm.arrays import Array
from bkm.covariances.base import ExplicitCovariance, Extension


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each row's cluster: codes (n,) in 0 … count − 1."""

    codes: Array
    count: int

    @cached_property
    def membership(self) -> sparse.csr_array:
        """Z' (count, n): multiplying by it sums rows within clusters."""
        rows = np.arange(len(self.codes))
        return sparse.csr_array((np.ones(len(rows)), (self.codes, rows)), (self.count, len(rows)))

    @cached_property
    def is_same_cluster(self) -> Array:
        """Z Z', (n, n)."""
        return self.codes[:, None] == self.codes


class ClusterCovariance(ExplicitCovariance):
    """Cov = sd² Z Z'. Solvers put it with the noise, where it costs O(n) for any cluster count.

    New rows are cluster codes, of which those from `clusters.count` on are new clusters.
    """

    def __init__(self, clusters: Clusters, sd: float) -> None:
        self.clusters, self.sd = clusters, sd
        self.features = np.zeros((len(clusters.codes), 0))

    def extend(self, x: Array) -> Extension:
        return Extension(np.zeros((len(x), 0)), self.sd**2)
