"""A tall model's approximation, as the group of a fit that lets prediction use it too."""

import numpy as np
import xarray as xr
from xarray import DataTree

from bkm.records import dump_records, load_records
from bkm.reduction import TallApproximation
from bkm.spec import from_json, to_json
from bkm.storage.errors import report_damage

REDUCTION_GROUP = "reduction"


def encode_reduction(reduction: TallApproximation) -> xr.Dataset:
    """The attributes are for users to read."""
    state = np.array([to_json(dump_records(reduction))], dtype=object)
    attributes = {**reduction.describe_size(), "error": reduction.error}
    return xr.Dataset({"state": ("reduction_state", state)}, attrs=attributes)


def read_reduction(fit: DataTree) -> TallApproximation | None:
    if REDUCTION_GROUP not in fit.children:
        return None
    with report_damage():
        return load_records(from_json(str(fit[REDUCTION_GROUP]["state"].values[0])))
