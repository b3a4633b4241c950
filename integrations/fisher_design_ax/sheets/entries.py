"""Parsing the rows of a filled sheet, and validating them against the study."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from ax.core.types import TParameterization

from fisher_design.outputs.declarations import BinaryOutput
from fisher_design.remedies import warn_caller
from fisher_design.space.axis import Array
from fisher_design.space.encoding import Encoding
from fisher_design.study.resolved import ResolvedDesign
from fisher_design.study.snapshot import Snapshot
from fisher_design.tables.cell_parsing import Reading, parse_reading
from fisher_design.tables.escaping import LiteralText
from fisher_design.tables.frames import (
    Sheet,
    format_truncated_list,
    make_unique_titles,
    normalize_level,
    normalize_name,
)
from fisher_design.tables.matching import MAX_INPUT_ROUNDING
from fisher_design.tables.number_parsing import convert_percentages
from fisher_design.tables.precision import (
    compute_display_rounding,
    compute_rounding_error,
    is_same_value,
    is_within_tolerance,
)
from fisher_design.tables.readings import find_sem_titles, read_measurements

FAILURE_WORDS = ("failed", "fail", "failure")
MISSING_VALUE_WORDS = ("na", "n/a", "#n/a", "nan", "-", "–", "—")
MAX_DISPLAY_ROUNDING = 1e-4
"""An input that is rounded by at most this fraction of its range counts as unchanged."""
MAX_INPUT_CORRECTION = 0.05
"""An input that differs by more than this fraction of its range suggests a different point."""
UNEDITED_DERIVED_RTOL = 1e-3
"""A derived cell within this relative tolerance of a recorded value counts as unedited."""

_FAILED_NOTE = re.compile(rf"(?:{'|'.join(FAILURE_WORDS)})\s*(?:$|[:;,.!(–—-])")


class ReservedTitles(NamedTuple):
    """The columns of a sheet that are neither parameters nor outputs."""

    trial: str
    row: str
    notes: str

    @classmethod
    def from_design(cls, design: ResolvedDesign) -> ReservedTitles:
        """Append underscores to each title that collides with a parameter or an output."""
        reserved = [*design.encoding.parameters, *design.column_names]
        return cls(*make_unique_titles(cls._fields, reserved))


@dataclass
class SheetEntry:
    """One parsed row of a sheet.

    Attributes:
        label: The row's name in messages.
        trial_id: The id in the row, if it has one.
        history_row: Its trial's row of the history; None for a new trial.
        point: The inputs; None to keep the trial's recorded inputs.
        readings: By output. NaN marks an output whose measurement failed.
        failed: Whether the trial failed without any reading.
        rounding: The maximum display rounding of each reading and of its SEM.
        replicate_of: The trial that the row measures again, if the row becomes a new trial.
    """

    label: int | str
    worksheet: str
    trial_id: int | None = None
    history_row: int | None = None
    note: str | None = None
    point: TParameterization | None = None
    readings: dict[str, Reading] = field(default_factory=dict)
    failed: bool = False
    rounding: dict[str, Array] = field(default_factory=dict)
    replicate_of: int | None = None

    def restore_readings(self, recorded: Mapping[str, Reading]) -> dict[str, Reading]:
        """Return the readings, with the `recorded` value where a number format has rounded it."""
        restored = dict(self.readings)
        for name in restored.keys() & recorded.keys() & self.rounding.keys():
            new, old = np.array([restored[name][:2], recorded[name][:2]])
            value, sem = np.where(is_within_tolerance(new, old, self.rounding[name]), old, new)
            restored[name] = Reading(float(value), float(sem), restored[name].side)
        return restored

    @property
    def has_result(self) -> bool:
        return self.failed or bool(self.readings)

    def changes_inputs(self, old: TParameterization, encoding: Encoding) -> bool:
        """Return whether `point` differs from `old` by more than a spreadsheet's precision."""
        pairs = ((self.point[name], old.get(name)) for name in encoding.axes) if self.point else ()
        return not all(is_same_value(*pair) for pair in pairs)


