import matplotlib.pyplot as plt
import pytest
from sklearn.datasets import load_diabetes

import bkm
from bkm.__main__ import main

pytestmark = pytest.mark.filterwarnings("ignore::bkm.ConvergenceWarning")


def test_the_demo_prints_tables_and_writes_fits_and_figures(
    short_runs, monkeypatch, tmp_path, capsys
):
    monkeypatch.chdir(tmp_path)
    main([])
    printed = capsys.readouterr().out
    assert "inclusion probabilities" in printed and "elpd_diff" in printed
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    for name in "GaussianProcess", "GPrior":
        fit = bkm.load(tmp_path / "bkm_demo" / f"{name}.nc")
        assert bkm.predict(fit, X[100:])["mean"].corr(y[100:]) > 0.5
        assert plt.imread(tmp_path / "bkm_demo" / f"{name}.png").std() > 0


def test_an_unusable_output_directory_is_refused_before_sampling(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit):
        main(["--output", str(tmp_path / "file")])
    printed = capsys.readouterr()
    assert "cannot create the directory" in printed.err and not printed.out
