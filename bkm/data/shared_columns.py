"""Covariates that repeat a variable of X, so that moving the variable moves them too."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Polynomial

from bkm.arrays import Array
from bkm.data.training import Data

MIN_CORRELATION = 1 - 1e-6
"""Two columns this correlated are affine copies, up to float32 or rounded decimals."""


class SharedColumns:
    """For each covariate that repeats a variable of X, the map from that variable's raw values.

    A covariate repeats a variable if, in the fitted rows, it is an affine function of it, is
    constant within its levels, labels its distinct values, or has its name and is monotone in it.
    """

    def __init__(self, data: Data) -> None:
        self.variables, self.covariates = data.schema.variables, data.schema.covariates
        self.maps: dict[int, tuple[int, Callable[[Array], Array]]] = {}
        if not self.covariates.names:
            return
        self.values = data.fitted_rows.values
        self.encoded = self.variables.standardise(self.values)
        self.encoded -= self.encoded.mean(axis=0)
        self.norms = np.linalg.norm(self.encoded, axis=0)
        for j, name in enumerate(self.covariates.names):
            column = data.rows.covariates[data.observed, j]
            for k in self._find_candidates(name, column):
                if function := self._fit_map(k, name, column):
                    self.maps[j] = k, function
                    break

    def fill_covariates(self, profiles: Array, covariates: Array) -> Array:
        """A copy of raw covariates (m, q), with shared columns computed from profiles (m, p)."""
        covariates = np.array(covariates, dtype=float)
        for j, (k, function) in self.maps.items():
            covariates[:, j] = function(profiles[:, k])
        return covariates

    def _find_candidates(self, name: str, column: Array) -> list[int]:
        """Indices of the variables worth testing against a covariate (n,), its namesake first."""
        names = self.variables.names
        if name in self.covariates.levels:
            _, first, codes = np.unique(column, return_index=True, return_inverse=True)
            is_copy = (self.values == self.values[first[codes]]).all(axis=0)
            copies = np.flatnonzero(is_copy & ~self.variables.constant)
        else:
            centred = (column - column.mean()) / np.ptp(column)
            threshold = MIN_CORRELATION * self.norms * np.linalg.norm(centred)
            copies = self.variables.owner[abs(centred @ self.encoded) > threshold]
        same_name_indices = [names.index(name)] if name in names else []
        return [*same_name_indices, *copies.tolist(), *map(names.index, self.variables.levels)]

    def _fit_map(self, k: int, name: str, column: Array) -> Callable[[Array], Array] | None:
        """The covariate (n,) as a function of variable k, or None if it does not repeat it."""
        x = self.values[:, k]
        knots, first, codes = np.unique(x, return_index=True, return_inverse=True)
        if len(knots) < 2:
            return None
        is_categorical = self.variables.names[k] in self.variables.levels
        is_numeric_pair = not (is_categorical or name in self.covariates.levels)
        if is_numeric_pair:
            line = Polynomial.fit(x, column, 1)
            residual = (column - line(x)) / np.ptp(column)
            if residual.var() <= (1 - MIN_CORRELATION**2) * (column / np.ptp(column)).var():
                return line
        outputs = column[first]
        if (outputs[codes] != column).any():
            return None
        steps = np.diff(outputs)
        is_monotone = (steps >= 0).all() or (steps <= 0).all()
        is_monotone_namesake = is_monotone and name == self.variables.names[k]
        if is_numeric_pair:
            return (lambda x: np.interp(x, knots, outputs)) if is_monotone_namesake else None
        if is_categorical or is_monotone_namesake or len(set(outputs)) == len(knots):
            return lambda values: outputs[np.searchsorted((knots[1:] + knots[:-1]) / 2, values)]
        return None
