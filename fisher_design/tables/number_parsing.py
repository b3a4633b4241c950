"""Locale-specific number formats: decimal commas, thousands separators and percent signs."""

import math
import re
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fisher_design.tables.frames import Sheet

_NUMBER = re.compile(r"\d{1,3}(?:[\s'’]\d{3})+(?!\d)(?:[.,]\d+)?|[\d.,]*\d")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
"""Numbers such as 1,234 and 1.234, whose separator may mark decimals or thousands."""
_FORMATS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(?:[,\s'’]\d{3})+)(?:\.(\d+))?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(?:[.\s'’]\d{3})+)(?:,(\d+))?"),
}
"""Patterns for a number's integer and fractional parts, by decimal mark."""
_PERCENT = re.compile(r"([^\d.+-]*)([+-]?\d*\.?\d+(?:[eE][+-]?\d{1,3})?)\s*%\s*")


def normalize_numbers(sheet: Sheet, *, semicolons: bool = False) -> pd.DataFrame:
    """Return the sheet's cells, with each number in their text converted to Python's format.

    An ambiguous number takes the decimal mark of its column, or else of the sheet, and is rejected
    if that is not unique. The default mark is the point, except with `semicolons`.
    """
    cells = sheet.frame.astype(object)
    texts = {name: {c for c in column if isinstance(c, str)} for name, column in cells.items()}
    numbers = {text: _NUMBER.findall(text) for text in set().union(*texts.values())}
    marks = {
        name: {_infer_decimal_mark(n) for text in texts[name] for n in numbers[text]} - {None}
        for name in texts
    }
    sheet_marks = set().union(*marks.values()) or (set() if semicolons else {"."})
    for name, column_texts in texts.items():
        column_marks = marks[name] or sheet_marks
        if ambiguous := [
            text
            for text in column_texts
            if any(_AMBIGUOUS.fullmatch(n) and column_marks != {n[-4]} for n in numbers[text])
        ]:
            sheet.reject_cells(
                str(name),
                cells[name].isin(ambiguous).to_numpy(),
                "could have three decimals or a thousands separator. Remove the separator, or add "
                "a fourth decimal",
            )
    normalized = {text: _NUMBER.sub(_normalize_number, text.replace("−", "-")) for text in numbers}
    return cells.map(lambda cell: normalized.get(cell, cell))


def convert_percentages(
    sheet: Sheet, name: str, maximum: float, recorded: ArrayLike = ()
) -> pd.Series:
    """Return a column with "85 %" converted to 85, or to 0.85 if `maximum` is at most 1.

    A column without an upper bound is in percent, unless its other numbers and `recorded` values
    all look like fractions. That is rejected, as are percentages that all lie within `maximum` ≤ 1.
    """
    column = sheet.frame[name]
    matches = [_PERCENT.fullmatch(cell) if isinstance(cell, str) else None for cell in column]
    if not any(matches):
        return column
    magnitudes = np.array([abs(float(match[2])) if match else 0 for match in matches])
    if maximum <= 1 and magnitudes.max() <= maximum:
        problem = "could mean this number or a hundredth of it. Drop the sign"
        sheet.reject_cells(name, magnitudes > 0, problem)
    other_values = np.abs(np.r_[pd.to_numeric(column, errors="coerce").to_numpy(float), recorded])
    if math.isinf(maximum) and 0 < np.nanmax(other_values, initial=0) <= 1:
        problem = "is in percent, and the other values look like fractions. Drop the sign"
        sheet.reject_cells(name, magnitudes > 1, problem)
    divisor = 100 if maximum <= 1 else 1
    cells = (
        f"{m[1]}{Decimal(m[2]) / divisor}" if m else c for m, c in zip(matches, column, strict=True)
    )
    return pd.Series(cells, column.index, object)


def _infer_decimal_mark(number: str) -> str | None:
    """Return the only decimal mark with which `number` parses, or None."""
    candidates = [mark for mark, pattern in _FORMATS.items() if pattern.fullmatch(number)]
    return candidates[0] if len(candidates) == 1 else None


def _normalize_number(match: re.Match[str]) -> str:
    """Convert to Python's format. Other text, such as a date, is left for the caller to reject."""
    number = match[0]
    mark = number[-4] if _AMBIGUOUS.fullmatch(number) else _infer_decimal_mark(number) or "."
    if not (parts := _FORMATS[mark].fullmatch(number)):
        return number
    return re.sub(r"\D", "", parts[1]) + (f".{parts[2]}" if parts[2] else "")
