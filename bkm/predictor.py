"""f and η at new rows, given one draw of the hyperparameters."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bkm.arrays import Array, Values
from bkm.covariances.nystrom import MAX_DENSE_ROWS
from bkm.data import Rows
from bkm.model import CollapsedModel
from bkm.solvers import Factorization


class Query:
    """New rows, prepared once for all draws. `inputs` has an entry for each covariance."""

    def __init__(self, model: CollapsedModel, rows: Rows, indices: Array | None = None) -> None:
        self.inputs = model.prepare_inputs(rows, indices)
        self.design_matrix = self.inputs[0]
        self.mean_offset = model.family.centre + rows.offset[:, None]


class Predictor:
    """The Gaussian conditional of the terms, given a whole draw.

    `coefficients` (q, m) are the draw's linear coefficients, standardised.
    """

    def __init__(
        self, model: CollapsedModel, values: Values, tolerance: float | None = None
    ) -> None:
        # New rows may lie where the training rows are sparse, so keep more of the rank.
        default = model.solver.tolerance / (4 if model.row_count <= MAX_DENSE_ROWS else 1)
        self.solver = replace(model.solver, tolerance=tolerance or default)
        self.model, self.values = model, values
        self.coefficients = model.linear.standardize_coefficients(values)

    @cached_property
    def factorization(self) -> Factorization:
        solver = self.solver.specialize_for_prediction(
            self.model.build_covariances(self.values)[1:]
        )
        return self.model.condition_on_draw(self.values, solver).factorization

    def compute_moments(self, query: Query, rows: slice = slice(None)) -> tuple[Array, Array]:
        """The mean (rows, m) and variance (rows, 1) of η at each of the query's `rows`."""
        mean, variance = self.factorization.compute_moments([x[rows] for x in query.inputs])
        linear = query.mean_offset[rows] + query.design_matrix[rows] @ self.coefficients
        return mean + linear, variance

    def draw_terms(self, rng: np.random.Generator, query: Query) -> list[Array]:
        """A joint draw (rows, m) of each covariance's function, the linear term's first."""
        _, *others = self.factorization.draw_terms(rng, query.inputs)
        return [query.design_matrix @ self.coefficients, *others]

    def draw(self, rng: np.random.Generator, query: Query) -> tuple[Array, Array]:
        """A joint draw of f and of η, each (rows, m). Equal rows get equal values of f."""
        parts = list(zip(self.model.form_terms, self.draw_terms(rng, query), strict=True))
        f = np.sum([part for term, part in parts if term.is_part_of_f], axis=0)
        others = np.sum([part for term, part in parts if not term.is_part_of_f], axis=0)
        return f, f + others + query.mean_offset
