"""Where chains run: inline, in local processes, or on the user's executor."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from functools import cache, partial
from typing import Any

from threadpoolctl import threadpool_limits

MAX_ATTEMPTS = 3
POLL_SECONDS = 0.1
# Python's default on Linux imports the user's script, and PyMC, again in every worker.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class WorkerPool:
    """Maps a task over argument lists, and reruns tasks whose worker process was lost."""

    def __init__(self, executor: Executor | None, process_count: int, mp_ctx: Any) -> None:
        self.user_executor, self.process_count = executor, process_count
        self.is_inline = executor is None and process_count == 1
        self.is_closed = False
        mp_ctx = mp_ctx or START_METHOD
        self._context = multiprocessing.get_context(mp_ctx) if isinstance(mp_ctx, str) else mp_ctx
        self._processes: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()

    def start(self) -> None:
        """Launch local processes now: forking is unsafe once other threads are running."""
        if self.user_executor is None and not self.is_inline:
            self._get_executor().submit(int)

    def map(self, task: Callable[..., Any], calls: list[tuple[Any, ...]]) -> list[Any]:
        """Return `task(*call)` for each call. Raise `CancelledError` if the pool is closed."""
        function = partial(_run_in_task_thread, task) if self.user_executor is None else task
        results: dict[int, Any] = {}
        for attempt in range(1, MAX_ATTEMPTS + 1):
            futures, executor = {}, self._get_executor()
            try:
                for index, call in enumerate(calls):
                    if index not in results:
                        futures[index] = executor.submit(function, *call)
                while wait(futures.values(), POLL_SECONDS).not_done:
                    if self.is_closed:
                        raise CancelledError
                results |= {i: f.result() for i, f in futures.items() if f.exception() is None}
                for future in futures.values():
                    future.result()
                break
            except BrokenExecutor:
                if attempt == MAX_ATTEMPTS or self.user_executor is not None:
                    raise
                with self._lock:
                    if self._processes is executor:  # another job may have replaced it already
                        self._processes = None
            finally:
                # Local futures are cancelled by `terminate`.
                for future in futures.values() if self.user_executor is not None else ():
                    future.cancel()
        return [results[index] for index in range(len(calls))]

    def close(self) -> None:
        """Wait for the local processes to exit."""
        self.is_closed = True
        if self._processes:
            self._processes.shutdown()

    def terminate(self) -> None:
        """Stop the local processes immediately. The user's executor is left running."""
        with self._lock:
            self.is_closed = True
            if self._processes:
                self._processes.terminate_workers()

    def _get_executor(self) -> Executor:
        with self._lock:
            if self.is_closed:
                raise CancelledError
            if self.user_executor is not None:
                return self.user_executor
            self._processes = self._processes or ProcessPoolExecutor(
                self.process_count, self._context, _initialize_worker
            )
            return self._processes


def _initialize_worker() -> None:
    """Leave SIGINT to the parent, die on SIGTERM, and exit if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a fork inherits the user's handler
    _get_task_thread.cache_clear()

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


@cache
def _get_task_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, initializer=threadpool_limits, initargs=(1,))


def _run_in_task_thread(task: Callable[..., Any], *arguments: Any) -> Any:
    """Run `task` outside the worker's main thread, with one BLAS and one OpenMP thread.

    GNU OpenMP keeps a thread team for each calling thread. A forked main thread inherits the
    parent's team without its threads, and deadlocks in its next parallel region.
    """
    return _get_task_thread().submit(task, *arguments).result()
