"""Parsing and validation of a table of measurements: inputs, readings and standard errors."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from fisher_design.outputs.declarations import (
    CurveOutput,
    OutputColumns,
    find_curves,
    list_output_names,
)
from fisher_design.remedies import warn_caller
from fisher_design.size_limits import check_size
from fisher_design.space.encoding import Encoding
from fisher_design.tables.assignment import Mask
from fisher_design.tables.cell_parsing import Reading, parse_curve
from fisher_design.tables.frames import (
    Sheet,
    format_truncated_list,
    normalize_name,
    warn_of_far_rows,
)

NOT_MEASURED = "not_measured"
"""A row with a value in this column is a model's prediction, and is rejected."""
DERIVED_FORMULA_RTOL = 0.021
"""The relative rounding error allowed between a derived column and its formula. Empirical."""

_SEPARATOR = r"[\s_.,:/()\[\]-]"
_SEM_PATTERN = rf"(?:s\.?e\.?m|s\.?e|(?:std|standard){_SEPARATOR}*err(?:or)?)"
_DISPERSION_PATTERN = "(?:sd|std|stdev|stddev|sigma|err|error|uncertainty)"


class MeasurementTable(NamedTuple):
    """The rows that have a reading, with their original labels. NaN marks an empty cell."""

    inputs: pd.DataFrame
    means: pd.DataFrame
    sems: pd.DataFrame
    sides: pd.DataFrame
    """-1 where the reading is only known to be below its mean, 1 where above, otherwise 0."""
    other_columns: pd.DataFrame
    """The table's columns that are neither inputs, outputs nor standard errors."""

    def list_rows(self, include_empty: Mask | bool = False) -> list[dict[str, Reading]]:
        """Return each row's readings by column, with empty cells only where `include_empty`."""
        parts = [part.to_numpy(float) for part in (self.means, self.sems, self.sides)]
        names, masks = list(self.means.columns), ~np.isnan(parts[0]) | include_empty
        return [
            {
                name: Reading(value, sem, int(side))
                for name, (value, sem, side) in compress(zip(names, row, strict=True), mask)
            }
            for row, mask in zip(np.stack(parts, -1).tolist(), masks, strict=True)
        ]


def read_measurements(
    frame: pd.DataFrame,
    encoding: Encoding,
    columns: OutputColumns,
    description: str = "table of measurements",
) -> MeasurementTable:
    """Parse `frame`. Raise for an invalid cell, and warn of rows far outside the ranges."""
    outputs, curves = list_output_names(columns), find_curves(columns)
    names = [*encoding.axes, *columns]
    for curve in curves.values():
        frame = _expand_curve_column(frame, description, curve)
    optional_titles = [*encoding.fixed, *encoding.derived, NOT_MEASURED]
    scalars = [name for name in outputs if name not in curves]
    unused_titles = Sheet(frame, description, names, optional_titles).extra_columns
    sem_titles = find_sem_titles(unused_titles, scalars)
    _warn_of_ignored_sems([t for t in unused_titles if t not in sem_titles.values()], scalars)
    sheet = Sheet(frame, description, names, [*optional_titles, *sem_titles.values()])
    if not (filled := sheet.drop_empty_rows(columns)).any():
        raise ValueError(f"The table has no value of {outputs}, so there is nothing to attach.")
    if NOT_MEASURED in sheet.frame:
        is_prediction = sheet.frame[NOT_MEASURED].notna().to_numpy()
        problem = "marks a prediction, not a measurement. Drop such rows"
        sheet.reject_cells(NOT_MEASURED, is_prediction, problem)
    check_size("measured points", len(sheet.frame))
    inputs = sheet.parse_inputs(encoding)
    for name, is_mismatch in find_derived_mismatches(sheet, encoding, inputs).items():
        problem = f"is not {encoding.derived[name].formula}. Correct the row, or drop this column"
        sheet.reject_cells(name, is_mismatch, problem)
    parsed = np.stack([sheet.parse_readings(*column) for column in columns.items()], axis=-1)
    means, sems, sides = (pd.DataFrame(part, inputs.index, list(columns)) for part in parsed)
    for name, title in sem_titles.items():
        values = sheet.parse_numbers(title)
        sems[name] = np.where(np.isnan(values), sems[name], values)
        sheet.reject_cells(title, values < 0, "is negative, which a standard error cannot be")
    warn_of_far_rows(inputs, encoding, description)
    unused = set(sheet.extra_columns) - curves.keys()
    other_columns = frame.loc[filled, frame.columns.isin(unused)]
    return MeasurementTable(inputs, means, sems, sides, other_columns)


