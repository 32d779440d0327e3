"""All the designs in one model."""

import numpy as np
import pandas as pd

import bkm
from tests.conftest import SINGLE_CHAIN

ROW_COUNT = 150


def test_a_survival_survey_with_unknown_cells_recovers_its_effect_and_is_reported(tmp_path):
    rng, index = np.random.default_rng(0), np.arange(ROW_COUNT)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
    lifetime = rng.exponential(np.exp(-X["a"]))
    model = bkm.survival(
        X.mask(rng.random(X.shape) < 0.1),
        np.minimum(lifetime, 3),
        lifetime < 3,
        modifiers={"sex": np.where(index % 13, rng.integers(2, size=ROW_COUNT), np.nan)},
        clusters={"school": index % 5, "examiner": index % 3},
        detection_limits={"a": -0.8},
        missing="impute",
        design=bkm.SurveyDesign(rng.uniform(1, 3, ROW_COUNT), index % 2, index % 25),
        scales=bkm.SpikeSlab({"both": ["a", "b"]}, within_group="any"),
    )
    bkm.sample(model, 30, tune=30, **SINGLE_CHAIN).to_netcdf(tmp_path / "fit.nc")
    fit = bkm.load(tmp_path / "fit.nc")
    table = bkm.contrast(fit, {"a": 0.5}, {"a": -0.5}, by="sex")
    assert (abs(table["mean"] - 1) < 3 * table["sd"]).all() and (table["sd"] < 0.4).all()
    bkm.write_report(fit, tmp_path / "report.html", draws=2)
    text = (tmp_path / "report.html").read_text("utf-8")
    for phrase in "50 primary sampling units", "below a detection limit", "vary with sex":
        assert phrase in text
