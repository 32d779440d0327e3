"""Sampling options and fixtures that several test modules share."""

import gc
import os
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bkm
from models import datasets

QUIET = {"progressbar": False, "compute_convergence_checks": False}
SEEDED = QUIET | {"random_seed": 1}
SERIAL = SEEDED | {"cores": 1}
SINGLE_CHAIN = SERIAL | {"chains": 1}


def pytest_configure():
    """The workers inherit this, and so do not compete for BLAS threads."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_collection_finish():
    """Garbage collection would otherwise traverse every imported module, again and again."""
    gc.freeze()


def get_collapsed_model(model):
    """The `CollapsedModel` behind the result of `bkm.regression` or `bkm.classification`."""
    return model["intercept"].tag.group.collapsed


@pytest.fixture
def short_runs(monkeypatch):
    """Limit every run of over 100 draws to 25, on one core, and draw figures off screen."""

    def limit_options(draws, options):
        options |= {"cores": 1, "progressbar": False}
        if draws is not None and draws <= 100:
            return options | {"draws": draws}
        return options | {"draws": 25, "tune": 12, "chains": min(options.get("chains") or 2, 2)}

    sample_many, sample = bkm.sample_many, pm.sample
    for module in bkm, sys.modules[sample_many.__module__]:
        monkeypatch.setattr(
            module,
            "sample_many",
            lambda models, draws=None, **k: sample_many(models, **limit_options(draws, k)),
        )
    monkeypatch.setattr(pm, "sample", lambda draws=None, **k: sample(**limit_options(draws, k)))
    plt.switch_backend("agg")


@pytest.fixture
def mock_data_files(monkeypatch, tmp_path):
    """Return a function that replaces the named model's or notebook's data by simulated files."""

    def write_files(name):
        monkeypatch.setenv("BKM_DATA", str(tmp_path))
        rng, n = np.random.default_rng(0), 80
        if "pollutants" in name:
            exposures = [name for group in datasets.POLLUTANT_GROUPS.values() for name in group]
            table = pd.DataFrame(rng.lognormal(size=(n, 18)), columns=exposures)
            for column in "bmi_cat3", "edu_cat", "race_cat", "male":
                table[column] = rng.integers(2, size=n)
            table = table.assign(SEQN=range(n), age_cent=rng.normal(0, 15, n))
            table["TELOMEAN"] = table["LBXF03LA"] * table["LBX074LA"] * rng.lognormal(0, 0.5, n)
            table.to_csv(tmp_path / "studypop.csv", index=False)
            design = pd.DataFrame({f"LBD{x[3:6]}LC": (table[x] < 0.2) * 1 for x in exposures})
            design = design.assign(SEQN=range(n), WTSPO2YR=rng.uniform(1, 3, n))
            design = design.assign(SDMVSTRA=np.arange(n) % 5, SDMVPSU=np.arange(n) % 2)
            design.to_csv(tmp_path / "nhanes_pops_design.csv", index=False)
        elif "wheat" in name:
            markers = pd.DataFrame(rng.integers(2, size=(n, 30))).add_prefix("marker")
            yields = {f"yield_env{k}": rng.normal(markers.sum(axis=1)) for k in (1, 2, 4, 5)}
            table = pd.DataFrame(yields).assign(fold=np.arange(n) % 10).join(markers)
            table.to_csv(tmp_path / "wheat.csv.gz", index=False)
        else:
            monkeypatch.delenv("BKM_DATA")

    return write_files
