"""The tables that the CLI writes: predictions, and all trials."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
from ax.api.client import Client

import fisher_design_ax as fda
from fisher_design.space.encoding import Encoding
from fisher_design.space.violations import describe_violations
from fisher_design.tables import spreadsheets
from fisher_design.tables.cell_parsing import Reading
from fisher_design.tables.escaping import UnescapedText
from fisher_design.tables.frames import Sheet, make_unique_titles, normalize_level, read_inputs
from fisher_design.tables.precision import is_same_value
from fisher_design.tables.readings import NOT_MEASURED, find_derived_mismatches
from fisher_design_ax.sheets.formats import SpreadsheetFormat
from fisher_design_cli import summaries

VersionTest = Callable[[pd.DataFrame, pd.DataFrame], bool]
"""Whether a file's table is an earlier version of the table that is to replace it."""

MAX_EXACT_NUMBER = 1e15
"""A spreadsheet keeps every digit of an integer below this."""
_INPUTS_DESCRIPTION = "table of inputs"


def read_inputs_file(path: Path, encoding: Encoding) -> pd.DataFrame:
    """Return the file's table, with its parameters' columns first and as numbers."""
    names, numeric = list(encoding.parameters), encoding.numeric_names
    file_table = spreadsheets.read_table(path, names)
    rows = spreadsheets.normalize_columns(file_table, _INPUTS_DESCRIPTION, names, numeric)
    sheet = Sheet(rows, _INPUTS_DESCRIPTION, [], names)
    for name in sheet.frame.columns.intersection(numeric):
        numbers = [
            int(x) if x.is_integer() and abs(x) < MAX_EXACT_NUMBER else x
            for x in sheet.parse_numbers(name)
        ]
        sheet.frame[name] = pd.Series(numbers, sheet.frame.index, object)
    others = rows.loc[:, rows.columns.isin(sheet.extra_columns)]
    is_blank = (others.columns == "") & others.isna().all().to_numpy()
    others = others.loc[:, ~is_blank].astype(object).map(_preserve_cell)
    return pd.concat([sheet.frame, others], axis=1)


def _preserve_cell(cell: object) -> object:
    """Convert a cell of an extra column so that it is written exactly as it was read."""
    if type(cell) is not str:
        return cell
    for kind in (int, float):
        with suppress(ValueError):
            if str(number := kind(cell)) == cell and abs(number) < MAX_EXACT_NUMBER:
                return number
    return UnescapedText(cell)


def build_predictions_table(
    rows: pd.DataFrame, model: fda.FittedModel
) -> tuple[pd.DataFrame, list[str]]:
    """Return `rows` with predictions, standard deviations and constraint violations.

    A duplicate title gets underscores, except for parameters and outputs. The second result lists
    the titles of the user's extra columns.
    """
    encoding = model.encoding
    inputs = read_inputs(rows, _INPUTS_DESCRIPTION, encoding)[0]
    derived = Sheet(rows.loc[inputs.index], _INPUTS_DESCRIPTION, [], encoding.parameters)
    violations = describe_violations(inputs, encoding)
    for name, is_mismatch in find_derived_mismatches(derived, encoding, inputs).items():
        violations[is_mismatch] += f"; {name} is not {encoding.derived[name].formula}"
    violations = violations.str.removeprefix("; ").replace("", None).rename("infeasible")

    is_parameter = rows.columns.isin(list(encoding.parameters))
    parameters, others = rows.loc[:, is_parameter], rows.loc[:, ~is_parameter]
    means, stds = model.predict(rows), model.predict_std(rows)
    added = pd.concat([stds.add_suffix("_std"), violations], axis=1)
    reserved = [*parameters, *means, NOT_MEASURED]
    added.columns = pd.Index(make_unique_titles(added.columns, reserved))
    others = others.set_axis(make_unique_titles(others.columns, [*reserved, *added]), axis=1)
    table = pd.concat([parameters, others, means, added], axis=1).assign(**{NOT_MEASURED: 1})
    return table, list(others.columns)


def build_trials_table(client: Client) -> pd.DataFrame:
    """Return every trial as a row that `record` can read: status, inputs, readings and notes."""
    study, titles = fda.describe(client), SpreadsheetFormat(client).titles
    readings = study.readings.astype(object)
    values, sides = study.readings.to_numpy(), study.sides.to_numpy()
    for row, column in zip(*np.nonzero(sides), strict=True):
        value, side = values[row, column], sides[row, column]
        readings.iloc[row, column] = str(Reading(float(value), side=int(side)))
    sems = study.sems.dropna(axis=1, how="all").add_suffix("_sem")
    status = summaries.get_statuses(study).to_frame()
    added = pd.concat([status, sems, study.other_metrics], axis=1)
    added.columns = pd.Index(make_unique_titles(added.columns, [*study.points, *readings, *titles]))
    notes = study.notes.to_frame(titles.notes)
    parts = [added.iloc[:, :1], study.points.astype(object), readings, added.iloc[:, 1:], notes]
    return pd.concat(parts, axis=1).reset_index(names=titles.trial)


def check_replaceable(table: pd.DataFrame, is_earlier_version: VersionTest, path: Path) -> None:
    """Raise if `path` exists and holds anything but an earlier version of `table`."""
    if not path.exists():
        return
    try:
        cells, is_only_content, _ = spreadsheets.read_table(path, list(table.columns))
    except ValueError:
        is_safe = False
    else:
        has_known_titles = cells.columns.is_unique and cells.columns.isin(table.columns).all()
        is_safe = bool(is_only_content and has_known_titles and is_earlier_version(cells, table))
    if not is_safe:
        raise FileExistsError(f"{path} holds other data, perhaps results. Use a new name.")


def is_earlier_predictions(user_titles: list[str], old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Return whether each row of `old` is a prediction, and `new` keeps its `user_titles` cells.

    Results may have been typed in those columns.
    """
    is_predicted = NOT_MEASURED in old and bool(old[NOT_MEASURED].notna().all())
    return is_predicted and _is_preserved(old.loc[:, old.columns.isin(user_titles)], new)


def is_earlier_trials(corrections: pd.DataFrame, old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Return whether `old` is a table of trials whose every value is in `new` or `corrections`."""
    trial_title, status_title = new.columns[:2]
    if trial_title not in old or status_title not in old:
        return False
    old = old.drop(columns=status_title)  # the status may have changed
    for index, title, value in corrections[["trial", "column", "old"]].itertuples(index=False):
        if title in old:
            is_trial = old.iloc[:, 0].map(normalize_level) == index
            is_replaced = old[title][is_trial].map(partial(_is_same_cell, value))
            old.loc[is_replaced.index[is_replaced.astype(bool)], title] = None
    return _is_preserved(old, new)


def _is_preserved(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Return whether `new` has every non-empty value of `old` in the same row and column."""
    pairs = (pair for title in old for pair in zip_longest(old[title], new[title]))
    return all(old_cell is None or _is_same_cell(old_cell, cell) for old_cell, cell in pairs)


def _is_same_cell(old: object, new: object) -> bool:
    return is_same_value(normalize_level(old), normalize_level(new))
