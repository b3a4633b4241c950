"""Recording a sheet's entries: results, failures, corrections and rows that the user added."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import pandas as pd
from ax.api.client import Client
from ax.core.arm import Arm
from ax.core.base_trial import BaseTrial
from ax.core.experiment import Experiment
from ax.core.types import TParameterization

from fisher_design.codec import JsonObject
from fisher_design.remedies import warn_caller
from fisher_design.size_limits import check_size
from fisher_design.space.encoding import Encoding
from fisher_design.study.history import History
from fisher_design.tables.cell_parsing import Reading
from fisher_design.tables.frames import format_truncated_list
from fisher_design.tables.precision import GENERAL_FORMAT_DIGITS
from fisher_design_ax.experiment.batches import label_table_batch
from fisher_design_ax.experiment.history import NOTES
from fisher_design_ax.private import client as internals
from fisher_design_ax.private.changes import replace_points
from fisher_design_ax.sheets.attach import record_readings
from fisher_design_ax.sheets.corrections import (
    Correction,
    list_corrections,
    list_input_corrections,
    log_corrections,
    select_changes,
)
from fisher_design_ax.sheets.entries import SheetEntry, read_entries
from fisher_design_ax.sheets.provenance import set_origin, set_source
from fisher_design_ax.sheets.row_resolution import REPLICATE_OF_KEY, SIBLING_IDS_KEY, RowResolver
from fisher_design_ax.study import Study

_MAX_SIBLING_IDS = 8
"""The maximum number of a sheet's trial ids stored on a trial from a row without an id."""
_ROUNDING_WARNING_RTOL = 10.0 ** (1 - GENERAL_FORMAT_DIGITS)
"""A reading that is displayed with more relative rounding than this causes a warning."""
_MAX_REASON_LENGTH = 100
"""The width of Ax's database column for the reason of a failure."""


@dataclass
class SheetReport:
    """The trials that a sheet changed, by index, and all that are `still_open`.

    A trial is `completed` if it gained readings, and `corrected` if any of its inputs or readings
    was replaced. Trials from rows that you added are `new`.
    """

    completed: list[int] = field(default_factory=list)
    corrected: list[int] = field(default_factory=list)
    failed: list[int] = field(default_factory=list)
    new: list[int] = field(default_factory=list)
    still_open: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        return ", ".join(f"{len(ids)} {name.replace('_', ' ')}" for name, ids in vars(self).items())


def record_results(
    client: Client,
    frames: Mapping[str, pd.DataFrame],
    path: Path,
    metadata: JsonObject,
    new: bool | None,
) -> SheetReport:
    """Record the file at `path`, and store `metadata` on the last trial that has a result in it.

    All rows are validated before anything changes.

    Args:
        frames: The file's tables, by worksheet name. A single table is named "".
    """
    node, experiment = internals.get_node(client), internals.get_experiment(client)
    snapshot, corrections = node.get_snapshot(), Study(client).corrections
    history = snapshot.history
    parts = [read_entries(frame, snapshot, corrections, name) for name, frame in frames.items()]
    entries = _merge_worksheets([entry for entries, _ in parts for entry in entries])
    other_columns = pd.concat([columns for _, columns in parts])
    resolver = RowResolver(entries, experiment, snapshot, path)
    resolver.resolve_rows(new, other_columns)
    measured_rows = set(history.measured.nonzero()[:, 0].tolist())
    first_measured = [e for e in entries if e.readings and e.history_row not in measured_rows]
    check_size("measured points", history.measured_count + len(first_measured))

    created = _create_trials(experiment, entries)
    report = SheetReport(new=[trial.index for trial in created.values()])
    trials = {e.label: resolver.get_trial(e) for e in entries if e.label not in created} | created
    earlier = [trials[e.label] for e in entries if e.history_row in measured_rows]
    labels = [entry.label for entry in first_measured]
    set_origin([trials[label] for label in labels], earlier, other_columns.loc[labels])
    recorder = _EntryRecorder(history, snapshot.design.encoding, path.name, report)
    for entry in entries:
        recorder.record_entry(trials[entry.label], entry)
        if resolver.trial_ids and entry.readings:
            set_source(trials[entry.label], resolver.sheet_key)
    with_result = [trials[entry.label].index for entry in entries if entry.has_result]
    if metadata and (indices := report.completed or with_result):
        experiment.trials[max(indices)].update_run_metadata(metadata)

    replace_points(node, recorder.points)
    arms = {(k, experiment.trials[k].arms[0].name): row for k, row in recorder.readings.items()}
    record_readings(client, arms, [])
    internals.save_to_database(client, list(trials.values()))
    if recorder.rounded_rows:
        warn_caller(
            f"Rows {format_truncated_list(recorder.rounded_rows)} have recorded readings with "
            "fewer digits, as a spreadsheet displays them. The recorded ones are kept. To correct "
            "one, write it with another digit, such as a trailing zero."
        )
    status = Study(client).status
    report.still_open = status.index[status == "open"].unique().tolist()
    return report


