import os
import runpy
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

from models import datasets, mnist_pair, nhanes_pollutants, survival

MODELS = Path(__file__).parents[1] / "models"
PRINTS = {
    "cancer_labels": "GPrior, with unlabelled rows",
    "friedman_selection": "RMSE",
    "mnist_pair": "Error on",
    "nhanes_pollutants": "LBXF03LA",
    "spiky_signal": "elpd",
    "survival": "truth",
    "two_moons": "misclassified",
    "wheat_yield": "Correlation",
}
pytestmark = pytest.mark.filterwarnings("ignore::bkm.ConvergenceWarning")


def test_every_model_is_listed():
    assert {path.stem for path in MODELS.glob("*.py")} == {*PRINTS, "__init__"}


@pytest.mark.parametrize("name", PRINTS)
def test_a_model_builds_and_runs_as_a_script(
    name, short_runs, mock_data_files, monkeypatch, capsys
):
    mock_data_files(name)
    monkeypatch.setattr(sys, "argv", [name])
    assert isinstance(import_module(f"models.{name}").build(), pm.Model)
    runpy.run_path(str(MODELS / f"{name}.py"), run_name="__main__")
    assert PRINTS[name] in capsys.readouterr().out


def test_the_data_option_names_a_missing_file(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("BKM_DATA", os.devnull)
    with pytest.raises(SystemExit):
        nhanes_pollutants.main(["--data", str(tmp_path)])
    assert str(tmp_path / "studypop.csv") in capsys.readouterr().err


def test_deaths_give_a_density_and_survivors_a_tail_probability():
    trial = survival.simulate(30)
    model = survival.build(trial)
    fixed = {"f": np.zeros(30), "intercept": 1.0, "effect": 0.0, "sigma": 0.7}
    log_years, law = np.log(trial["years"].to_numpy()), stats.norm(1, 0.7)
    found = pm.logp(pm.do(model, fixed)["log_years"], log_years).eval(mode="FAST_COMPILE")
    assert 0 < trial["died"].sum() < 30
    assert found == pytest.approx(
        np.where(trial["died"], law.logpdf(log_years), law.logsf(log_years))
    )


def test_pixels_go_back_to_their_positions():
    image = mnist_pair.image(pd.Series({"p10_2": 1.0, "p9_2": 2.0, "p9_11": 3.0}))
    np.testing.assert_array_equal(image, [[2, 3], [1, np.nan]])


def test_label_keeps_as_many_of_each_class():
    data = datasets.cancer().label(4, seed=1)
    assert np.bincount(data.y).tolist() == [4, 4] and len(data.y_test) == 561
