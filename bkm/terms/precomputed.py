"""The Gaussian process of a kernel that is given as a matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Accuracy, Covariance, ExplicitCovariance, Extension, FeatureCovariance
from bkm.data import Data, DataError, Rows
from bkm.kernels import Precomputed
from bkm.parameters import Parameter
from bkm.solvers.cost import compute_break_even_rank
from bkm.terms.base import Term


class PrecomputedTerm(Term):
    """f = amplitude · R a, with K = R R' centred and scaled once over the n rows with an outcome.

    `root` (N, rank) has a row for each row of the matrix, and `features` holds those n.
    """

    is_part_of_f = True
    is_defined_at_any_row = False

    def __init__(self, kernel: Precomputed, data: Data, label: str, amplitude: Parameter) -> None:
        self.kernel, self.training_rows = kernel, data.rows
        self.labels, self.parameters, self.amplitude_names = [label], [amplitude], [amplitude.name]
        indices = self.prepare_rows(data.rows)[data.observed]
        # R may be as large as the matrix, so it is standardised in place.
        self.root = root = kernel.compute_root()
        weights = np.bincount(indices, minlength=len(root)) / len(indices)
        root -= weights @ root
        sd = np.sqrt(weights @ np.einsum("ij,ij->i", root, root))
        if sd <= 1e-8 * np.sqrt(kernel.matrix.diagonal().max()):
            raise DataError("Precomputed: the matrix is constant over the rows with an outcome.")
        root /= sd
        is_leading = np.array_equal(indices, np.arange(len(indices)))
        self.features = root[: len(indices)] if is_leading else root[indices]
        is_low_rank = root.shape[1] <= compute_break_even_rank(len(indices))
        self.max_column_count = root.shape[1] if is_low_rank else len(indices)
        self.stored_value_count = 2 * len(root) ** 2

    @cached_property
    def matrix(self) -> Array:
        return self.features @ self.features.T

    def build_covariances(self, values: Values) -> list[Covariance]:
        return [PrecomputedCovariance(self, values[self.amplitude_names[0]])]

    def prepare_rows(self, rows: Rows) -> Array:
        """Indices into the matrix."""
        return self.kernel.locate(rows, self.training_rows)


@dataclass(frozen=True)
class PrecomputedCovariance(Covariance):
    term: PrecomputedTerm
    amplitude: float

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        root, amplitude = self.term.root, self.amplitude
        return FeatureCovariance(amplitude * self.term.features, lambda x: amplitude * root[x])

    def build_matrix(self, accuracy: Accuracy) -> ExplicitCovariance:
        return PrecomputedMatrix(self)

    def build_cheapest(self, accuracy: Accuracy, break_even_rank: int) -> ExplicitCovariance:
        is_low_rank = self.term.root.shape[1] <= break_even_rank
        return self.build_factor(accuracy) if is_low_rank else self.build_matrix(accuracy)


class PrecomputedMatrix(ExplicitCovariance):
    def __init__(self, source: PrecomputedCovariance) -> None:
        self.source, self.features = source, source.term.features[:, :0]
        self.matrix = source.amplitude**2 * source.term.matrix

    def build_factor(self, accuracy: Accuracy) -> ExplicitCovariance:
        return self.source.build_factor(accuracy)

    def extend(self, x: Array) -> Extension:
        term, variance = self.source.term, self.source.amplitude**2
        root = term.root[x]
        diagonal = variance * np.einsum("ij,ij->i", root, root)
        return Extension(root[:, :0], diagonal, (variance * root) @ term.features.T)
