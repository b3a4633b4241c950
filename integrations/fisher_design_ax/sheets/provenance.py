"""Run metadata that records each trial's sheets, and the table that it was read from.

It distinguishes a resubmitted table from a different table with equal values.
"""

import datetime as dt
import zlib
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from ax.core.base_trial import BaseTrial
from ax.core.experiment import Experiment

from fisher_design.tables.assignment import Indices
from fisher_design.tables.frames import normalize_level, normalize_name
from fisher_design.tables.row_identity import TableOrigins

_TABLE_KEY = "fisher_design_table"
_WRITTEN_TO_KEY = "fisher_design_written_to"
_READ_FROM_KEY = "fisher_design_read_from"
_MAX_SAMPLED_COLUMNS, _MAX_SAMPLED_LABELS = 8, 3
"""The number of label columns that a trial's metadata stores, and of values for each."""


class SheetKey(NamedTuple):
    """A file's name, a checksum of its directory, and a serial number that orders the sheets."""

    name: str
    directory: int
    serial: int


class _Origin(NamedTuple):
    """A trial's entry in `TableOrigins`, with the title and samples of each label column."""

    table: int
    version: int
    labels: list[tuple[str, list[str]]]


def list_sheets(trial: BaseTrial) -> list[SheetKey]:
    """Return the sheets that the trial was written to. An open trial may be on several."""
    return [SheetKey(*key) for key in trial.run_metadata.get(_WRITTEN_TO_KEY, [])]


def register_sheet(experiment: Experiment, indices: Iterable[int], path: Path) -> None:
    """Record that the trials are on a new sheet. It reuses the key of a file that it replaces."""
    keys = {key for trial in experiment.trials.values() for key in list_sheets(trial)}
    new_key = _build_key(path, 1 + max((key.serial for key in keys), default=0))
    if path.exists():
        new_key = max((key for key in keys if key[:2] == new_key[:2]), default=new_key)
    for trial in (experiment.trials[index] for index in indices):
        sheets = dict.fromkeys([*list_sheets(trial), new_key])
        trial.update_run_metadata({_WRITTEN_TO_KEY: list(map(list, sheets))})


def identify_sheet(trials: Iterable[BaseTrial], path: Path) -> SheetKey:
    """Return the key of the file that lists these trials.

    That is the last sheet written at `path`, or else the only one of its name. Any other file gets
    the serial number of its trials' last sheet, so that its key changes if they are written again.
    """
    keys = {key for trial in trials for key in list_sheets(trial)}
    fallback = _build_key(path, -max((key.serial for key in keys), default=0))
    same_name = [key for key in keys if key.name == path.name]
    same_path = [key for key in same_name if key.directory == fallback.directory]
    return max(same_path, default=same_name[0] if len(same_name) == 1 else fallback)


def get_source(trial: BaseTrial) -> SheetKey | None:
    """Return the sheet with ids that first gave the trial a result."""
    key = trial.run_metadata.get(_READ_FROM_KEY)
    return SheetKey(*key) if key else None


def set_source(trial: BaseTrial, key: SheetKey) -> None:
    """Record the sheet that gives the trial a result, unless one is recorded already."""
    if _READ_FROM_KEY not in trial.run_metadata:
        trial.update_run_metadata({_READ_FROM_KEY: list(key)})


def read_origins(
    trials: Sequence[BaseTrial], batches: Indices, other_columns: pd.DataFrame
) -> TableOrigins:
    """Return the trials' origins, with their labels compared against `other_columns`.

    A trial without this metadata is grouped with its batch; single-trial batches form one group.
    """
    is_singleton = ~pd.Series(batches).duplicated(keep=False).to_numpy()
    defaults = (_Origin(int(table), 0, []) for table in np.where(is_singleton, -1, -2 - batches))
    origins = [_get_origin(t) or default for t, default in zip(trials, defaults, strict=True)]
    titles = {title for origin in origins for title, _ in origin.labels}
    present = {
        normalize_name(title): set(map(_normalize_cell, column.dropna()))
        for title, column in other_columns.items()
        if normalize_name(title) in titles
    }
    kinds = {title: {cell.partition(":")[0] for cell in cells} for title, cells in present.items()}
    contradicted = [
        any(
            samples[0].partition(":")[0] in kinds.get(title, ())
            and present[title].isdisjoint(samples)
            for title, samples in origin.labels
        )
        for origin in origins
    ]
    table, version = np.array([(origin.table, origin.version) for origin in origins], int).T
    return TableOrigins(table, version, np.array(contradicted, bool))


def set_origin(
    trials: Sequence[BaseTrial], repeated: Iterable[BaseTrial], other_columns: pd.DataFrame
) -> None:
    """Record that one table gives `trials` their first readings.

    Args:
        repeated: The trials of the table's earlier versions, whose table id is reused.
        other_columns: The cells beside those readings that are neither inputs nor outputs.
    """
    if not trials:
        return
    origins = filter(None, map(_get_origin, trials[0].experiment.trials.values()))
    version = 1 + max((origin.version for origin in origins), default=0)
    tables = [origin.table for origin in filter(None, map(_get_origin, repeated))]
    samples = ([normalize_name(t), _sample_labels(column)] for t, column in other_columns.items())
    labels = list(islice((pair for pair in samples if pair[1]), _MAX_SAMPLED_COLUMNS))
    for trial in trials:
        if _TABLE_KEY not in trial.run_metadata:
            trial.update_run_metadata({_TABLE_KEY: [min(tables, default=version), version, labels]})


def _get_origin(trial: BaseTrial) -> _Origin | None:
    origin = trial.run_metadata.get(_TABLE_KEY)
    return _Origin(*origin) if origin else None


def _build_key(path: Path, serial: int) -> SheetKey:
    return SheetKey(path.name, zlib.crc32(bytes(path.resolve().parent)), serial)


def _sample_labels(column: pd.Series) -> list[str]:
    """Return the first distinct values of a column that labels every row, such as a date or an id.

    Varying numbers are not labels: they may be computed, and change as the table grows.
    """
    cells = list(dict.fromkeys(map(_normalize_cell, column))) if column.notna().all() else []
    is_computed = len(cells) > 1 and any(cell.startswith("number:") for cell in cells)
    return [] if is_computed else cells[:_MAX_SAMPLED_LABELS]


def _normalize_cell(cell: object) -> str:
    """Return the cell's kind and value. A date in a workbook is not comparable with one in text."""
    if isinstance(cell, dt.date | dt.time):
        return f"date:{cell.isoformat().removesuffix('T00:00:00')}"
    value = normalize_level(cell)
    return f"{'text' if isinstance(value, str) else 'number'}:{value}"
