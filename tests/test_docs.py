import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bkm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore::bkm.ConvergenceWarning")


def read_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if read_examples(p)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, short_runs, monkeypatch, tmp_path):
    monkeypatch.delenv("BKM_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, code in enumerate(read_examples(page), start=1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), names)
        plt.close("all")
    assert names.keys() - {"__name__", "__builtins__"}


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: bkm\S*\.(\w+)$", (ROOT / "docs/reference.md").read_text("utf-8"), re.M
    )
    assert sorted(listed) == sorted(bkm.__all__)
