"""Upgrading a fit of any earlier format. Every entry point calls `migrate_fit`.

A step edits one fit in place: a fit that is not pooled, a member, or a pooled fit's root. It must
leave a current fit unchanged. It works on plain JSON, never on the engine's classes.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import betaincinv
from xarray import DataTree

from bkm.arrays import Array
from bkm.spec import from_json
from bkm.storage.errors import FitError, report_damage
from bkm.storage.header import (
    FORMAT,
    SAVED_SUFFIX,
    TRAINING_SUFFIX,
    build_constants,
    encode_header,
    encode_json_array,
    find_prefixes,
    read_arrays,
    read_header,
)
from bkm.storage.labels import encode_index
from bkm.storage.model import add_array, require_row_data

POOLED = "imputations"
"""The group under which a pooled fit keeps its members."""


def migrate_fit(idata: DataTree) -> DataTree:
    """A shallow copy of the fit, pooled members included, in the current format."""
    migrated = idata.copy()
    members = migrated[POOLED].children.values() if POOLED in migrated.children else []
    for fit in (migrated, *members):
        for step in STEPS:
            step(fit)
    return migrated


def restore_saved_arrays(constants: xr.Dataset) -> xr.Dataset:
    """`constant_data` from PyMC, with the saved arrays replacing the model's data nodes."""
    names = [str(name) for name in constants.data_vars if str(name).endswith(SAVED_SUFFIX)]
    renamed = {name: name.removesuffix(SAVED_SUFFIX) for name in names}
    if not renamed:
        return constants
    nodes = [new + suffix for new in renamed.values() for suffix in ("", TRAINING_SUFFIX)]
    variables = {name: x for name, x in constants.data_vars.items() if name not in nodes}
    for old, new in renamed.items():
        array = variables.pop(old).variable
        variables[new] = [str(dim).replace(old, new) for dim in array.dims], array.data
    dims = xr.Dataset(variables).dims
    coordinates = {name: x for name, x in constants.coords.items() if name in dims}
    return xr.Dataset(variables, coordinates, constants.attrs)


def require_resumable(idata: DataTree) -> None:
    """Refuse a migrated fit whose chains this release cannot continue, and name the cause."""
    constants = _get_constants(idata)
    for prefix in find_prefixes(constants):
        require_row_data(constants, prefix)
        if source_format := read_header(constants, prefix).get("source_format"):
            raise FitError(
                f"That fit was saved in format {source_format} by an earlier release of bkm, so "
                "its chains cannot be resumed. It still predicts and gives summaries. Sample "
                "again without resume=, and give checkpoint= a new path."
            )


def _get_constants(fit: DataTree) -> xr.Dataset:
    return fit["constant_data"].to_dataset() if "constant_data" in fit.children else xr.Dataset()


def _find_format_1_headers(fit: DataTree) -> dict[str, dict[str, Any]]:
    """By prefix. A pooled fit's root is migrated before its members, and takes theirs."""
    constants = _get_constants(next(iter(fit[POOLED].children.values())) if POOLED in fit else fit)
    return {
        prefix: read_header(constants, prefix)
        for prefix in find_prefixes(constants)
        if constants[prefix + "format"].item() == 1
    }


def _edit_groups(fit: DataTree, suffix: str, edit: Callable[..., xr.Dataset], *args: Any) -> None:
    """Replace each group whose name ends with `suffix` by edit(its dataset, *args)."""
    for name, group in fit.children.items():
        if name.endswith(suffix):
            group.dataset = edit(group.to_dataset(inherit=False), *args)


def _restore_saved_arrays(fit: DataTree) -> None:
    if "constant_data" in fit.children:
        fit["constant_data"].dataset = restore_saved_arrays(_get_constants(fit))


def _refuse_newer_format(fit: DataTree) -> None:
    constants = _get_constants(fit)
    for prefix in find_prefixes(constants):
        if (version := constants[prefix + "format"].item()) > FORMAT:
            raise FitError(
                f"This fit has format {version:g}, and this release reads up to {FORMAT}. "
                "Upgrade bkm."
            )


def _move_header_contents_to_arrays(fit: DataTree) -> None:
    """Format 1 kept the schema, the row labels and precomputed matrices in the header."""
    for prefix in find_prefixes(_get_constants(fit)):
        constants = _get_constants(fit)
        if constants[prefix + "format"].item() != 1:
            continue
        header, arrays = read_header(constants, prefix), read_arrays(constants, prefix)
        existing = list(arrays)
        with report_damage():
            data = header["data"]
            index = encode_index(_decode_format_1_index(data, len(arrays["X"])))
            arrays["schema"] = encode_json_array(data["schema"])
            arrays["row_labels"] = encode_json_array(
                {"index": index, "labelled_index": data["labelled_index"]}
            )
            specification = _extract_arrays(header["specification"], arrays)
        text = encode_header({"specification": specification, "source_format": 1}, arrays)
        added = {name: array for name, array in arrays.items() if name not in existing}
        constants = constants.drop_dims(prefix + "specification")
        fit["constant_data"].dataset = constants.merge(build_constants(prefix, text, added))


