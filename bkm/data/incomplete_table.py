"""X and the covariates as one table with unknown cells."""

from dataclasses import replace

import numpy as np

from bkm.arrays import Array
from bkm.data.column_model import ColumnModel
from bkm.data.errors import DataError, format_list
from bkm.data.schema import Rows
from bkm.data.survey import WEIGHT
from bkm.data.unknown_cells import CENSORED, KNOWN, LIMIT, STATUS

MAX_INCOMPLETE_COLUMNS, MAX_COMPLETE_COLUMNS = 200, 60
"""Of more complete columns, the model takes those most correlated with an incomplete one."""
BURN_IN_SWEEP_COUNT = 60


class IncompleteTable:
    """The fitted `rows` as a table (n, p + q), and the `model` of its columns.

    `names` are the p variables and the q covariates. A covariate that has a variable's name and
    cells is a copy: `sources` (p + q,) is the column that each one takes its cells from, and only
    sources are `is_unknown` (n, p + q). `columns` lists those that have any unknown cell.
    """

    def __init__(self, rows: Rows, names: list[str], categorical_names: list[str]) -> None:
        self.rows, self.names, self.variable_count = rows, names, rows.values.shape[1]
        self.table = table = np.hstack([rows.values, rows.covariates])
        self.sources = np.arange(len(names))
        for j in range(self.variable_count, len(names)):
            if np.array_equal(table[:, j], table[:, first := names.index(names[j])]):
                self.sources[j] = first
        self.is_unknown, self.bounds = self.find_unknown(rows)
        self.columns = np.flatnonzero(self.is_unknown.any(axis=0))
        self._check_columns()
        weights = rows.extras.get(WEIGHT, np.ones(len(rows)))
        self.model = ColumnModel(
            table,
            self.is_unknown,
            self.bounds,
            np.isin(names, categorical_names),
            self._select_modelled_columns().tolist(),
            weights / weights.mean(),
        )

    def find_unknown(self, rows: Rows) -> tuple[Array, Array]:
        """For any rows: which source cells are unknown, and their upper bounds."""
        status = rows.extras.get(STATUS, np.zeros((len(rows), len(self.names))))
        status = status * (self.sources == np.arange(len(self.names)))
        return status != KNOWN, np.where(status == CENSORED, rows.extras.get(LIMIT, 0), np.inf)

    def fill_cells(self, cells: Array) -> Array:
        """The table with these values in its unknown cells, which are ordered by row."""
        table = self.table.copy()
        table[self.is_unknown] = cells
        return table

    def build_rows(self, rows: Rows, table: Array) -> Rows:
        """`rows` with the values of `table`."""
        p = self.variable_count
        return replace(rows, values=table[:, :p].copy(), covariates=table[:, self.sources[p:]])

    def run_chain(self, rng: np.random.Generator, table: Array, sweep_count: int) -> Array:
        """The table after this many Gibbs sweeps under the model of the columns alone."""
        for _ in range(sweep_count):
            parameters = self.model.draw_parameters(rng, table)
            table = self.model.draw_cells(
                rng, parameters, table, self.is_unknown, self.bounds, self.columns
            )
        return table

    def draw_first_imputation(self) -> Array:
        """A seeded imputation, from which the columns' scaling and warp are fitted."""
        rng, table = np.random.default_rng(0), self.table.copy()
        for j in self.columns:
            is_missing = self.is_unknown[:, j] & (self.bounds[:, j] == np.inf)
            table[is_missing, j] = rng.choice(table[~is_missing, j], is_missing.sum())
        return self.run_chain(rng, table, BURN_IN_SWEEP_COUNT)

    def _check_columns(self) -> None:
        if len(self.columns) > MAX_INCOMPLETE_COLUMNS:
            raise DataError(
                f"{len(self.columns):,} columns have missing or censored cells, and the model "
                f"takes at most {MAX_INCOMPLETE_COLUMNS}. Impute them first, and see bkm.pool."
            )
        for j in self.columns:
            is_censored = bool(np.isfinite(self.bounds[:, j]).any())
            if len(np.unique(self.table[~self.is_unknown[:, j], j])) < 1 + is_censored:
                fault = (
                    "has under two different values above its detection limit"
                    if is_censored
                    else "is missing"
                )
                raise DataError(
                    f"The column {format_list([self.names[j]])} {fault} in the rows with "
                    "an outcome. "
                    + (
                        "Check that the limit has the column's unit and scale, or drop it."
                        if is_censored
                        else "Drop it."
                    )
                )

    def _select_modelled_columns(self) -> Array:
        complete = np.setdiff1d(self.sources, self.columns)
        if len(complete) > MAX_COMPLETE_COLUMNS:
            known = np.ma.masked_array(self.table, self.is_unknown)
            scores = ((known - known.mean(axis=0)) / known.std(axis=0)).filled(0)
            relevance = np.abs(scores[:, self.columns].T @ scores[:, complete]).max(0, initial=0)
            complete = complete[np.argsort(-relevance, kind="stable")[:MAX_COMPLETE_COLUMNS]]
        return np.union1d(self.columns, complete)
