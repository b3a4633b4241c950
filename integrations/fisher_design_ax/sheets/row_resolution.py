"""Matching a sheet's rows with trials where their ids are missing or insufficient."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from ax.core.base_trial import BaseTrial
from ax.core.experiment import Experiment

from fisher_design.remedies import warn_caller
from fisher_design.study.snapshot import Snapshot
from fisher_design.tables.assignment import Indices, Mask
from fisher_design.tables.cell_parsing import Reading
from fisher_design.tables.matching import RowMatcher, find_unique_readings
from fisher_design.tables.readings import MeasurementTable
from fisher_design_ax.experiment.batches import is_suggested
from fisher_design_ax.sheets.changes import (
    build_ambiguity_error,
    build_matcher,
    contains_table,
    find_changes,
    format_new_option,
)
from fisher_design_ax.sheets.corrections import list_corrections, select_changes
from fisher_design_ax.sheets.entries import SheetEntry
from fisher_design_ax.sheets.provenance import SheetKey, get_source, identify_sheet, list_sheets

SIBLING_IDS_KEY = "fisher_design_beside"
"""In the run metadata of a trial from a row without an id: trials that identify its sheet."""
REPLICATE_OF_KEY = "fisher_design_replicate_of"
"""In the run metadata of a trial from a row that was measured again: that row's id."""


