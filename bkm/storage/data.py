"""A model's training data as named arrays and back."""

from typing import Any

import numpy as np

from bkm.arrays import Array
from bkm.data import Data, Rows, Schema
from bkm.storage.header import decode_json_array, encode_json_array
from bkm.storage.labels import decode_index, encode_index

EXTRA_PREFIX = "per_row_"


def get_data_arrays(data: Data) -> dict[str, Array]:
    """The numeric arrays, free of NaN. A PyMC model holds each as a `pm.Data`."""
    has_outcome = not np.isnan(data.y).all()
    arrays = {
        "X": data.rows.values,
        "covariates": data.rows.covariates,
        "clusters": data.rows.clusters,
        "offset": data.rows.offset if data.schema.has_offset else None,
        "outcome": np.nan_to_num(data.y) if has_outcome else None,
        "observed": data.observed.astype(int) if has_outcome else None,
        "unlabelled": data.unlabelled,
        **{EXTRA_PREFIX + name: array.astype(float) for name, array in data.rows.extras.items()},
    }
    return {name: array for name, array in arrays.items() if array is not None and array.size}


def encode_data(data: Data) -> dict[str, Array]:
    """The numeric arrays, with `schema` and `row_labels` as JSON bytes."""
    labels = {"index": encode_index(data.rows.index), "labelled_index": data.rows.labelled_index}
    return get_data_arrays(data) | {
        "schema": encode_json_array(data.schema.to_dict()),
        "row_labels": encode_json_array(labels),
    }


def decode_data(arrays: dict[str, Array]) -> Data:
    """Invert `encode_data`."""
    row_count, variable_count = np.shape(arrays["X"])
    labels = decode_json_array(arrays["row_labels"])

    def copy_array(name: str, default: Any = None) -> Array:
        return np.array(arrays.get(name, default), dtype=float, order="C")

    rows = Rows(
        values=copy_array("X"),
        covariates=copy_array("covariates", np.empty((row_count, 0))),
        clusters=copy_array("clusters", np.empty((row_count, 0)))
        .astype(int)
        .reshape(row_count, -1),
        offset=copy_array("offset", np.zeros(row_count)),
        index=decode_index(labels["index"]),
        labelled_index=labels["labelled_index"],
        extras={
            n.removeprefix(EXTRA_PREFIX): copy_array(n)
            for n in arrays
            if n.startswith(EXTRA_PREFIX)
        },
    )
    y = np.where(copy_array("observed", np.zeros(row_count)) > 0, copy_array("outcome", 0), np.nan)
    unlabelled = copy_array("unlabelled", np.empty((0, variable_count)))
    return Data(Schema.from_dict(decode_json_array(arrays["schema"])), rows, y, unlabelled)
