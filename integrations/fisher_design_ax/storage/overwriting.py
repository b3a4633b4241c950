"""The check that overwriting a file loses none of its records.

It is a three-way comparison. Each record of the file must be in the client, or in the version of
the file that the client last read or wrote; then the client itself has replaced that record.
"""

from collections.abc import Callable
from pathlib import Path
from weakref import WeakKeyDictionary

from ax.api.client import Client

from fisher_design.remedies import select_remedy
from fisher_design_ax.experiment.rows import iterate_rows
from fisher_design_ax.private import records
from fisher_design_ax.private.client import find_node, get_experiment
from fisher_design_ax.private.full_precision import STEP_DECIMALS
from fisher_design_ax.private.records import Record

_MAX_CACHED_PATHS = 8
"""The number of file contents cached per client. Numbered copies would otherwise fill memory."""
_MAX_LISTED_TRIALS = 8
_CACHED_CONTENTS: WeakKeyDictionary[Client, dict[Path, bytes]] = WeakKeyDictionary()


def cache_content(client: Client, path: Path, content: bytes) -> None:
    """Cache the `content` that the client has just read from or written to `path`."""
    entries = [item for item in _CACHED_CONTENTS.get(client, {}).items() if item[0] != path]
    _CACHED_CONTENTS[client] = dict([*entries, (path, content)][-_MAX_CACHED_PATHS:])


def check_replaceable(client: Client, decode: Callable[[bytes], Client], path: Path) -> None:
    """Raise `FileExistsError` unless the client may replace the file at `path`.

    Args:
        decode: Converts a file's content to a client, or raises `ValueError`.
    """
    content, cached = path.read_bytes() if path.is_file() else b"", _CACHED_CONTENTS.get(client, {})
    if not content or content == cached.get(path):
        return
    try:
        stored = decode(content)
    except ValueError:
        raise FileExistsError(
            f"{path} is not a saved study that this release can open. {_describe_remedy()}"
        ) from None
    # Without a design, a file has its readings only to the decimals that Ax stores.
    decimals = None if find_node(stored) else STEP_DECIMALS
    experiment = get_experiment(client)
    missing = _list_all_records(stored, decimals) - _list_all_records(client, decimals)
    if path in cached:
        missing -= _list_all_records(decode(cached[path]), decimals)
    else:
        missing -= records.get_loaded_records(experiment)
    missing |= records.list_conflicting_suggestions(experiment, get_experiment(stored))
    if missing:
        raise FileExistsError(
            f"{path} has changes that this client lacks, in {_describe_records(missing)}. "
            f"It is another study, or another version of this one. {_describe_remedy()}"
        )


def _list_all_records(client: Client, decimals: int | None) -> set[Record]:
    experiment, node = get_experiment(client), find_node(client)
    readings = records.list_reading_records(iterate_rows(experiment.data), decimals)
    return readings | records.list_records(experiment, node.describe_design() if node else {})


def _describe_records(missing: set[Record]) -> str:
    subjects = sorted({record.subject for record in missing if record.trial_index is None})
    trials = sorted({record.trial_index for record in missing if record.trial_index is not None})
    index_text = ", ".join(map(str, trials[:_MAX_LISTED_TRIALS]))
    index_text += ", ..." if len(trials) > _MAX_LISTED_TRIALS else ""
    parts = [f"its {', '.join(subjects)}"] if subjects else []
    return " and ".join(parts + ([f"trials {index_text}"] if trials else []))


def _describe_remedy() -> str:
    return select_remedy(
        python="Resume from the file with fda.load, choose another path, or replace the file with "
        "fda.save(client, path, overwrite=True).",
        command="Run the command again.",
    )
