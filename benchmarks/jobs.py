"""Run each benchmark job in a fresh process."""

import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pandas as pd

from benchmarks.markdown import format_cell
from benchmarks.metrics import Row


def run_jobs(run_job: Callable[..., Row], jobs: list[Row], worker_count: int) -> pd.DataFrame:
    """Return one row per job: its arguments and the result of `run_job(**job)`.

    Rows are logged to stderr as they finish. A job that fails gets the name of its exception in
    the column `exception`, and the other jobs continue.
    """

    def run_in_subprocess(job: Row) -> Row:
        try:
            # One pool per job, so that a process killed for its memory fails only that job.
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
                row = job | pool.submit(run_job, **job).result()
        except Exception as error:
            traceback.print_exception(error)
            row = job | {"exception": type(error).__name__}
        print(", ".join(f"{key}: {format_cell(row[key])}" for key in row), file=sys.stderr)
        return row

    with ThreadPoolExecutor(worker_count) as threads:
        return pd.DataFrame(list(threads.map(run_in_subprocess, jobs)))
