"""A ridge over all of X, for signals that are spread thinly and linearly."""

from copy import copy
from typing import Self

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Covariance, ExplicitCovariance, Extension, ZeroCovariance
from bkm.data import Rows
from bkm.distributions import LogLogistic, PointMassMixture
from bkm.inputs import ScaledInputs
from bkm.parameters import Parameter
from bkm.terms.base import Term
from bkm.terms.kernel import KernelTerm

AMPLITUDE = "amplitude_dense"


class DenseLinearCovariance(ExplicitCovariance):
    """The warped columns, centred, and scaled to a total variance of amplitude²."""

    def __init__(self, scaled: ScaledInputs, amplitude: float) -> None:
        self.scaled = scaled
        columns = scaled.get_warped_columns(np.arange(len(scaled.inputs.owner)))
        self.features = columns[:, : scaled.inputs.labelled_count].T
        self.mean = self.features.mean(axis=0)
        self.features -= self.mean
        self.scale = amplitude * np.sqrt(len(self.features)) / (np.linalg.norm(self.features) or 1)
        self.features *= self.scale

    def extend(self, x: Array) -> Extension:
        return Extension((self.scaled.warp_rows(x) - self.mean) * self.scale)


class DenseLinearTerm(Term):
    """Σ_k b_k u_k over the columns that `kernel_term` sees, with independent normal b_k.

    Its prior sd, `amplitude_dense`, is 0 at even odds. It makes no variable included.
    """

    labels = ("dense_linear",)
    amplitude_names = (AMPLITUDE,)
    is_part_of_f = True

    def __init__(self, kernel_term: KernelTerm, unit: float) -> None:
        self.kernel_term, self.max_column_count = kernel_term, len(kernel_term.inputs.owner)
        prior = PointMassMixture(LogLogistic(0.5 * unit, 0.5))
        self.parameters = [Parameter(AMPLITUDE, prior, is_monitored=False)]

    def build_covariances(self, values: Values) -> list[Covariance]:
        term = self.kernel_term
        if not values[AMPLITUDE]:
            return [ZeroCovariance(term.inputs.labelled_count)]
        scaled = term.scale_inputs(term.localize_values(values))
        return [DenseLinearCovariance(scaled, values[AMPLITUDE])]

    def replace_rows(self, rows: Rows) -> Self:
        term = copy(self)
        term.kernel_term = self.kernel_term.replace_rows(rows)
        return term

    def find_used_variables(self, values: Values) -> slice:
        return slice(None if values[AMPLITUDE] else 0)

    def prepare_rows(self, rows: Rows) -> Array:
        return self.kernel_term.prepare_rows(rows)
