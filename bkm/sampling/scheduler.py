"""Running several jobs concurrently on one worker pool."""

from concurrent.futures import ThreadPoolExecutor

from bkm.sampling.job import SamplingJob
from bkm.sampling.progress import display_progress
from bkm.sampling.workers import WorkerPool


def run_jobs(
    jobs: list[SamplingJob], pool: WorkerPool, show_progress: bool
) -> BaseException | None:
    """Run the jobs and close `pool`. Return the exception that stopped them early, if any."""
    # A job's thread only waits for its tasks, and the user's executor may be of any size.
    thread_count = len(jobs) if pool.user_executor else max(2, pool.process_count)
    threads = ThreadPoolExecutor(thread_count)
    map_jobs = map if pool.is_inline or len(jobs) == 1 else threads.map
    try:
        with display_progress(jobs, show_progress) as update_bar:
            pool.start()
            list(map_jobs(lambda job: job.run(pool, update_bar), jobs))
        pool.close()
    except (KeyboardInterrupt, Exception) as error:
        return error
    finally:
        # The pool goes first, because the threads are waiting for its tasks.
        pool.terminate()
        threads.shutdown(cancel_futures=True)
    return None
