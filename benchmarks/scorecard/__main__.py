"""Run the scorecard: cost, sampling speed, test error and memory of bkm beside its peers.

Each job is one task, seed and method, in a fresh single-threaded process.
docs/performance.md defines the methods and the columns.
"""

import argparse
import sys
import textwrap
from functools import partial
from pathlib import Path

import pandas as pd

import bkm
from benchmarks.jobs import run_jobs
from benchmarks.markdown import print_table, update_table
from benchmarks.scorecard import report
from benchmarks.scorecard.methods import METHODS, select_methods
from benchmarks.scorecard.tasks import ACCURACY_TASKS, GROUPS, TASKS, resolve_tasks
from benchmarks.scorecard.worker import run_job

DOCUMENT_PATH = Path(__file__).parents[2] / "docs" / "performance.md"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scorecard", description=__doc__)
    add = parser.add_argument
    add("tasks", nargs="*", metavar="TASK", help=f"a task, or a group: {', '.join(GROUPS)}")
    add("--list", action="store_true", help="print the groups and their tasks")
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], help="default: 1 2 3")
    add("--methods", nargs="+", choices=METHODS, metavar="NAME", help=", ".join(METHODS))
    add("--baseline", type=Path, metavar="PATH", help="add the checkout of bkm at PATH as a method")
    add("--ablate", nargs="+", default=[], metavar="NAME", help="add bkm with NAME disabled")
    add("--workers", type=int, default=2, help="concurrent jobs (default: 2)")
    add("--draws", type=int, help="draws per chain, for bkm and the MCMC peers")
    add("--tune", type=int, help="warm-up iterations, for bkm, kernelmix and pymc_gp")
    add("--chains", type=int, help="chains of bkm")
    add("--write", action="store_true", help="replace the tasks' rows in docs/performance.md")
    options = parser.parse_args()
    try:
        options.tasks = resolve_tasks(options.tasks)
    except ValueError as error:
        parser.error(str(error))
    if options.workers < 1:
        parser.error(f"--workers must be at least 1, not {options.workers}.")
    if options.baseline:
        options.baseline = options.baseline.resolve()
        if not (options.baseline / "bkm" / "__init__.py").is_file():
            parser.error(f"--baseline {options.baseline} does not contain bkm/__init__.py.")
    elif "baseline" in (options.methods or []):
        parser.error("--methods baseline requires --baseline PATH.")
    if options.ablate and not hasattr(bkm, "SamplerSettings"):
        parser.error("--ablate requires bkm.SamplerSettings.")
    return options


def write_document(runs: pd.DataFrame, failed_tasks: list[str]) -> None:
    """Update the rows of the tasks whose jobs all finished."""
    runs = runs[~runs["task"].isin(failed_tasks)]
    if runs.empty:
        return
    document = DOCUMENT_PATH.read_text("utf-8")
    document = update_table(document, "scorecard", report.build_scorecard(runs))
    accuracy = report.build_accuracy_table(runs)
    # The summary rows describe the whole group, so a subset does not update them.
    if not accuracy.empty and set(ACCURACY_TASKS) <= set(runs["task"]):
        document = update_table(document, "accuracy", accuracy)
    DOCUMENT_PATH.write_text(document, "utf-8")


def main() -> None:
    options = parse_arguments()
    if options.list:
        for name, tasks in GROUPS.items():
            print(textwrap.fill(f"{name}: {' '.join(tasks)}", 100, subsequent_indent="    "))
        return
    jobs = [
        {"task": task, "seed": seed, "method": method}
        for task in options.tasks
        for seed in dict.fromkeys(options.seeds)
        for method in select_methods(
            TASKS[task], options.methods, options.baseline is not None, options.ablate
        )
    ]
    if not jobs:
        sys.exit(f"None of --methods {' '.join(options.methods)} applies to the selected tasks.")
    sample_options = {
        name: value
        for name in ("draws", "tune", "chains")
        if (value := getattr(options, name)) is not None
    }
    run = partial(run_job, sample_options=sample_options, baseline=options.baseline)
    runs = run_jobs(run, jobs, options.workers)
    print_table("Runs", runs)
    print_table("Scorecard", report.build_scorecard(runs))
    print_table("ESS per CPU second, relative to bkm", report.build_ablation_table(runs))
    print_table("Test error, relative to rbf", report.build_accuracy_table(runs))
    failed_tasks = list(runs.dropna(subset="exception")["task"]) if "exception" in runs else []
    if options.write:
        write_document(runs, failed_tasks)
    if failed_tasks:
        sys.exit(f"Jobs failed in: {', '.join(dict.fromkeys(failed_tasks))}.")


if __name__ == "__main__":
    main()
