"""Smooth departures of numeric covariates from a straight line."""

from copy import copy
from typing import Self

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Covariance, ExplicitCovariance, Extension
from bkm.covariances.main_effects import compute_basis_sds, evaluate_basis
from bkm.data import Data, Rows
from bkm.data.shared_columns import SharedColumns
from bkm.inputs import RowSubset
from bkm.inputs.warp import Warp
from bkm.scales import SpikeSlab
from bkm.scales.slab import SlabPrior
from bkm.terms.base import Term

PREFIX = "curve_"
BASIS_SIZE = 6
MIN_DISTINCT_VALUES = 4
BANDWIDTH = 1.5
QUADRATIC_SD = 0.35
"""A parabola is the commonest curve, and sines flatten its tails. It gets half the variance."""


def find_curved_columns(data: Data) -> Array:
    """The encoded covariates that may curve: numeric, with several values, and not also in X."""
    encoder, values = data.schema.covariates, data.rows.covariates[data.observed]
    shared = SharedColumns(data).maps
    is_eligible = [
        code < 0 and j not in shared and len(np.unique(values[:, j])) >= MIN_DISTINCT_VALUES
        for j, code in zip(encoder.owner, encoder.indicates, strict=True)
    ]
    return np.flatnonzero(is_eligible)


class CurveCovariance(ExplicitCovariance):
    """The `active_columns` of a fixed basis, times their `sds`. New rows are rows of that basis."""

    def __init__(self, basis: Array, sds: Array) -> None:
        self.active_columns = sds.nonzero()[0]
        self.sds = sds[self.active_columns]
        self.features = self.extend(basis).features

    def extend(self, x: Array) -> Extension:
        return Extension(x[:, self.active_columns] * self.sds)


class CurveTerm(Term):
    """Σ_j h_j(covariate j), where h_j has variance `curve_nu`[j] · unit² over the rows.

    `curve_nu` has a spike and slab, so a covariate is exactly linear unless the data say otherwise.
    h_j is a main effect of the warped covariate, less its projection on that covariate and the
    intercept, which leaves `beta` as the best straight line. It keeps BASIS_SIZE components.
    """

    labels = ("covariate_curves",)
    can_select_rows = True

    def __init__(self, data: Data, columns: Array, unit: float) -> None:
        self.encoder, self.columns, self.unit = data.schema.covariates, columns, unit
        count, rows = len(columns), data.fitted_rows
        spec = SpikeSlab(slab_scale=0.05, inclusion_prior=(1.0, count + 1.0))
        self.scales = SlabPrior(spec, np.arange(count), np.zeros(count, dtype=bool), False)
        self.parameters = [parameter.add_prefix(PREFIX) for parameter in self.scales.parameters]
        self.dimension_labels = {PREFIX + "feature": [self.encoder.columns[j] for j in columns]}
        self.max_column_count = BASIS_SIZE * count
        z = self.encoder.standardise(rows.covariates)[:, columns]
        self.warp = Warp.fit(z)
        self.loadings = [_fit_loadings(basis) for basis in self._evaluate_bases(z)]
        self.covariates, self.basis = rows.covariates, self.prepare_rows(rows)

    def build_covariances(self, values: Values) -> list[Covariance]:
        sds = self.unit * np.sqrt(values[PREFIX + "nu"]).repeat(BASIS_SIZE)
        return [CurveCovariance(self.basis, sds)]

    def prepare_rows(self, rows: Rows) -> Array:
        bases = self._evaluate_bases(self.encoder.standardise(rows.covariates)[:, self.columns])
        return np.hstack([basis @ own for basis, own in zip(bases, self.loadings, strict=True)])

    def replace_rows(self, rows: Rows) -> Self:
        if np.array_equal(rows.covariates, self.covariates):
            return self
        term = copy(self)
        term.covariates, term.basis = rows.covariates, self.prepare_rows(rows)
        return term

    def select_rows(self, subset: RowSubset) -> Self:
        term = copy(self)
        term.basis = self.basis[subset.indices]
        return term

    def draw_initial_values(self, rng: np.random.Generator) -> Values:
        # Straight lines at first would hand a curve to any exposure that follows it.
        values = {PREFIX + "nu": 0.02 * rng.lognormal(0, 0.5, len(self.columns))}
        return values | self.draw_collapsed(rng, values)

    def draw_collapsed(self, rng: np.random.Generator, values: Values) -> Values:
        drawn = self.scales.draw_collapsed(rng, {"nu": values[PREFIX + "nu"]})
        return {PREFIX + name: value for name, value in drawn.items()}

    def _evaluate_bases(self, z: Array) -> list[Array]:
        """For each covariate: 1, z, u² and a main effect's basis at the warped z, u."""
        sds, warped = compute_basis_sds(BANDWIDTH), z + self.warp.compute_displacement(z)
        counts, bases = np.array([len(sds)]), []
        for linear, u in zip(z.T, np.ascontiguousarray(warped.T), strict=True):
            sines = evaluate_basis(u[None], counts, np.ones(1), sds).T
            bases.append(np.column_stack([np.ones(len(z)), linear, QUADRATIC_SD * u**2, sines]))
        return bases


def _fit_loadings(basis: Array) -> Array:
    """From `basis` to its leading principal components beyond the first two columns.

    They are scaled to a total variance of 1.
    """
    slopes = np.linalg.lstsq(basis[:, :2], basis[:, 2:])[0]
    residualize = np.vstack([-slopes, np.eye(basis.shape[1] - 2)])
    residuals = basis @ residualize
    variances, vectors = np.linalg.eigh(residuals.T @ residuals / len(basis))
    return residualize @ vectors[:, -BASIS_SIZE:] / np.sqrt(variances[-BASIS_SIZE:].sum())
