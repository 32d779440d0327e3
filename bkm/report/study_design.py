"""The sentences of the methods paragraph that describe a study's design."""

from collections.abc import Iterator

import numpy as np

from bkm.data.follow_up import ENTRY, EVENT
from bkm.data.survey import SamplingUnits
from bkm.model import CollapsedModel
from bkm.plots.display import Display


def describe_design(model: CollapsedModel, display: Display) -> Iterator[str]:
    data, extras = model.data, model.rows.extras
    if modifiers := data.schema.variables.modifiers:
        names = ", ".join(map(display.get_log_label, modifiers))
        yield f"Effects could vary with {names}, held at the median or the commonest level."
    if EVENT in extras:
        delayed = f", and {np.count_nonzero(extras[ENTRY]):,} entered late" * bool(
            extras[ENTRY].any()
        )
        yield f"Of the rows, {np.count_nonzero(extras[EVENT]):,} had an event{delayed}."
    if data.has_design:
        units = SamplingUnits(data.rows.extras, data.observed)
        yield (
            f"The rows were a weighted sample of {len(units.strata):,} primary sampling units, in "
            f"{len(units.sizes):,} {'stratum' if len(units.sizes) == 1 else 'strata'}. Each row's "
            "likelihood was raised to its weight, scaled for a design effect of "
            f"{1 / np.mean(model.family.weights):.2f}. Intervals of effects are design-based, with "
            f"{units.degrees_of_freedom:,} degrees of freedom."
        )
    if model.imputation:
        cells = model.imputation.cells
        censored_count = np.isfinite(cells.bounds).sum()
        yield (
            f"Within the model, {censored_count:,} cells below a detection limit and "
            f"{cells.is_unknown.sum() - censored_count:,} missing cells were imputed from the "
            "outcome and from a joint normal model of the transformed columns."
        )
