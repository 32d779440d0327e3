from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
from xarray import DataTree

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
pytestmark = pytest.mark.filterwarnings("ignore::bkm.ConvergenceWarning")


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_with_few_draws(path, short_runs, mock_data_files, monkeypatch, tmp_path):
    mock_data_files(path.stem)
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, cell in enumerate(code_cells(path), start=1):
        exec(compile(cell.source, f"{path.name}, cell {number}", "exec"), names)
        plt.close("all")
    assert isinstance(names["idata"], DataTree)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_as_run_from_top_to_bottom(path):
    cells = code_cells(path)
    outputs = [output for cell in cells for output in cell.outputs]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any(output.output_type == "error" for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)
