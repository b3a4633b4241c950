"""Reading and writing the cells of an `.xlsx` file."""

import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import openpyxl
from openpyxl.styles import Font
from openpyxl.styles.numbers import FORMAT_TEXT
from openpyxl.utils import get_column_letter

from fisher_design.size_limits import check_size
from fisher_design.tables.delimited import Rows
from fisher_design.tables.escaping import LiteralText

_FORMAT_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
"""The parts of a number format that do not act on the number: text, padding and colours."""


def read_workbook(path: Path) -> dict[str, Rows]:
    """Return each worksheet's cells. A formula gives its calculated result, or else its text."""
    content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size("bytes in a sheet", sum(part.file_size for part in archive.infolist()))
            settings = ElementTree.fromstring(archive.read("xl/workbook.xml")).find("{*}calcPr")
        worksheets = _read_cells(content, results=False)
        values = (cell for rows in worksheets.values() for row in rows for cell in row)
        if any(isinstance(value, str) and value.startswith("=") for value in values):
            # A library that cannot calculate stores 0 for each formula, and sets this flag.
            is_calculated = settings is None or settings.get("fullCalcOnLoad") not in ("1", "true")
            placeholders = (None,) if is_calculated else (None, 0, _format_percent(0))
            for name, rows in _read_cells(content, results=True).items():
                worksheets[name] = [
                    [cell if result in placeholders else result for cell, result in cells]
                    for cells in map(zip, worksheets[name], rows, strict=True)
                ]
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:  # bad XML is a SyntaxError
        raise ValueError(
            f"{path.name} is damaged, or is not a workbook ({error}). Save it again as .xlsx."
        ) from None
    if not worksheets:
        raise ValueError(
            f"{path.name} has no worksheet that can be read. If it is a Strict Open XML "
            "Spreadsheet, save it again as an Excel Workbook."
        )
    return worksheets


def format_workbook(rows: Rows) -> bytes:
    """Return a workbook of one worksheet, whose first row is the header. Text stays text."""
    workbook, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    worksheet = workbook.create_sheet("trials")
    worksheet.freeze_panes = "B2"
    for number, title in enumerate(rows[0], 1):
        worksheet.column_dimensions[get_column_letter(number)].width = max(12, len(str(title)) + 3)
    for index, row in enumerate(rows):
        worksheet.append([_build_cell(worksheet, value, bold=index == 0) for value in row])
    workbook.save(content)
    return content.getvalue()


def _read_cells(content: bytes, *, results: bool) -> dict[str, Rows]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # warnings about unsupported styles
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=results)
        worksheets = {}
        for worksheet in workbook.worksheets:
            worksheet.reset_dimensions()
            worksheets[worksheet.title] = [list(map(_get_value, r)) for r in worksheet.iter_rows()]
    return worksheets


def _get_value(cell: Any) -> object:
    """Return a cell's value. A number with a percent format, such as 0.85, becomes "85%"."""
    if cell.value is None:
        return "" if cell.data_type == "str" else None  # a formula whose result is an empty string
    if cell.data_type == "s":
        return LiteralText(cell.value)
    if cell.data_type == "n" and "%" in (cell.number_format or ""):
        positive, *others = _FORMAT_LITERALS.sub("", cell.number_format).split(";")
        if "%" in (others[0] if others and cell.value < 0 else positive):
            return _format_percent(cell.value)
    return getattr(cell.value, "text", cell.value)  # an array formula has its text there


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:#.15g}%"


def _build_cell(worksheet: Any, value: object, *, bold: bool) -> object:
    if not isinstance(value, str):
        return value
    cell = openpyxl.cell.WriteOnlyCell(worksheet, value)
    # With this format, a level that is typed over the cell stays text too.
    cell.data_type, cell.number_format = "s", FORMAT_TEXT
    if bold:
        cell.font = Font(bold=True)
    return cell
