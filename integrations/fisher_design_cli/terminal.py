"""Progress bars, warnings and errors, all on standard error."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from fisher_design.remedies import use_command_remedies


@contextmanager
def report_errors() -> Iterator[None]:
    """Print only this package's warnings, and an exception as one message with exit status 1."""
    with warnings.catch_warnings(), use_command_remedies():
        warnings.simplefilter("default")
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        try:
            yield
        except BrokenPipeError:  # such as `| head`, which Typer ends quietly
            raise
        except Exception as error:
            print(f"Error: {_format_error(error)}", file=sys.stderr)
            raise typer.Exit(1) from None


@contextmanager
def show_progress(description: str) -> Iterator[None]:
    """Show an indeterminate progress bar with the elapsed time, if stderr is a terminal."""
    columns = TextColumn(description), BarColumn(), TimeElapsedColumn()
    console, is_terminal = Console(stderr=True), sys.stderr.isatty()
    options = {"transient": True, "disable": not is_terminal, "redirect_stdout": False}
    with Progress(*columns, console=console, **options) as bar:  # type: ignore[arg-type]
        bar.add_task(description, total=None)
        yield


@contextmanager
def redirect_ax_log() -> Iterator[None]:
    """Disable logging during the block, which imports Ax, then print only our warnings from it."""
    logging.disable()
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
    logging.getLogger("ax").handlers = [_NoteHandler(logging.WARNING)]


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_note(record.getMessage(), record.pathname)


def _show_warning(message: Warning, category: type, filename: str, *rest: object) -> None:
    if category is UserWarning:
        _print_note(str(message), filename)


def _print_note(text: str, source: str) -> None:
    if any(directory.startswith("fisher_design") for directory in Path(source).parts[-3:-1]):
        print(f"Note: {text}", file=sys.stderr)


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        is_locked = isinstance(error, PermissionError)
        remedy = "If another program has it open, close it." if is_locked else "Check the name."
        return f"{error.filename2 or error.filename}: {error.strerror}. {remedy}"
    return " ".join([str(error) or type(error).__name__, *getattr(error, "__notes__", [])])