def _merge_worksheets(entries: list[SheetEntry]) -> list[SheetEntry]:
    """Drop the empty rows of trials that have a result in another row; reject two results."""
    results: dict[int | None, SheetEntry] = {}
    for entry in entries:
        is_result = entry.trial_id is not None and entry.has_result
        if is_result and (other := results.setdefault(entry.trial_id, entry)) is not entry:
            raise ValueError(
                f"Trial {entry.trial_id} has results in both {other.label} and {entry.label}. "
                "Delete one row, or empty its id for a replicate."
            )
    for entry in entries:
        if (other := results.get(entry.trial_id, entry)) is not entry:
            other.note = other.note or entry.note
    return [entry for entry in entries if results.get(entry.trial_id, entry) is entry]


def _create_trials(experiment: Experiment, entries: list[SheetEntry]) -> dict[int | str, BaseTrial]:
    """Return a new trial for each entry without one, by label. Each worksheet is one batch."""
    # Open trials are reprinted on the next sheet, so those with results identify this one better.
    sibling_ids = [e.trial_id for e in entries if e.trial_id is not None and e.has_result]
    sibling_ids = sibling_ids or [e.trial_id for e in entries if e.trial_id is not None]
    created: dict[int | str, BaseTrial] = {}
    unmatched = (entry for entry in entries if entry.history_row is None)
    for _, group in groupby(unmatched, lambda entry: entry.worksheet):
        batch = []
        for entry in group:
            trial = created[entry.label] = experiment.new_trial().add_arm(Arm(entry.point or {}))
            if entry.replicate_of is not None:
                trial.update_run_metadata({REPLICATE_OF_KEY: entry.replicate_of})
            elif sibling_ids:
                trial.update_run_metadata({SIBLING_IDS_KEY: sibling_ids[:_MAX_SIBLING_IDS]})
            batch.append(trial)
        label_table_batch(batch)
    return created


@dataclass
class _EntryRecorder:
    """Sets each trial's status and metadata, and collects the `points` and `readings` to change."""

    history: History
    encoding: Encoding
    source: str
    report: SheetReport
    points: dict[int, TParameterization] = field(default_factory=dict)
    readings: dict[int, dict[str, Reading]] = field(default_factory=dict)
    rounded_rows: list[int | str] = field(default_factory=list)
    """The rows with a reading that is treated as a rounded display of the recorded one."""

    def record_entry(self, trial: BaseTrial, entry: SheetEntry) -> None:
        index, report, history_row = trial.index, self.report, entry.history_row
        recorded = {} if history_row is None else self.history.get_readings(history_row)
        was_failed = history_row is not None and bool(self.history.failed[history_row])
        corrections: list[Correction] = []
        old_point = None if history_row is None else self.history.points[history_row]
        if old_point and entry.point and entry.changes_inputs(old_point, self.encoding):
            self.points[index] = entry.point
            corrections = list_input_corrections(old_point, entry.point)
        restored = entry.restore_readings(recorded)
        if any(
            abs(r.value - entry.readings[k].value) > _ROUNDING_WARNING_RTOL * abs(r.value)
            for k, r in restored.items()
        ):
            self.rounded_rows.append(entry.label)
        incoming = dict.fromkeys(recorded, Reading(math.nan)) if entry.failed else restored
        changed = select_changes(recorded, incoming)
        corrections += list_corrections(recorded, changed)
        if changed:
            self.readings[index] = changed

        if entry.failed and not (was_failed or trial.status.is_abandoned):
            reason = f"Marked as failed in {self.source}"
            trial.mark_failed(reason[:_MAX_REASON_LENGTH], unsafe=True)
            report.failed.append(index)
        elif entry.readings and (changed.keys() - recorded or not trial.status.is_completed):
            trial.mark_completed(unsafe=True)
            if was_failed:
                corrections.append(["status", "failed", "completed"])
            if history_row is not None:
                report.completed.append(index)
        if corrections:
            log_corrections(trial, corrections, self.source)
            report.corrected.append(index)
        if entry.note:
            trial.update_run_metadata({NOTES: entry.note})
