"""Submitting measurements to the user's executor."""

import secrets
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fisher_design import worker


@dataclass
class _Job:
    measure: Callable[[], object]
    executor: Executor
    is_retry: bool
    shares_pool: bool = False
    """Whether another job was in its pool when that broke."""
    start_time: float = field(default_factory=time.monotonic)


class Submitter:
    """Submits jobs to `executor`, and recovers from a broken `ProcessPoolExecutor`.

    One worker's crash breaks its whole pool. So that is replaced by pools of one worker each, in
    which a crash costs one job, and the jobs that shared the broken pool are submitted again.
    """

    def __init__(self, executor: Executor, timeout: float | None) -> None:
        self.executor, self.timeout = executor, timeout
        self._jobs: dict[Future[object], _Job] = {}
        self._pools = [executor]
        self._is_dask = type(executor).__module__.startswith("distributed.")
        if self._is_dask:  # its workers need not have this project installed
            sys.modules["cloudpickle"].register_pickle_by_value(worker)

    def submit(self, measure: Callable[[], object], *, is_retry: bool = False) -> Future[object]:
        """Return the job's future, which has a `BrokenExecutor` if the job is refused."""
        job_counts = Counter(job.executor for job in self._jobs.values())
        executor = min(self._pools, key=job_counts.__getitem__)
        try:
            future = self._submit_to(executor, measure)
        except Exception as error:
            if isinstance(error, BrokenProcessPool) and self._replace_pool(executor):
                return self.submit(measure, is_retry=is_retry)
            future = Future()
            future.set_exception(BrokenExecutor(f"The executor refused the job: {error!r}"))
        self._jobs[future] = _Job(measure, executor, is_retry)
        return future

    def retry(self, future: Future[object]) -> Future[object] | None:
        """Submit a finished job once more, if another job's crash may have ended it."""
        job = self._jobs[future]
        if future.cancelled() or not isinstance(future.exception(), BrokenProcessPool):
            return None
        self._replace_pool(job.executor)
        if job.is_retry or not job.shares_pool:
            return None
        del self._jobs[future]
        return self.submit(job.measure, is_retry=True)

    def get_result(self, future: Future[object]) -> object:
        """Return a finished job's result, or raise its error."""
        elapsed = time.monotonic() - self._jobs.pop(future).start_time
        try:
            return future.result()
        except BrokenProcessPool as error:
            if self.timeout is not None and elapsed > self.timeout + worker.WATCHDOG_DELAY:
                raise worker.build_timeout_error(self.timeout) from error
            raise

    def close(self) -> None:
        """Shut down the replacement pools. The user's own executor stays as it is."""
        for pool in self._pools:
            if pool is not self.executor:
                pool.shutdown(wait=False, cancel_futures=True)

    def _replace_pool(self, pool: Any) -> bool:
        """Replace a broken pool if it is still in use, and return whether it was."""
        if type(pool) is not ProcessPoolExecutor or pool not in self._pools:
            return False
        jobs = [job for job in self._jobs.values() if job.executor is pool]
        for job in jobs:
            job.shares_pool = len(jobs) > 1
        self._pools.remove(pool)
        self._pools += _split_pool(pool)
        return True

    def _submit_to(self, executor: Executor, measure: Callable[[], object]) -> Future[object]:
        timeout = self.timeout
        if isinstance(executor, ProcessPoolExecutor):
            return executor.submit(worker.call_in_process, measure, timeout)
        if not self._is_dask:
            return executor.submit(partial(worker.call_measurement, measure, timeout))
        # Dask runs identical calls only once. Looking up a new key in a defaultdict makes the call
        # unique, and can be retried. The lambda makes Dask use cloudpickle.
        call = worker.call_measurement
        lookup: defaultdict[str, object] = defaultdict(lambda: call(measure, timeout))
        return executor.submit(lookup.__getitem__, f"trial {secrets.token_hex(8)}")


def _split_pool(pool: Any) -> list[ProcessPoolExecutor]:
    """Return a new pool for each of its workers. Its arguments are private attributes."""
    arguments = pool._mp_context, pool._initializer, pool._initargs
    return [
        ProcessPoolExecutor(1, *arguments, max_tasks_per_child=pool._max_tasks_per_child)
        for _ in range(pool._max_workers)
    ]
