"""The changes that a table of measurements makes to an experiment, and the warnings about them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from ax.core.base_trial import BaseTrial
from ax.core.experiment import Experiment

from fisher_design.remedies import select_remedy
from fisher_design.space.axis import Array
from fisher_design.space.encoding import Encoding
from fisher_design.study.history import History
from fisher_design.study.snapshot import Snapshot
from fisher_design.tables.assignment import Indices, Mask, mask_matched
from fisher_design.tables.frames import format_truncated_list
from fisher_design.tables.matching import MAX_INPUT_ROUNDING, EncodedRows, RowMatcher
from fisher_design.tables.precision import compute_rounding_error
from fisher_design.tables.readings import MeasurementTable
from fisher_design.tables.row_identity import identify_rows
from fisher_design_ax.experiment.batches import is_suggested
from fisher_design_ax.experiment.history import get_abandoned_arms
from fisher_design_ax.sheets.provenance import read_origins

SEM_RTOL = 1e-3
"""The relative tolerance for equal standard errors, which a table may have rounded."""
INPUT_ROUNDING_WARNING_THRESHOLD = MAX_INPUT_ROUNDING / 10
"""Rounding an input by more than this fraction of its range causes a warning."""


class TableChanges(NamedTuple):
    """One row per table row. `means` is NaN for each reading that is not to be attached."""

    history_rows: Indices
    """The history row of each table row, or -1 for a new trial."""
    means: pd.DataFrame
    corrects_inputs: Mask
    """Which rows replace the inputs of their trials."""
    repeated: list[BaseTrial]
    """The trials that an earlier version of the table recorded."""
    messages: list[str]


def format_new_option(new: bool) -> str:
    """Return the spelling of `new` in the current interface, for a message."""
    return select_remedy(python=f"new={new}", command="--new" if new else "--no-new")


def build_ambiguity_error(rows: pd.Index, trials: Collection[int], reason: str) -> ValueError:
    """Return the error for rows that may be recorded already, or may be new measurements."""
    new, not_new = format_new_option(True), format_new_option(False)
    return ValueError(
        f"Rows {format_truncated_list(rows)} may be trials {format_truncated_list(list(trials))} "
        f"again, or new measurements: {reason}. Nothing is recorded. If they are new measurements, "
        f"pass {new}. If they are the earlier ones, pass {not_new}, and a changed value is a "
        "correction. If there are both kinds, record them from separate tables."
    )


def check_new_option(new: object) -> None:
    if new not in (None, True, False):
        raise ValueError(f"new must be True, False or None, not {new!r}.")


def find_changes(
    table: MeasurementTable,
    experiment: Experiment,
    snapshot: Snapshot,
    new: bool | None,
    allowed: Mask | bool = True,
) -> TableChanges:
    """Match the table with the trials, and keep the readings that these lack or that it corrects.

    Args:
        allowed: The rows of the history that the table may be matched with; by default all.

    Raises:
        ValueError: If `new` is None and some row is ambiguous.
    """
    history, labels = snapshot.history, table.means.index
    usable = np.flatnonzero(_find_recordable_arms(experiment, history) & allowed)
    if len(usable) == 0:
        unmatched = np.full(len(labels), -1)
        return TableChanges(unmatched, table.means, unmatched >= 0, [], [])
    trials = [experiment.trials[history.arms[row][0]] for row in usable]
    matcher = build_matcher(table, snapshot, usable, np.array(list(map(is_suggested, trials))))
    origins = read_origins(trials, history.batches.numpy()[usable], table.other_columns)
    identities = identify_rows(matcher, origins, new)
    repeated, corrected, input_corrected, completed, ambiguous = identities
    if batches := [trials[k].index for k in input_corrected if k >= 0 and len(trials[k].arms) > 1]:
        raise ValueError(f"Trial {batches[0]} has several arms. Restore its inputs in the table.")
    if (is_ambiguous := ambiguous >= 0).any():
        reason = "the table overlaps recorded trials, but does not equal an earlier table"
        indices = matcher.study.labels[ambiguous[is_ambiguous]]
        raise build_ambiguity_error(labels[is_ambiguous], indices, reason)

    earlier, sems = np.max([repeated, corrected, input_corrected], axis=0), table.sems.to_numpy()
    is_equal = matcher.compare_readings((np.arange(len(labels)), earlier)) & (earlier >= 0)[:, None]
    recorded, recorded_sems = matcher.study.Y[earlier], history.sem.numpy()[usable][earlier]
    has_sem = is_equal & ~np.isnan(sems)
    tolerance = np.maximum(SEM_RTOL * recorded_sems, compute_rounding_error(sems, by_column=True))
    sem_differs = has_sem & (np.abs(sems - recorded_sems) > tolerance)
    updates_sem = has_sem & (np.isnan(recorded_sems) | (sem_differs & (new is False)))
    means = np.where(is_equal, np.where(updates_sem, recorded, np.nan), table.means.to_numpy())

    matched = np.maximum(earlier, completed)
    is_available = ~mask_matched(matched, len(usable))
    distance = np.abs(matcher.table.normalized - matcher.study.normalized[completed]).max(1)
    as_new, as_earlier = format_new_option(True), format_new_option(False)
    step = select_remedy(python="step_size", command="step")
    warning_cases = [
        (
            repeated,
            f"were attached before: {(repeated >= 0).sum():,} of {len(labels):,} rows. Only what "
            f"is new is added. If these are new measurements with equal values, pass {as_new}.",
        ),
        (
            np.where((sem_differs & ~updates_sem).any(1), earlier, -1),
            f"have changed standard errors. The recorded ones are kept unless you pass "
            f"{as_earlier}.",
        ),
        (
            np.where(distance > INPUT_ROUNDING_WARNING_THRESHOLD, completed, -1),
            f"have rounded inputs, each within {MAX_INPUT_ROUNDING:.0%} of its range. The trials "
            f"keep the exact ones. To be given round values, declare a {step}.",
        ),
        (
            matcher.match_conflicting((matched < 0) & (new is False), is_available),
            "have different readings at recorded inputs, but do not match an earlier table. "
            "They are added as replicates. To correct a reading, give its trial's id on a sheet.",
        ),
        (
            matcher.match_unmeasured(matched < 0, matcher.pending & is_available, coarse=True),
            "may be suggestions with coarsely rounded inputs. They are added as new trials, "
            "and those trials stay running: abandon any that you will not measure.",
        ),
    ]
    messages = [
        f"Rows {format_truncated_list(labels[mask])} (trials "
        f"{format_truncated_list(matcher.study.labels[matches[mask]])}) {text}"
        for matches, text in warning_cases
        if (mask := matches >= 0).any()
    ]
    return TableChanges(
        np.where(matched < 0, -1, usable[matched]),
        pd.DataFrame(means, labels, table.means.columns),
        input_corrected >= 0,
        [trials[k] for k in earlier[earlier >= 0]],
        messages,
    )


def _find_recordable_arms(experiment: Experiment, history: History) -> Mask:
    """Return the mask of arms that are measured, pending, or completed without these outputs."""
    trials = ((experiment.trials[index], name) for index, name in history.arms)
    completed = [t.status.is_completed and name not in get_abandoned_arms(t) for t, name in trials]
    empty = (history.failed | history.superseded).numpy() & np.array(completed, bool)
    return (history.measured | history.pending).numpy() | empty


def build_matcher(
    table: MeasurementTable, snapshot: Snapshot, rows: Indices, suggested: Mask
) -> RowMatcher:
    history, encoding = snapshot.history, snapshot.design.encoding
    points = pd.DataFrame([history.points[row] for row in rows])
    columns = history.Y.numpy(), history.censoring_signs.numpy(), history.trial_index.to_numpy()
    return RowMatcher(
        _encode_table(table, encoding),
        EncodedRows(*_encode_inputs(points, encoding), *(column[rows] for column in columns)),
        _compute_max_rounding(table.inputs, encoding),
        suggested,
        pending=history.pending.numpy()[rows],
    )


def contains_table(table: MeasurementTable, subset: MeasurementTable, encoding: Encoding) -> bool:
    """Return whether `table` has every row of `subset`, which may show fewer digits."""
    rows = np.ones(len(table.means), bool)
    encoded = _encode_table(subset, encoding), _encode_table(table, encoding)
    matcher = RowMatcher(*encoded, _compute_max_rounding(subset.inputs, encoding), rows, ~rows)
    return bool((matcher.match_equal(rows) >= 0).all())


def _encode_table(table: MeasurementTable, encoding: Encoding) -> EncodedRows:
    # A row's label counts only as the index of a trial, which it is in a table of suggestions.
    labels = np.array([k if type(k) is int and 0 <= k < 2**62 else -1 for k in table.means.index])
    cells = table.means.to_numpy(), table.sides.to_numpy()
    return EncodedRows(*_encode_inputs(table.inputs, encoding), *cells, labels)


def _compute_max_rounding(inputs: pd.DataFrame, encoding: Encoding) -> Array:
    """Return `RowMatcher.max_rounding`. On a nonlinear scale, `normalized` bounds it instead."""
    limits = np.zeros((len(inputs), len(encoding.axes)))
    for column, (name, axis) in zip(limits.T, encoding.axes.items(), strict=True):
        if axis.is_numeric:
            width = np.ptp(axis.raw_bounds) if axis.scale == "linear" else np.inf
            column[~np.isin(inputs[name], axis.sorted_values)] = MAX_INPUT_ROUNDING * width
    return limits


def _encode_inputs(points: pd.DataFrame, encoding: Encoding) -> tuple[Array, Array]:
    """Return the `inputs` and `normalized` arrays of `EncodedRows`."""
    inputs, normalized = [], []
    for name, axis in encoding.axes.items():
        encoded = axis.encode(points[name])
        rank = encoded.argmax(1) if axis.is_one_hot else encoded[:, 0]
        inputs.append(points[name].to_numpy(dtype=float) if axis.is_numeric else rank)
        normalized.append(rank / np.ptp(axis.bounds))
    return np.column_stack(inputs).astype(float), np.column_stack(normalized)