def read_entries(
    frame: pd.DataFrame, snapshot: Snapshot, corrections: pd.DataFrame, worksheet: str = ""
) -> tuple[list[SheetEntry], pd.DataFrame]:
    """Return the rows that have an id or a result, and the user's extra columns by row label.

    An invalid or ambiguous cell raises. Messages name `worksheet`, unless it is empty.
    """
    design, history, encoding = snapshot.design, snapshot.history, snapshot.design.encoding
    titles = ReservedTitles.from_design(design)
    known_titles = [*titles, *encoding.parameters, *design.column_names]
    sheet = Sheet(frame, describe_sheet(worksheet), [], known_titles)
    _check_columns(sheet, design)
    backfill = {name: value for name, value in encoding.backfill.items() if name not in sheet.frame}
    missing = [name for name in encoding.axes if name not in sheet.frame and name not in backfill]
    sheet.frame = sheet.frame.reindex(columns=known_titles).astype(object)
    failed_cells, failed = _extract_failures(sheet, design, titles.notes)
    has_reading = sheet.frame[design.column_names].notna().any(axis=1).to_numpy()
    has_result = has_reading | failed
    history_rows = _find_history_rows(sheet, titles.trial, history.arms, has_result)
    has_id = history_rows >= 0
    _convert_percent_columns(sheet, snapshot)
    if missing and (has_result & ~has_id).any():
        raise ValueError(
            f"The {sheet.description} has no column {format_truncated_list(missing)}; its columns "
            f"are {format_truncated_list(frame.columns)}. Rename or add columns, or give each row "
            "its trial's id."
        )

    is_pending = np.append(history.pending.numpy(), False)[history_rows]
    # An open trial's inputs may be edited before it has a result.
    used = has_result | (is_pending & ~np.isin(history_rows, history_rows[has_result]))
    points = [history.points[row] if row >= 0 else backfill for row in history_rows]
    recorded = pd.DataFrame(points, frame.index, list(encoding.parameters), dtype=object)
    cells = sheet.frame.copy()
    for name in encoding.axes:
        cells[name] = cells[name].where(cells[name].notna(), recorded[name])
    trials = np.array([*(index for index, _ in history.arms), -1])[history_rows]
    for name in encoding.derived:
        cells[name] = _clear_unedited_derived(cells[name], recorded[name], trials, corrections)
    cells = pd.concat([cells, frame.loc[:, frame.columns.isin(sheet.extra_columns)]], axis=1)

    notes = sheet.frame[titles.notes].map(lambda cell: str(cell).strip(), na_action="ignore")
    entries = {}
    for k, (row, note) in enumerate(zip(frame.index, notes, strict=True)):
        label = f"{worksheet}!{row}" if worksheet else row
        entries[row] = entry = SheetEntry(label, worksheet, failed=bool(failed[k]))
        entry.note = note if pd.notna(note) else None
        if has_id[k]:
            entry.trial_id, entry.history_row = int(trials[k]), int(history_rows[k])
    other_columns = pd.DataFrame()
    if has_reading.any():
        outputs, filled = design.output_columns, cells[has_reading]
        table = read_measurements(filled, encoding, outputs, sheet.description)
        rows = table.list_rows(failed_cells[has_reading])
        rounding = _compute_rounding(filled, design.column_names, sheet.extra_columns)
        for row, readings, bounds in zip(table.means.index, rows, rounding, strict=True):
            entries[row].readings = readings
            entries[row].rounding = dict(zip(outputs, bounds, strict=True))
        labels = np.array([entries[row].label for row in filled.index], object)
        names = table.other_columns.columns
        is_extra = ~(names.isin([*titles, ""]) | names.duplicated())
        other_columns = table.other_columns.set_axis(labels).loc[:, is_extra]
    input_sheet = Sheet(cells[used], sheet.description, list(encoding.axes), known_titles)
    is_measured = history.measured.numpy()[history_rows[used & has_id]]
    inputs = _restore_inputs(input_sheet, recorded[used & has_id], is_measured, design)
    for row, point in zip(inputs.index, encoding.extract_points(inputs), strict=True):
        entries[row].point = point
    return [e for e in entries.values() if e.history_row is not None or e.has_result], other_columns


def describe_sheet(worksheet: str) -> str:
    return f"worksheet {worksheet!r}" if worksheet else "sheet"


def _compute_rounding(cells: pd.DataFrame, outputs: list[str], other_titles: list[str]) -> Array:
    """Return the display rounding of each reading and of its SEM, as rows x outputs x 2."""
    sem_titles = find_sem_titles(other_titles, outputs)
    rounding = np.zeros((len(cells), len(outputs), 2))
    for k, name in enumerate(outputs):
        rounding[:, k, 0] = compute_display_rounding(cells[name])[1]
        if name in sem_titles:
            rounding[:, k, 1] = compute_display_rounding(cells[sem_titles[name]])[1]
    return rounding


