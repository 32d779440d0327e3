"""The unknown cells of X and the covariates, as a parameter."""

from dataclasses import dataclass

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances import Covariance
from bkm.data import Data, Rows
from bkm.data.incomplete_table import IncompleteTable
from bkm.joint_distribution import JointDistribution
from bkm.parameters import declare_auxiliary
from bkm.terms.base import Term

IMPUTED = "imputed"
PRIOR_SWEEP_COUNT = 30


@dataclass(frozen=True, eq=False)
class CellPrior(JointDistribution):
    """The unknown cells given the known ones. A draw is the end of a short Gibbs chain."""

    cells: IncompleteTable

    is_positive = False

    def get_support_point(self) -> Array:
        return self.cells.table[self.cells.is_unknown]

    def compute_joint_log_density(self, value: Array, parents: Values) -> float:
        table = self.cells.fill_cells(value)
        is_possible = np.isfinite(value).all() and (table <= self.cells.bounds).all()
        return self.cells.model.compute_log_density(table) if is_possible else -np.inf

    def draw_joint(self, rng: np.random.Generator, parents: Values) -> Array:
        return self.cells.run_chain(rng, self.cells.table, PRIOR_SWEEP_COUNT)[self.cells.is_unknown]


class ImputationTerm(Term):
    """It adds nothing to η. Its parameter `imputed` sets the rows that the other terms see.

    The entries are in the user's units, or are level codes. Each is labelled "<column>[<position
    of the row in X>]".
    """

    def __init__(self, data: Data) -> None:
        self.cells = cells = data.incomplete_table
        self.prior, (rows, columns) = CellPrior(cells), cells.is_unknown.nonzero()
        self.parameters = [declare_auxiliary(IMPUTED, self.prior, cell=len(rows))]
        positions = np.flatnonzero(data.observed)[rows]
        labels = [f"{cells.names[j]}[{i}]" for i, j in zip(positions, columns, strict=True)]
        self.dimension_labels = {"cell": labels}

    def build_covariances(self, values: Values) -> list[Covariance]:
        return []

    def prepare_rows(self, rows: Rows) -> Array:
        return np.zeros((len(rows), 0))

    def draw_initial_values(self, rng: np.random.Generator) -> Values:
        return {IMPUTED: self.prior.draw_joint(rng, {})}

    def get_cells(self, values: Values) -> Array:
        return values[IMPUTED]

    def build_rows(self, values: Values) -> Rows:
        return self.cells.build_rows(self.cells.rows, self.build_table(values))

    def build_table(self, values: Values) -> Array:
        return self.cells.fill_cells(values[IMPUTED])

    def extract_values(self, table: Array) -> Values:
        """Invert `build_table`."""
        return {IMPUTED: table[self.cells.is_unknown]}
