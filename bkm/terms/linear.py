"""The intercept and the covariates."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Covariance, ExplicitCovariance, Extension
from bkm.data import Encoder, Rows
from bkm.families import Family
from bkm.inputs import RowSubset
from bkm.terms.base import Term


class LinearCovariance(ExplicitCovariance):
    """Cov = B B', for the design matrix B (n, q). New rows are rows of B."""

    has_fixed_features = True

    def __init__(self, design_matrix: Array) -> None:
        self.features = design_matrix

    def extend(self, x: Array) -> Extension:
        return Extension(x.copy())


class LinearTerm(Term):
    """B·b with b ~ N(0, I), which users see as `intercept` and `beta`.

    B = design_matrix (n, q) is a column of ones and the standardised covariates, each times the
    prior sd of its coefficient. Without a likelihood q is 0: the user's model has the intercept.
    """

    labels = ("covariates",)
    can_select_rows = True

    def __init__(self, covariates: Encoder, rows: Rows, family: Family) -> None:
        self.covariates, self.family = covariates, family
        self.coefficient_sd = family.coefficient_sd * family.unit
        self.design_matrix = np.asfortranarray(self.prepare_rows(rows))
        self.covariance = LinearCovariance(self.design_matrix)

    @property
    def coefficient_names(self) -> list[str]:
        return ["intercept", "beta"][: self.design_matrix.shape[1]]

    @cached_property
    def orthonormal_basis(self) -> Array:
        return np.linalg.qr(self.design_matrix)[0]

    def build_covariances(self, values: Values) -> list[Covariance]:
        return [self.covariance]

    def prepare_rows(self, rows: Rows) -> Array:
        if self.family.kind == "none":
            return np.zeros((len(rows), 0))
        standardized = self.covariates.standardise(rows.covariates)
        return self.coefficient_sd * np.column_stack([np.ones(len(rows)), standardized])

    def replace_rows(self, rows: Rows) -> Self:
        return type(self)(self.covariates, rows, self.family)

    def select_rows(self, subset: RowSubset) -> Self:
        term = copy(self)
        term.covariance = LinearCovariance(self.design_matrix[subset.indices])
        return term

    def compute_variances(self, values: Values, draws: list[Array]) -> dict[str, float]:
        return super().compute_variances(values, draws) if self.covariates.columns else {}

    def unstandardize_coefficients(self, coefficients: Array) -> Values:
        """b (q, m) as `intercept` and `beta` in the user's units."""
        if not len(coefficients):
            return {}
        beta = self.coefficient_sd * coefficients[1:] / self.covariates.scale[:, None]
        at_average = self.family.centre + self.coefficient_sd * coefficients[0]
        intercept = at_average - self.covariates.centre @ beta
        if self.family.output_count == 1:
            intercept, beta = intercept[0], beta[:, 0]
        return {"intercept": intercept, **({"beta": beta} if len(beta) else {})}

    def standardize_coefficients(self, values: Values) -> Array:
        """Invert `unstandardize_coefficients`."""
        if not self.coefficient_names:
            return np.zeros((0, self.family.output_count))
        beta = np.reshape(values.get("beta", []), (-1, self.family.output_count))
        at_average = values["intercept"] - self.family.centre + self.covariates.centre @ beta
        return np.vstack([at_average, beta * self.covariates.scale[:, None]]) / self.coefficient_sd

    def compute_coefficient_gradient(self, alpha: Array) -> Values:
        """∂ log N(z | B·b, Σ) / ∂ (`intercept`, `beta`), from α = Σ⁻¹(z − B·b) (n, m)."""
        standardized = self.design_matrix[:, 1:] / self.coefficient_sd
        raw = standardized * self.covariates.scale + self.covariates.centre
        return {"intercept": alpha.sum(axis=0), "beta": raw.T @ alpha}
