"""Whether the rows of a table repeat recorded trials, or are new measurements.

1. A row whose readings no trial has is a measurement: it completes a pending trial at its inputs,
   or becomes a new trial.
2. Rows that equal recorded trials are skipped if they form a complete earlier table, or if their
   readings have too many digits to agree by coincidence.
3. Any other overlap with recorded trials, such as an earlier table with some changed readings, is
   ambiguous, and the user must set `new`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fisher_design.tables.assignment import Indices, Mask, group_equal_rows, mask_matched
from fisher_design.tables.matching import RowMatcher, find_unique_readings


class TableOrigins(NamedTuple):
    """The table that gave each trial its first reading.

    Attributes:
        table: Identifies the table through all its versions. It is -1 for all other trials.
        version: Increases each time that the table grows.
        contradicted: The trials whose table had a column of labels, such as a date, that the
            current table has with different values.
    """

    table: Indices
    version: Indices
    contradicted: Mask


class RowIdentities(NamedTuple):
    """For each row of a table, the index of a trial or -1."""

    repeated: Indices
    """The trial that has this row's readings already, or some of them."""
    corrected: Indices
    """The trial whose readings this row replaces."""
    input_corrected: Indices
    """The trial whose inputs this row replaces."""
    completed: Indices
    """The trial that lacks this row's readings."""
    ambiguous: Indices
    """The trial that this row may repeat or correct, although it may be a new measurement."""


def identify_rows(matcher: RowMatcher, origins: TableOrigins, new: bool | None) -> RowIdentities:
    """Classify each row by the rules in the module's docstring.

    Args:
        new: True if every row is a new measurement. False if the table is an earlier one, so that
            ambiguous rows are repeats and corrections.
    """
    table, study = matcher.table, matcher.study
    rows, trials = np.ones(len(table.Y), bool), np.ones(len(study.Y), bool)
    unmatched = np.full(len(rows), -1)
    pending_matches = matcher.match_unmeasured(rows, matcher.pending)
    all_match_pending = bool((pending_matches >= 0).all())
    if new or (all_match_pending and set(study.labels[pending_matches]) == set(table.labels)):
        completed = matcher.match_unmeasured(rows, trials)
        return RowIdentities(unmatched, unmatched, unmatched, completed, unmatched)

    measured = study.observed[:, table.observed.any(0)].any(1)
    repeated, in_complete_table = _match_earlier_tables(matcher, origins, measured)
    is_repeated = repeated >= 0
    is_distinctive = _find_distinctive_rows(matcher, repeated)
    if new is None and not is_repeated.all():
        # A suggested replicate may give the same reading as before.
        is_result = is_repeated & ~in_complete_table & (all_match_pending | ~is_distinctive)
        result_matches = matcher.match_unmeasured(~is_repeated | is_result, matcher.pending)
        if (result_matches[is_result] >= 0).all():
            repeated[is_result], is_repeated = -1, is_repeated & ~is_result
    is_unambiguous = is_distinctive | (in_complete_table & (not all_match_pending))

    available = ~mask_matched(repeated, len(trials))
    same_table = np.isin(origins.table, origins.table[repeated[is_repeated]])
    corrected = matcher.match_conflicting(~is_repeated, available & measured & same_table)
    available &= ~mask_matched(corrected, len(trials))
    completed = matcher.match_unmeasured(~is_repeated & (corrected < 0), available)
    is_new = ~is_repeated & (corrected < 0) & (completed < 0)
    is_unique = find_unique_readings(study.Y, study.sides)
    input_corrected = matcher.match_readings(is_new, available & measured & same_table & is_unique)
    if not is_repeated.any():
        corrected = _match_recomputed(matcher, is_new, measured)
    if new is None:
        ambiguous = np.max([np.where(is_unambiguous, -1, repeated), corrected, input_corrected], 0)
        return RowIdentities(repeated, unmatched, unmatched, completed, ambiguous)
    return RowIdentities(repeated, corrected, input_corrected, completed, unmatched)


