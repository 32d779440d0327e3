"""The density that is fitted to the usually active hyperparameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bkm.arrays import Array
from bkm.records import Record


@dataclass(frozen=True)
class SkewedStudentT(Record):
    """A density of the logs t of the hyperparameters at `indices`, one entry (k,) for each.

    `remove_skew`(t) is Student-t, with this `mean` and `covariance`.
    """

    indices: Array
    median: Array
    sd: Array
    skew: Array
    mean: Array
    covariance: Array

    def remove_skew(self, logs: Array) -> tuple[Array, Array]:
        """sinh(asinh((t − median) / sd) − skew), and its log derivative up to a constant."""
        angle = np.arcsinh((logs - self.median) / self.sd)
        return np.sinh(angle - self.skew), np.log(np.cosh(angle - self.skew) / np.cosh(angle))

    def add_skew(self, points: Array) -> Array:
        """Invert `remove_skew`."""
        return self.median + self.sd * np.sinh(np.arcsinh(points) + self.skew)

    def select_entries(self, mask: Array) -> SkewedStudentT:
        """The marginal of these entries."""
        vectors = (self.indices, self.median, self.sd, self.skew, self.mean)
        return SkewedStudentT(*[*(x[mask] for x in vectors), self.covariance[mask][:, mask]])

    def select_active(self, hyperparameters: Array) -> SkewedStudentT:
        """The marginal of the entries that are not 0 in this vector."""
        is_active = hyperparameters[self.indices] > 0
        return self if is_active.all() else self.select_entries(is_active)

    @cached_property
    def root(self) -> Array:
        """The symmetric root of the t's scale matrix: whitened coordinate j is mostly entry j."""
        values, vectors = np.linalg.eigh(0.85 * self.covariance)
        return vectors * np.sqrt(values) @ vectors.T

    @cached_property
    def whitener(self) -> Array:
        return np.linalg.inv(self.root)
