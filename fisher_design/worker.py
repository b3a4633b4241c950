"""The part of `fda.run` that executes in a worker.

It imports only the standard library, so that unpickling a job does not import torch or Ax.
"""

import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from types import TracebackType

WATCHDOG_DELAY = 5.0
"""Seconds after its timeout at which a worker process exits, if native code still blocks it."""


class _TimeoutInterrupt(BaseException):
    """Raised inside a measurement at its timeout. `except Exception` there does not catch it."""


def call_measurement(measure: Callable[[], object], timeout: float | None) -> object:
    """Return the result of `measure`.

    Raises:
        TimeoutError: If it takes more than `timeout` seconds.
        RuntimeError: If it calls `sys.exit`, as a wrapped solver may.
    """
    try:
        if timeout is None:
            return measure()
        if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
            return _call_with_alarm(measure, timeout)
        return _call_in_thread(measure, timeout)
    except _TimeoutInterrupt:
        raise build_timeout_error(timeout) from None
    except SystemExit as error:
        if _is_from_signal_handler(error.__traceback__):
            raise  # the program is being terminated
        raise RuntimeError(f"The measurement raised SystemExit({error.code!r}).") from error


def build_timeout_error(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"The measurement took more than {timeout:g} seconds.")


def call_in_process(measure: Callable[[], object], timeout: float | None) -> object:
    """Run `call_measurement` in a pool process, which from now on ignores one SIGINT.

    A terminal sends Ctrl-C to the workers too, and a pool breaks if even an idle one dies.
    """
    signal.signal(
        signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    if timeout is None or sys.__stderr__ is None:
        return call_measurement(measure, timeout)
    import faulthandler  # a subinterpreter cannot import it

    faulthandler.dump_traceback_later(timeout + WATCHDOG_DELAY, file=sys.__stderr__, exit=True)
    try:
        return call_measurement(measure, timeout)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _call_with_alarm(measure: Callable[[], object], timeout: float) -> object:
    """Interrupt `measure` with an exception, so that it cleans up and kills its subprocess."""

    def raise_timeout(*_: object) -> None:
        raise _TimeoutInterrupt

    handler = signal.signal(signal.SIGALRM, raise_timeout)
    timer = signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        return measure()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *timer)


def _call_in_thread(measure: Callable[[], object], timeout: float) -> object:
    """Abandon the thread at `timeout`, since a thread cannot be interrupted."""
    future: Future[object] = Future()

    def run_measurement() -> None:
        try:
            future.set_result(measure())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run_measurement, daemon=True)
    thread.start()
    thread.join(timeout)
    if not future.done():
        raise _TimeoutInterrupt
    return future.result()


def _is_from_signal_handler(traceback: TracebackType | None) -> bool:
    handlers = [getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()]
    while traceback is not None and traceback.tb_frame.f_code not in handlers:
        traceback = traceback.tb_next
    return traceback is not None
