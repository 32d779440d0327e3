"""The progress display: one bar for each job."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from bkm.adaptation.tall_fit import can_approximate
from bkm.sampling.job import SamplingJob


def display_reduction(job: SamplingJob, visible: bool) -> AbstractContextManager[object]:
    """A status line while a tall model is reduced. Its thread ends before any fork."""
    model, settings = job.collapsed_models[0], job.runner.kernel_step.settings
    if not (visible and can_approximate(model, settings)):
        return nullcontext()
    return Console().status(f"Choosing an approximation for {model.row_count:,} rows")


@contextmanager
def display_progress(
    jobs: list[SamplingJob], visible: bool
) -> Iterator[Callable[[SamplingJob], None]]:
    """Yield a function that updates a job's bar."""
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    columns += (TimeRemainingColumn(),)
    # No refresh thread: forking a process that has threads is unsafe.
    progress = Progress(
        *columns, auto_refresh=False, speed_estimate_period=600, disable=not visible
    )
    task_ids = {job: progress.add_task("Warm-up", total=job.total_iterations) for job in jobs}

    def update_bar(job: SamplingJob) -> None:
        progress.update(
            task_ids[job],
            completed=job.state.iteration_count,
            total=job.total_iterations,
            description="Sampling" if job.state.draw_count else "Warm-up",
            refresh=visible,
        )

    with progress if visible else nullcontext():
        yield update_bar
