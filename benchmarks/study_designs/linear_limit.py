"""Slopes under a linear kernel, beside those of svy's survey regression and of statsmodels.

The survey is the pollutants', from the directory in BKM_DATA. The other outcomes are simulated.
"""

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import svy
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bkm
from models import datasets

LINEAR = {"kernel": bkm.Linear(), "scales": bkm.Fixed()}
ROW_COUNT = 500


def compare_slopes(
    model: pm.Model, X: pd.DataFrame, estimates: object, standard_errors: object
) -> pd.DataFrame:
    """Each slope's difference from the peer's in standard errors, and the ratio of their errors."""
    fit = bkm.sample(
        model,
        400,
        tune=80,
        chains=1,
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
    )
    count = X.shape[1]
    table = bkm.contrast(fit, np.eye(count), np.zeros((1, count))).set_axis(X.columns)
    estimates, standard_errors = np.array(estimates)[:count], np.array(standard_errors)[:count]
    return pd.DataFrame(
        {
            "peer": estimates,
            "difference": (table["mean"] - estimates) / standard_errors,
            "se_ratio": table["sd"] / standard_errors,
        }
    )


def compare_survey() -> pd.DataFrame:
    data, survey = datasets.pollutants(), datasets.read_pollutant_design()
    X, covariates = (
        data.X[["LBXF03LA", "LBXPCBLA", "LBX153LA", "LBXD07LA"]],
        data.covariates[["age_cent", "male"]],
    )
    table = pd.concat([X, covariates, survey[["WTSPO2YR", "SDMVSTRA", "SDMVPSU"]]], axis=1)
    sample = svy.Sample(
        pl.DataFrame(table.assign(y=data.y).to_dict("list")),
        svy.Design(stratum="SDMVSTRA", psu="SDMVPSU", wgt="WTSPO2YR"),
    )
    coefficients = {x.term: x for x in sample.glm.fit("y", x=[*X, *covariates]).coefs}
    design = bkm.SurveyDesign(survey["WTSPO2YR"], survey["SDMVSTRA"], survey["SDMVPSU"])
    model = bkm.regression(X, data.y, covariates=covariates, design=design, **LINEAR)
    return compare_slopes(
        model, X, [coefficients[x].est for x in X], [coefficients[x].se for x in X]
    )


def main() -> None:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)) + rng.normal(size=(ROW_COUNT, 1))).add_prefix(
        "x"
    )
    eta = X.to_numpy() @ [0.5, -0.3, 0]
    grades = np.digitize(eta + rng.normal(size=ROW_COUNT), [-1.5, -0.3, 0.4, 2])
    peer = OrderedModel(grades, X).fit(method="bfgs", disp=False)
    model = bkm.classification(X, grades, family=bkm.OrderedProbit(), **LINEAR)
    tables = {"ordered": compare_slopes(model, X, peer.params, peer.bse)}
    # A Gompertz hazard on the scale of age, which no row is followed on from birth.
    entry = rng.uniform(40, 70, ROW_COUNT)
    lifetime = 10 * np.log(
        np.exp(entry / 10) + 2000 * rng.exponential(size=ROW_COUNT) * np.exp(-eta)
    )
    time, event = np.minimum(lifetime, entry + 15), lifetime < entry + 15
    peer = PHReg(time, X, event, entry=entry).fit()
    tables["survival"] = compare_slopes(
        bkm.survival(X, time, event, entry, **LINEAR), X, peer.params, peer.bse
    )
    print(pd.concat(tables | {"survey": compare_survey()}).round(3))


if __name__ == "__main__":
    main()
