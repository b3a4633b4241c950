"""The suggest, measure and record loop, which ends at a budget or an accuracy."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from queue import Empty, SimpleQueue

from ax.api.client import Client
from ax.core.types import TParameterization
from ax.utils.common.logger import get_logger
from tqdm.auto import tqdm

from fisher_design.model.progress import Accuracy
from fisher_design.size_limits import validate_integer
from fisher_design.worker import call_measurement
from fisher_design_ax.running.executors import Submitter
from fisher_design_ax.running.interrupts import SigintGuard
from fisher_design_ax.running.progress_bar import create_progress_bar
from fisher_design_ax.running.trials import RunReport, TrialScheduler
from fisher_design_ax.stopping import RmseStoppingStrategy
from fisher_design_ax.storage.files import Checkpoint, FilePath

logger = get_logger(__name__)
Measure = Callable[[TParameterization], object]

DEFAULT_TRIAL_BUDGET = 1000
"""The maximum number of trials of a run that has only `until_rmse`."""
MAX_TIMEOUT = 4e6
"""Seconds, about 46 days: the portable limit of timers. A longer timeout is disabled."""
POLL_INTERVAL = 0.2
"""Seconds between checks for futures that ended without calling back."""


def run(
    client: Client,
    measure: Measure,
    *,
    trials: int | None = None,
    batch_size: int | None = None,
    until_rmse: Accuracy | None = None,
    executor: Executor | None = None,
    checkpoint: FilePath | None = None,
    timeout: float | None = None,
) -> RunReport:
    """Run the experiment. Trials that an interrupted run left unfinished are measured first.

    Args:
        measure: From a dict of parameters to a dict of outputs, as `complete_trial` takes them.
            If it raises, that trial is marked failed and the run goes on. After ten failures in a
            row the run raises, and those points stay available.
        trials: The maximum number of trials in this call, failed ones included. With `until_rmse`
            alone, 1,000.
        batch_size: How many trials are picked per fit; by default 1. With an executor, how many
            are kept running; by default its number of workers, or else of this machine's cores.
        until_rmse: Stop once the model `reaches` this RMSE: one number, or a dict by output.
        executor: Any `concurrent.futures.Executor`, such as Dask's `client.get_executor()`.
        checkpoint: A file that is saved after every result. Resume from it with `fda.load`.
        timeout: The seconds that one measurement may take, from its start. After them its trial
            fails with a `TimeoutError`, and the run goes on.
    """
    if trials is None and until_rmse is None:
        raise ValueError("`trials` and `until_rmse` are both None; set at least one.")
    if not callable(measure):
        raise TypeError(f"measure must be a function of a dict of parameters, not {measure!r}.")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be an Executor, not {executor!r}. For Dask, pass client.get_executor()."
        )
    if timeout is not None:
        if isinstance(timeout, bool) or not isinstance(timeout, Real) or not float(timeout) > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        timeout = float(timeout) if timeout <= MAX_TIMEOUT else None
    budget = DEFAULT_TRIAL_BUDGET if trials is None else trials
    budget = validate_integer("trials", budget, minimum=0)
    if batch_size is None:
        batch_size = getattr(executor, "_max_workers", os.cpu_count() or 1) if executor else 1
    batch_size = validate_integer("batch_size", batch_size)
    stopping_rule = None if until_rmse is None else RmseStoppingStrategy(client, until_rmse)
    scheduler = TrialScheduler(client, budget, stopping_rule)
    checkpoint_writer = None if checkpoint is None else Checkpoint(client, checkpoint)
    with SigintGuard() as interrupts, create_progress_bar(trials) as progress_bar:
        loop = _Loop(scheduler, measure, checkpoint_writer, interrupts, progress_bar, timeout)
        loop.save_progress()  # an unwritable path must fail before any measurement
        try:
            if executor is None:
                loop.run_serial(batch_size)
            else:
                with closing(Submitter(executor, timeout)) as submitter:
                    loop.run_parallel(batch_size, submitter)
        finally:
            scheduler.close()
            if checkpoint_writer is not None:
                checkpoint_writer.close(rescue=bool(scheduler.report.completed))
    if until_rmse is not None and scheduler.report.reason != "until_rmse":
        scheduler.report.why_not = scheduler.node.list_blockers(until_rmse)
    return scheduler.report


@dataclass
class _Loop:
    scheduler: TrialScheduler
    measure: Measure
    checkpoint: Checkpoint | None
    interrupts: SigintGuard
    progress_bar: tqdm
    timeout: float | None

    def run_serial(self, batch_size: int) -> None:
        while (index := self.start_next_trial(batch_size)) is not None:
            self.scheduler.record_result(index, partial(self.measure_in_process, index))
            self.save_progress()
        self.scheduler.raise_if_broken()

    def bind_measurement(self, index: int) -> Callable[[], object]:
        arm = self.scheduler.experiment.trials[index].arms[0]
        return partial(self.measure, dict(arm.parameters))

    def measure_in_process(self, index: int) -> object:
        with self.interrupts.allow_interrupts():
            return call_measurement(self.bind_measurement(index), self.timeout)

    def run_parallel(self, batch_size: int, submitter: Submitter) -> None:
        running: dict[Future[object], int] = {}
        finished: SimpleQueue[None] = SimpleQueue()

        def wait_for_results(interrupted: bool = False) -> None:
            """Wait for a result, then record all finished futures and save once."""
            # `concurrent.futures.wait` never returns for a future that a shutdown cancelled.
            with self.interrupts.allow_interrupts():
                while not any(future.done() for future in running):
                    with suppress(Empty):
                        finished.get(timeout=POLL_INTERVAL)
            record_finished(interrupted)
            self.save_progress()

        def record_finished(interrupted: bool) -> None:
            for future in [future for future in running if future.done()]:
                index = running.pop(future)
                # Ctrl-C reaches a worker's own subprocesses too: such a trial is measured again.
                if interrupted and (future.cancelled() or future.exception()):
                    continue
                if retried := submitter.retry(future):
                    track_future(retried, index)
                else:
                    self.scheduler.record_result(index, partial(submitter.get_result, future))

        def track_future(future: Future[object], index: int) -> None:
            running[future] = index
            future.add_done_callback(lambda _: finished.put(None))

        try:
            while True:
                while (index := self.start_next_trial(batch_size, len(running))) is not None:
                    track_future(submitter.submit(self.bind_measurement(index)), index)
                if not running:
                    return self.scheduler.raise_if_broken()
                wait_for_results()
        except BaseException:
            # Dask's futures never say that they run, and cancelling one discards its result.
            if isinstance(submitter.executor, ThreadPoolExecutor | ProcessPoolExecutor):
                for future in running:
                    future.cancel()
            if count := sum(not future.done() for future in running):
                logger.warning(f"Waiting for {count} measurements. Ctrl-C discards them.")
            try:
                while running:
                    with suppress(OSError):  # the run's last save reports checkpoint errors
                        wait_for_results(interrupted=True)
            finally:
                record_finished(interrupted=True)
            raise

    def start_next_trial(self, batch_size: int, running_count: int = 0) -> int | None:
        if running_count >= batch_size:
            return None
        is_batch_open = running_count and self.scheduler.node.settings.shared
        if self.scheduler.needs_points() and not is_batch_open:
            with self.interrupts.allow_interrupts():
                self.scheduler.enqueue_trials(batch_size - running_count)
        return self.scheduler.start_trial(running_count)

    def save_progress(self) -> None:
        report = self.scheduler.report
        self.progress_bar.update(len(report.completed) + len(report.failed) - self.progress_bar.n)
        if self.checkpoint is not None:
            self.checkpoint.save()
