"""What every prior on the scales offers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array, Values
from bkm.data import Encoder
from bkm.hyperpriors import HyperpriorSpec
from bkm.inputs import Inputs
from bkm.parameters import Parameter, Update

type AmplitudeGetter = Callable[[Values], float]
"""The sd of the function that the scales belong to, at these values."""


class ScalePrior:
    """A prior on ν, bound to a table's variables. This base holds ν (p,) fixed."""

    def __init__(self, nu: Array) -> None:
        self.nu = nu
        self.parameters: list[Parameter] = []

    def compute_column_weights(self, x: Array, owner: Array) -> Array:
        """Each column's share (d,) of a common scale."""
        return np.zeros(len(owner))

    def get_scales(self, values: Values) -> tuple[Array, float]:
        """Each variable's own scale (p,), and the scale common to all."""
        return self.nu, 0.0

    def get_nu(self, values: Values) -> Array:
        """ν as users see it. It works on arrays and on symbolic values."""
        return self.nu

    def convert_gradient(self, gradient: Values) -> Values:
        """A gradient whose "nu" is in the logs of the variables' scales, in its own parameters."""
        return gradient

    def draw_initial_values(self, rng: np.random.Generator) -> Values:
        """Dispersed starting values of the parameters that are not scalar hyperparameters."""
        return {}

    def draw_collapsed(self, rng: np.random.Generator, values: Values) -> Values:
        """An exact draw of the parameters that are integrated out."""
        return {}

    def declare_updates(
        self, get_amplitude: AmplitudeGetter, noise_name: str | None
    ) -> list[Update[Inputs]]:
        """Proposals of its own, given the names of the amplitude and of any noise sd."""
        return []

    def compute_screening_weights(self, inputs: Inputs, values: Values, alpha: Array) -> Values:
        """For each vector under selection, weights (p,) on the entries most worth proposing."""
        return {}

    def propose_restarts(self, values: Values) -> list[Values]:
        """Scales in other modes than these, which local transitions would be slow to reach."""
        return []


@dataclass(frozen=True)
class Scales(HyperpriorSpec):
    """Base of the specifications of ν."""

    is_learned = True

    def adapt_to_main_effects(self) -> Scales:
        """These scales with the defaults that suit a kernel that has main effects beside it."""
        return self

    def drop_unidentified(self, variables: Encoder, values: Array) -> Scales:
        """These scales without any default part that rows `values` cannot tell from noise."""
        return self

    def is_sparse(self, variable_count: int) -> bool:
        """Whether a few variables at most have learned scales of their own at a time."""
        return False

    def bind(self, variables: Encoder, row_count: int) -> ScalePrior:
        """Resolve names and defaults against the table's variables."""
        raise NotImplementedError
