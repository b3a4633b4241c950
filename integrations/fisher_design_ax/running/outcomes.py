"""Parsing and validating the value that a measurement returns."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from itertools import groupby
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from fisher_design.outputs.declarations import (
    CurveValue,
    OutputColumns,
    ScalarOutput,
    find_curves,
    list_output_names,
)
from fisher_design.space.axis import Array
from fisher_design.tables.cell_parsing import (
    Reading,
    describe_formats,
    find_invalid_readings,
    parse_curve,
    parse_reading,
)


class ReturnTypeError(TypeError):
    """A result holds something that is not a reading."""


class OutputNameError(ValueError):
    """A result has readings, but none under the name of an output."""


class Outcome(NamedTuple):
    """A result's `readings` by column, and the `errors` of unusable ones by output."""

    readings: dict[str, Reading]
    errors: dict[str, Exception]
    unparsed: dict[str, str]
    """The repr of each value that has an error and is not among the `readings`."""


def parse_outcome(result: object, columns: OutputColumns, *, allow_notes: bool = True) -> Outcome:
    """Parse a result; None is no reading. With `allow_notes`, non-outputs may have any value."""
    outcome = Outcome({}, {}, {})
    readings, errors, unparsed = outcome
    if result is None:
        return outcome
    curves, outputs = find_curves(columns), list_output_names(columns)
    if not isinstance(result, Mapping | pd.Series):
        if len(outputs) > 1 or not (curves or isinstance(result, Real | np.bool_ | tuple)):
            raise ReturnTypeError(f"A measurement must return a dict of {outputs}, not {result!r}.")
        result = dict.fromkeys(outputs, result)
    for key, cell in result.items():
        name = str(key)
        if name in curves:
            try:
                values = parse_curve(cell, curves[name]).tolist()
            except ValueError as error:
                errors[name], unparsed[name] = ReturnTypeError(error), _format_losslessly(cell)
                continue
            for column, value in zip(curves[name].columns, values, strict=True):
                readings.setdefault(column, Reading(value))
            continue
        output, curve_name = columns.get(name), name.rpartition("[")[0]
        if output is None and curve_name in curves:
            unparsed[name] = _format_losslessly(cell)
            errors[curve_name] = ReturnTypeError(
                f"{name!r} is not on the axis of {curves[curve_name]!r}, whose first column is "
                f"{curves[curve_name].columns[0]!r}."
            )
            continue
        reading = parse_reading(cell, output)
        if allow_notes and output is None and not (reading and (reading.side or _is_number(cell))):
            continue
        if reading is None or (
            isinstance(output, CurveValue) and (reading.side or not math.isnan(reading.sem))
        ):
            unparsed[name] = _format_losslessly(cell)
            errors[output.name if output else name] = ReturnTypeError(
                f"{name!r} is not a value or (value, SEM): it reads {reprlib.repr(cell)}. A value "
                f"is {describe_formats(output)}, and the outputs are {outputs}."
            )
        else:
            readings[name] = reading
    for output, names, (values, sems, signs) in _group_by_output(readings, columns):
        invalid, rule = find_invalid_readings(output, values, signs, sems)
        if invalid.any():
            name = names[invalid.argmax()]
            message = f"{name!r} reads {readings[name]}, but {rule}."
            errors.setdefault(output.name, ValueError(message))
    return outcome


def check_outcome(outcome: Outcome, columns: OutputColumns) -> None:
    """Raise if the result names no output, or has an infinite value or an invalid SEM."""
    readings = outcome.readings
    if readings and not (readings.keys() & columns.keys() or outcome.errors):
        message = _describe_missing_outputs(readings, columns)
        raise OutputNameError(f"{message} Use the same names in both.")
    for _, names, (values, sems, _) in _group_by_output(readings, columns):
        if (invalid := np.isinf(values) | np.isinf(sems) | (sems < 0)).any():
            raise ValueError(f"{names[invalid.argmax()]!r} has an infinite value or invalid SEM.")


def check_has_valid_reading(outcome: Outcome, columns: OutputColumns) -> None:
    """Raise unless some output has a value that its declaration allows."""
    for output, _, (values, sems, signs) in _group_by_output(outcome.readings, columns):
        if (~np.isnan(values) & ~find_invalid_readings(output, values, signs, sems)[0]).any():
            return
    missing_error = ValueError(_describe_missing_outputs(outcome.readings, columns))
    raise next(iter(outcome.errors.values()), missing_error)


def _group_by_output(
    readings: Mapping[str, Reading], columns: OutputColumns
) -> Iterator[tuple[ScalarOutput, list[str], Array]]:
    """Yield each output, its columns that have readings, and their fields (3 x columns)."""
    for output, group in groupby(filter(readings.__contains__, columns), columns.__getitem__):
        names = list(group)
        yield output, names, np.array([readings[name] for name in names]).T


def _format_losslessly(cell: object) -> str:
    """Return the repr of `cell`, without the truncation and rounding of an array's repr."""
    return repr(cell.tolist() if hasattr(cell, "tolist") else cell)


def _describe_missing_outputs(readings: Mapping[str, Reading], columns: OutputColumns) -> str:
    returned = dict.fromkeys(columns[name].name if name in columns else name for name in readings)
    outputs = list_output_names(columns)
    return f"The measurement returned {list(returned)}, with no value of {outputs}."


def _is_number(cell: object) -> bool:
    return isinstance(cell[0] if isinstance(cell, tuple | list) else cell, Real)
