"""The entry point of a job's process. It must not import bkm before it has chosen the checkout."""

import sys
from importlib import import_module
from pathlib import Path

from benchmarks.metrics import Row


def import_checkout(checkout: Path) -> None:
    """Import bkm from `checkout`. Benchmarks and data sets still come from this repository."""
    sys.path.insert(0, str(checkout))
    try:
        path = Path(import_module("bkm").__file__)
    finally:
        sys.path.remove(str(checkout))
    if path.parents[1] != checkout:
        raise ImportError(f"Expected bkm from {checkout}, but {path} was imported.")


def run_job(task: str, seed: int, method: str, sample_options: Row, baseline: Path | None) -> Row:
    if method == "baseline":
        import_checkout(baseline)
    from benchmarks.scorecard.methods import run_method
    from benchmarks.scorecard.tasks import TASKS

    return run_method(TASKS[task], method, seed, sample_options)
