"""`bkm.sample` and `bkm.sample_many`."""

import numbers
import os
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import pymc as pm
from xarray import DataTree

from bkm.adaptation import SamplerSettings
from bkm.pymc_model.internals import BaseModel
from bkm.sampling import limits
from bkm.sampling.checkpoint import lock_checkpoints
from bkm.sampling.finalization import finalize_job
from bkm.sampling.preparation import prepare_job
from bkm.sampling.progress import display_reduction
from bkm.sampling.scheduler import run_jobs
from bkm.sampling.seeds import Seed
from bkm.sampling.workers import WorkerPool


def sample(
    model: pm.Model | None = None,
    draws: int | None = None,
    *,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    resume: DataTree | str | os.PathLike | None = None,
    checkpoint: str | os.PathLike | None = None,
    executor: Executor | None = None,
    settings: SamplerSettings | None = None,
    **options: Any,
) -> DataTree:
    """Sample a model from dispersed starts, store its LOO terms, and warn if it has not converged.

    Ctrl-C, or an error after warm-up, returns the finished draws with a warning, as a fit that
    can be used or resumed. A proposal that fails numerically is rejected, and a fit in which over
    1% of the evaluations did so fails its convergence check.

    Parameters
    ----------
    draws
        Draws per chain. By default the run stops once it has converged with a margin: after at
        least 200, and at most 4,000 (2,000 past 2,000 rows, and 1,000 past 6,000). A single chain
        gets a quarter of that limit.
    tune
        Warm-up iterations: by default 300; 450 beside PyMC's steps, unless they update at most
        three scalars of a normal likelihood; 150 for approximated data of up to 6,000 rows; and
        100 past that unless the model has atoms, a precomputed kernel or a kernel term.
    chains, cores, random_seed
        As in `pm.sample`, with 4 chains by default. The draws do not depend on `cores` or
        `executor`.
    resume
        A fit of this model, or its file. Its chains go on without a new warm-up: by `draws`, or
        by default to the end of an interrupted run.
    checkpoint
        A netCDF file that always holds the run so far. If it exists, the run continues from it,
        and `chains`, `tune` and `random_seed` must be omitted or equal those of the saved run.
    executor
        A `concurrent.futures` executor to run the chains on, such as Dask's.
    settings
        A `SamplerSettings`. It changes how fast chains mix, not the model.
    **options
        These keywords of `pm.sample`: progressbar, quiet, initvals, var_names, step, callback,
        mp_ctx, discard_tuned_samples, compute_convergence_checks, backend, compile_kwargs,
        target_accept, init, jitter_max_retries, and step options such as nuts={...}. A keyword
        or value that would have no effect is refused.
    """
    return sample_many(
        [pm.modelcontext(model)],
        draws,
        tune=tune,
        chains=chains,
        cores=cores,
        random_seed=[random_seed],
        resume=[resume],
        checkpoint=[checkpoint],
        executor=executor,
        settings=settings,
        **options,
    )[0]


def sample_many(
    models: Sequence[pm.Model],
    draws: int | None = None,
    *,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    resume: Sequence[Any] | None = None,
    checkpoint: Sequence[Any] | None = None,
    executor: Executor | None = None,
    progressbar: Any = True,
    quiet: bool = False,
    mp_ctx: Any = None,
    compute_convergence_checks: bool = True,
    **options: Any,
) -> list[DataTree]:
    """Sample several models (outcomes, folds, imputations) on one set of workers.

    `resume` and `checkpoint` have an entry for each model. So may `random_seed`; a single seed
    gives each model a stream of its own. The other arguments are those of `sample`.
    """
    for name, value, minimum in (
        ("draws", draws, 1),
        ("tune", options.get("tune"), 0),
        ("chains", chains, 1),
        ("cores", cores, 1),
    ):
        if value is not None and not (
            isinstance(value, numbers.Integral) and int(value) >= minimum
        ):
            raise ValueError(f"{name} must be a whole number, at least {minimum}, not {value!r}.")
    if isinstance(progressbar, str):
        raise ValueError(f"progressbar must be True or False, not {progressbar!r}.")
    if not models:
        return []
    if invalid := [model for model in models if not isinstance(model, BaseModel)]:
        raise TypeError(f"Expected a model, as in bkm.sample(model, draws), not {invalid[0]!r}.")
    if isinstance(random_seed, list):
        seeds = list(map(Seed.parse, random_seed))
    else:
        seeds = Seed.parse(random_seed).spawn(len(models))
    resume, paths = resume or [None] * len(models), checkpoint or [None] * len(models)
    if not all(
        isinstance(x, list | tuple) and len(x) == len(models) for x in (seeds, resume, paths)
    ):
        raise ValueError("Lists of random_seed, resume and checkpoint need one entry per model.")

    with lock_checkpoints(paths) as checkpoints:
        jobs = [
            prepare_job(*arguments, draws=draws, chains=chains, **options)
            for arguments in zip(models, seeds, resume, checkpoints, strict=True)
        ]
        max_processes = cores or min(os.process_cpu_count() or 1, 4 * len(jobs))
        process_count = min(max_processes, sum(len(job.state.chains) for job in jobs))
        pool = WorkerPool(executor, process_count, mp_ctx)
        show_progress = bool(progressbar) and not quiet
        for job in jobs:
            total_draws = len(job.state.chains) * job.state.settings.draws
            if limits.fits_in_memory(job.collapsed_models, total_draws):  # or refuse at once
                with display_reduction(job, show_progress):
                    job.reduce_rows(pool if executor else None)
        limits.require_memory(
            [
                (job.collapsed_models, len(job.state.chains) * job.state.settings.draws)
                for job in jobs
            ],
            process_count,
        )
        stop_reason = run_jobs(jobs, pool, show_progress)
        if stop_reason and not any(job.state.draw_count for job in jobs):
            raise stop_reason
        return [finalize_job(job, stop_reason, compute_convergence_checks) for job in jobs]
