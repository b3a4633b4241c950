"""The precision of a table's numbers, inferred from their digits."""

import math
from decimal import Decimal, InvalidOperation

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fisher_design.space.axis import Array

SPREADSHEET_RTOL = 1e-13
"""The relative error from a spreadsheet's 15 significant digits, with a margin."""
MIN_SCIENTIFIC_DIGITS = 3
"""A spreadsheet's scientific notation shows at least this many significant digits."""
GENERAL_FORMAT_DIGITS = 6
"""The minimum number of significant digits that Excel's General format displays."""


def is_within_tolerance(
    cells: Array, recorded: Array, tolerance: Array | float
) -> NDArray[np.bool_]:
    """Return which cells equal the `recorded` values up to `tolerance` and `SPREADSHEET_RTOL`."""
    return np.abs(cells - recorded) <= tolerance + SPREADSHEET_RTOL * np.abs(recorded)


def is_same_value(first: object, second: object) -> bool:
    """Return whether two values are equal; for floats, up to `SPREADSHEET_RTOL`."""
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=SPREADSHEET_RTOL)
    return first == second


def count_significant_digits(x: Array) -> NDArray[np.int64]:
    """Count the digits without trailing zeros, up to 15. Zero and NaN have none."""
    magnitude = np.nan_to_num(np.abs(x))
    digits = np.round(magnitude / 10.0 ** _compute_exponent(magnitude) * 1e14).astype(np.int64)
    return sum((digits % 10**k != 0 for k in range(1, 16)), np.zeros_like(digits))


def compute_rounding_error(x: Array, *, by_column: bool) -> Array:
    """Return half a unit in the last decimal place of the n x d values `x`, at most ½.

    A float has no trailing zeros. `by_column` restores them by assuming that each column has a
    fixed number of either decimals or significant digits.
    """
    digits, exponent = count_significant_digits(x), _compute_exponent(x)
    last_exponent = np.minimum(exponent - digits + 1, 0)
    if by_column:
        fixed_digits_exponent = np.where(digits > 0, exponent - digits.max(0) + 1, -np.inf)
        last_exponent = np.maximum(last_exponent.min(0), fixed_digits_exponent)
    return 0.5 * 10.0 ** np.minimum(last_exponent, 0)


def compute_scientific_rounding_error(x: Array) -> Array:
    """Return half a unit in the last digit of n x d values in scientific notation; may exceed ½."""
    digits = count_significant_digits(x)
    error = 0.5 * 10.0 ** (_compute_exponent(x) - digits.max(0) + 1)
    return np.where((digits > 0) & (digits.max(0) >= MIN_SCIENTIFIC_DIGITS), error, 0)


def compute_display_rounding(column: pd.Series) -> tuple[Array, Array]:
    """Return how far a number format may have rounded each cell: half a unit of its last digit.

    A spreadsheet saves a CSV file as it displays it. A cell that is not the text of a number gives
    0, since a workbook stores every digit.

    Returns:
        The bound for the formats that are applied automatically (General and scientific), and the
        bound that also allows a fixed format with the column's maximum number of decimals.
    """
    numbers = list(map(_parse_decimal, column))
    exponents = np.array([np.nan if n is None else n.as_tuple().exponent for n in numbers], float)
    is_automatic = [
        n is not None and (len(n.as_tuple().digits) >= GENERAL_FORMAT_DIGITS or "E" in cell)
        for n, cell in zip(numbers, column, strict=True)
    ]
    automatic = np.where(is_automatic, 0.5 * 10.0 ** exponents.clip(max=300), 0)
    fixed = 0.5 * 10.0 ** np.nanmin(exponents, initial=0)
    return automatic, np.maximum(automatic, np.where(np.isnan(exponents), 0, fixed))


def _parse_decimal(cell: object) -> Decimal | None:
    try:
        number = Decimal(cell) if isinstance(cell, str) else None
    except InvalidOperation:
        return None
    return number if number is not None and number.is_finite() else None


def _compute_exponent(x: Array) -> Array:
    magnitude = np.nan_to_num(np.abs(x))
    return np.floor(np.log10(np.where(magnitude > 1e-300, magnitude, 1)))
