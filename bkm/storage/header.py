"""The JSON header of a model or kernel term in `constant_data`, and the arrays that it lists.

The variable `format` holds the format number, and its coordinate `specification` the header.
Nothing that grows with the row count is in the header. A kernel term's names have the prefix
"<term>_".
"""

import hashlib
import json
from typing import Any

import numpy as np
import xarray as xr

from bkm.arrays import Array
from bkm.spec import from_json, to_json
from bkm.storage.errors import report_damage

FORMAT = 2
SAVED_SUFFIX = "_saved__"
"""Ends an array's name in a PyMC model. PyMC's graphs omit names of this form."""
TRAINING_SUFFIX = "_train"
"""Ends the name of the constant copy of a `pm.Data`, in a builder's model with a `latent`."""


def find_prefixes(constants: xr.Dataset) -> list[str]:
    """The prefix of each bkm model or term in a `constant_data` group."""
    suffix = "specification"
    found = [str(dim).removesuffix(suffix) for dim in constants.dims if str(dim).endswith(suffix)]
    return [prefix for prefix in found if prefix + "format" in constants]


def encode_header(entries: dict[str, Any], arrays: dict[str, Array]) -> str:
    """`entries` as JSON, with the names and the checksum of `arrays`."""
    return to_json(entries | {"arrays": sorted(arrays), "checksum": compute_checksum(arrays)})


def read_header(constants: xr.Dataset, prefix: str) -> dict[str, Any]:
    """The header as plain values: no specification is constructed."""
    with report_damage():
        return dict(json.loads(str(constants[prefix + "specification"].values[0])))


def read_arrays(constants: xr.Dataset, prefix: str) -> dict[str, Array]:
    """Read-only views of the arrays that the header lists, verified against its checksum."""
    header = read_header(constants, prefix)
    with report_damage():
        arrays = {name: constants[prefix + name].values.view() for name in header["arrays"]}
        if compute_checksum(arrays) != header["checksum"]:
            raise ValueError("its data are not those it was fitted to")
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def build_constants(prefix: str, header: str, arrays: dict[str, Array]) -> xr.Dataset:
    """The part of `constant_data` that holds this header and these arrays."""
    variables: dict[str, Any] = {
        prefix + name: ([f"{prefix}{name}_dim_{axis}" for axis in range(array.ndim)], array)
        for name, array in arrays.items()
    }
    variables[prefix + "format"] = (prefix + "specification", [FORMAT])
    return xr.Dataset(variables, {prefix + "specification": [header]})


def compute_checksum(arrays: dict[str, Array]) -> str:
    """SHA-256 of the arrays in name order. Numbers count as float64, as PyMC recasts integers."""
    digest = hashlib.sha256()
    for _, array in sorted(arrays.items()):
        digest.update(np.ascontiguousarray(array, None if array.dtype == np.uint8 else "<f8").data)
    return digest.hexdigest()


def encode_json_array(content: Any) -> Array:
    """`content` as the bytes (k,) of its JSON, which every backend of xarray stores unchanged."""
    return np.frombuffer(to_json(content).encode(), np.uint8)


def decode_json_array(array: Array) -> Any:
    """Invert `encode_json_array`."""
    return from_json(array.tobytes().decode())
