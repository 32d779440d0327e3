"""The prior covariance of η between any rows, averaged over draws of the hyperparameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Accuracy, ExplicitCovariance, KernelCovariance
from bkm.covariances.kernel import KernelMatrix
from bkm.inputs import RowSubset
from bkm.model import CollapsedModel


@dataclass(frozen=True)
class PreparedRows:
    """m rows: the `features` (m, F) of every draw, and each kernel's augmented points (m, ·)."""

    features: Array
    left: list[Array]
    right: list[Array]

    def __getitem__(self, rows: Any) -> PreparedRows:
        left, right = ([x[rows] for x in side] for side in (self.left, self.right))
        return PreparedRows(self.features[rows], left, right)


class AverageCovariance:
    """C(x, u), up to functions of x alone and of u alone, which differences of η remove.

    Terms are scaled over the `reference_rows`. Those are all the data that it holds.
    """

    def __init__(
        self,
        model: CollapsedModel,
        draws: Sequence[Values],
        reference_rows: Array,
        accuracy: Accuracy,
    ) -> None:
        terms = [term.select_rows(RowSubset(reference_rows)) for term in model.terms]
        self.weight = 1 / len(draws)
        # Each with the index of its inputs.
        self.forms: list[tuple[int, ExplicitCovariance]] = []
        self.kernels: list[tuple[int, KernelCovariance, float]] = []
        for values in draws:
            for index, x in enumerate(x for term in terms for x in term.build_covariances(values)):
                if isinstance(x, KernelCovariance):
                    self.kernels.append((index, x, self.weight * KernelMatrix(x).multiplier))
                else:
                    self.forms.append((index, x.build_factor(accuracy)))

    def prepare_rows(self, inputs: Sequence[Array], rows: Any) -> PreparedRows:
        """These rows of a result of the model's `prepare_inputs`."""
        features = np.vstack([x.extend(inputs[i][rows]).features.T for i, x in self.forms]).T
        features *= np.sqrt(self.weight)
        points = [
            x.kernel.augment_points(x.scaled.scale_rows(inputs[i][rows]))
            for i, x, _ in self.kernels
        ]
        return PreparedRows(features, [x[0] for x in points], [x[1] for x in points])

    def compute_block(self, first: PreparedRows, second: PreparedRows) -> Array:
        block = first.features @ second.features.T
        for (_, x, weight), left, right in zip(self.kernels, first.left, second.right, strict=True):
            part = x.kernel.profile(left @ right.T)
            part *= weight
            block += part
        return block

    def compute_diagonal(self, rows: PreparedRows) -> Array:
        diagonal = np.einsum("ij,ij->i", rows.features, rows.features)
        for (_, x, weight), left, right in zip(self.kernels, rows.left, rows.right, strict=True):
            diagonal += weight * x.kernel.profile(np.einsum("ij,ij->i", left, right))
        return diagonal
