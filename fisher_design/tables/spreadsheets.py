"""Reading and writing a table in a `.csv` or `.xlsx` file, with detection of its header row."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fisher_design.size_limits import check_size
from fisher_design.tables.delimited import Rows, format_delimited, read_delimited
from fisher_design.tables.frames import Sheet, format_truncated_list, normalize_name
from fisher_design.tables.number_parsing import normalize_numbers
from fisher_design.tables.workbooks import format_workbook, read_workbook

SUFFIXES = (".csv", ".xlsx")
HEADER_SEARCH_ROWS = 50
"""The number of leading rows that are searched for the header."""


class FileTable(NamedTuple):
    """A table, whether it is the file's only content, and whether its delimiter is a semicolon."""

    cells: pd.DataFrame
    """Indexed by the spreadsheet's row numbers, with None for an empty cell."""
    is_only_content: bool
    has_semicolons: bool = False


def read_tables(
    path: Path, titles: Collection[str], required: Sequence[Collection[str]] = ()
) -> dict[str, FileTable]:
    """Return the table of each worksheet whose header has the most `titles`, by worksheet name.

    Args:
        required: Groups of titles. If any headers have a title of every group, those count instead.
    """
    check_size("bytes in a sheet", path.stat().st_size)
    expected, is_workbook, delimiter = set(map(normalize_name, titles)), _is_workbook(path), ""
    if is_workbook:
        worksheets = read_workbook(path)
    else:
        rows, delimiter = read_delimited(
            path, lambda rows: len(_find_header(rows, expected)[0]), HEADER_SEARCH_ROWS
        )
        worksheets = {"": rows}
    headers = {name: _find_header(rows, expected) for name, rows in worksheets.items()}
    if not (max_matches := max(len(present) for present, _ in headers.values())):
        raise ValueError(
            f"{path.name} has no header with any of the columns "
            f"{format_truncated_list(list(titles))}. Add one, or check that this is the right file."
        )
    groups = [set(map(normalize_name, group)) for group in required]
    complete = [n for n, (names, _) in headers.items() if groups and all(names & g for g in groups)]
    tables = {}
    for name in complete or [n for n, (names, _) in headers.items() if len(names) == max_matches]:
        rows, start = worksheets[name], headers[name][1]
        width = max(map(len, rows)) if is_workbook else len(rows[start])
        others = [rows[:start], *(other for key, other in worksheets.items() if key != name)]
        has_others = any(_is_filled(cell) for other in others for row in other for cell in row)
        cells = _extract_table(rows, start, width, path)
        tables[name] = FileTable(cells, not has_others, delimiter == ";")
    return tables


def read_table(path: Path, titles: Collection[str]) -> FileTable:
    """Return the one table whose header has the most of these `titles`."""
    table, *others = (tables := read_tables(path, titles)).values()
    if others:
        raise ValueError(
            f"The worksheets {list(tables)} of {path.name} each hold such a table. Keep one in "
            "this file."
        )
    return table


def normalize_columns(
    table: FileTable, description: str, names: Sequence[str], numeric: Sequence[str]
) -> pd.DataFrame:
    """Return the cells, with the `numeric` ones of the columns `names` in Python's format."""
    sheet = Sheet(table.cells, description, [], dict.fromkeys([*names, *numeric]))
    numbers = Sheet(sheet.frame, description, [name for name in numeric if name in sheet.frame])
    normalized = normalize_numbers(numbers, semicolons=table.has_semicolons)
    others = table.cells.loc[:, table.cells.columns.isin(sheet.extra_columns)]
    return pd.concat([sheet.frame.drop(columns=normalized.columns), normalized, others], axis=1)


def format_csv(table: pd.DataFrame, newline: str = "\r\n") -> str:
    """Format the table without its index, escaping text that a spreadsheet would convert."""
    return format_delimited(_list_rows(table), newline)


def serialize_table(table: pd.DataFrame, path: Path) -> bytes:
    """Serialize the table without its index, in the format that the suffix of `path` names."""
    if _is_workbook(path):
        return format_workbook(_list_rows(table))
    return format_csv(table).encode("utf-8-sig")  # without the BOM, Excel assumes a code page


def _list_rows(table: pd.DataFrame) -> Rows:
    cells = table.astype(object).where(table.notna(), None)
    return [list(table.columns), *cells.to_numpy().tolist()]


def _is_workbook(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path.name} is not a .csv or .xlsx file. Save it as one of those.")
    return path.suffix.lower() == ".xlsx"


def _is_filled(cell: object) -> bool:
    return cell is not None and bool(str(cell).strip())


def _find_header(rows: Rows, expected: set[str]) -> tuple[set[str], int]:
    """Return the `expected` titles of the first row that has the most, and that row's index."""
    headers = (
        (expected & set(map(normalize_name, filter(None, row))), index)
        for index, row in enumerate(rows[:HEADER_SEARCH_ROWS])
    )
    return max(headers, key=lambda header: len(header[0]), default=(set(), 0))


def _extract_table(rows: Rows, header_index: int, width: int, path: Path) -> pd.DataFrame:
    """Return the non-empty rows below the header, by row number, without repeats of the header."""
    header = rows[header_index]
    body = {
        number: row
        for number, row in enumerate(rows[header_index + 1 :], header_index + 2)
        if any(map(_is_filled, row)) and row != header
    }
    for number, row in body.items():
        if any(map(_is_filled, row[width:])):
            raise ValueError(
                f"Row {number} of {path.name} has more cells than the header. Give each column a "
                "title, and quote any decimal comma in a comma-separated file."
            )
    titles, *cells = ((row + [None] * width)[:width] for row in (header, *body.values()))
    return pd.DataFrame(cells, list(body), [str(title or "") for title in titles], dtype=object)
