"""Reading and writing the cells of a `.csv` file."""

import csv
import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from bs4 import UnicodeDammit

from fisher_design.tables.escaping import escape_text, unescape_text

Rows = list[list[Any]]


def read_delimited(
    path: Path, score_header: Callable[[Rows], int], line_count: int
) -> tuple[Rows, str]:
    """Return the cells, and the delimiter that scores best on the first `line_count` lines.

    The text is UTF-8, UTF-16 with a byte-order mark, or Excel's default on Windows.
    """
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    lines = list(io.StringIO(text, newline=""))

    def split_lines(lines: Iterable[str], delimiter: str, strict: bool = False) -> Rows:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            return [[unescape_text(cell) or None for cell in row] for row in reader]
        except csv.Error as error:
            raise ValueError(
                f"{path.name} has a stray quote, on or before line {reader.line_num} ({error}). "
                "Remove it, or save the file again."
            ) from None

    # The comma comes last, so that it does not split a lone column of decimal commas.
    delimiter = max(";\t,", key=lambda sep: score_header(split_lines(lines[:line_count], sep)))
    return split_lines(lines, delimiter, strict=True), delimiter


def format_delimited(rows: Rows, newline: str) -> str:
    """Return comma-separated text in which a spreadsheet changes no text and drops no digits."""
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def _format_cell(cell: object) -> object:
    if isinstance(cell, float) and "e" in str(cell):  # Excel would keep three digits of it
        return np.format_float_positional(cell, trim="0")
    return escape_text(cell) if isinstance(cell, str) else cell
