"""One-to-one matching of a table's rows with a study's trials, allowing for rounded numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fisher_design.space.axis import Array
from fisher_design.tables.assignment import (
    Indices,
    Mask,
    Pairs,
    assign_pairs,
    find_close_pairs,
    group_equal_rows,
    mask_matched,
)
from fisher_design.tables.precision import (
    compute_rounding_error,
    compute_scientific_rounding_error,
    count_significant_digits,
    is_within_tolerance,
)

MAX_INPUT_ROUNDING = 0.01
"""The largest change of an input that counts as rounding, as a fraction of its range."""
MAX_OUTPUT_ROUNDING = 0.001
"""The same for a single computed reading, as a fraction of its column's maximum magnitude."""
MIN_COMPUTED_DIGITS = 10
"""A number with this many digits was computed, not typed, and may be resubmitted with fewer."""

_DISTANCE_STEPS = 1000
"""The integer assignment cost of a distance of one parameter range."""
_MAX_INDEXED_OUTPUTS = 3
"""The maximum number of output columns in the spatial index that finds equal rows."""


@dataclass(frozen=True)
class EncodedRows:
    """The n rows of a table or a study, as arrays.

    Attributes:
        inputs: n x d, in the user's units, with a non-numeric choice as its level index.
        normalized: The inputs on each parameter's scale, divided by its range.
        Y: The readings, n x m, with NaN where there is none.
        sides: Which readings are limits, n x m: -1 for below, 1 for above, otherwise 0.
        labels: The index of each point's trial; in a table, its row's label if that is an integer.
    """

    inputs: Array
    normalized: Array
    Y: Array
    sides: Array
    labels: Indices

    @cached_property
    def observed(self) -> Mask:
        return ~np.isnan(self.Y)

    @cached_property
    def computed(self) -> Mask:
        """Which readings have at least `MIN_COMPUTED_DIGITS` digits."""
        return count_significant_digits(self.Y) >= MIN_COMPUTED_DIGITS


class _InputTolerances(NamedTuple):
    """How far each of a table's n x d inputs may be from a trial's."""

    if_roundable: Array
    """Applies only to a trial's input that was suggested or computed."""
    always: Array
    max_distance: float = MAX_INPUT_ROUNDING
    """A further bound, on the `normalized` inputs."""


