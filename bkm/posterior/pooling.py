"""One fit from the fits to multiply imputed data sets."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray as xr
from xarray import DataTree

from bkm import storage
from bkm.parameters import get_node_names
from bkm.posterior.draws import get_members
from bkm.storage import POOLED, FitError


def pool(fits: Iterable[DataTree]) -> DataTree:
    """Pool fits of one model and one outcome to several imputations of X or the covariates.

    Every summary takes the result, gives each member the same weight, and reads quantiles from all
    the data sets together. The members are kept whole under "imputations". For ArviZ, `posterior`
    holds all their chains of the variables that they share, thinned to one length. Its R-hat
    compares different posteriors: use `convergence`, which judges each member alone.
    """
    if isinstance(fits, DataTree):
        raise FitError("pool takes a list of fits, not one fit.")
    each = [member for fit in fits for member in get_members(fit)]
    if not each:
        raise FitError("pool needs at least one fit.")
    first = _get_shared_properties(each[0])
    for number, fit in enumerate(each[1:], start=2):
        for aspect, value in _get_shared_properties(fit).items():
            if value != first[aspect]:
                raise FitError(
                    f"Fits 1 and {number} differ in their {aspect}, so they do not pool."
                )
    return combine_members(each)


def combine_members(each: list[DataTree]) -> DataTree:
    """The pooled fit of members that are known to be compatible."""
    length = min(fit["posterior"].sizes["draw"] for fit in each)
    posteriors = [_thin_draws(fit["posterior"].to_dataset(), length) for fit in each]
    names = _find_common_variables(posteriors)
    posterior = xr.concat([member[names] for member in posteriors], "chain")
    digits = len(str(len(each)))
    named = {f"fit_{number:0{digits}}": fit.copy() for number, fit in enumerate(each, start=1)}
    posterior = posterior.assign_coords(chain=np.arange(posterior.sizes["chain"]))
    return DataTree(children={"posterior": DataTree(posterior), POOLED: DataTree(children=named)})


def _find_common_variables(posteriors: list[xr.Dataset]) -> list[Hashable]:
    """The variables that every member has, with equal coordinates.

    A specification's parameters can depend on the data, such as on which columns are skewed.
    """
    first, *others = posteriors
    return [
        name
        for name, variable in first.items()
        if all(
            name in other and all(variable[dim].equals(other[dim]) for dim in variable.dims[2:])
            for other in others
        )
    ]


def _get_shared_properties(fit: DataTree) -> dict[str, Any]:
    """What the members of a pool must share."""
    constants = fit["constant_data"].dataset
    prefixes = sorted(storage.find_prefixes(constants))
    models = [storage.decode_model(constants, prefix) for prefix in prefixes]
    schemas = [model.data.schema for model in models]
    outcomes = fit["observed_data"].data_vars if "observed_data" in fit.children else {}
    parameter_names = {
        prefix + name
        for prefix, model in zip(prefixes, models, strict=True)
        for name in get_node_names(model.parameters.values())
    }
    return {
        "variables or levels": [(s.variables.names, s.variables.levels) for s in schemas],
        "covariates, clusters or offset": [
            (s.covariates.columns, len(s.clusters), s.has_offset) for s in schemas
        ],
        "modifiers or survey design": [
            (m.data.schema.variables.modifiers, m.data.has_design) for m in models
        ],
        "outcomes (leave missing outcomes as NaN)": (
            [schema.classes for schema in schemas],
            {name: y.values.tolist() for name, y in outcomes.items()},
        ),
        "models": (
            [storage.hash_specification(model.specification) for model in models],
            set(fit["posterior"].data_vars) - parameter_names,
        ),
    }


def _thin_draws(posterior: xr.Dataset, length: int) -> xr.Dataset:
    kept = np.arange(length) * posterior.sizes["draw"] // length
    return posterior.isel(draw=kept).assign_coords(draw=np.arange(length))
