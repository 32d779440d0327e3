"""A model as a header and arrays, and back."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bkm.arrays import Array
from bkm.model import CollapsedModel
from bkm.spec import from_json, to_json
from bkm.specification import Specification
from bkm.storage.data import decode_data, encode_data
from bkm.storage.errors import FitError, report_damage
from bkm.storage.header import (
    compute_checksum,
    decode_json_array,
    encode_header,
    encode_json_array,
    read_arrays,
    read_header,
)
from bkm.storage.labels import decode_index, encode_index


def encode_model(model: CollapsedModel) -> tuple[str, dict[str, Array]]:
    """The header and the arrays. Equal headers mean equal models on equal data."""
    arrays = encode_data(model.data) | model.saved_arrays

    def store_array(value: Array | pd.Index) -> dict[str, str]:
        is_index = isinstance(value, pd.Index)
        array = encode_json_array(encode_index(value)) if is_index else np.asarray(value)
        return add_array(arrays, "labels" if is_index else "matrix", array)

    specification = json.loads(to_json(model.specification, store_array))
    return encode_header({"specification": specification}, arrays), arrays


def add_array(arrays: dict[str, Array], kind: str, array: Array) -> dict[str, str]:
    """Add a specification's "matrix" or "labels" to `arrays`, and return the reference to it."""
    name = f"kernel_{kind}_{sum(name.startswith(f'kernel_{kind}_') for name in arrays)}"
    arrays[name] = array
    return {"$stored": name}


def decode_model(constants: xr.Dataset, prefix: str) -> CollapsedModel:
    """Invert `encode_model`, from the `constant_data` of a migrated fit."""
    require_row_data(constants, prefix)
    arrays = read_arrays(constants, prefix)
    with report_damage():
        return CollapsedModel(
            decode_specification(constants, prefix, arrays), decode_data(arrays), arrays
        )


def decode_specification(
    constants: xr.Dataset, prefix: str, arrays: dict[str, Array]
) -> Specification:
    """The header's specification, with its references to `arrays` resolved."""

    def fetch_array(name: str) -> Array | pd.Index:
        if name.startswith("kernel_labels_"):
            return decode_index(decode_json_array(arrays[name]))
        return arrays[name]

    with report_damage():
        return from_json(json.dumps(read_header(constants, prefix)["specification"]), fetch_array)


def has_row_data(constants: xr.Dataset, prefix: str) -> bool:
    """False for a result of `bkm.remove_row_data`."""
    return not read_header(constants, prefix).get("row_data_removed")


def require_row_data(constants: xr.Dataset, prefix: str) -> None:
    if not has_row_data(constants, prefix):
        raise FitError(
            "This needs the training rows, which bkm.remove_row_data removed from this fit. Use "
            "the original fit. This one supports bkm.inclusion, bkm.convergence and az.summary."
        )


def hash_specification(specification: Specification) -> str:
    """JSON in which each array is its checksum. Labels count as text, as format 1 stored them."""

    def hash_array(value: Any) -> str:
        if isinstance(value, pd.Index):
            value = encode_json_array([str(label) for label in value])
        return compute_checksum({"": value})

    return to_json(specification, hash_array)
