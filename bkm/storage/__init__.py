"""The saved form of a fit: its header and arrays, the migration of older formats, and loading."""

from bkm.storage.data import get_data_arrays
from bkm.storage.errors import FitError
from bkm.storage.files import load
from bkm.storage.header import FORMAT, find_prefixes, read_header
from bkm.storage.migration import POOLED, migrate_fit, require_resumable
from bkm.storage.model import (
    decode_model,
    decode_specification,
    encode_model,
    has_row_data,
    hash_specification,
)
from bkm.storage.reduction import REDUCTION_GROUP, encode_reduction, read_reduction

__all__ = [
    "FORMAT",
    "POOLED",
    "REDUCTION_GROUP",
    "FitError",
    "decode_model",
    "decode_specification",
    "encode_model",
    "encode_reduction",
    "find_prefixes",
    "get_data_arrays",
    "has_row_data",
    "hash_specification",
    "load",
    "migrate_fit",
    "read_header",
    "read_reduction",
    "require_resumable",
]
