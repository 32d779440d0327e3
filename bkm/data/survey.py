"""Sampling weights, strata and primary sampling units (PSUs)."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.data import cells
from bkm.data.errors import DataError, format_list
from bkm.data.tables import Table

WEIGHT, STRATUM, PSU = "weight", "stratum", "psu"


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """How the rows were sampled. Pass it as `design=`.

    Each row's likelihood is raised to its weight, quantiles are weighted, and effect tables have
    design-based intervals.

    Parameters
    ----------
    weights
        (n,) sampling weights, in any unit. A row of weight 0 is predicted and not fitted.
    strata
        (n,) labels. Each stratum needs at least two PSUs.
    psu
        (n,) labels of the primary sampling units, which may repeat across strata. By default each
        row is one.
    design_effect
        The weights are scaled to sum to n over this, so that inclusion probabilities reflect the
        effective sample size. By default it is estimated, for the slopes of the columns of X.
    """

    weights: Any
    strata: Any = None
    psu: Any = None
    _: KW_ONLY
    design_effect: float | None = None

    def __post_init__(self) -> None:
        if self.weights is None:
            raise DataError("SurveyDesign: weights is None. For equal weights pass a column of 1.")
        effect = self.design_effect
        if effect is not None and not (isinstance(effect, Real) and 1 <= float(effect) < np.inf):
            raise DataError(f"SurveyDesign: design_effect must be at least 1, not {effect!r}.")


def read_design(tables: dict[str, Table]) -> dict[str, Array]:
    """`Rows.extras` from the aligned "weights", "strata" and "psu". PSU codes are unique."""
    weights, index = (
        cells.read_numbers(tables["weights"].get_column(), "weights"),
        tables["weights"].frame.index,
    )
    for fault, is_invalid in (
        ("missing or infinite", ~np.isfinite(weights)),
        ("negative", weights < 0),
    ):
        if is_invalid.any():
            raise DataError(
                f"weights is {fault} in {is_invalid.sum()} rows: "
                f"{format_list(index[is_invalid].tolist(), most=5)}. Use 0 to leave a row out."
            )
    if np.count_nonzero(weights) < 3:
        raise DataError(
            f"weights is positive in {np.count_nonzero(weights)} rows; at least 3 are needed."
        )
    strata, labels = np.zeros(len(weights), dtype=int), [None]
    if "strata" in tables:
        strata, labels = _read_codes(tables["strata"])
    psu = _read_codes(tables["psu"])[0] if "psu" in tables else np.arange(len(weights))
    pairs, psu = np.unique(np.column_stack([strata, psu]), axis=0, return_inverse=True)
    if singletons := [labels[code] for code in np.flatnonzero(np.bincount(pairs[:, 0]) < 2)]:
        subject = (
            f"The strata {format_list(singletons)} have" if "strata" in tables else "The design has"
        )
        raise DataError(
            f"{subject} only one PSU, and a variance needs two in each stratum. Merge strata, or "
            "keep all of the survey's rows and set y to NaN outside the subpopulation."
        )
    return {WEIGHT: weights / weights.max(), STRATUM: strata, PSU: psu.ravel()}


class SamplingUnits:
    """The design of all rows of X, seen from the `observed` ones. Empty PSUs count too."""

    def __init__(self, extras: dict[str, Array], observed: Array) -> None:
        psu, strata = extras[PSU].astype(int), extras[STRATUM].astype(int)
        self.codes, self.strata = psu[observed], strata[np.unique(psu, return_index=True)[1]]
        self.sizes = np.bincount(self.strata)
        used = np.unique(self.codes)
        self.degrees_of_freedom = max(len(used) - len(np.unique(self.strata[used])), 1)

    def sum_rows(self, columns: Array) -> Array:
        """PSU totals (PSUs, k) of columns (n, k)."""
        return _sum_by_code(self.codes, columns, len(self.strata))

    def centre_totals(self, totals: Array) -> Array:
        """Deviations (PSUs, k) whose sum of squares estimates the variance of the grand total."""
        means = _sum_by_code(self.strata, totals, len(self.sizes)) / self.sizes[:, None]
        factors = np.sqrt(self.sizes / (self.sizes - 1))
        return (totals - means[self.strata]) * factors[self.strata, None]


def _sum_by_code(codes: Array, columns: Array, count: int) -> Array:
    totals = np.zeros((count, columns.shape[1]))
    np.add.at(totals, codes, columns)
    return totals


def _read_codes(table: Table) -> tuple[Array, list[Any]]:
    codes, labels = cells.factorize_labels(table.get_column(), table.role)
    if gaps := np.count_nonzero(codes < 0):
        raise DataError(f"{table.role} has {gaps} missing labels. Label those rows, or drop them.")
    ordered = cells.sort_labels(labels)
    cells.check_labels(ordered, table.role, cells.get_declared_labels(table.get_column()))
    code_of = {label: code for code, label in enumerate(ordered)}
    return np.array([code_of[label] for label in labels])[codes], ordered
