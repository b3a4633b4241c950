"""The CGATS text format: keyword lines and tables, with no knowledge of colour."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fisher_design.atomic import check_directory

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Lines = Iterator[tuple[int, list[str]]]

MAX_BYTES = 64 * 2**20
PREDICTION_DESCRIPTOR = "Predicted by fisher-design, not measured"
"""The descriptor of an exported table."""
_KNOWN_IDENTIFIER = re.compile(r"CTI\d|CAL$|CGATS|ISO28178|IT8")
_TOKEN = re.compile(r'"((?:[^"]|"")*)"|(#.*)|([^\s;"]+)')


@dataclass(frozen=True)
class Table:
    """One table of a file. Its rows and keyword lines are indexed by line number."""

    identifier: str  # such as CTI3; inherited from the previous table if absent
    header: dict[int, str]  # every keyword line above the table, in upper case
    keywords: dict[str, str]  # those of this table alone, in upper case
    cells: pd.DataFrame  # text, under upper-case field names
    text: str  # as in the file

    @property
    def is_predicted(self) -> bool:
        """Whether `export_ti3` wrote the table."""
        return self.keywords.get("DESCRIPTOR") == PREDICTION_DESCRIPTOR.upper()

    def has_fields(self, fields: list[str]) -> bool:
        return set(fields) <= set(self.cells.columns)

    def parse_numbers(self, fields: list[str]) -> Array:
        """Return `fields` as a rows x fields array of finite numbers."""
        text = self.cells[fields].to_numpy().ravel()
        normalized = [cell.replace(",", ".").replace("−", "-") for cell in text]
        values = np.asarray(pd.to_numeric(pd.Series(normalized), errors="coerce"), dtype=float)
        values = values.reshape(-1, len(fields))
        self.check_cells(np.isfinite(values), fields, "is not a number; correct or delete the row")
        return values

    def check_cells(self, is_valid: Mask, fields: list[str], message: str) -> None:
        """Raise `ValueError` with `message` for the first cell where `is_valid` is False."""
        if not is_valid.all():
            row, column = np.argwhere(~is_valid)[0]
            line_number, cell = self.cells.index[int(row)], self.cells[fields[column]].iloc[row]
            raise ValueError(f"line {line_number}: {fields[column]} = {cell!r} {message}.")


@contextmanager
def prefix_errors(path: str | Path) -> Iterator[None]:
    """Prefix `path` to the message of a `ValueError`, which names at most a line."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_tables(path: Path) -> list[Table]:
    """Parse all tables of a CGATS file. Raise `ValueError` if it is truncated or malformed."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_BYTES // 2**20} MB; split it.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if text.lstrip().startswith("<"):
        raise ValueError(
            "the file is XML, such as CxF, and not CGATS. Convert CxF with Argyll's cxf2ti3, or "
            "export the measurements as CGATS."
        )
    raw_lines = text.split("\n")
    lines = _tokenize_lines(raw_lines)
    tables: list[Table] = []
    header: dict[int, str] = {}
    keywords: dict[str, str] = {}
    fields: list[str] = []
    identifier, declared_count, line_number, start = "", None, 0, 0
    for line_number, tokens in lines:
        keyword = tokens[0].upper()
        if keyword == "BEGIN_DATA_FORMAT":
            fields = _parse_fields(lines, line_number, tokens[1:])
        elif keyword == "NUMBER_OF_SETS":
            declared_count = int(tokens[1]) if tokens[1:] and tokens[1].isdecimal() else None
        elif keyword == "BEGIN_DATA":
            cells, end = _parse_rows(lines, line_number, fields, declared_count)
            table_text = "\n".join(raw_lines[start:end])
            tables.append(Table(identifier, dict(header), keywords, cells, table_text))
            keywords, fields, declared_count, start = {}, [], None, end
        else:
            if not identifier or (not keywords and len(tokens) == 1):
                identifier = keyword
            header[line_number] = " ".join(tokens).upper()
            keywords[keyword] = " ".join(tokens[1:]).upper()
    if fields or (not tables and _KNOWN_IDENTIFIER.match(identifier)):
        raise ValueError(f"line {line_number}: the file ends with no BEGIN_DATA. It is truncated.")
    if not tables:
        raise ValueError(
            "the file has no BEGIN_DATA, so it is not CGATS text (ASCII or UTF-8, cells separated "
            "by spaces or tabs). Export the measurements as CGATS."
        )
    return tables


def format_table(identifier: str, keywords: Mapping[str, str], frame: pd.DataFrame) -> str:
    """Format a numeric `frame` as CGATS text, with its named index as the first field."""
    frame = frame.reset_index()
    lines = [identifier, "", *(f'{key} "{value}"' for key, value in keywords.items()), ""]
    lines += [f"NUMBER_OF_FIELDS {frame.shape[1]}", "BEGIN_DATA_FORMAT", " ".join(frame.columns)]
    lines += ["END_DATA_FORMAT", "", f"NUMBER_OF_SETS {len(frame)}", "BEGIN_DATA"]
    rows = frame.to_csv(sep=" ", header=False, index=False, float_format="%.6f")
    return "\n".join([*lines, *rows.splitlines(), "END_DATA", ""])


def check_replaceable(path: Path, is_replaceable: Callable[[Table], bool]) -> None:
    """Raise `FileExistsError` unless `path` is absent, empty, or has only replaceable tables.

    A CAL table after the first table is always replaceable.
    """
    check_directory(path)
    if not path.exists() or not path.stat().st_size:
        return
    try:
        first, *others = read_tables(path)
        is_safe = all(map(is_replaceable, [first, *(t for t in others if t.identifier != "CAL")]))
    except ValueError:
        is_safe = False
    if not is_safe:
        raise FileExistsError(f"{path} exists and may hold measurements. Use a new name.")


def _tokenize_lines(raw_lines: list[str]) -> Lines:
    """Yield the number and tokens of each non-empty line, without quotes and comments."""
    for line_number, line in enumerate(raw_lines, start=1):
        matches = _TOKEN.findall(line)
        tokens = [bare or quoted.strip() for quoted, comment, bare in matches if not comment]
        if any(tokens):
            yield line_number, tokens


def _parse_fields(lines: Lines, line_number: int, names: list[str]) -> list[str]:
    while not names or names[-1].upper() != "END_DATA_FORMAT":
        line_number, tokens = next(lines, (line_number, []))
        if not tokens:
            raise ValueError(f"line {line_number}: the file is truncated before END_DATA_FORMAT.")
        names += tokens
    fields = [name.upper() for name in names[:-1]]
    if (repeated := pd.Index(fields).duplicated()).any():
        raise ValueError(f"line {line_number}: field {fields[repeated.argmax()]} is listed twice.")
    return fields


def _parse_rows(
    lines: Lines, line_number: int, fields: list[str], declared_count: int | None
) -> tuple[pd.DataFrame, int]:
    """Return the rows up to END_DATA, and its line number. A row may span several lines."""
    if not fields:
        raise ValueError(f"line {line_number}: the table has no BEGIN_DATA_FORMAT.")
    rows: dict[int, list[str]] = {}
    row: list[str] = []
    start, has_end = line_number, False
    for line_number, tokens in lines:
        has_end = tokens[0].upper() == "END_DATA"
        if has_end or (row and len(row) + len(tokens) > len(fields)):
            break
        start, row = start if row else line_number, row + tokens
        if len(row) == len(fields):
            rows[start], row = row, []
    if row:
        raise ValueError(
            f"line {start}: the row has {len(row)} values for {len(fields)} fields. The file is "
            "truncated, or a cell is empty or holds an unquoted space."
        )
    if not has_end:
        raise ValueError(f"line {line_number}: the file is truncated before END_DATA.")
    if declared_count not in (None, len(rows)):
        raise ValueError(
            f"line {line_number}: the table ends after {len(rows)} rows, but NUMBER_OF_SETS is "
            f"{declared_count}. If rows were added or deleted on purpose, correct that number."
        )
    cells = pd.DataFrame(list(rows.values()), index=list(rows), columns=fields, dtype=object)
    return cells, line_number
