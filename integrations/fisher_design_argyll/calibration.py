"""A printer's calibration curves, which `colprof` uses to compute total ink coverage."""

from pathlib import Path

import fisher_design_ax as fda
from fisher_design.codec import JsonObject
from fisher_design_argyll.cgats import Table, prefix_errors, read_tables
from fisher_design_argyll.devices import Device, detect_colour_space

_METADATA_KEY = "argyll_calibration"


def find_calibration(tables: list[Table], printer: Device) -> str | None:
    """Return the text of the CAL table for the colour space of `printer`, or None."""
    for table in tables:
        is_printer = table.identifier == "CAL" and table.keywords.get("DEVICE_CLASS") == "OUTPUT"
        if is_printer and detect_colour_space(table.cells.columns) == printer.colour_space:
            return table.text
    return None


def read_calibration(path: Path, printer: Device) -> str:
    """Return the text of the CAL table in a `.cal`, `.ti2` or `.ti3` file."""
    with prefix_errors(path):
        text = find_calibration(read_tables(path), printer)
    if text is None:
        raise ValueError(
            f"{path} has no calibration of a {printer.colour_space} printer; use printcal's .cal."
        )
    return text


def build_calibration_metadata(tables: list[Table], printer: Device) -> JsonObject:
    """Return a sheet's calibration as trial metadata, so that it is saved with the study."""
    return {_METADATA_KEY: text} if (text := find_calibration(tables, printer)) else {}


def get_latest_calibration(study: fda.Study) -> str:
    """Return the calibration of the last sheet that had one, or ""."""
    newest_first = study.metadata.iloc[::-1]
    return next((entry[_METADATA_KEY] for entry in newest_first if _METADATA_KEY in entry), "")
