"""The data that a model is built on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.data.clusters import find_cluster_labels
from bkm.data.design_effect import compute_working_outcome, estimate_design_effect
from bkm.data.encoder import Encoder, assign_names, find_levels, read_values
from bkm.data.errors import DataError, format_list
from bkm.data.follow_up import read_follow_up
from bkm.data.incomplete_table import IncompleteTable
from bkm.data.outcome import read_outcome
from bkm.data.schema import Rows, Schema, assemble
from bkm.data.survey import WEIGHT, SamplingUnits, SurveyDesign, read_design
from bkm.data.tables import Table, align_tables, build_constant_table
from bkm.data.unknown_cells import MISSING, STATUS, read_cells, read_limits

KINDS = ("real", "count", "class", "time", "none")


@dataclass(frozen=True, eq=False)
class Data:
    """All N rows of X with their outcomes, and the schema that was frozen from them."""

    schema: Schema
    rows: Rows
    y: Array  # (N,) numbers or class codes; NaN marks a row to predict
    unlabelled: Array  # (u, p) raw values

    @cached_property
    def observed(self) -> Array:
        """Which rows (N,) the model is fitted to: all of them if there is no outcome."""
        missing = np.isnan(self.y)
        return ~missing | missing.all()

    @cached_property
    def fitted_rows(self) -> Rows:
        """The `observed` rows, which are no copy if that is all of them."""
        return self.rows if self.observed.all() else self.rows.take(self.observed)

    @property
    def has_design(self) -> bool:
        return WEIGHT in self.rows.extras

    @property
    def has_unknown_cells(self) -> bool:
        """Whether a fitted row has a missing or censored cell. `rows` hold one imputation."""
        return STATUS in self.rows.extras and bool(self.rows.extras[STATUS][self.observed].any())

    @cached_property
    def incomplete_table(self) -> IncompleteTable:
        variables, covariates = self.schema.variables, self.schema.covariates
        names, categorical = (
            variables.names + covariates.names,
            [*variables.levels, *covariates.levels],
        )
        return IncompleteTable(self.fitted_rows, names, categorical)


def read_data(
    X: Any,
    y: Any,
    *,
    kind: str,
    unlabelled: Any = None,
    design: SurveyDesign | None = None,
    detection_limits: Any = None,
    missing: str | None = None,
    **sources: Any,
) -> Data:
    """Validate and copy a model's inputs, and freeze their scaling.

    `kind` is one of KINDS, of which "none" has no outcome. `sources` have a row for each row of X:
    covariates, clusters, offset, modifiers, event and entry. Levels and scaling come from the rows
    with an observed y and from `unlabelled`, so rows to predict never change the fit.
    """
    if kind not in KINDS:
        raise DataError(f"kind must be one of {KINDS}, not {kind!r}.")
    if (y is None) != (kind == "none"):
        raise DataError("y is None; pass the outcome." if y is None else 'kind="none" takes no y.')
    if not (missing is None or (isinstance(missing, str) and missing == "impute")):
        raise DataError(f'missing must be "impute" or None, not {missing!r}.')
    if design is not None:
        if not isinstance(design, SurveyDesign):
            raise DataError(f"design= takes a bkm.SurveyDesign, not a {type(design).__name__}.")
        sources |= {"weights": design.weights, "strata": design.strata, "psu": design.psu}
    if X is None and (y is None or unlabelled is not None or sources.get("modifiers") is not None):
        raise DataError("X is None, but a kernel term, unlabelled= and modifiers= each need X.")
    table = build_constant_table(y=y, **sources) if X is None else Table.from_source(X, "X")
    named, table = bool(table.names), assign_names(table)
    n, p = table.frame.shape
    extra_table = None if unlabelled is None else Table.from_source(unlabelled, "unlabelled")
    min_rows = 2 if extra_table is not None and len(extra_table.frame) else 3
    if n < min_rows or p == 0:
        raise DataError(
            f"X has {n} rows and {p} columns; at least {min_rows} rows and 1 column are needed."
        )
    others = align_tables(table, y=y, **sources)
    linear = assign_names(
        others.get("covariates") or Table.from_source(np.empty((n, 0)), "covariates")
    )
    table, linear, modifier_names = _append_modifiers(table, linear, others.get("modifiers"))
    extra_table = extra_table and extra_table.match_columns(table.names)
    extras = read_design(others) if design else {}

    outcome, classes, name, observed = np.full(n, np.nan), None, "y", np.ones(n, dtype=bool)
    if y is not None:
        column = _mask_rows(others["y"], extras[WEIGHT] == 0) if design else others["y"]
        outcome, classes = read_outcome(column, kind, min_rows)
        name = (column.names or ["time" if kind == "time" else "y"])[0]
        observed = ~np.isnan(outcome)
    if kind == "time":
        extras |= read_follow_up(outcome, others["event"], others.get("entry"))

    levels, covariate_levels = (
        find_levels(table, observed, extra_table),
        find_levels(linear, observed, None),
    )
    limits, imputes_missing = read_limits(detection_limits, table), missing == "impute"
    values, covariate_values, unknown = read_cells(
        (table, linear), (levels, covariate_levels), limits, imputes_missing
    )
    known = find_cluster_labels(others["clusters"], observed) if "clusters" in others else {}
    rows = replace(
        assemble(table, values, covariate_values, others, known), extras=extras | unknown
    )
    if unknown:
        _impute_once(rows, observed, table.names + linear.names, [*levels, *covariate_levels])
    extra = values[:0] if extra_table is None else read_values(extra_table, levels)
    variables = Encoder.fit(table, levels, np.vstack([values[observed], extra]))
    variables = replace(variables, modifiers=modifier_names)
    adjustment = Encoder.fit(linear, covariate_levels, covariate_values[observed])

    # This catches a whole table passed as X. A bare array was assembled on purpose, and in two
    # rows a column can equal y by chance.
    if y is not None and (named or linear.names) and observed.sum() > 2:
        for encoder, raw in (variables, values), (adjustment, covariate_values):
            _refuse_outcome(encoder, raw[observed], outcome[observed], classes)
    _refuse_aliased(adjustment, covariate_values[observed], modifier_names)

    by_column = {column: limit for column, limit in limits.items() if isinstance(limit, float)}
    schema = Schema(
        variables, adjustment, known, classes, "offset" in others, name, by_column, imputes_missing
    )
    data = Data(schema, rows, outcome, extra)
    return _scale_weights(data, kind, design.design_effect) if design else data


def _append_modifiers(
    X: Table, covariates: Table, modifiers: Table | None
) -> tuple[Table, Table, list[str]]:
    """A modifier is a variable of the kernel, and a covariate too unless it is one already."""
    if modifiers is None:
        return X, covariates, []
    modifiers = assign_names(modifiers)
    if repeated := [name for name in modifiers.names if name in X.names]:
        raise DataError(f"{format_list(repeated)} is in both X and modifiers. Drop it from X.")
    if added := [name for name in modifiers.names if name not in covariates.names]:
        covariates = covariates.append_columns(modifiers.match_columns(added))
    return X.append_columns(modifiers), covariates, modifiers.names


def _impute_once(rows: Rows, observed: Array, names: list[str], categorical: list[str]) -> None:
    """Fill the fitted rows' unknown cells in place, and the other rows' missing ones."""
    cells = IncompleteTable(rows.take(observed), names, categorical)
    table = np.hstack([rows.values, rows.covariates])
    table[observed] = cells.draw_first_imputation()
    is_missing = (rows.extras[STATUS] == MISSING) & ~observed[:, None]
    table = np.where(is_missing, np.quantile(table[observed], 0.5, axis=0, method="lower"), table)
    filled = cells.build_rows(rows, table)
    rows.values[:], rows.covariates[:] = filled.values, filled.covariates


def _mask_rows(table: Table, is_masked: Array) -> Table:
    return replace(table, frame=table.get_column().mask(is_masked).to_frame())


def _scale_weights(data: Data, kind: str, design_effect: float | None) -> Data:
    """Scale the fitted rows' weights to sum to their number over the design effect."""
    rows, y, extras = data.fitted_rows, data.y[data.observed], data.rows.extras
    if design_effect is None:
        design_effect = estimate_design_effect(
            data.schema.variables.standardise(rows.values),
            data.schema.covariates.standardise(rows.covariates),
            compute_working_outcome(y, rows, kind),
            rows.extras[WEIGHT],
            SamplingUnits(extras, data.observed),
        )
    weights = extras[WEIGHT] / (rows.extras[WEIGHT].mean() * design_effect)
    return replace(data, rows=replace(data.rows, extras=extras | {WEIGHT: weights}))


