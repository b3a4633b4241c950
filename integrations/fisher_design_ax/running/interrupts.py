"""Deferring SIGINT (Ctrl-C) wherever it would lose a result."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self


class SigintGuard:
    """A context in which SIGINT is delivered only inside `allow_interrupts()`, or on exit."""

    def __init__(self) -> None:
        self._is_allowed, self._is_pending, self._parent_pid = False, False, os.getpid()
        self._previous_handler: Callable[..., object] | None = None

    def __enter__(self) -> Self:
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            self._previous_handler = handler
            signal.signal(signal.SIGINT, self._handle_signal)
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        if self._previous_handler is not None:
            signal.signal(signal.SIGINT, self._previous_handler)
        if exception_type is None:
            self._deliver_pending()

    @contextmanager
    def allow_interrupts(self) -> Iterator[None]:
        try:
            self._is_allowed = True
            self._deliver_pending()
            yield
        finally:
            self._is_allowed = False

    def _handle_signal(self, *_: object) -> None:
        # A worker that is forked during the run inherits this handler: see `call_in_process`.
        is_repeat_in_worker = self._is_pending and os.getpid() != self._parent_pid
        self._is_pending = True
        if self._is_allowed or is_repeat_in_worker:
            self._deliver_pending()

    def _deliver_pending(self) -> None:
        if self._is_pending and self._previous_handler is not None:
            self._is_pending = False
            self._previous_handler(signal.SIGINT, None)
