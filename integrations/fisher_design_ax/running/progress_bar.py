"""The progress bar of a run."""

import sys

from tqdm.auto import tqdm


def create_progress_bar(total: int | None) -> tqdm:
    """Return a bar that is disabled outside a terminal or a notebook."""
    is_interactive = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    return tqdm(total=total, unit="trial", disable=not is_interactive)
