"""Messages that suit their caller: remedies for Python or the CLI, and warnings at the call."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IN_COMMAND = ContextVar("in_command", default=False)
_LIBRARY_PACKAGES = ("fisher_design", "fisher_design_ax", "fisher_design_argyll")


def select_remedy(*, python: str, command: str) -> str:
    """Return `command` inside `use_command_remedies`, and otherwise `python`."""
    return command if _IN_COMMAND.get() else python


@contextmanager
def use_command_remedies() -> Iterator[None]:
    """Make messages name the command's options in place of Python arguments."""
    with _IN_COMMAND.set(True):
        yield


def warn_caller(message: str) -> None:
    """Issue a `UserWarning` at the innermost frame outside the library: the user's or the CLI's."""
    packages = (sys.modules[name] for name in _LIBRARY_PACKAGES if name in sys.modules)
    warnings.warn(message, skip_file_prefixes=tuple(p.__path__[0] + os.sep for p in packages))