def _upgrade_format_1_draws(fit: DataTree) -> None:
    for prefix, header in _find_format_1_headers(fit).items():
        # ArviZ uses the name `variable` itself, and calls the statistic `acceptance_rate`.
        _edit_groups(fit, "", _rename_dimension, prefix + "variable", prefix + "feature")
        _edit_groups(fit, "sample_stats", _rename_acceptance_rate, prefix)
        with report_damage():
            prior = header["specification"]["settings"]["prior"]
            for suffix in "posterior", "prior":
                if not prefix:  # a flag that told posterior draws from prior ones
                    _edit_groups(fit, suffix, lambda x: x.drop_vars("fitted", errors="ignore"))
                if prior["$spec"] == "DirichletProcess":
                    _edit_groups(fit, suffix, _convert_sticks, prefix, prior["settings"])


def _rename_dimension(group: xr.Dataset, old: str, new: str) -> xr.Dataset:
    return group.rename({old: new}) if old in group.dims else group


def _rename_acceptance_rate(statistics: xr.Dataset, prefix: str) -> xr.Dataset:
    name = prefix + "acceptance_rate"
    name = prefix + "kernel_acceptance_rate" if name in statistics else name
    has_name = prefix + "accept" in statistics
    return statistics.rename({prefix + "accept": name}) if has_name else statistics


def _convert_sticks(draws: xr.Dataset, prefix: str, settings: dict[str, Any]) -> xr.Dataset:
    """Format 1 stored each Beta(1, α) stick v as −α log(1 − v), and had no `atom_weight`."""
    if prefix + "stick" not in draws:
        return draws
    stick, alpha = draws[prefix + "stick"], settings["alpha"] or draws[prefix + "alpha"].values
    lengths = stick.values / np.asarray(alpha)[..., None]
    remaining = np.exp(-lengths.cumsum(axis=-1))
    weights, dim = -np.diff(remaining, prepend=1, append=0), prefix + "atom"
    if settings["data_atoms"]:
        shares, dim = draws[prefix + "data_weight"].values, prefix + "coefficient"
        quantile = draws[prefix + "off_data_quantile"].values
        off_data = betaincinv(alpha, shares.shape[-1], quantile)[..., None]
        on_data = (1 - off_data) * shares / shares.sum(axis=-1, keepdims=True)
        weights = np.concatenate([off_data * weights, on_data], axis=-1)
    shares = np.minimum(-np.expm1(-lengths), np.nextafter(1, 0))
    return draws.assign(
        {
            stick.name: stick.copy(data=shares),
            prefix + "atom_weight": ((*stick.dims[:-1], dim), weights),
        }
    )


def _decode_format_1_index(data: dict[str, Any], row_count: int) -> pd.Index:
    if "index" not in data:
        return pd.RangeIndex(row_count)
    index = pd.MultiIndex.from_arrays(data["index"], names=data["index_names"])
    return index if index.nlevels > 1 else index.get_level_values(0)


def _extract_arrays(entry: Any, arrays: dict[str, Array]) -> Any:
    """A specification's JSON, with each inline matrix and its labels moved to `arrays`."""
    match entry:
        case {"$array": _}:
            return add_array(arrays, "matrix", from_json(json.dumps(entry)))
        case {"$spec": "Poisson", "settings": settings}:  # format 1 had no overdispersion
            return entry | {"settings": settings | {"overdispersed": False}}
        case {"$spec": "GPrior", "settings": settings}:  # nor bands or normalisation
            return entry | {"settings": settings | {"banded": False, "normalised": False}}
        case {"matrix": matrix, "labels": list(labels)}:
            index = encode_json_array(encode_index(pd.Index(labels)))
            return {
                "matrix": _extract_arrays(matrix, arrays),
                "labels": add_array(arrays, "labels", index),
            }
        case dict():
            return {key: _extract_arrays(value, arrays) for key, value in entry.items()}
        case list():
            return [_extract_arrays(value, arrays) for value in entry]
    return entry


STEPS: tuple[Callable[[DataTree], None], ...] = (
    _restore_saved_arrays,
    _refuse_newer_format,
    _upgrade_format_1_draws,
    _move_header_contents_to_arrays,
)
