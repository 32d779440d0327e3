"""One model's chains, advanced together in batches.

A batch is kept only when every chain has finished it. So the chains are always equally long,
and an interrupt or a lost worker costs at most one batch.
"""

import logging
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import cloudpickle
import pymc as pm
from xarray import DataTree

from bkm.adaptation.sharing import get_sharing_iterations
from bkm.model import CollapsedModel
from bkm.posterior.convergence import Convergence, convergence
from bkm.pymc_model.internals import Draw
from bkm.sampling import limits
from bkm.sampling.checkpoint import Checkpoint
from bkm.sampling.run_state import RunState, build_fit
from bkm.sampling.runner import (
    ChainRunner,
    Records,
    advance_reduced_chain,
    call_in_worker,
    call_with_model,
)
from bkm.sampling.sparse_records import stack_chains
from bkm.sampling.stopping import StoppingRule
from bkm.sampling.user_content import UserContent
from bkm.sampling.workers import WorkerPool

log = logging.getLogger("bkm")

MIN_BATCH_SECONDS, MAX_BATCH_SECONDS = 1.0, 90.0


class SamplingJob:
    """Advances `state` to `state.settings.draws`, and further while `stopping` asks for it."""

    def __init__(
        self,
        model: pm.Model,
        runner: ChainRunner,
        state: RunState,
        *,
        stopping: StoppingRule,
        keep_warmup: bool,
        checkpoint: Checkpoint | None,
        user_content: UserContent,
        callback: Callable[..., Any] | None,
    ) -> None:
        self.model, self.runner, self.state = model, runner, state
        self.stopping, self.keep_warmup, self.callback = stopping, keep_warmup, callback
        self.checkpoint, self.user_content = checkpoint, user_content
        self.convergence_report: Convergence | None = None
        self.batch_size, self.next_checkpoint_time = 2, 0.0

    @property
    def total_iterations(self) -> int:
        return self.state.settings.tune + self.state.settings.draws

    @property
    def collapsed_models(self) -> list[CollapsedModel]:
        return [adapter.sampler.problem.model for adapter in self.runner.kernel_step.adapters]

    def reduce_rows(self, pool: WorkerPool | None) -> None:
        """Reduce tall data once for all chains, or as the run that is resumed did.

        The passes over the rows run on `pool`, if there is one.
        """
        adapter, is_new = self.runner.kernel_step.adapters[0], not self.state.iteration_count

        def map_tasks(task: Callable[..., Any], calls: list[tuple[Any, ...]]) -> list[Any]:
            assert pool
            return self._map_in_workers(pool, call_with_model, [(task, *call) for call in calls])

        if is_new:
            reduction = adapter.find_reduction(map_tasks if pool else None)
            self.state = replace(self.state, reduction=reduction)
        adapter.set_reduction(self.state.reduction)

    def run(self, pool: WorkerPool, report_progress: Callable[[SamplingJob], None]) -> None:
        """Run batches until the job is complete or `pool` is closed."""
        while not pool.is_closed:
            if self.state.iteration_count < self.total_iterations:
                self._run_batch(pool)
                report_progress(self)
            elif not self._extend_run():
                return

    def write_checkpoint(self, fit: DataTree) -> None:
        if self.checkpoint:
            self.checkpoint.write_fit(self.model, self.state, fit, self.user_content)

    def _extend_run(self) -> bool:
        """Lengthen the run if it has not converged with a margin. Return whether it did."""
        if self.state.draw_count >= self.stopping.max_draws:
            return False
        fit = build_fit(self.model, self.state)
        report = self.convergence_report = convergence(fit)
        draw_count = self.stopping.choose_draw_count(fit, report)
        if draw_count == self.state.draw_count or not limits.fits_in_memory(
            self.collapsed_models, len(self.state.chains) * draw_count
        ):
            return False
        self.state.settings.draws, self.convergence_report = draw_count, None
        return True

    @cached_property
    def _pickled_runner(self) -> tuple[str, bytes]:
        return uuid.uuid4().hex, cloudpickle.dumps(self.runner)

    def _map_in_workers(
        self, pool: WorkerPool, task: Callable[..., Any], calls: list[tuple[Any, ...]]
    ) -> list[Any]:
        """The runner holds the data, so it is sent only with the calls that found none cached.

        Each time that is with at most as many calls as there are chains, and the rest are retried.
        """
        key, pickled = self._pickled_runner
        results: dict[int, Any] = {}
        carrier_count = 0
        while pending := [index for index in range(len(calls)) if results.get(index) is None]:
            runners = [pickled] * carrier_count + [None] * len(pending)
            tasks = [
                (key, x, task, *calls[index]) for index, x in zip(pending, runners, strict=False)
            ]
            results |= zip(pending, pool.map(call_in_worker, tasks), strict=True)
            carrier_count = len(self.state.chains)
        return list(results.values())

    def _run_batch(self, pool: WorkerPool) -> None:
        start_time, state, settings = time.monotonic(), self.state, self.state.settings
        is_warmup = state.iteration_count < settings.tune
        chains, sharing_iterations = state.chains, get_sharing_iterations(settings.tune)
        if state.iteration_count in sharing_iterations:
            chains = self.runner.share_warmup(chains)
        ends = [*sharing_iterations, settings.tune, self.total_iterations]
        phase_end = min(end for end in ends if end > state.iteration_count)
        size = min(self.batch_size, phase_end - state.iteration_count)
        calls = [(chain, size, settings.tune, settings.stride) for chain in chains]
        if pool.is_inline:
            results = [self.runner.advance_chain(*call) for call in calls]
        else:
            results = self._map_in_workers(
                pool, advance_reduced_chain, [(state.reduction, *x) for x in calls]
            )
        records = {
            "warmup_" * is_warmup + group: {
                name: stack_chains([result[group][name] for _, result in results])
                for name in arrays
            }
            for group, arrays in results[0][1].items()
        }
        batches = state.batches + [records] * (self.keep_warmup or not is_warmup)
        # One assignment, so that an interrupt cannot separate the draws from the chains' state.
        self.state = replace(state, chains=[chain for chain, _ in results], batches=batches)

        duration = max(time.monotonic() - start_time, 1e-6)
        settings.elapsed_seconds += duration
        target = min(max(0.1 * settings.elapsed_seconds, MIN_BATCH_SECONDS), MAX_BATCH_SECONDS)
        self.batch_size = max(1, min(4 * self.batch_size, int(size * target / duration)))
        self._write_checkpoint_if_due()
        if self.callback:
            self._invoke_callback(self.callback, records, size)

    def _write_checkpoint_if_due(self) -> None:
        start_time = time.monotonic()
        if not self.checkpoint or start_time < self.next_checkpoint_time:
            return
        try:
            self.write_checkpoint(build_fit(self.model, self.state))
        except Exception as error:  # the draws are still in memory, so sampling continues
            log.warning("checkpoint=%r was not updated: %r", str(self.checkpoint.path), error)
        # Writing takes at most a tenth of the running time.
        self.next_checkpoint_time = start_time + 10 * (time.monotonic() - start_time)

    def _invoke_callback(self, callback: Callable[..., Any], records: Records, size: int) -> None:
        for offset in range(size):
            iteration = self.state.iteration_count - size + offset
            is_last = iteration + 1 == self.total_iterations
            is_warmup = iteration < self.state.settings.tune
            prefix = "warmup_" * is_warmup
            for chain_index in range(len(self.state.chains)):
                point, statistics = (
                    {name: x[chain_index, offset] for name, x in records[prefix + group].items()}
                    for group in ("posterior", "sample_stats")
                )
                draw = Draw(chain_index, is_last, iteration, is_warmup, [statistics], point)
                callback(trace=range(iteration + 1), draw=draw)
