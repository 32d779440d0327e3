"""The functions of one column that the log noise sd may depend on."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri

from bkm.arrays import Array
from bkm.data import Data, Rows

MAX_SCORE = 2.5


@dataclass(frozen=True, eq=False)
class VarianceDesign:
    """Features at `rows`, numbered from 1, two for each encoded column of X and the covariates.

    The first is the column's normal score among the fitted rows, and the second that score's
    absolute value. Each is bounded, and has mean 0 and sd 1 over the fitted rows. Feature 0 is 0.
    """

    data: Data
    rows: Rows
    _tables: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    _features: dict[int, Array] = field(default_factory=dict)

    @property
    def feature_count(self) -> int:
        return 2 * (len(self.data.schema.variables.owner) + len(self.data.schema.covariates.owner))

    def select_rows(self, rows: Rows) -> VarianceDesign:
        return replace(self, rows=rows, _features={})

    def get_feature(self, number: int) -> Array:
        """(rows,). It is computed on first use, since wide data have far too many to keep."""
        if number not in self._features:
            for cache in self._features, self._tables:
                if len(cache) * len(self.data.rows) > 5_000_000:
                    cache.clear()
            self._features[number] = self._compute_feature(number)
        return self._features[number]

    def _compute_feature(self, number: int) -> Array:
        if not number:
            return np.zeros(len(self.rows))
        column, is_absolute = divmod(number - 1, 2)
        if number not in self._tables:
            fitted = self._get_column(self.data.rows, column)[self.data.observed]
            values, counts = np.unique(fitted, return_counts=True)
            weights = counts / len(fitted)
            scores = np.clip(ndtri(weights.cumsum() - weights / 2), -MAX_SCORE, MAX_SCORE)
            scores = np.abs(scores) if is_absolute else scores
            scores -= weights @ scores
            sd = np.sqrt(weights @ scores**2)
            self._tables[number] = values, np.clip(scores / sd, -3, 3) if sd > 1e-6 else 0 * scores
        return np.interp(self._get_column(self.rows, column), *self._tables[number])

    def _get_column(self, rows: Rows, column: int) -> Array:
        encoder, values = self.data.schema.variables, rows.values
        if column >= len(encoder.owner):
            column -= len(encoder.owner)
            encoder, values = self.data.schema.covariates, rows.covariates
        raw, code = values[:, encoder.owner[column]], encoder.indicates[column]
        return raw if code < 0 else (raw == code).astype(float)
