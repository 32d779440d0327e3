"""Pointwise leave-one-out (LOO) log-likelihoods, computed from a fit's draws."""

from itertools import product

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits
from xarray import DataTree

from bkm import storage
from bkm.leave_one_out import LeaveOneOut
from bkm.posterior.draws import Draws, get_members, open_fit
from bkm.storage import FitError


def log_likelihood(idata: DataTree, *, draws: int | None = None) -> xr.Dataset:
    """log p(y_i | the other rows, hyperparameters), over (chain, draw, row).

    `bkm.sample` stores these. After a plain `pm.sample`, write
    `idata["log_likelihood"] = bkm.log_likelihood(idata)`. `draws` thins the posterior. The result
    keeps the labels of its draws, so `idata.sel(draw=result["draw"])` selects the same ones.
    """
    fit = open_loo_fit(idata, "log_likelihood")
    chain_indices, draw_indices = fit.get_thinned_indices(draws)
    leave_one_out = build_leave_one_out(fit)
    terms = np.empty((len(chain_indices), len(draw_indices), fit.model.row_count))
    with threadpool_limits(1):
        for (i, chain), (j, draw) in product(enumerate(chain_indices), enumerate(draw_indices)):
            terms[i, j] = leave_one_out.compute_distribution(fit.get_values(chain, draw))[2]
    coordinates = {
        "chain": fit.posterior["chain"].values[chain_indices],
        "draw": fit.posterior["draw"].values[draw_indices],
        "row": idata["observed_data"]["row"].values,
    }
    return xr.Dataset({"y": (tuple(coordinates), terms)}, coordinates)


def build_leave_one_out(fit: Draws) -> LeaveOneOut:
    """It is built from all draws, so that thinning does not change a draw's terms."""
    return LeaveOneOut(fit.model, fit.iterate_values(None))


def open_loo_fit(idata: DataTree, function_name: str) -> Draws:
    """The draws of a single fit of `regression` or `classification`. Refuse any other fit."""
    requirement = f"bkm.{function_name} takes one fit of bkm.regression or bkm.classification"
    member_fits = get_members(idata)
    if len(member_fits) > 1:
        raise FitError(f"{requirement}, not a pooled fit. Call it on each fit before bkm.pool.")
    if "" not in storage.find_prefixes(member_fits[0]["constant_data"].dataset):
        raise FitError(
            f"{requirement}. The likelihood of a kernel_term belongs to your own model: use "
            "pm.compute_log_likelihood, pm.sample_posterior_predictive and az.loo_expectations."
        )
    return open_fit(idata)[0]