class RowResolver:
    """Sets the `history_row` of each of a sheet's entries. Nothing in the experiment changes.

    Attributes:
        trial_ids: The trials that the sheet lists.
        sheet_key: The sheet's key in its trials' run metadata.
    """

    def __init__(
        self, entries: list[SheetEntry], experiment: Experiment, snapshot: Snapshot, path: Path
    ) -> None:
        self.entries, self.experiment = entries, experiment
        self.snapshot, self.history = snapshot, snapshot.history
        self.trials = [experiment.trials[index] for index, _ in self.history.arms]
        self.trial_ids = {entry.trial_id for entry in entries if entry.trial_id is not None}
        self.sheet_key = identify_sheet((experiment.trials[k] for k in self.trial_ids), path)

    def resolve_rows(self, new: bool | None, other_columns: pd.DataFrame) -> None:
        """Match every entry, or raise `ValueError` if `new` is None and some are ambiguous.

        With `new`, the ambiguous rows are new measurements; if there are none, all rows are.
        """
        originals = {entry.label: replace(entry) for entry in self.entries}
        with_id = [entry for entry in self.entries if entry.history_row is not None]
        without_id = [entry for entry in self.entries if entry.history_row is None]
        recorded = self._redirect_to_replicates(with_id)
        ambiguous = self._find_remeasured(recorded) + self._match_added_rows(without_id)
        if new is None and ambiguous:
            raise build_ambiguity_error(
                pd.Index([entry.label for entry in ambiguous]),
                [self.get_trial(entry).index for entry in ambiguous],
                "their results may have come from another sheet that lists the same trials",
            )
        unmatched = [entry for entry in without_id if entry.history_row is None]
        if new:
            for entry in ambiguous or recorded + without_id:
                entry.replicate_of, entry.history_row = entry.trial_id, None
                entry.point = originals[entry.label].point
        if not (new and self.trial_ids):
            self._match_as_table([e for e in unmatched if e.readings], new, other_columns)
        if not self.trial_ids:
            self._match_failures([entry for entry in unmatched if entry.failed], new)
        if not new:
            self._check_no_copied_worksheet(originals.values())

    def _check_no_copied_worksheet(self, originals: Iterable[SheetEntry]) -> None:
        """Reject a worksheet of new rows that all occur on the other worksheets too."""
        results = [
            replace(original, history_row=entry.history_row)
            for original, entry in zip(originals, self.entries, strict=True)
            if original.readings
        ]
        names = dict.fromkeys(entry.worksheet for entry in results)
        if len(names) < 2:
            return
        for name in names:
            rows = [entry for entry in results if entry.worksheet == name]
            others = [entry for entry in results if entry.worksheet != name]
            if all(entry.history_row is None for entry in rows) and contains_table(
                self._build_table(others), self._build_table(rows), self.snapshot.design.encoding
            ):
                option = format_new_option(True)
                raise ValueError(
                    f"Every row of the worksheet {name!r} is on another worksheet too. If it is a "
                    f"copy, delete it. If it holds new measurements, record it alone with {option}."
                )

    def get_trial(self, entry: SheetEntry) -> BaseTrial:
        assert entry.history_row is not None
        return self.trials[entry.history_row]

    def _redirect_to_replicates(self, with_id: list[SheetEntry]) -> list[SheetEntry]:
        """Redirect rows to this sheet's replicates, and return those with a recorded result."""
        replicates = {
            trial.run_metadata.get(REPLICATE_OF_KEY): row
            for row, trial in enumerate(self.trials)
            if get_source(trial) == self.sheet_key and trial.index not in self.trial_ids
        }
        has_result = (self.history.measured | self.history.failed).numpy()
        for entry in with_id:
            entry.history_row = replicates.get(entry.trial_id, entry.history_row)
        return [entry for entry in with_id if entry.has_result and has_result[entry.history_row]]

    def _find_remeasured(self, recorded: list[SheetEntry]) -> list[SheetEntry]:
        """Return the rows of trials that may have been measured on another sheet as well."""
        replicated = {trial.run_metadata.get(REPLICATE_OF_KEY) for trial in self.trials}
        candidates, is_ambiguous = [], False
        for entry in recorded:
            assert entry.history_row is not None
            trial = self.get_trial(entry)
            readings, source = self.history.get_readings(entry.history_row), get_source(trial)
            is_listed_twice = len(list_sheets(trial)) > 1 or trial.index in replicated
            overlaps = entry.failed or readings.keys() & entry.readings.keys()
            if readings and overlaps and is_listed_twice and source not in (None, self.sheet_key):
                candidates.append(entry)
                is_ambiguous |= self._is_other_sheet(source, [trial]) or entry.failed
                is_ambiguous |= bool(list_corrections(readings, entry.restore_readings(readings)))
        return candidates if is_ambiguous else []

    def _is_other_sheet(self, source: SheetKey | None, trials: list[BaseTrial]) -> bool:
        """Return whether `source` and this file are two sheets that were written with `trials`."""
        on_both = all({source, self.sheet_key} <= set(list_sheets(trial)) for trial in trials)
        return on_both and source != self.sheet_key

    def _find_added_rows(self) -> dict[int, list[BaseTrial]]:
        """Return the history's rows that came from this sheet without an id.

        Each has the listed trials that identify the sheet. Rows from the same file come first,
        since a plate that was measured again has the same rows twice.
        """
        on_sheet, added = [self.experiment.trials[index] for index in self.trial_ids], {}
        by_source = {key: [trial] for trial in reversed(on_sheet) if (key := get_source(trial))}
        for row, trial in enumerate(self.trials):
            if SIBLING_IDS_KEY in trial.run_metadata and trial.index not in self.trial_ids:
                ids = self.trial_ids.intersection(trial.run_metadata[SIBLING_IDS_KEY])
                source, listed = get_source(trial), [self.experiment.trials[k] for k in ids]
                listed = listed or (by_source.get(source, []) if source else [])  # a filtered sheet
                if listed and not self._is_other_sheet(source, listed):
                    added[row] = listed
        rows = sorted(added, key=lambda row: get_source(self.trials[row]) != self.sheet_key)
        return {row: added[row] for row in rows}

    def _match_added_rows(self, without_id: list[SheetEntry]) -> list[SheetEntry]:
        """Match rows without an id to the trials created when this sheet was read before.

        Unchanged rows are matched first, then those with changed results, then changed inputs.
        Returns the rows that may belong to a later plate instead.
        """
        added, history = self._find_added_rows(), self.history
        self._match_rows(without_id, added, lambda matcher, _, trials: matcher.match_equal(trials))
        failed_rows = [row for row in added if not history.measured[row]]
        self._match_rows([e for e in without_id if e.failed], failed_rows, RowMatcher.match_inputs)
        self._match_rows(without_id, added, RowMatcher.match_inputs)
        with_readings = [entry for entry in without_id if entry.readings]
        self._match_rows(with_readings, added, RowMatcher.match_readings, replaces_inputs=True)

        def is_ambiguous(entry: SheetEntry, row: int) -> bool:
            recorded, source = history.get_readings(row), get_source(self.trials[row])
            sheet_count = 1 if source else 0  # releases to 0.3.0 recorded no sheet
            was_reprinted = all(len(list_sheets(t)) > sheet_count for t in added[row])
            if source != self.sheet_key and was_reprinted:
                return True
            has_later_plate = max(self.trial_ids) > self.trials[row].index
            if entry.point is None:
                is_changed = recorded if entry.failed else select_changes(recorded, entry.readings)
                return bool(is_changed) and has_later_plate
            # Readings that several trials have, such as a pass, do not identify an edited row.
            is_unique = find_unique_readings(history.Y.numpy(), history.censoring_signs.numpy())
            return has_later_plate or not is_unique[row]

        return [
            e for e in without_id if e.history_row is not None and is_ambiguous(e, e.history_row)
        ]

    def _match_failures(self, failures: list[SheetEntry], new: bool | None) -> None:
        """Match each failure in a table without ids to an open or failed trial at its inputs.

        If `new` is False it may match a measured trial, whose readings it retracts.
        """
        history = self.history
        is_open = history.pending if new else history.pending | history.failed
        open_rows = np.flatnonzero(is_open & ~history.measured)
        self._match_rows(failures, open_rows, RowMatcher.match_unmeasured)
        if new is False:
            self._match_rows(failures, np.flatnonzero(history.measured), RowMatcher.match_inputs)

    def _match_rows(
        self,
        entries: list[SheetEntry],
        rows: Iterable[int],
        match: Callable[[RowMatcher, Mask, Mask], Indices],
        *,
        replaces_inputs: bool = False,
    ) -> None:
        """Apply `match` to the unmatched `entries` and the unmatched `rows` of the history.

        A trial keeps its exact inputs, unless its entry `replaces_inputs`.
        """
        matched_rows = {entry.history_row for entry in self.entries}
        is_encodable = self.history.X.isfinite().all(1).numpy()
        available = np.array([row for row in rows if row not in matched_rows and is_encodable[row]])
        unmatched = [entry for entry in entries if entry.history_row is None]
        if not (len(available) and unmatched):
            return
        all_entries, all_trials = np.ones(len(unmatched), bool), np.ones(len(available), bool)
        matcher = build_matcher(self._build_table(unmatched), self.snapshot, available, all_trials)
        for entry, index in zip(unmatched, match(matcher, all_entries, all_trials), strict=True):
            if index >= 0:
                entry.history_row = int(available[index])
                entry.point = entry.point if replaces_inputs else None

    def _match_as_table(
        self, entries: list[SheetEntry], new: bool | None, other_columns: pd.DataFrame
    ) -> None:
        """Match rows as `attach_measurements` does.

        On a sheet with ids, they can repeat only measurements that were imported without ids and
        then pasted in. Other rows there are controls and replicates.
        """
        if not entries:
            return
        allowed: Mask | bool = True
        if self.trial_ids:
            is_imported = [
                not (get_source(t) or is_suggested(t) or t.index in self.trial_ids)
                and SIBLING_IDS_KEY not in t.run_metadata
                for t in self.trials
            ]
            allowed = self.history.measured.numpy() & np.array(is_imported, bool)
        table = self._build_table(entries)._replace(other_columns=other_columns)
        changes = find_changes(table, self.experiment, self.snapshot, new, allowed)
        for row in changes.history_rows[changes.history_rows >= 0]:
            if len(self.trials[row].arms) > 1:
                raise ValueError(
                    f"Trial {self.trials[row].index} has several arms, which a sheet cannot "
                    "record. Attach these rows as a table, in Python."
                )
        for message in changes.messages:
            warn_caller(message)
        columns = changes.history_rows, changes.means.to_numpy(), changes.corrects_inputs
        for entry, row, means, corrects_inputs in zip(entries, *columns, strict=True):
            if row >= 0:
                values = dict(zip(self.history.column_names, means.tolist(), strict=True))
                entry.history_row, entry.rounding = int(row), {}
                entry.point = entry.point if corrects_inputs else None
                entry.readings = {
                    name: reading._replace(value=values[name])
                    for name, reading in entry.readings.items()
                    if not math.isnan(values[name])
                }

    def _build_table(self, entries: list[SheetEntry]) -> MeasurementTable:
        labels = [str(entry.label) for entry in entries]  # never parsed as trial indices
        outputs, empty = self.history.column_names, Reading(math.nan)
        cells = np.array([[e.readings.get(name, empty) for name in outputs] for e in entries])
        means, sems, sides = (pd.DataFrame(p, labels, outputs) for p in cells.transpose(2, 0, 1))
        inputs = pd.DataFrame([entry.point for entry in entries], labels)
        return MeasurementTable(inputs, means, sems, sides, pd.DataFrame())
