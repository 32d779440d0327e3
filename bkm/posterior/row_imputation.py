"""Rows to predict that have missing or censored cells."""

import numpy as np

from bkm.arrays import Array, Values
from bkm.data import DataError, Rows
from bkm.data.errors import format_list
from bkm.data.unknown_cells import STATUS
from bkm.model import CollapsedModel
from bkm.predictor import Query

FITTED_POSITION = "fitted_position"
"""The entry of `Rows.extras` with each row's position among the fitted rows, or −1."""
BURN_IN_SWEEP_COUNT, SWEEP_COUNT = 30, 2


class QueryBuilder:
    """The `Query` of some rows under each posterior draw in turn.

    A fitted row has that draw's imputed cells. The unknown cells of any other row follow one
    seeded Gibbs chain under the model of the columns, so that predictions average over them.
    """

    def __init__(self, model: CollapsedModel, rows: Rows) -> None:
        self.model, self.rows, self.query = model, rows, Query(model, rows)
        self.is_complete = not np.any(rows.extras.get(STATUS, 0))
        if self.is_complete:
            return
        self.cells = cells = model.data.incomplete_table
        self.positions = rows.extras.get(FITTED_POSITION, np.full(len(rows), -1))
        is_unknown, bounds = cells.find_unknown(rows)
        self.new = np.flatnonzero(is_unknown.any(axis=1) & (self.positions < 0))
        self.is_unknown, self.bounds = is_unknown[self.new], bounds[self.new]
        self.columns = np.flatnonzero(self.is_unknown.any(axis=0))
        is_censored = np.isfinite(self.bounds).any(axis=0)
        if unsupported := [
            cells.names[j]
            for j in self.columns
            if j not in cells.model.scales and (is_censored[j] or j not in cells.model.levels)
        ]:
            raise DataError(
                f"Rows to predict have unknown cells in {format_list(unsupported)}, which "
                "the fit's "
                "model of the columns cannot impute, as the fitted rows had none there."
            )
        self.table: Array = np.hstack([rows.values, rows.covariates])
        self.rng, self.sweep_count = np.random.default_rng(0), BURN_IN_SWEEP_COUNT

    def build_query(self, values: Values) -> Query:
        if self.is_complete:
            return self.query
        cells, imputation, is_fitted = self.cells, self.model.imputation, self.positions >= 0
        fitted = imputation.build_table(values) if imputation else cells.table
        self.table[is_fitted] = fitted[self.positions[is_fitted]]
        if len(self.new):
            self.table[self.new] = cells.model.draw_cells(
                self.rng,
                cells.model.draw_parameters(self.rng, fitted),
                self.table[self.new],
                self.is_unknown,
                self.bounds,
                np.tile(self.columns, self.sweep_count),
            )
            self.sweep_count = SWEEP_COUNT
        return Query(self.model, cells.build_rows(self.rows, self.table))
