"""The posterior of a fit's coefficients and scalar parameters."""

from itertools import product

import numpy as np
import pandas as pd
from xarray import DataTree

from bkm.plots.display import Display

SAMPLE_DIMS = ("chain", "draw")


def summarize_parameters(fit: DataTree, display: Display, ci_prob: float) -> pd.DataFrame:
    """`parameter`, mean, sd, lower and upper, for all but the per-variable entries.

    `fit` is a result of `remove_row_data`, so it has no entry for a row or a cluster.
    """
    posterior, rows = fit["posterior"].to_dataset(), []
    # Vectors come first, as they hold the coefficients.
    for name, variable in sorted(posterior.items(), key=lambda item: item[1].ndim == 2):
        variable = variable.transpose(*SAMPLE_DIMS, ...)
        is_indicator = variable.dtype.kind != "f" and variable.ndim > 2
        is_scale = str(name).split("_")[-1] == "nu" and variable.ndim > 2
        if is_indicator or is_scale or any(str(dim).endswith("feature") for dim in variable.dims):
            continue
        draws = variable.values.reshape(variable.shape[0] * variable.shape[1], -1).astype(float)
        entries = product(*(variable[dim].values for dim in variable.dims[2:]))
        for entry, values in zip(entries, draws.T, strict=True):
            if len(values) > 1 and not np.ptp(values):
                continue
            suffix = f"[{', '.join(map(display.get_log_label, map(str, entry)))}]" if entry else ""
            interval = np.quantile(values, [(1 - ci_prob) / 2, (1 + ci_prob) / 2])
            rows.append((f"{name}{suffix}", values.mean(), values.std(), *interval))
    return pd.DataFrame(rows, columns=["parameter", "mean", "sd", "lower", "upper"])
