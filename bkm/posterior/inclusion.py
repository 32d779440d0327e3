"""Posterior inclusion probabilities."""

import numpy as np
import pandas as pd
from xarray import DataTree

from bkm.posterior.convergence import compute_inclusion_error
from bkm.posterior.draws import Draws, open_fit
from bkm.scales import SpikeSlab
from bkm.scales.slab import BACKGROUND
from bkm.storage import FitError


class NoSelectionError(FitError, AttributeError):
    """The model selects no variables. It is an AttributeError for an estimator's `inclusion_`."""


def inclusion(idata: DataTree, *, term: str | None = None) -> pd.DataFrame:
    """Each variable's `pip`, the share of draws with ν_k > 0, and its Monte Carlo error `mcse`.

    With groups there are also `group`, `group_pip` (any member is in) and `conditional_pip`
    (this member is in, given that its group is). Where a background scale is allowed, its
    inclusion probability is in `attrs["background_pip"]`.

    Raises `FitError` if the model's scales select no variables, as all but `SpikeSlab` do.
    """
    fits = open_fit(idata, term)
    names, scales = fits[0].variable_names, fits[0].specification.scales
    modifiers = fits[0].modifier_names
    if not isinstance(scales, SpikeSlab) or set(names) <= {*(scales.always or []), *modifiers}:
        cause = f"scales={type(scales).__name__}"
        if isinstance(scales, SpikeSlab):
            cause += " with every variable in always="
        raise NoSelectionError(
            f"This fit has no inclusion probabilities: its prior ({cause}) selects no variables, "
            "so none ever enters or leaves the model. Refit with scales=bkm.SpikeSlab(), under "
            "any prior but Diffusion and with a kernel that has scales, or use bkm.single_effects "
            "or bkm.effect_sizes."
        )
    table = pd.DataFrame(
        {
            "pip": np.mean([fit["included"].mean(axis=(0, 1)) for fit in fits], axis=0),
            "mcse": np.linalg.norm(
                [compute_inclusion_error(fit["included"]) for fit in fits], axis=0
            )
            / len(fits),
        },
        pd.Index(names, name="variable"),
    )
    if scales.groups is not None:
        labels = pd.Series(fits[0].group_labels, table.index, dtype=object)
        table["group"] = labels.fillna(table.index.to_series())
        table["group_pip"] = table["pip"]
        for members in labels.groupby(labels).indices.values():
            shares = [fit["included"][..., members].any(axis=-1).mean() for fit in fits]
            table.loc[table.index[members], "group_pip"] = np.mean(shares)
        table["conditional_pip"] = table["pip"] / table["group_pip"]
    if BACKGROUND in fits[0]:
        table.attrs["background_pip"] = float(
            np.mean([_compute_background_pip(fit) for fit in fits])
        )
    return table.drop(index=modifiers)


def _compute_background_pip(fit: Draws) -> float:
    return float((fit[BACKGROUND] > 0).mean())
