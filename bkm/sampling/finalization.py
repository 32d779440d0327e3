"""From a stopped `SamplingJob` to its fit. No failure here discards the draws."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pymc as pm
from xarray import DataTree

from bkm.posterior.convergence import convergence
from bkm.posterior.model_checks import describe_failed_checks
from bkm.sampling.job import SamplingJob
from bkm.sampling.run_state import build_fit
from bkm.sampling.trace import assemble_unlabelled_fit
from bkm.sampling.user_content import merge_user_content

log = logging.getLogger("bkm")

RESUME_ADVICE = "bkm.sample(model, resume=idata) draws more."


class ConvergenceWarning(UserWarning):
    """The chains have not converged or stopped early, or a step after sampling failed."""


class ModelWarning(UserWarning):
    """The fitted model fails a check of `bkm.check_model`."""


def finalize_job(
    job: SamplingJob, stop_reason: BaseException | None, check_convergence: bool
) -> DataTree:
    """Return the job's fit, saved and checked. Each failure becomes a warning."""
    messages, model_messages = [], []
    if stop_reason:
        messages.append(
            f"Sampling stopped after {job.state.draw_count} draws a chain ({stop_reason!r}). "
            + RESUME_ADVICE
        )
    if isinstance(stop_reason, Exception):
        log.error("Sampling raised an error. The finished draws are kept.", exc_info=stop_reason)

    fit = None
    with _record_failure("Labelling the draws", messages):
        try:
            fit = build_fit(job.model, job.state)
        except KeyboardInterrupt:  # a repeated Ctrl-C must not leave the fit unlabelled
            fit = build_fit(job.model, job.state)
    if fit is None:
        fit = assemble_unlabelled_fit(job.state.concatenate_batches())
    else:
        fit = _complete_fit(job, fit, check_convergence and not stop_reason, messages)
        if check_convergence and not stop_reason:
            with _record_failure("Checking the model", messages):
                model_messages = describe_failed_checks(fit)
    for category, texts in (ConvergenceWarning, messages), (ModelWarning, model_messages):
        if texts:
            warnings.warn(
                " ".join(texts), category, skip_file_prefixes=(str(Path(__file__).parent),)
            )
    return fit


def _complete_fit(
    job: SamplingJob, fit: DataTree, check_convergence: bool, messages: list[str]
) -> DataTree:
    write_action = f"Writing checkpoint={str(job.checkpoint.path)!r}" if job.checkpoint else ""
    with _record_failure(write_action, messages):
        job.write_checkpoint(fit)
    has_free_variables = {x.name for x in job.model.free_RVs} <= set(job.runner.recorded_names)
    needs_log_likelihood = job.model.observed_RVs and not job.runner.records_log_likelihood
    if job.state.draw_count and has_free_variables and needs_log_likelihood:
        with _record_failure("Computing log_likelihood", messages):
            pm.compute_log_likelihood(fit, model=job.model, progressbar=False)
        with _record_failure(write_action, messages):
            job.write_checkpoint(fit)
    if check_convergence:
        with _record_failure("Checking convergence", messages):
            report = job.convergence_report or convergence(fit)
            if not report.converged:
                messages.append(f"{report} {RESUME_ADVICE}")
    with _record_failure("Copying the groups and variables added to the earlier fit", messages):
        for content in job.checkpoint.user_content if job.checkpoint else {}, job.user_content:
            fit = merge_user_content(fit, content) if content else fit
    return fit


@contextmanager
def _record_failure(action: str, messages: list[str]) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        message = f"{action} failed ({error!r}). The draws are in the returned fit."
        if message not in messages:
            log.error("%s failed.", action, exc_info=error)
            messages.append(message)
