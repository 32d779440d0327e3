"""Synthetic rows of X, built from the data's quantiles."""

from functools import cached_property
from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.data import DataError
from bkm.posterior.draws import Draws
from bkm.storage import FitError

MAX_VARIABLES_SHOWN, LEADING_COUNT = 50, 20
"""Summaries cover every variable up to the first number, and beyond it the leading few."""
IMPUTATION_COUNT = 12


class Profiles:
    """The fitted and unlabelled rows of a fit's members. A profile holds raw values or codes."""

    def __init__(self, fits: list[Draws]) -> None:
        self.fits, self.encoder = fits, fits[0].model.data.schema.variables
        self.names, self.has_variables = self.encoder.names, fits[0].model.data.schema.has_variables
        self.values = np.vstack(
            [x for fit in fits for x in (fit.model.rows.values, fit.model.data.unlabelled)]
        )
        self.is_modifier = np.isin(self.names, self.encoder.modifiers)

    @cached_property
    def sample(self) -> tuple[Array, Array | None]:
        """The rows that quantiles are taken over, pooled over imputations, and survey weights."""
        blocks = [(fit.model, fit.model.rows) for fit in self.fits]
        has_imputations = any(model.imputation for model, _ in blocks)
        if has_imputations:
            blocks = [
                (fit.model, fit.model.get_rows(values))
                for fit in self.fits
                for values in fit.iterate_values(IMPUTATION_COUNT)
            ]
        values = np.vstack([rows.values for _, rows in blocks]) if has_imputations else self.values
        if not self.fits[0].model.data.has_design:
            return values, None
        return values, np.concatenate([np.asarray(model.family.weights) for model, _ in blocks])

    def is_categorical(self, k: int) -> bool:
        return self.names[k] in self.encoder.levels

    @cached_property
    def distinct_counts(self) -> Array:
        """The number of distinct values (p,) of each variable; 1 for a constant one."""
        counts = 1 + np.count_nonzero(np.diff(np.sort(self.values, axis=0), axis=0), axis=0)
        return np.where(self.encoder.constant, 1, counts)

    @cached_property
    def has_levels(self) -> Array:
        """Which variables (p,) have nothing between their values: categorical or two-valued."""
        is_categorical = np.array([name in self.encoder.levels for name in self.names])
        return (self.distinct_counts == 2) | (is_categorical & (self.distinct_counts > 1))

    @cached_property
    def is_nominal(self) -> Array:
        """Which variables (p,) are categorical with no order, and so have no quantiles."""
        nominal = set(self.encoder.levels) - set(self.encoder.ordered)
        return np.array([name in nominal for name in self.names])

    def compute_quantiles(self, p: Any) -> Array:
        """q(p), of shape (…, p).

        Ordered and two-valued variables take an observed value. A nominal variable stays at its
        commonest level, and any other modifier at its median.
        """
        profile = self.compute_sample_quantiles(p)
        if self.is_modifier.any():
            profile[..., self.is_modifier] = self.compute_sample_quantiles(0.5)[self.is_modifier]
        return profile

    def compute_sample_quantiles(self, p: Any) -> Array:
        """q(p) with the modifiers' own quantiles. A survey's are weighted."""
        p = np.asarray(p, dtype=float)
        if not (p.size and ((p >= 0) & (p <= 1)).all()):
            raise ValueError(f"Quantiles must lie between 0 and 1, not {p.tolist()}.")
        values, weights = self.sample
        if weights is None:
            profile = np.quantile(values, p, axis=0)
            profile[..., self.has_levels] = np.quantile(
                values[:, self.has_levels], p, axis=0, method="inverted_cdf"
            )
        else:
            profile = np.quantile(values, p, axis=0, weights=weights, method="inverted_cdf")
        for k in np.flatnonzero(self.is_nominal):
            profile[..., k] = np.bincount(values[:, k].astype(int), weights).argmax()
        return profile

    def separate_quantiles(self, p: Any, reference: float) -> tuple[Array, Array, Array]:
        """q(p) (m, p) and q(reference) (p,) with ties separated, and the tied variables (p,).

        A variable is tied if it varies, yet all these quantiles coincide. It then takes two
        values that rise with p: its commonest, and the median of the rest. The reference keeps
        the commonest, unless no p lies on the side of the rest.
        """
        rows = np.vstack([self.compute_quantiles(p), self.compute_quantiles(reference)])
        p = np.append(p, reference)
        is_tied = (rows == rows[-1]).all(axis=0) & (self.distinct_counts > 1) & ~self.is_nominal
        is_above, is_below = p > reference, p < reference
        is_tied &= ~self.is_modifier & (is_above | is_below).any()
        for k in np.flatnonzero(is_tied).tolist():
            mode, other = self._find_mode_and_other(k)
            steps_up = is_above.any() and (other > mode or not is_below.any())
            is_high = is_above if steps_up else ~is_below
            rows[:, k] = np.where(is_high, max(mode, other), min(mode, other))
        return rows[:-1], rows[-1], is_tied

    def _find_mode_and_other(self, k: int) -> tuple[float, float]:
        """Variable k's commonest value, and the median of the rest."""
        column = self.values[:, k]
        distinct, counts = np.unique(column, return_counts=True)
        mode = distinct[counts.argmax()]
        # A median over both sides of the mode could equal it, so the larger side is used.
        rest = max(column[column > mode], column[column < mode], key=len)
        return mode, np.quantile(rest, 0.5, method="lower" if self.has_levels[k] else "linear")

    def build_grid(self, k: int, points: int) -> Array:
        """Variable k's levels, or even steps over its range."""
        if points != int(points) or points < 2:
            raise ValueError(f"points must be a whole number, at least 2, not {points!r}.")
        distinct = np.unique(self.values[:, k])
        if self.is_categorical(k) or is_discrete(self.values[:, k]):
            return distinct
        return np.linspace(distinct[0], distinct[-1], int(points))

    def format_values(self, k: int, values: Any) -> list[Any]:
        """Values of variable k as the user wrote them."""
        levels = self.encoder.levels.get(self.names[k])
        return [levels[int(value)] if levels else value for value in values]

    def select_variables(self, variables: Any, max_count: int | None = None) -> list[int]:
        """Indices of the named variables and groups. By default all, or of many the leading."""
        if not self.has_variables:
            raise FitError("This needs the variables of X, and the model was built with X=None.")
        if variables is None:
            max_count = max_count or (
                LEADING_COUNT if len(self.names) > MAX_VARIABLES_SHOWN else MAX_VARIABLES_SHOWN
            )
            return sorted([k for k in self.rank_variables() if not self.is_modifier[k]][:max_count])
        names = self.fits[0].resolve_variables(variables)
        if modifiers := [name for name in names if name in self.encoder.modifiers]:
            raise DataError(
                f"{modifiers} are modifiers, which variables= does not take. Use by= or at=, or "
                "bkm.contrast for a modifier's own effect."
            )
        return [self.names.index(name) for name in names]

    def choose_pair(self, variables: Any) -> list[int]:
        """Indices of two variables: those named, or the leading two."""
        chosen = self.select_variables(variables, 2)
        if len(chosen) != 2:
            raise DataError(f"A surface needs two variables, not {len(chosen)}.")
        return chosen

    def rank_variables(self) -> list[int]:
        """Indices by falling inclusion probability, then mean ν, then correlation with y."""
        pip = np.sum([fit["included"].mean(axis=(0, 1)) for fit in self.fits], axis=0)
        nu = np.sum([fit["nu"].mean(axis=(0, 1)) for fit in self.fits], axis=0)
        model = self.fits[0].model
        slopes = (
            np.nan_to_num(model.y - model.y.mean()) @ model.kernel_term.inputs.x[: model.row_count]
        )
        association = np.bincount(self.encoder.owner, slopes**2)
        return np.lexsort((association, nu, pip))[::-1].tolist()


def is_discrete(column: Any) -> bool:
    """Whether a numeric column repeats at most ten values, and so is shown at those alone."""
    return is_discrete_count(len(np.unique(column)), len(column))


def is_discrete_count(distinct_count: Any, row_count: int) -> Any:
    """`is_discrete`, given each column's number of distinct values."""
    return distinct_count <= np.clip(row_count // 2, 1, 10)


def vary_profile(profile: Array, columns: Any, values: Array) -> Array:
    """Copies (m, p) of a profile, with `columns` set to each of `values`."""
    profiles = np.tile(profile, (len(values), 1))
    profiles[:, columns] = values
    return profiles


def build_product_grid(first: Array, second: Array) -> Array:
    """Every pair (m, 2) of values, with the second changing fastest."""
    return np.column_stack([first.repeat(len(second)), np.tile(second, len(first))])