@dataclass(frozen=True)
class RowMatcher:
    """Each `match_` method takes masks of the rows and the trials that may be matched.

    It returns the index of a trial for each row of the table, or -1.

    Attributes:
        max_rounding: How far rounding may have changed each input of the table, n x d. It is 0 for
            a declared level.
        suggested: The trials that the design chose, whose inputs a user may round.
        pending: The trials that are still being measured.
    """

    table: EncodedRows
    study: EncodedRows
    max_rounding: Array
    suggested: Mask
    pending: Mask

    def find_equal_trials(self, trials: Mask) -> Mask:
        """Return which of these trials have the inputs and readings of some row."""
        _, right, pairs = self._find_equal_pairs(trials, np.zeros(len(trials), int))
        return np.isin(right, pairs[1])

    def match_equal(self, trials: Mask, rank: Indices | None = None) -> Indices:
        """Match rows to trials with their inputs and readings, preferring those of low `rank`."""
        table, study = self.table, self.study
        rank = np.zeros(len(trials), int) if rank is None else rank
        left, right, (i, j) = self._find_equal_pairs(trials, rank)
        identical = (table.Y[i] == study.Y[j]) | ~(table.observed[i] | study.observed[j])
        cost = 4 * rank[j] + 2 * ~identical.all(1) + self._has_rounded_inputs((i, j))
        return assign_pairs(left, right, (i, j), cost)

    def match_inputs(self, rows: Mask, trials: Mask) -> Indices:
        """Match rows to trials at their inputs, whatever their readings; equal trials in order."""
        left = _select_groups(rows, self.table.inputs)
        right = _select_groups(trials, self.study.inputs)
        pairs = self._find_pairs(left, right, self._input_tolerances, lambda _: np.array(True))
        cost = 2 * self._compute_distance_cost(pairs) + self._has_rounded_inputs(pairs)
        return assign_pairs(left, right, pairs, cost)

    def match_conflicting(self, rows: Mask, trials: Mask) -> Indices:
        """Match rows to trials at their inputs that have a reading of one of their outputs."""
        table, study = self.table, self.study
        left = _select_groups(rows, table.inputs, table.observed)
        right = _select_groups(trials, study.inputs, study.observed)
        i, j = self._find_pairs(left, right, self._input_tolerances, self._has_common_output)
        return assign_pairs(left, right, (i, j), self._compute_distance_cost((i, j)))

    def match_readings(self, rows: Mask, trials: Mask) -> Indices:
        """Match rows to trials at any inputs that have all their readings and no others."""
        table, study = self.table, self.study
        groups = _group_readings(np.r_[study.Y, table.Y], np.r_[study.sides, table.sides])
        left = np.where(rows, groups[len(trials) :], -1)
        right = np.where(trials, groups[: len(trials)], -1)
        common = np.intersect1d(left[rows], right[trials])
        return assign_pairs(left, right, (common, common), np.zeros(len(common)))

    def match_unmeasured(self, rows: Mask, trials: Mask, *, coarse: bool = False) -> Indices:
        """Match rows to trials at their inputs that have none of their outputs; pending ones first.

        With `coarse`, inputs may be rounded by more than `MAX_INPUT_ROUNDING`.
        """
        table, study = self.table, self.study
        rounding = np.zeros_like(table.inputs)
        if rows.any():
            rounding[rows] = compute_rounding_error(table.inputs[rows], by_column=True)
        max_rounding = np.where(self.max_rounding > 0, np.inf, 0) if coarse else self.max_rounding
        rounding = np.minimum(rounding, max_rounding)
        max_distance = np.inf if coarse else MAX_INPUT_ROUNDING
        tolerances = _InputTolerances(rounding, np.zeros_like(rounding), max_distance)

        # A row's label breaks ties between trials with equal inputs.
        matches = np.full(len(rows), -1)
        labeled = np.searchsorted(study.labels, table.labels).clip(max=len(trials) - 1)
        i = np.flatnonzero(rows & (study.labels[labeled] == table.labels))
        i = i[np.unique(labeled[i], return_index=True)[1]]
        is_close = self._compare_inputs((i, labeled[i]), tolerances)
        is_open = (trials & self.pending)[labeled[i]] & ~self._has_common_output((i, labeled[i]))
        i = i[is_close & is_open]
        matches[i] = labeled[i]

        trials = trials & ~study.observed.all(1) & ~mask_matched(matches, len(trials))
        left = _select_groups(rows & (matches < 0), table.inputs, table.observed)
        right = _select_groups(trials, study.inputs, study.observed, self.pending, self.suggested)
        i, j = self._find_pairs(left, right, tolerances, lambda ij: ~self._has_common_output(ij))
        cost = 2 * _DISTANCE_STEPS * ~self.pending[j] + self._compute_distance_cost((i, j))
        return np.maximum(matches, assign_pairs(left, right, (i, j), cost))

    def compare_readings(self, pairs: Pairs, *, strict: bool = False) -> Mask:
        """Return which readings of each pair agree up to the table's rounding, pairs x m.

        With `strict`, only a computed reading may be rounded, by up to `MAX_OUTPUT_ROUNDING`.
        """
        (i, j), (by_cell, by_column) = pairs, self._reading_tolerances
        tolerance = np.maximum(by_cell[i] * self.study.computed[j], 0 if strict else by_column[i])
        same_side = self.table.sides[i] == self.study.sides[j]
        return same_side & is_within_tolerance(self.table.Y[i], self.study.Y[j], tolerance)

    @cached_property
    def _reading_tolerances(self) -> tuple[Array, Array]:
        by_cell, by_column = _compute_tolerances(self.table.Y)
        max_magnitude = np.nan_to_num(np.abs(self.table.Y)).max(0)
        return np.minimum(by_cell, MAX_OUTPUT_ROUNDING * max_magnitude), by_column

    @cached_property
    def _input_tolerances(self) -> _InputTolerances:
        by_cell, by_column = np.minimum(_compute_tolerances(self.table.inputs), self.max_rounding)
        return _InputTolerances(if_roundable=by_cell, always=by_column)

    @cached_property
    def _roundable(self) -> Mask:
        is_computed = count_significant_digits(self.study.inputs) >= MIN_COMPUTED_DIGITS
        return self.suggested[:, None] | is_computed

    def _compare_inputs(self, pairs: Pairs, tolerances: _InputTolerances) -> Mask:
        (i, j), table, study = pairs, self.table, self.study
        if_roundable, always, max_distance = tolerances
        tolerance = np.maximum(self._roundable[j] * if_roundable[i], always[i])
        is_near = np.abs(table.normalized[i] - study.normalized[j]) <= max_distance
        return (is_near & is_within_tolerance(table.inputs[i], study.inputs[j], tolerance)).all(1)

    def _has_rounded_inputs(self, pairs: Pairs) -> Mask:
        i, j = pairs
        return ~is_within_tolerance(self.table.inputs[i], self.study.inputs[j], 0).all(1)

    def _has_common_output(self, pairs: Pairs) -> Mask:
        return np.any(self.table.observed[pairs[0]] & self.study.observed[pairs[1]], axis=1)

    def _compute_distance_cost(self, pairs: Pairs) -> Indices:
        distance = np.abs(self.table.normalized[pairs[0]] - self.study.normalized[pairs[1]]).max(1)
        return np.round(_DISTANCE_STEPS * distance.clip(0, 1)).astype(int)

    def _find_equal_pairs(self, trials: Mask, rank: Indices) -> tuple[Indices, Indices, Pairs]:
        """Return the rows' groups, the trials' groups, and the pairs of groups that are equal."""
        table, study = self.table, self.study
        shared = table.observed.any(0) & study.observed[trials].any(0)
        cells, recorded = ((r.inputs, r.Y[:, shared], r.sides, r.observed) for r in (table, study))
        left, right = group_equal_rows(*cells), _select_groups(trials, *recorded, rank)

        def is_equal(pairs: Pairs) -> Mask:
            common = table.observed[pairs[0]] & study.observed[pairs[1]]
            return common.any(1) & (self.compare_readings(pairs) == common).all(1)

        def search_pairs(
            rows: Mask, trials: Mask, indexed: list[int], unused: list[int]
        ) -> list[Pairs]:
            """Partition by missing outputs: one can be indexed only where both sides have it."""
            if not (rows.any() and trials.any()):
                return []
            if not unused:
                groups = np.where(rows, left, -1), np.where(trials, right, -1)
                return [self._find_pairs(*groups, self._input_tolerances, is_equal, indexed)]
            column, *rest = unused
            has_cell, has_reading = table.observed[:, column], study.observed[:, column]
            return [
                *search_pairs(rows & has_cell, trials & has_reading, [*indexed, column], rest),
                *search_pairs(rows & has_cell, trials & ~has_reading, indexed, rest),
                *search_pairs(rows & ~has_cell, trials, indexed, rest),
            ]

        distinct_counts = (np.diff(np.sort(table.Y, axis=0), axis=0) > 0).sum(0) * shared
        columns = np.argsort(-distinct_counts, kind="stable")[:_MAX_INDEXED_OUTPUTS].tolist()
        pair_chunks = search_pairs(np.ones(len(left), bool), trials, [], columns)
        i, j = np.hstack([np.empty((2, 0), np.intp), *map(np.array, pair_chunks)])
        return left, right, (i, j)

    def _find_pairs(
        self,
        left: Indices,
        right: Indices,
        tolerances: _InputTolerances,
        accept: Callable[[Pairs], Mask],
        outputs: Sequence[int] = (),
    ) -> Pairs:
        """Return the accepted pairs of groups with equal inputs, and near readings of `outputs`."""
        table, study, columns = self.table, self.study, list(outputs)
        rows, trials = np.unique(left[left >= 0]), np.unique(right[right >= 0])

        def accept_candidates(candidates: Pairs) -> Mask:
            pairs = rows[candidates[0]], trials[candidates[1]]
            return self._compare_inputs(pairs, tolerances) & accept(pairs)

        input_tolerance = np.maximum(tolerances.if_roundable, tolerances.always)
        reading_tolerance = np.maximum(*(part[:, columns] for part in self._reading_tolerances))
        i, j = find_close_pairs(
            np.hstack([table.inputs, table.Y[:, columns]])[rows],
            np.hstack([input_tolerance, reading_tolerance])[rows],
            np.hstack([study.inputs, study.Y[:, columns]])[trials],
            accept_candidates,
            values_per_pair=table.inputs.shape[1] + table.Y.shape[1],
        )
        return rows[i], trials[j]


