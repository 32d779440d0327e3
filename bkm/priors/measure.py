"""A discrete measure, and its atoms' kernels at the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.inputs import ScaledInputs
from bkm.kernels import Formula


@dataclass(frozen=True)
class Measure:
    """H atoms: standardised locations (H, d), weights (H,), and multipliers on ν (H,)."""

    locations: Array
    weights: Array
    sharpness: Array

    def select_atoms(self, indices: Any) -> Measure:
        return Measure(self.locations[indices], self.weights[indices], self.sharpness[indices])

    def concatenate(self, other: Measure) -> Measure:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Measure(*map(np.concatenate, pairs))


class AtomColumns:
    """Each atom's kernel k_h at the labelled rows, as `centred` (n, H) plus its `mean` m_h.

    `squared_norms` are |k_h − m_h|² + m_h². The term m_h² counts an atom's own location as a row,
    so that a narrow atom between the rows cannot be inflated.
    """

    def __init__(self, kernel: Formula, scaled: ScaledInputs, measure: Measure) -> None:
        self.kernel, self.points = kernel, scaled.points[: scaled.inputs.labelled_count]
        self.locations = measure.locations[:, scaled.active_columns] * scaled.root_scales
        self._right = kernel.augment_points(self.locations)[1].T * measure.sharpness
        self.centred = kernel.profile(self.compute_argument(self.points))
        self.mean = self.centred.mean(axis=0)
        self.centred -= self.mean
        self.squared_norms = np.einsum("ij,ij->j", self.centred, self.centred) + self.mean**2

    def compute_argument(self, points: Array) -> Array:
        """The kernel's argument (m, H) between these points and the atoms."""
        return self.kernel.augment_points(points)[0] @ self._right
