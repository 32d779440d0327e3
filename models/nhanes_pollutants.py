"""Telomere length against 18 persistent pollutants, in 1,003 adults of NHANES 2001–02.

Data: Mitro et al. 2016. The groups and the published bkmr fit: Gibson et al. 2019.
"""

import argparse
import os
import time
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from xarray import DataTree

import bkm
from models import datasets

PUBLISHED = {"age_cent": (-0.530, 0.044), "male": (-0.155, 0.061)}


def build(grouped: bool = False, **options: Any) -> pm.Model:
    """The outcome and age are standardised, as in the published fit, so coefficients compare."""
    data = datasets.pollutants()
    y = pd.Series((data.y - data.y.mean()) / data.y.std(ddof=1), name="log telomere length")
    covariates = data.covariates.assign(age_cent=lambda t: t["age_cent"] / t["age_cent"].std())
    scales = bkm.SpikeSlab(groups=data.groups if grouped else None)
    return bkm.regression(data.X, y, covariates=covariates, scales=scales, **options)


def read_study_design() -> dict[str, Any]:
    """`detection_limits` and `design`, as keywords. A flagged value is its own limit over √2."""
    X, survey = datasets.pollutants().X, datasets.read_pollutant_design()
    is_flagged = survey[[f"LBD{name[3:6]}LC" for name in X]].to_numpy() == 1
    return {
        "detection_limits": (X + np.log(2) / 2).where(is_flagged),
        "design": bkm.SurveyDesign(survey["WTSPO2YR"], survey["SDMVSTRA"], survey["SDMVPSU"]),
    }


def coefficients(idata: DataTree) -> pd.DataFrame:
    """The effects of age (per sd) and of being male, beside the published ones."""
    table = pd.DataFrame(PUBLISHED, index=["published mean", "published sd"]).T
    beta = idata["posterior"]["beta"].sel(covariate=list(PUBLISHED))
    return table.assign(mean=beta.mean(("chain", "draw")), sd=beta.std(("chain", "draw")))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", help="the directory of studypop.csv; else BKM_DATA, else a download"
    )
    parser.add_argument("--groups", action="store_true", help="select among the published groups")
    options = parser.parse_args(arguments)
    if options.data:
        os.environ["BKM_DATA"] = options.data
    try:
        model = build(options.groups)
    except OSError as error:
        parser.error(f"cannot read studypop.csv: {error}")

    start = time.perf_counter()
    idata = bkm.sample(model, random_seed=1)
    print(f"Sampled in {time.perf_counter() - start:.0f} s. {bkm.convergence(idata)}")
    rank = idata["sample_stats"]["rank"]
    print(f"Rank of the kernel's factor: median {rank.median():.0f}, largest {rank.max():.0f}\n")
    print(bkm.inclusion(idata).sort_values("pip", ascending=False).round(3).to_string(), end="\n\n")
    print(coefficients(idata).round(3))


if __name__ == "__main__":
    main()
