"""The methods that run on a task: variants of bkm, and the task's peers."""

from collections.abc import Sequence

import bkm
from benchmarks.fits import get_plain_options
from benchmarks.metrics import Row, measure_peak_memory
from benchmarks.scorecard.measurements import measure_fit
from benchmarks.scorecard.tasks import TASKS, Task

ABLATION_PREFIX = "without "
METHODS = [
    *("bkm", "rbf", "baseline"),
    *dict.fromkeys(name for task in TASKS.values() for name in task.peers),
]


def select_methods(
    task: Task, requested: Sequence[str] | None, has_baseline: bool, ablations: Sequence[str]
) -> list[str]:
    """List the `requested` methods that apply to `task`, or its defaults if that is None."""
    is_fit = task.measure is measure_fit
    if requested is None:
        requested = ["bkm", *(["rbf"] if task.runs_rbf else []), *task.peers]
    supported = ["bkm", *(["rbf"] if task.runs_rbf or is_fit else []), *task.peers]
    methods = [method for method in supported if method in requested]
    if has_baseline:
        methods.append("baseline")
    if ablations and is_fit:
        methods = ["bkm", *methods, *(ABLATION_PREFIX + name for name in ablations)]
    return list(dict.fromkeys(methods))


def run_method(task: Task, method: str, seed: int, sample_options: Row) -> Row:
    """Measure `method` on the data that `task` loads for `seed`."""
    data = task.load_data(seed)
    if method in task.peers:
        row = task.peers[method](data, seed, **sample_options)
    else:
        model_options, sample_options = task.build_options(), task.sample_options | sample_options
        if method == "rbf":
            model_options = get_plain_options(data) | model_options
        elif method.startswith(ABLATION_PREFIX):
            disabled = (method.removeprefix(ABLATION_PREFIX),)
            sample_options["settings"] = bkm.SamplerSettings(disabled=disabled)
        row = task.measure(data, seed, model_options, sample_options)
    if "min_ess" in row:
        row["ess_per_second"] = row["min_ess"] / row["cpu_seconds"]
    return {"size": "{:,} × {:,}".format(*data.X.shape)} | measure_peak_memory() | row
