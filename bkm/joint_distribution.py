"""Priors on a whole array, written in NumPy, for which PyMC has no distribution."""

import numpy as np

from bkm.arrays import Array, Values
from bkm.distributions import Distribution


class JointDistribution(Distribution):
    """The PyMC model calls these methods. `parents` holds the values of `Parameter.parents`."""

    def get_support_point(self) -> Array:
        """A value of positive density."""
        raise NotImplementedError

    def compute_joint_log_density(self, value: Array, parents: Values) -> float:
        raise NotImplementedError

    def draw_joint(self, rng: np.random.Generator, parents: Values) -> Array:
        raise NotImplementedError
