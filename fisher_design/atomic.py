"""Atomic file replacement under an inter-process lock. All file writes go through it."""

import glob
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

RETRY_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0)
"""Seconds between attempts to replace a file that another process has open on Windows."""


def check_directory(path: Path) -> None:
    """Raise `FileNotFoundError` unless the parent directory of `path` exists."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the directory {path.parent} first.")


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Block other threads and processes from writing `path`.

    The lock is reentrant, and the operating system releases it if its holder is killed.
    """
    path = path.resolve()
    check_directory(path)
    lock_path = path.with_name(f".{path.name}.lock")
    lock = FileLock(lock_path, is_singleton=True)
    with lock:
        try:
            yield
        finally:
            # A writer that waits on the removed file notices, and locks a new one. Windows refuses
            # to remove an open file, and there filelock removes it on release.
            if lock.lock_counter == 1:
                with suppress(OSError):
                    lock_path.unlink()


def write_atomically(
    path: Path, content: bytes, check_replaceable: Callable[[Path], None] | None = None
) -> None:
    """Replace the file at `path`, or a link's target. A crash leaves the old content or the new.

    Args:
        check_replaceable: Called with `path` under the lock. It raises to prevent the write.
    """
    with lock_file(path):
        if check_replaceable is not None:
            check_replaceable(path)
        path = path.resolve()
        for orphan in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
            orphan.unlink()  # left by a writer that was killed
        temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
        try:
            with temporary_path.open("xb") as file:
                if path.is_file():
                    shutil.copymode(path, temporary_path)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            _replace_with_retries(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _replace_with_retries(source: Path, destination: Path) -> None:
    """Retry on `PermissionError`, which Windows raises for a sharing violation."""
    for delay in RETRY_DELAYS:
        with suppress(PermissionError):
            return os.replace(source, destination)
        time.sleep(delay)
    os.replace(source, destination)
