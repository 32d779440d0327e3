"""Carrying the groups, variables and attributes that a user added to a fit into a longer fit."""

import xarray as xr
from xarray import DataTree

from bkm.sampling.run_state import get_sampler_variable_names

type UserContent = dict[str, xr.Dataset]
"""Datasets by group path."""


def extract_user_content(fit: DataTree) -> UserContent:
    """Return every group of `fit`, without the values that the sampler wrote."""
    sampler_names, content = get_sampler_variable_names(fit), {}
    for node in fit.subtree:
        dataset = node.to_dataset(inherit=False)
        names = [name for name in sampler_names.get(node.path[1:], []) if name in dataset]
        # A scalar placeholder carries the attributes of one of the sampler's variables.
        placeholders = {name: ((), 0, dataset[name].attrs) for name in names if dataset[name].attrs}
        content[node.path] = dataset.drop_vars(names).assign(placeholders).compute()
    return content


def merge_user_content(fit: DataTree, content: UserContent) -> DataTree:
    """Return `fit` with `content` added. Where both have a name, `fit` takes precedence.

    A variable in one of the sampler's groups is padded to that group's draws, with NaN or "".
    """
    groups = {node.path: node.to_dataset(inherit=False) for node in fit.subtree}
    sampler_groups = {*get_sampler_variable_names(fit), "log_likelihood"} & set(fit.children)
    for path, saved in content.items():
        top_group = path.split("/")[1]
        if top_group in sampler_groups and "draw" in saved.dims and "draw" in fit[top_group].coords:
            saved = _pad_draws(saved, fit[top_group]["draw"])
        groups[path] = _merge_group(groups[path], saved) if path in groups else saved
    return DataTree.from_dict(groups)


def _merge_group(current: xr.Dataset, saved: xr.Dataset) -> xr.Dataset:
    added = {name: x for name, x in saved.variables.items() if name not in current.variables}
    merged = (
        current.copy()
        .assign({name: x for name, x in added.items() if name in saved.data_vars})
        .assign_coords({name: x for name, x in added.items() if name in saved.coords})
        .assign_attrs(saved.attrs | current.attrs)
    )
    for name, variable in saved.variables.items():
        merged[name].attrs = variable.attrs | merged[name].attrs
    return merged


def _pad_draws(dataset: xr.Dataset, draws: xr.DataArray) -> xr.Dataset:
    if "draw" not in dataset.coords:
        dataset = dataset.assign_coords(draw=range(dataset.sizes["draw"]))
    if dataset["draw"].equals(draws):
        return dataset
    kinds = {name: x.dtype.kind for name, x in dataset.variables.items() if "draw" in x.dims}
    # xarray would pad booleans and strings into mixed object arrays, which netCDF cannot store.
    floats = {name: dataset[name].astype(float) for name, kind in kinds.items() if kind == "b"}
    fill_values = {name: "" for name, kind in kinds.items() if kind in "OTU"}
    return dataset.assign(floats).drop_encoding().reindex(draw=draws, fill_value=fill_values)
