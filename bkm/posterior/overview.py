"""A fit cut down to what fits on a page."""

import numpy as np
from xarray import DataTree

from bkm import storage
from bkm.posterior.draws import Draws, get_members
from bkm.posterior.profiles import Profiles

SHORT = 30
"""The most entries that a vector of the user's own may have and still be kept."""


def overview(idata: DataTree, *, top: int = 10) -> DataTree:
    """A small DataTree for `az.summary` and trace plots, however many rows and variables there are.

    It keeps the scalars, `beta`, the user's own short vectors, `model_size` (the number of
    variables in), and `nu` for the `top` leading variables. Whatever never moves is left out.
    """
    if top != int(top) or top < 1:
        raise ValueError(f"top must be a positive whole number, not {top!r}.")
    fits, idata = get_members(idata), storage.migrate_fit(idata)
    posterior = idata["posterior"].to_dataset()
    long = {dim for dim, size in posterior.sizes.items() if size > SHORT} - {"chain", "draw"}
    added = {}
    for prefix in storage.find_prefixes(fits[0]["constant_data"].dataset):
        terms = [Draws(fit, prefix) for fit in fits]
        bkm_dims = {dim for each in terms[0].model.parameters.values() for dim in each.dims}
        (variable,) = set(posterior[prefix + "nu"].dims) - {"chain", "draw"}
        long |= {variable, *(prefix + dim for dim in (*bkm_dims, "row"))}
        long -= {prefix + "covariate", prefix + "inner_class"}
        nu = posterior[prefix + "nu"].isel({variable: Profiles(terms).rank_variables()[:top]})
        nu = nu.isel({variable: (nu > 0).any(("chain", "draw")).values})
        added[prefix + "nu"] = nu.rename({variable: prefix + "leading"})
        added[prefix + "model_size"] = posterior[prefix + "included"].sum(variable)
    small = posterior.drop_dims(long, errors="ignore").assign(added)
    constant_names = [name for name, x in small.items() if not np.ptp(x.values, axis=(0, 1)).any()]
    groups = {"posterior": small.drop_vars(constant_names)}
    if "sample_stats" in idata.children:
        groups["sample_stats"] = idata["sample_stats"].to_dataset()
    return DataTree.from_dict(groups)
