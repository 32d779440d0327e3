"""Three real studies, each with its own design. The data come from the directory in BKM_DATA."""

import argparse
import time

import pandas as pd
import pymc as pm

import bkm
from models import datasets
from models.datasets.real import read_table
from models.nhanes_pollutants import read_study_design


def build_pollutants(has_limits: bool = True, has_design: bool = True) -> pm.Model:
    """NHANES 2001–02, without groups."""
    data, study = datasets.pollutants(), read_study_design()
    return bkm.regression(
        data.X,
        data.y,
        covariates=data.covariates,
        detection_limits=study["detection_limits"] if has_limits else None,
        design=study["design"] if has_design else None,
    )


def build_taranto() -> pm.Model:
    """IQ against five metals, in their own units, with gaps in the metals and the covariates."""
    table = read_table("taranto_metals_iq.csv")
    metals = table[["Cadmium", "Mercury", "Arsenic", "Lead", "Manganese"]]
    covariates = table[["age", "Sex", "BMI", "SES", "Distance_metres"]]
    return bkm.regression(metals, table["QI"], covariates=covariates, missing="impute")


def build_niehs() -> pm.Model:
    """The NIEHS workshop's second set, in which x12 acts only where z3 = 0."""
    table = read_table("niehs2015_sim2.csv")
    return bkm.regression(
        table.filter(regex="^x"),
        table["y"],
        covariates=table[["z1", "z2"]],
        modifiers=table[["z3"]],
    )


CASES = {
    "pollutants": build_pollutants,
    "pollutants_limits": lambda: build_pollutants(has_design=False),
    "pollutants_design": lambda: build_pollutants(has_limits=False),
    "pollutants_neither": lambda: build_pollutants(False, False),
    "taranto": build_taranto,
    "niehs": build_niehs,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--draws", type=int, help="by default, until the chains converge")
    parser.add_argument("--chains", type=int, default=4)
    options = parser.parse_args()
    start = time.process_time()
    model = CASES[options.case]()
    fit = bkm.sample(
        model, options.draws, chains=options.chains, cores=1, random_seed=1, progressbar=False
    )
    sizes = fit["posterior"].sizes
    print(f"{time.process_time() - start:.0f} CPU s for {sizes['chain']} × {sizes['draw']} draws.")
    print(f"{fit['observed_data'].sizes['row']} rows and {sizes.get('cell', 0)} imputed cells.")
    print(bkm.convergence(fit))
    by = {"by": "z3"} if options.case == "niehs" else {}
    effects = bkm.single_effects(fit, others_at=0.5, **by).set_index("variable")
    with pd.option_context("display.precision", 3, "display.width", 200, "display.max_columns", 20):
        print(effects.join(bkm.inclusion(fit)["pip"]).drop(columns="others_at"))
        print(
            bkm.overall_effect(fit, quantiles=0.75, reference=0.25, **by).filter(regex="^(?!at_)")
        )


if __name__ == "__main__":
    main()