def _check_columns(sheet: Sheet, design: ResolvedDesign) -> None:
    """Reject a sheet that has no output column, or a title with a unit appended."""
    absent_outputs = [name for name in design.column_names if name not in sheet.frame]
    extra_titles = list(filter(str.strip, sheet.extra_columns))
    if len(absent_outputs) == len(design.column_names):
        titles = format_truncated_list(absent_outputs)
        raise ValueError(f"The {sheet.description} has none of the columns {titles}. Restore them.")
    absent = absent_outputs + [name for name in design.encoding.axes if name not in sheet.frame]
    for title in extra_titles:  # such as "yield (%)", whose readings would be silently ignored
        unitless = normalize_name(re.sub(r"\s*(?:\(.*\)|\[.*\]|%|/.*)\s*$", "", title))
        if name := next((name for name in absent if normalize_name(name) == unitless), None):
            raise ValueError(
                f"The {sheet.description} has {title!r} but no {name!r}. Restore that title."
            )
    if extra_titles and absent_outputs:
        warn_caller(
            f"The {sheet.description} has no column {format_truncated_list(absent_outputs)}, and "
            f"{format_truncated_list(extra_titles)} are ignored."
        )


def _extract_failures(
    sheet: Sheet, design: ResolvedDesign, notes_title: str
) -> tuple[np.ndarray, np.ndarray]:
    """Clear the output cells that contain "failed", and return masks of failed cells and rows.

    A binary output's "fail" is a reading, unless the row's numeric outputs have that word too.
    """
    cells = sheet.frame[design.column_names].to_numpy(object, copy=True)
    normalize = np.frompyfunc(lambda c: normalize_name(c) if isinstance(c, str) else "", 1, 1)
    words = normalize(cells)
    binary = np.array([isinstance(o, BinaryOutput) for o in design.output_columns.values()])
    cells[np.isin(words, MISSING_VALUE_WORDS)] = np.nan
    has_failure_word = np.isin(words, FAILURE_WORDS)
    failed_cells = has_failure_word & ~binary
    notes = map(normalize_name, sheet.frame[notes_title])
    has_failure_note = np.array([bool(_FAILED_NOTE.match(note)) for note in notes], bool)
    has_value = (pd.notna(cells) & ~has_failure_word).any(1)
    for k in np.flatnonzero(binary):
        is_confirmed = ((words == words[:, [k]]) & ~binary).any(1)
        is_confirmed |= has_failure_note & (words[:, k] != "fail")
        failed_cells[:, k] = has_failure_word[:, k] & is_confirmed & ~has_value
        sheet.reject_cells(
            design.column_names[k],
            (words[:, k] == "failed") & ~is_confirmed & ~has_value & ("passed" not in words[:, k]),
            f"could be a binary outcome or a failed trial. For the first write 'fail'; for the "
            f"second write 'failed' under {notes_title!r}",
        )
    cells[failed_cells] = np.nan
    sheet.frame[design.column_names] = cells
    has_reading = pd.notna(cells).any(1)
    outcomes = (parse_reading(cell, BinaryOutput(notes_title)) for cell in cells[:, binary].ravel())
    is_fail = np.reshape([bool(v and v.value == 0) for v in outcomes], (len(cells), binary.sum()))
    has_failure_note &= ~is_fail.any(1)  # such a note describes the binary outcome
    problem = "marks a trial that has readings. Empty them, or reword it"
    sheet.reject_cells(notes_title, has_failure_note & has_reading, problem)
    return failed_cells, (failed_cells.any(1) | has_failure_note) & ~has_reading


def _find_history_rows(
    sheet: Sheet, title: str, arms: list[tuple[int, str]], has_result: np.ndarray
) -> np.ndarray:
    """Return the history row that each row's id refers to, or -1."""
    ids = pd.Series([index for index, _ in arms], dtype=float).drop_duplicates(keep=False)
    numbers = pd.to_numeric(sheet.frame[title].astype(str).str.strip(), errors="coerce")
    history_rows = numbers.map(pd.Series(ids.index, ids.to_numpy())).fillna(-1).to_numpy(int)
    sheet.reject_cells(
        title,
        has_result & (history_rows < 0) & sheet.frame[title].notna().to_numpy(),
        "is no single trial of this study. Check that the sheet belongs to the study, and leave "
        "this cell empty in a row that you add",
    )
    is_duplicate = pd.Series(np.where(has_result, history_rows, -1)).duplicated().to_numpy()
    sheet.reject_cells(
        title,
        is_duplicate & has_result & (history_rows >= 0),
        "has results in an earlier row too. Delete one row, or empty this cell for a replicate",
    )
    return history_rows


