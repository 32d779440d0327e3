"""A fit without its rows, which can be shared.

The result is built from what is known to be free of rows. Nothing else is carried over.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from xarray import DataTree

from bkm import storage
from bkm.kernels import Kernel
from bkm.posterior.convergence import MONITORED, get_monitored_series
from bkm.posterior.draws import Draws, get_members
from bkm.posterior.pooling import combine_members
from bkm.storage.header import build_constants, encode_header

SAMPLE_DIMS = ("chain", "draw")
COLUMN_DIMS = ("feature", "covariate", "contrast", "scale_group", "inner_class", "baseline_segment")
KEPT_ATTRIBUTES = (
    "inference_library",
    "inference_library_version",
    "sampling_time",
    "tuning_steps",
)
MIN_LEVEL_COUNT = 5
"""A covariate's level is named only if at least this many rows have it."""


def remove_row_data(idata: DataTree) -> DataTree:
    """A copy of the fit with no row's label or value. `idata` is unchanged.

    `inclusion`, `convergence` and `az.summary` work on the result. Whatever needs the rows, such
    as `predict`, raises `FitError`.

    It keeps the variables' names, the priors, the sampler's statistics, and the draws of scalars,
    `nu`, `included` and `beta`. A covariate's level that fewer than 5 rows have is renamed. Of a
    user's own variables it keeps those that have no dimension over rows, and drops their
    coordinates unless these name the columns of a table. The draws still depend on the data, as
    any estimate does: this is not differential privacy.
    """
    fits = get_members(idata)
    terms = [
        [Draws(fit, prefix) for prefix in storage.find_prefixes(fit["constant_data"].dataset)]
        for fit in fits
    ]
    if not terms[0][0].has_row_data:
        return idata.copy(deep=True)
    names = {
        name: new_name
        for member in terms
        for draws in member
        for name, new_name in _rename_rare_levels(draws).items()
    }
    results = [_remove_from_member(*pair, names) for pair in zip(fits, terms, strict=True)]
    return combine_members(results) if storage.POOLED in idata.children else results[0]


def _remove_from_member(fit: DataTree, terms: list[Draws], names: dict[str, str]) -> DataTree:
    posterior = _filter_posterior(fit, terms)
    for dim in {draws.prefix + "covariate" for draws in terms} & set(posterior.coords):
        posterior[dim] = [names.get(name, name) for name in posterior[dim].values.tolist()]
    groups = {
        "posterior": posterior,
        "constant_data": xr.merge(map(_build_header, terms)),
        MONITORED: xr.merge(map(_build_monitored_series, terms)),
    }
    if "sample_stats" in fit.children:
        statistics = fit["sample_stats"].to_dataset()
        kept = [n for n, x in statistics.items() if x.dims == SAMPLE_DIMS and _is_numeric(x)]
        groups["sample_stats"] = _copy_variables(statistics, kept, set())
    return DataTree.from_dict(groups)


def _filter_posterior(fit: DataTree, terms: list[Draws]) -> xr.Dataset:
    """The variables that are neither over rows or atoms, nor copies of the data."""
    posterior = fit["posterior"].to_dataset()
    data = [
        array
        for group in ("constant_data", "observed_data")
        if group in fit.children
        for array in fit[group].data_vars.values()
    ]
    row_counts = {size for d in terms for size in (d.model.row_count, len(d.model.data.rows))}
    row_counts |= {len(draws.model.data.unlabelled) for draws in terms}
    if "observed_data" in fit.children:
        row_counts |= {len(x) for x in fit["observed_data"].data_vars.values() if x.ndim}
    labels = set[str]().union(*map(_get_row_labels, terms))

    column_dims = {draws.prefix + dim for draws in terms for dim in COLUMN_DIMS}
    row_dims = {
        draws.prefix + dim
        for draws in terms
        for parameter in draws.model.parameters.values()
        for dim in parameter.dims
    }
    for dim, size in posterior.sizes.items():
        coordinate = posterior[dim].values
        has_labels = not np.array_equal(coordinate, np.arange(size))
        if size in row_counts or (has_labels and labels & set(map(str, posterior[dim].to_index()))):
            row_dims.add(str(dim))
    row_dims -= {*column_dims, *SAMPLE_DIMS}
    table_dims = {str(x.dims[1]) for x in data if x.ndim == 2 and len(x) in row_counts}

    parameters = {d.prefix + name for d in terms for name in (*d.parameter_names, "nu", "included")}
    kept = [
        name
        for name, variable in posterior.items()
        if _is_numeric(variable)
        and not row_dims.intersection(variable.dims)
        # PyMC's name for the imputed entries of an outcome.
        and not str(name).endswith(("_unobserved", "_observed"))
        and (name in parameters or not _repeats_data(variable, data))
    ]
    return _copy_variables(posterior, kept, column_dims | table_dims)