def _match_earlier_tables(
    matcher: RowMatcher, origins: TableOrigins, measured: Mask
) -> tuple[Indices, Mask]:
    """Match equal rows, and return which of them are part of a complete earlier table.

    Short readings can equal those of several tables. So each row prefers a table of which every
    trial equals some row, then one that is not contradicted, then the one with most such trials.
    """
    is_equal = matcher.find_equal_trials(measured)
    complete = _find_complete_tables(is_equal, origins, measured)
    equal_counts = pd.Series(is_equal).groupby(origins.table).transform("sum").to_numpy()
    order = np.column_stack([~complete, origins.contradicted, -equal_counts, origins.table])
    rank = np.unique(order, axis=0, return_inverse=True)[1]
    repeated = matcher.match_equal(measured, rank)
    complete = _find_complete_tables(mask_matched(repeated, len(measured)), origins, measured)
    in_complete_table = (repeated >= 0) & complete[repeated]
    is_partial = (repeated >= 0) & ~in_complete_table

    # Short readings may equal a trial of a second, partly matched table by coincidence. A row is
    # not from that table if its labels contradict it, or if the table of the lowest rank has an
    # unmatched trial at its inputs.
    is_matched = mask_matched(repeated, len(measured))
    is_uncertain = is_partial & ~_find_distinctive_rows(matcher, repeated)
    has_consistent_match = (is_matched & ~origins.contradicted).any()
    is_coincidental = is_uncertain & origins.contradicted[repeated] & has_consistent_match
    if (remaining := repeated[is_partial & ~is_coincidental]).size:
        in_best_table = origins.table == origins.table[remaining[rank[remaining].argmin()]]
        in_other_table = is_uncertain & ~is_coincidental & ~in_best_table[repeated]
        candidates = in_best_table & measured & ~is_matched
        is_coincidental |= matcher.match_conflicting(in_other_table, candidates) >= 0
    return np.where(is_coincidental, -1, repeated), in_complete_table


def _find_complete_tables(present: Mask, origins: TableOrigins, measured: Mask) -> Mask:
    """Return the trials of each table's versions up to the first that is not all `present`."""
    missing = measured & (~present | origins.contradicted)
    first_missing = pd.Series(np.where(missing, origins.version, np.inf)).groupby(origins.table)
    return measured & (origins.version < first_missing.transform("min").to_numpy())


def _find_distinctive_rows(matcher: RowMatcher, matches: Indices) -> Mask:
    """Return the rows that share a computed reading with their trial, and with no other point."""
    study, rows = matcher.study, np.flatnonzero(matches >= 0)
    shared = matcher.compare_readings((rows, matches[rows]), strict=True)
    shared &= study.computed[matches[rows]]
    points, is_distinctive = pd.Series(group_equal_rows(study.inputs)), np.zeros(len(matches), bool)
    for column in np.flatnonzero(shared.any(0)):
        if not is_distinctive[rows[shared[:, column]]].all():
            point_counts = points.groupby(study.Y[:, column]).transform("nunique").to_numpy()
            is_distinctive[rows] |= shared[:, column] & (point_counts[matches[rows]] == 1)
    return is_distinctive


def _match_recomputed(matcher: RowMatcher, rows: Mask, measured: Mask) -> Indices:
    """Match rows to the trials at their inputs, if one output agrees in all of them.

    That is an earlier table with another output recomputed. An output that is constant, such as a
    pass in every row, is no evidence of it.
    """
    matches = matcher.match_conflicting(rows, measured)
    i = np.flatnonzero(matches >= 0)
    if len(i) == 0:
        return matches
    cells, recorded = matcher.table.Y[i], matcher.study.Y[matches[i]]
    # Replicates are matched in their order, which sorting a table changes.
    points = np.broadcast_to(group_equal_rows(matcher.table.inputs[i])[:, None], cells.shape)
    ordered = [np.take_along_axis(Y, np.lexsort((Y, points), axis=0), 0) for Y in (cells, recorded)]
    agrees = (ordered[0] == ordered[1]).all(0) | matcher.compare_readings((i, matches[i])).all(0)
    is_evidence = (agrees & (np.ptp(cells, axis=0) > 0)).any()
    is_evidence |= _find_distinctive_rows(matcher, matches).any()
    return matches if is_evidence else np.full(len(matches), -1)
