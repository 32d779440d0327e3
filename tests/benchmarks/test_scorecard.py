from pathlib import Path

import pandas as pd
import pytest

from benchmarks.markdown import update_table
from benchmarks.scorecard import report, tasks
from benchmarks.scorecard.methods import select_methods

DOCUMENT = """Before.
<!-- scorecard:start -->
| Task | Method | Error |
|---|---|---|
| a | bkm | 1 |
| a | svm | 2 |
| b | bkm | |
<!-- scorecard:end -->
After.
"""


def build_runs(*rows):
    columns = ["task", "seed", "method", "ess_per_second", "error"]
    return pd.DataFrame(rows, columns=columns)


def test_update_table_replaces_only_the_measured_tasks():
    table = pd.DataFrame({"Task": ["c", "a"], "Method": "bkm", "Error": [0.25, 0.5]})
    updated = update_table(DOCUMENT, "scorecard", table)
    rows = [line for line in updated.splitlines() if line.startswith("|")][2:]
    assert rows == ["| a | bkm | 0.5 |", "| b | bkm |  |", "| c | bkm | 0.25 |"]
    assert updated.startswith("Before.\n") and updated.endswith("\nAfter.\n")
    assert update_table(updated, "scorecard", table) == updated
    with pytest.raises(ValueError, match="accuracy:start"):
        update_table(DOCUMENT, "accuracy", table)


def test_ratios_pair_runs_by_task_and_seed():
    runs = build_runs(
        ("levy", 1, "bkm", 8, 1),
        ("levy", 2, "bkm", 100, 1),
        ("levy", 3, "bkm", 7, 1),
        ("levy", 1, "baseline", 4, 1),
        ("levy", 2, "baseline", 12.5, 1),
        ("levy", 2, "without nuts", 50, 1),
    )
    scorecard = report.build_scorecard(runs).set_index("Method")
    assert list(scorecard.index) == ["bkm", "baseline"]
    assert scorecard.loc["baseline", "bkm's ESS/s / this"] == pytest.approx(4)
    assert report.build_ablation_table(runs)["without nuts"].item() == pytest.approx(0.5)
    assert report.build_accuracy_table(runs).empty


def test_accuracy_table_has_geometric_mean_and_worst_ratio():
    runs = build_runs(
        ("accuracy/wine", 1, "bkm", 1, 1),
        ("accuracy/wine", 1, "rbf", 1, 8),
        ("accuracy/pol", 1, "bkm", 1, 6),
        ("accuracy/pol", 1, "rbf", 1, 3),
    )
    table = report.build_accuracy_table(runs)
    assert list(table["bkm"]) == pytest.approx([0.125, 2, 0.5, 2])
    document = (Path(__file__).parents[2] / "docs/performance.md").read_text("utf-8")
    assert "| Worst | 2 |" in update_table(document, "accuracy", table)
    assert "`accuracy/pol`" in update_table(document, "scorecard", report.build_scorecard(runs))


def test_registry_resolves_groups_and_builds_options():
    assert not tasks.GROUPS.keys() & tasks.TASKS.keys()
    assert tasks.resolve_tasks([]) == list(tasks.TASKS)
    assert tasks.resolve_tasks(["gprior", "priors"]) == list(tasks.GROUPS["priors"])
    with pytest.raises(ValueError, match="missing"):
        tasks.resolve_tasks(["missing"])
    assert all(isinstance(task.build_options(), dict) for task in tasks.TASKS.values())
    assert 2 * len(tasks.REAL_ACCURACY_DATA) >= len(tasks.ACCURACY_TASKS) >= 12


def test_select_methods_adds_baseline_and_ablations():
    task = tasks.TASKS["accuracy/wine"]
    assert select_methods(task, None, False, []) == ["bkm", "rbf", "gpboost", "stochtree"]
    expected = ["bkm", "rbf", "baseline", "without nuts"]
    assert select_methods(task, ["rbf", "svm"], True, ["nuts"]) == expected