def _repeats_data(variable: xr.DataArray, data: list[xr.DataArray]) -> bool:
    """Whether an entry is fixed at a value of the data, as a Deterministic of the data is."""
    if not set(SAMPLE_DIMS) <= set(variable.dims):
        return True
    first = variable.isel(chain=0, draw=0, drop=True)
    fixed = first.values[(variable == first).all(SAMPLE_DIMS).values]
    return bool(fixed.size) and any(np.isin(x.values, fixed).any() for x in data if _is_numeric(x))


def _copy_variables(dataset: xr.Dataset, names: list[Any], labelled_dims: set[str]) -> xr.Dataset:
    """The named variables without their attributes, and with coordinates for these dims only."""
    variables = {name: (dataset[name].dims, dataset[name].values.copy()) for name in names}
    used_dims = {dim for dims, _ in variables.values() for dim in dims}
    coordinates = {
        dim: dataset[dim].values
        if dim in {*labelled_dims, *SAMPLE_DIMS}
        else np.arange(dataset.sizes[dim])
        for dim in used_dims
    }
    attributes = {name: dataset.attrs[name] for name in KEPT_ATTRIBUTES if name in dataset.attrs}
    return xr.Dataset(variables, coordinates, attributes)


def _build_header(draws: Draws) -> xr.Dataset:
    """A header without the schema, whose levels and scaling come from rows, or any matrix."""
    entries = {
        "row_data_removed": True,
        "specification": replace(draws.specification, kernel=Kernel()),
        "variable_names": draws.variable_names,
        "modifier_names": draws.modifier_names,
        "parameter_names": draws.parameter_names,
    }
    return build_constants(draws.prefix, encode_header(entries, {}), {})


def _build_monitored_series(draws: Draws) -> xr.Dataset:
    """What `convergence` judges, as (chain, draw, quantity)."""
    series = get_monitored_series(draws)
    for name, values in series.items():
        if draws.specification.prior.has_atoms and name not in draws and values.dtype == float:
            # This is f at a row. R-hat and ESS do not depend on its location and scale.
            series[name] = (values - values.mean()) / (values.std() or 1) * bool(np.ptp(values))
    dim = draws.prefix + "quantity"
    return xr.Dataset(
        {draws.prefix + "series": ((*SAMPLE_DIMS, dim), np.stack([*series.values()], axis=-1))},
        {dim: list(series), **{name: draws.posterior[name].values for name in SAMPLE_DIMS}},
    )


def _rename_rare_levels(draws: Draws) -> dict[str, str]:
    """A neutral name for each covariate column whose level could identify a row or a cluster."""
    encoder, labels = draws.model.data.schema.covariates, _get_row_labels(draws)
    names = {}
    for column, owner, code in zip(encoder.columns, encoder.owner, encoder.indicates, strict=True):
        if code >= 0:
            name, count = (
                encoder.names[owner],
                np.sum(draws.model.rows.covariates[:, owner] == code),
            )
            level = encoder.levels[name][code]
            if count < MIN_LEVEL_COUNT or (isinstance(level, str) and level in labels):
                names[column] = f"{name}[level {code}]"
    return names


def _get_row_labels(draws: Draws) -> set[str]:
    """The labels of rows, at each level of the index, and of clusters, as text."""
    data = draws.model.data
    levels = map(data.rows.index.get_level_values, range(data.rows.index.nlevels))
    return {str(label) for labels in (*levels, *data.schema.clusters.values()) for label in labels}


def _is_numeric(variable: xr.DataArray) -> bool:
    return variable.dtype.kind in "biuf"
