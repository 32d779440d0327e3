"""The keywords `labels`, `units` and `log_base`, which every plot takes."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from xarray import DataTree

from bkm.arrays import Array
from bkm.data import DataError
from bkm.data.errors import format_list
from bkm.posterior.annotations import format_value
from bkm.posterior.draws import Draws, open_fit

DISPLAY_KEYWORDS = ("labels", "units", "log_base")


@dataclass(frozen=True)
class Display:
    """How columns are shown. Each mapping is keyed by the name of a column of the fit.

    `labels` and `units` describe the original quantity z, where the fit's column holds
    log(z) / log(`log_base`).
    """

    labels: dict[str, Any] = field(default_factory=dict)
    units: dict[str, Any] = field(default_factory=dict)
    log_base: dict[str, float] = field(default_factory=dict)
    outcome: str = ""
    detection_limits: dict[str, float] = field(default_factory=dict)  # the median, if they differ

    def get_label(self, name: Any) -> str:
        """The display name, without the unit."""
        return str(self.labels.get(str(name), name))

    def get_axis_label(self, name: Any) -> str:
        """The display name and unit: "Lead (µg/dL)"."""
        unit = self.units.get(str(name))
        return f"{self.get_label(name)} ({unit})" if unit else self.get_label(name)

    def get_log_label(self, name: str) -> str:
        """The name of the column as fitted: "log10(Lead)" if it is a logarithm."""
        if (base := self.log_base.get(name)) is None:
            return self.get_label(name)
        return f"{'ln' if base == math.e else f'log{base:g}'}({self.get_label(name)})"

    def to_original_units(self, name: Any, values: Any) -> Array:
        """Numeric values of a column, exponentiated if it is a logarithm."""
        values, base = np.asarray(values, dtype=float), self.log_base.get(str(name))
        if base is None:
            return values
        if (np.abs(values) * np.log10(base) > 100).any():
            raise DataError(
                f"log_base says that {name!r} is a logarithm to base {base:g}, but it reaches "
                f"{np.nanmax(np.abs(values)):g} in absolute value."
            )
        return base**values

    def convert_effects(self, table: pd.DataFrame) -> pd.DataFrame:
        """A copy of an effect table, with its `quantity` and `note` in display names.

        For an outcome logged to base b, a difference d becomes the percent change 100 (b^d − 1).
        That map is monotone, so the intervals stay exact. `sd` has no such map and is dropped.
        A column `series` labels the classes and the levels of `by`, if there are any.
        """
        table, quantity = table.copy(), table.attrs["quantity"]
        if self.outcome in self.log_base:
            for column in ("mean", "lower", "upper"):
                table[column] = 100 * (self.to_original_units(self.outcome, table[column]) - 1)
            table = table.drop(columns="sd")
            quantity = f"Percent change in {self.get_label(self.outcome)}"
        else:
            has_unit = re.fullmatch(rf"Difference in (mean )?{re.escape(self.outcome)}", quantity)
            label = (self.get_axis_label if has_unit else self.get_label)(self.outcome)
            prefix = r"^((?:Difference in|Ratio of) (?:log mean |mean |(?:probit )?P\()?)"
            pattern = rf"{prefix}{re.escape(self.outcome)}(?=$| = )"
            quantity = re.sub(pattern, lambda match: match[1] + label, quantity)
        table.attrs |= {"quantity": quantity, "note": self.convert_note(table.attrs["note"])}
        parts = {"Class": table["class"].astype(str)} if "class" in table else {}
        if by := table.attrs.get("by"):
            parts[self.get_axis_label(by)] = self.format_levels(by, table[by])
        table.attrs["series_title"] = ", ".join(parts) or None
        if parts:
            table["series"] = [", ".join(texts) for texts in zip(*parts.values(), strict=True)]
        return table

    def format_levels(self, name: str, levels: pd.Series) -> pd.Series:
        """A modifier's levels as text: rounded, unless two would then be equal."""
        if name in self.log_base:
            levels = pd.Series(self.to_original_units(name, levels), levels.index)
        texts = levels.map(format_value)
        return texts if texts.nunique() == levels.nunique() else levels.astype(str)

    def add_limit_note(self, note: str, names: Iterable[Any]) -> str:
        """The caption of a plot whose axes are these columns."""
        if not self.detection_limits.keys() & set(names):
            return note
        return f"{note} Hatched: below the detection limit, where cells are imputed.".lstrip()

    def convert_note(self, note: str) -> str:
        """A table's note with display names for the variables that it lists."""
        names = [name for name in {*self.labels, *self.log_base} if name in note]
        if not names:
            return note
        alternatives = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        # The delimiters distinguish a listed variable from an equal word or level.
        pattern = rf"(: |, |covariates )({alternatives})(?=( = |: )|, |\.(?: |$)| and \d)"
        # Values that follow a name are on the fitted scale.
        return re.sub(
            pattern, lambda m: m[1] + (self.get_log_label if m[3] else self.get_label)(m[2]), note
        )


def pop_display(idata: DataTree, options: dict[str, Any], term: str | None = None) -> Display:
    """Remove `DISPLAY_KEYWORDS` from `options`, and validate them against the fit."""
    labels, units, bases = (_read_mapping(key, options.pop(key, None)) for key in DISPLAY_KEYWORDS)
    log_base = {name: _read_base(name, base) for name, base in bases.items()}
    fit = open_fit(idata, options.get("term", term))[0]
    if not fit.has_row_data:
        return Display(labels, units, log_base)
    is_term = fit.specification.family.kind == "none"
    outcome = "f" if is_term else fit.model.data.schema.outcome
    _check_logged_columns(fit, outcome, set(log_base))
    return Display(labels, units, log_base, outcome, _find_detection_limits(fit))


def _find_detection_limits(fit: Draws) -> dict[str, float]:
    if not fit.model.imputation:
        return {}
    cells = fit.model.imputation.cells
    bounds = {
        cells.names[j]: cells.bounds[np.isfinite(cells.bounds[:, j]), j] for j in cells.columns
    }
    return {name: float(np.median(own)) for name, own in bounds.items() if len(own)}


def _read_mapping(keyword: str, mapping: Any) -> dict[str, Any]:
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping | pd.Series):
        raise TypeError(f"{keyword} must be a dict keyed by column name, not {mapping!r}.")
    return {str(name): value for name, value in mapping.items() if pd.isna(value) is not True}


def _read_base(name: str, base: Any) -> float:
    if isinstance(base, str) and base == "e":
        return math.e
    if not isinstance(base, Real) or not 1 < float(base) < np.inf:
        raise ValueError(f'log_base[{name!r}] must be "e" or a number above 1, not {base!r}.')
    return float(base)


def _check_logged_columns(fit: Draws, outcome: str, names: set[str]) -> None:
    """Unlike a misspelt label, a misspelt `log_base` key would give a plausible, wrong figure."""
    schema = fit.model.data.schema
    if unknown := names - {outcome, *schema.variables.names, *schema.covariates.names}:
        raise DataError(
            f"log_base names {format_list(sorted(unknown))}, which this fit lacks. Its outcome is "
            f"{outcome!r} and its variables are {format_list(schema.variables.names)}."
        )
    if categorical := names & set(schema.variables.levels):
        raise DataError(
            f"log_base names the categorical variables {format_list(sorted(categorical))}."
        )
    if outcome in names and fit.specification.family.kind not in ("real", "none"):
        raise DataError(
            f"log_base names the outcome {outcome!r}, which is not real-valued. For classes and "
            'counts use scale="ratio".'
        )
