"""Parsing and validation of one reading, in any of its accepted formats."""

import math
import reprlib
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fisher_design.outputs.declarations import (
    BinaryOutput,
    CurveOutput,
    CurveValue,
    ScalarOutput,
    is_log,
)

BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_BINARY_VALUES = BOOLEANS | {"pass": 1.0, "passed": 1.0, "fail": 0.0, "failed": 0.0}
_CENSORING_SIDES = dict.fromkeys("<≤≦⩽＜", -1) | dict.fromkeys(">≥≧⩾＞", 1)
CENSORING_SIGNS = {-1: "<", 0: "", 1: ">"}
CURVE_AXIS_TOLERANCE = 0.01
"""A label may differ from its point on the axis by this fraction of the shortest step."""


class Reading(NamedTuple):
    """A value and its standard error, with NaN for either that is missing."""

    value: float
    sem: float = math.nan
    side: int = 0
    """-1 if the reading is known only to be below `value`, 1 if above, and else 0."""

    def __str__(self) -> str:
        return f"{CENSORING_SIGNS[self.side]}{self.value}"


def parse_reading(cell: object, output: ScalarOutput | None = None) -> Reading | None:
    """Parse `cell`, or return None if it is malformed. `find_invalid_readings` validates the value.

    It may be a number, a boolean, a limit such as "<0.5" or "≥ 90", any of these with a standard
    error in a pair, or empty. For a binary `output` it may be a word such as "pass" or "no".
    """
    value, sem = cell if isinstance(cell, tuple | list) and len(cell) == 2 else (cell, None)
    side = 0
    if isinstance(value, str):
        value = value.strip().casefold()
        if isinstance(output, BinaryOutput) and value in _BINARY_VALUES:
            value = _BINARY_VALUES[value]
        elif side := _CENSORING_SIDES.get(value[:1], 0):
            value = value[1:].removeprefix("=")
    try:
        reading = Reading(_parse_float(value), _parse_float(sem), side)
    except TypeError, ValueError, OverflowError:
        return None
    return None if side and math.isnan(reading.value) else reading


def parse_curve(cell: object, curve: CurveOutput) -> NDArray[np.float64]:
    """Parse an array, with NaN for a missing value; an empty cell is all NaN.

    A Series whose index holds the curve's axis or its columns is read by those labels. An index of
    floats must be the axis, to within `CURVE_AXIS_TOLERANCE`.
    """
    length = len(curve.axis)
    if isinstance(cell, pd.Series):
        if cell.index.dtype.kind == "f" and len(cell) == length:
            cell = _align_to_axis(cell, curve)
        orders = (keys for keys in (curve.columns, [*curve.axis]) if set(keys) == set(cell.index))
        cell = cell.reindex(next(orders, list(cell.index))).astype(object).fillna(math.nan)
    values = None
    with suppress(TypeError, ValueError, OverflowError):
        array: Any = np.ma.asarray(math.nan if cell is None or cell is pd.NA else cell)
        values = None if array.dtype.kind == "c" else array.astype(float).filled(math.nan)
    if values is not None and values.ndim == 0 and np.isnan(values):
        return np.full(length, math.nan)
    if values is None or values.shape != (length,):
        actual = reprlib.repr(cell) if values is None else f"an array of shape {values.shape}"
        raise ValueError(
            f"The curve {curve.name!r} takes {length} numbers, one for each point of its axis, "
            f"not {actual}. Give NaN for a missing value."
        )
    return np.asarray(values)


def _align_to_axis(values: pd.Series, curve: CurveOutput) -> pd.Series:
    values, axis = values.sort_index(), np.sort(curve.axis)
    is_close = np.abs(values.index.to_numpy() - axis) <= np.diff(axis).min() * CURVE_AXIS_TOLERANCE
    if not is_close.all():
        raise ValueError(
            f"The Series has the label {values.index[is_close.argmin()]:g}, which is not on the "
            f"axis of {curve!r}. Interpolate it to that axis, or pass only its values."
        )
    return values.set_axis(axis)


def describe_formats(output: ScalarOutput | None) -> str:
    """Describe the accepted formats of a reading of `output`, for an error message."""
    if isinstance(output, BinaryOutput):
        return "1 or 0, True or False, 'pass' or 'fail', or 'yes' or 'no'"
    if isinstance(output, CurveValue):
        return "a number"
    return "a number, or a limit such as '<0.5'"


def find_invalid_readings(
    output: ScalarOutput, values: ArrayLike, sides: ArrayLike, sems: ArrayLike = math.nan
) -> tuple[NDArray[np.bool_], str]:
    """Return a mask of the readings that violate `output`, and the rule. NaN is valid."""
    values, is_censored = np.asarray(values), np.asarray(sides) != 0
    if isinstance(output, BinaryOutput):
        invalid = ~np.isnan(values) & (~np.isin(values, [0, 1]) | is_censored)
        return invalid, "a binary output reads 1 or 0"
    if isinstance(output, CurveValue):
        invalid = is_censored | ~np.isnan(np.asarray(sems)) | ((values <= 0) & is_log(output))
        expected = "positive numbers, on its log scale" if is_log(output) else "plain numbers"
        rule = f"a curve's values are {expected}, without limits or SEMs"
        return invalid & ~np.isnan(values), rule
    rule = "a log scale needs a positive reading, or a detection limit such as '<0.01'"
    return (values <= 0) & is_log(output), rule


def _parse_float(value: Any) -> float:
    if value is None or value is pd.NA or (isinstance(value, str) and not value):
        return math.nan
    if isinstance(value, str) and "_" in value:  # Python would read a label such as 1_2 as 12
        raise ValueError(value)
    if isinstance(value, np.complexfloating):  # float() would drop its imaginary part
        raise TypeError(value)
    return float(value)