def _convert_percent_columns(sheet: Sheet, snapshot: Snapshot) -> None:
    encoding, recorded = snapshot.design.encoding, snapshot.history.Y.numpy()
    maxima = {name: axis.raw_bounds[1] for name, axis in encoding.axes.items() if axis.is_numeric}
    derived = {name: p for name, p in encoding.derived.items() if p.value_type in (int, float)}
    maxima |= {name: abs(p.intercept) or np.inf for name, p in derived.items()}
    for name, maximum in maxima.items():
        sheet.frame[name] = convert_percentages(sheet, name, maximum)
    for k, (name, output) in enumerate(snapshot.design.output_columns.items()):
        if not isinstance(output, BinaryOutput):
            sheet.frame[name] = convert_percentages(sheet, name, output.range[1], recorded[:, k])


def _clear_unedited_derived(
    cells: pd.Series, recorded: pd.Series, trials: np.ndarray, corrections: pd.DataFrame
) -> pd.Series:
    """Clear the cells of a derived column that hold a current or former recorded value."""
    old_values = corrections[corrections["column"] == cells.name].groupby("trial")["old"].agg(list)
    numbers = pd.to_numeric(cells, errors="coerce")
    is_unedited = [
        any(
            isinstance(v, int | float) and abs(number - v) <= UNEDITED_DERIVED_RTOL * abs(v)
            for v in [value, *old_values.get(trial, [])]
        )
        for number, value, trial in zip(numbers, recorded, trials, strict=True)
    ]
    return cells.mask(np.array(is_unedited, bool))


def _restore_inputs(
    sheet: Sheet, recorded: pd.DataFrame, is_measured: np.ndarray, design: ResolvedDesign
) -> pd.DataFrame:
    """Parse the inputs, restoring the `recorded` values that a spreadsheet has only rounded.

    If most inputs of most rows are far from their trials', reject the sheet as another study's.
    """
    _check_levels(sheet, recorded, design.encoding)
    inputs = sheet.parse_inputs(design.encoding)
    if recorded.empty:
        return inputs
    max_rounding = MAX_INPUT_ROUNDING if design.candidates else MAX_DISPLAY_ROUNDING
    is_far = []
    for name, axis in design.encoding.axes.items():
        new, old = inputs.loc[recorded.index, name], recorded[name]
        distance = np.abs(axis.encode(new) - axis.encode(old)).max(1) / np.ptp(axis.bounds)
        is_far.append(distance > MAX_INPUT_CORRECTION)
        if axis.is_numeric:
            x, exact = new.to_numpy(float), old.to_numpy(float)
            rounding = compute_rounding_error(x, by_column=False) * (distance <= max_rounding)
            # Until a trial is measured, a column of round values may be what was really run.
            automatic, formatted = compute_display_rounding(sheet.frame.loc[recorded.index, name])
            tolerance = np.maximum(rounding, np.where(is_measured, formatted, automatic))
            is_rounded = is_within_tolerance(x, exact, tolerance)
            inputs.loc[recorded.index, name] = np.where(is_rounded, exact, x)
    far_rows = recorded.index[np.mean(is_far, axis=0) > 0.5]
    if len(far_rows) > max(1, len(recorded) / 2):
        raise ValueError(
            f"In {len(far_rows)} of {len(recorded)} rows, from row {far_rows[0]} on, "
            "most inputs are far from those of the row's trial. The sheet may be another study's, "
            "or sorted without its ids. To record these rows as new trials, empty their ids."
        )
    return inputs


def _check_levels(sheet: Sheet, recorded: pd.DataFrame, encoding: Encoding) -> None:
    """Reject a level such as 2.1 for a trial that has 2.10, unless the cell is literal text."""
    for name, axis in encoding.axes.items():
        if axis.parameter.value_type is str:
            cells, levels = sheet.frame[name], recorded[name].reindex(sheet.frame.index)
            is_converted = [
                cell != level
                and cell in axis.values
                and not isinstance(cell, LiteralText)
                and isinstance(normalize_level(cell), float)
                and normalize_level(cell) == normalize_level(level)
                for cell, level in zip(cells, levels, strict=True)
            ]
            sheet.reject_cells(
                name,
                np.array(is_converted, bool),
                "may be the recorded level, shortened by a spreadsheet. Write the level that "
                "was run after an apostrophe, or empty the cell",
            )