def find_unique_readings(Y: Array, sides: Array) -> Mask:
    """Return the rows whose readings no other row has."""
    groups = _group_readings(Y, sides)
    return np.bincount(groups)[groups] == 1


def _group_readings(Y: Array, sides: Array) -> Indices:
    """Return `group_equal_rows` of the readings, to about `MIN_COMPUTED_DIGITS` digits."""
    mantissa, exponent = np.frexp(Y)
    return group_equal_rows(np.ldexp(mantissa.round(MIN_COMPUTED_DIGITS), exponent), sides)


def _select_groups(selected: Mask, *columns: NDArray[np.generic]) -> Indices:
    """Return the first equal selected row for each `selected` row, and -1 for the others."""
    groups, rows = np.full(len(selected), -1), np.flatnonzero(selected)
    groups[rows] = rows[group_equal_rows(*(column[rows] for column in columns))]
    return groups


def _compute_tolerances(values: Array) -> tuple[Array, Array]:
    """Return the rounding error of each value by its digits, and by its column's inferred format.

    A column with a single value reveals no format, so its second tolerance is 0.
    """
    has_format = (~np.isnan(values)).sum(0) > 1
    by_column = np.maximum(
        compute_rounding_error(values, by_column=True), compute_scientific_rounding_error(values)
    )
    return compute_rounding_error(values, by_column=False), by_column * has_format