def _refuse_outcome(encoder: Encoder, values: Array, y: Array, classes: list[Any] | None) -> None:
    """Refuse a column that repeats y cell for cell."""
    labels = y if classes is None else np.array(classes, dtype=object)[y.astype(int)]
    textual = any(isinstance(label, str) for label in classes or [])
    target = np.full(len(y), np.nan) if textual else labels.astype(float)
    # Counts and classes have been rounded, and their copy in X has not.
    same = (abs(values - target[:, None]) <= 1e-15 * np.ptp(y)).all(axis=0)
    for j, name in enumerate(encoder.names):
        if name in encoder.levels:
            levels = np.array(encoder.levels[name], dtype=object)
            same[j] = (levels[values[:, j].astype(int)] == labels).all()
        if same[j]:
            raise DataError(
                f"{encoder.role} column {name!r} is the outcome itself: it equals y in every row. "
                f"Drop it from {encoder.role}."
            )


def _refuse_aliased(encoder: Encoder, values: Array, modifier_names: list[str]) -> None:
    """Refuse covariates whose coefficients the data cannot tell apart."""
    n, columns = len(values), encoder.columns
    hint = " Each modifier is a covariate too." if modifier_names else ""
    if len(columns) >= n:
        raise DataError(
            f"covariates has {len(columns)} columns once encoded, but {n} observed rows can "
            f"determine at most {n - 1}. Drop some, or move them to X."
        )
    if constant := [encoder.names[j] for j in np.flatnonzero(encoder.constant)]:
        raise DataError(
            f"The covariates {format_list(constant)} are constant in the observed rows, so "
            "they are "
            "aliased with the intercept, which the model already has. Drop them." + hint
        )
    # |R_jj| is the sd of column j left unexplained by the columns before it.
    R = np.linalg.qr(encoder.standardise(values), mode="r") / np.sqrt(n)
    if aliased := np.flatnonzero(abs(np.diag(R)) < 1e-7).tolist():
        j = aliased[0]
        weights = np.linalg.solve(R[:j, :j], R[:j, j])
        partners = [columns[k] for k in np.flatnonzero(abs(weights) > 1e-5)]
        raise DataError(
            f"The covariate {columns[j]!r} is aliased: it is an exact linear function of "
            f"{format_list(partners)}, as a duplicate or a full set of dummies is. Drop "
            "one of them." + hint
        )
