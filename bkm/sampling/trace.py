"""Recorded arrays as a labelled `DataTree`."""

import logging
from typing import Any

import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from xarray import DataTree

from bkm.arrays import Array
from bkm.pymc_model.internals import (
    coords_and_dims_for_inferencedata,
    find_constants,
    find_observations,
)
from bkm.sampling.runner import Records
from bkm.storage.migration import restore_saved_arrays

log = logging.getLogger("bkm")


def assemble_fit(model: pm.Model, records: Records, stride: int = 1) -> DataTree:
    """Label arrays over (chain, draw, …) with the model's dims, and add the model's data."""
    coords, dims = coords_and_dims_for_inferencedata(model)
    groups = {
        # A statistic may share its name with a model variable, but not that variable's dims.
        group: _label_arrays(
            arrays, coords, {} if group.endswith("sample_stats") else dims, inference_library=pm
        )
        for group, arrays in records.items()
    }
    if "log_likelihood" in groups:
        terms = groups["log_likelihood"]
        groups["log_likelihood"] = terms.assign_coords(draw=stride * terms["draw"].values)
    for group, arrays in (
        ("constant_data", find_constants(model)),
        ("observed_data", find_observations(model)),
    ):
        if arrays:
            groups[group] = _label_arrays(arrays, coords, dims, sample_dims=[])
    groups["constant_data"] = restore_saved_arrays(groups["constant_data"])
    return DataTree.from_dict(groups)


def assemble_unlabelled_fit(records: Records) -> DataTree:
    """Return the arrays with default dims, independently of the model."""
    return DataTree.from_dict(
        {
            group: xr.Dataset(
                {
                    name: (("chain", "draw", *(f"{name}_dim_{k}" for k in range(x.ndim - 2))), x)
                    for name, x in arrays.items()
                }
            )
            for group, arrays in records.items()
        }
    )


def _label_arrays(
    arrays: dict[str, Array], coords: dict[str, Any], dims: dict[Any, Any], **options: Any
) -> xr.Dataset:
    """Build a group. A variable whose dims contradict its shape gets default dims."""
    valid_dims: dict[Any, Any] = {}
    # ArviZ would warn of an early checkpoint, which has fewer draws than chains.
    options["check_conventions"] = False
    for name in arrays.keys() & dims.keys():
        try:
            dict_to_dataset({name: arrays[name]}, coords=coords, dims=dims, **options)
            valid_dims[name] = dims[name]
        except (ValueError, IndexError) as error:
            log.warning("%r is stored without its dims %s: %s", name, dims[name], error)
    return dict_to_dataset(arrays, coords=coords, dims=valid_dims, **options)