def _expand_curve_column(frame: pd.DataFrame, description: str, curve: CurveOutput) -> pd.DataFrame:
    """Expand a column of arrays into one column for each value of the curve's axis."""
    sheet = Sheet(frame, description, [], [curve.name, *curve.columns])
    pattern = re.compile(rf"{re.escape(curve.name)}\[.*\]")
    if off_axis := list(filter(pattern.fullmatch, sheet.extra_columns)):
        raise ValueError(
            f"The columns {format_truncated_list(off_axis)} of the {description} are not on the "
            f"axis of {curve!r}, whose first is {curve.columns[0]!r}. Rename or drop them, or "
            "declare another axis."
        )
    if list(sheet.frame) != [curve.name]:
        return frame
    values = np.empty((len(frame), len(curve.axis)))
    for row, (label, cell) in enumerate(sheet.frame[curve.name].items()):
        try:
            values[row] = parse_curve(cell, curve)
        except ValueError as error:
            raise ValueError(f"Row {label!r} of the {description}: {error}") from None
    return pd.concat([frame, pd.DataFrame(values, frame.index, curve.columns)], axis=1)


def find_sem_titles(titles: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """Return each output's standard error title, such as `y_sem`, `y (SE)` or `std err y`."""
    sem_titles: dict[str, str] = {}
    for title in titles:
        matches = [name for name in outputs if _matches_title(title, name, _SEM_PATTERN)]
        if len(matches) > 1:  # such as the outputs y and Y: the case must match
            matches = [name for name in matches if name in title]
        if len(matches) == 1:
            if (name := matches[0]) in sem_titles:
                duplicates = f"{sem_titles[name]!r} and {title!r}"
                raise ValueError(f"{duplicates} are both standard errors of {name!r}. Keep one.")
            sem_titles[name] = title
    return sem_titles


def _warn_of_ignored_sems(titles: Sequence[str], outputs: Sequence[str]) -> None:
    for title in titles:
        has_sem_word = "sem" in re.split(r"[\W_]", normalize_name(title))
        if has_sem_word or any(_matches_title(title, n, _DISPERSION_PATTERN) for n in outputs):
            warn_caller(
                f"Column {title!r} is ignored. If it holds the standard error of each reading of "
                f"one of {list(outputs)}, rename it to '<output>_sem'."
            )


def is_sem_title(title: str, outputs: Sequence[str]) -> bool:
    return any(_matches_title(title, name, _SEM_PATTERN) for name in outputs)


def _matches_title(title: str, name: str, pattern: str) -> bool:
    """Return whether `title` consists of `name` and `pattern`, in either order."""
    name = re.escape(normalize_name(name))
    either_order = f"{name}{_SEPARATOR}+{pattern}|{pattern}{_SEPARATOR}+{name}"
    return bool(re.fullmatch(f"(?:{either_order}){_SEPARATOR}*", normalize_name(title)))


def find_derived_mismatches(
    sheet: Sheet, encoding: Encoding, inputs: pd.DataFrame
) -> dict[str, Mask]:
    """Return a mask for each derived column of the rows that violate its formula."""
    mismatches = {}
    for name, p in encoding.derived.items():
        if name in sheet.frame and p.value_type in (int, float):
            computed = p.intercept + inputs[list(p.weights)].to_numpy(float) @ [*p.weights.values()]
            tolerance = DERIVED_FORMULA_RTOL * np.abs(computed).max(initial=abs(p.intercept))
            mismatches[name] = np.abs(sheet.parse_numbers(name) - computed) > tolerance
    return mismatches
