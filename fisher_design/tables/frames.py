"""Parsing and validation of users' DataFrames, with errors that name the cell."""

import io
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fisher_design.outputs.declarations import ScalarOutput
from fisher_design.remedies import select_remedy, warn_caller
from fisher_design.space.axis import Array, Axis
from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Value
from fisher_design.tables.cell_parsing import (
    BOOLEANS,
    Reading,
    describe_formats,
    find_invalid_readings,
    parse_reading,
)
from fisher_design.tables.escaping import unescape_text

Table = pd.DataFrame | Mapping[str, Any] | pd.Series
"""A DataFrame, or one row as a dict or a Series."""

MAX_RANGE_WIDTHS_OUTSIDE = 3
"""A value more than this many range widths outside its range is probably a mistake."""


class Sheet:
    """The required `names` and `optional` columns of a table, ignoring order, case and padding."""

    def __init__(
        self,
        frame: pd.DataFrame,
        description: str,
        names: Sequence[str],
        optional: Iterable[str] = (),
    ) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(
                f"The {description} must be a pandas DataFrame, not {type(frame).__name__}."
            )
        self.description = description
        indices = self._find_columns(frame.columns, dict.fromkeys([*names, *optional]))
        if missing := [name for name in names if name not in indices]:
            raise ValueError(
                f"The {description} has no column {format_truncated_list(missing)}; its columns "
                f"are {list(frame.columns[:20])}. Rename or add columns."
                + select_remedy(
                    python=" If the file was misread, set sep= or skiprows= in pandas.", command=""
                )
            )
        self.frame = frame.iloc[:, list(indices.values())].set_axis(list(indices), axis=1)
        used = set(indices.values())
        others = (title for i, title in enumerate(frame.columns) if i not in used)
        self.extra_columns = [title for title in others if isinstance(title, str)]
        """The titles of the other columns."""
        self._raw_frame = self.frame.copy(deep=False)  # blank strings are not yet masked
        for name, column in self.frame.items():
            if not pd.api.types.is_numeric_dtype(column):
                self.frame[name] = column.mask(column.astype(str).str.strip() == "")

    def drop_empty_rows(self, names: Iterable[str]) -> NDArray[np.bool_]:
        """Drop the rows that are empty in all columns `names`; return a mask of the others."""
        nonempty = self.frame[list(names)].notna().any(axis=1).to_numpy()
        self.frame, self._raw_frame = self.frame[nonempty], self._raw_frame[nonempty]
        return nonempty

    def reject_cells(self, name: str, invalid: NDArray[np.bool_], problem: str) -> None:
        """Raise ValueError for the first `invalid` cell of column `name`, if there is one."""
        if invalid.any():
            first = self.frame[name].iloc[[int(invalid.argmax())]]
            label, value = first.index.tolist()[0], first.tolist()[0]
            cell = "the empty cell" if pd.isna(value) else repr(value)
            suffix = f" The column has {invalid.sum()} such cells." if invalid.sum() > 1 else ""
            raise ValueError(
                f"Row {label!r}, column {name!r} of the {self.description}: {cell} "
                f"{problem}.{suffix}"
            )

    def parse_numbers(self, name: str, *, required: bool = False) -> Array:
        """Parse a column as finite floats. An empty cell is NaN, or an error if `required`."""
        column = self.frame[name]
        if column.dtype.kind in "mMc":  # pandas would turn dates into nanoseconds
            column = column.astype(str).mask(column.isna())
        empty = column.isna().to_numpy()
        cells = column.astype(object) if column.dtype.kind == "O" else column
        is_numeric = pd.to_numeric(cells, errors="coerce").notna().to_numpy()
        self._reject_malformed(name, ~is_numeric & ~empty, "a number")
        values = np.full(len(column), np.nan)
        values[is_numeric] = column[is_numeric].to_numpy(dtype=float)  # to_numeric can lose a digit
        self.reject_cells(name, np.isinf(values), "is not finite. Correct or empty the cell")
        self.reject_cells(name, empty & required, "needs a value. Fill it in or drop the row")
        return values

    def parse_readings(self, name: str, output: ScalarOutput) -> tuple[Array, Array, Array]:
        """Parse a column of `output` into the fields of `Reading`: values, SEMs and sides."""
        column = self.frame[name]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
            values = column.to_numpy(float)
            sems, sides = np.full_like(values, np.nan), np.zeros_like(values)
        else:
            cells = column.astype(object).where(column.notna(), None)
            parsed = [parse_reading(cell, output) or Reading(np.nan) for cell in cells]
            values, sems, sides = np.array(parsed).reshape(-1, 3).T
            malformed = np.isnan(values) & column.notna().to_numpy()
            self._reject_malformed(name, malformed, describe_formats(output))
        self.reject_cells(name, np.isinf(values), "is not finite. Correct or empty the cell")
        is_invalid_sem = np.isinf(sems) | (sems < 0)
        self.reject_cells(name, is_invalid_sem, "has a negative or infinite standard error")
        invalid, rule = find_invalid_readings(output, values, sides, sems)
        self.reject_cells(name, invalid, f"is invalid: {rule}")
        return values, sems, sides

    def parse_choices(self, name: str, values: Sequence[Value]) -> NDArray[np.object_]:
        """Match each cell of a column to one of the declared `values`."""
        codes, cells = pd.factorize(self._raw_frame[name], use_na_sentinel=False)
        matched = np.empty(len(cells), dtype=object)
        for i, cell in enumerate(cells):
            matches = [v for v in values if not pd.isna(cell) and v == cell]
            if not matches and isinstance(cell, str):  # pandas does not unescape cells
                matches = [v for v in values if v == unescape_text(cell)]
            matches = matches or [v for v in values if normalize_level(v) == normalize_level(cell)]
            if pd.isna(cell) and any(map(_is_blank, values)):
                matches = _list_missing_levels(values)
            if len(matches) != 1:
                hint = select_remedy(
                    python=" (pandas reads 'None' and 'NA' as empty unless keep_default_na=False)",
                    command="",
                )
                problem = f"is not one of {list(values)}" + (hint if pd.isna(cell) else "")
                self.reject_cells(name, codes == i, problem)
            matched[i] = matches[0]
        return matched[codes]

    def parse_inputs(self, encoding: Encoding) -> pd.DataFrame:
        """Parse the tunable parameters as their declared types. They may be out of bounds."""
        for name in encoding.fixed.keys() & set(self.frame):
            nonempty = Sheet(self.frame.dropna(subset=name), self.description, [name])
            nonempty.parse_choices(name, [encoding.fixed[name].value])
        columns = {name: self._parse_axis(axis) for name, axis in encoding.axes.items()}
        return pd.DataFrame(columns, index=self.frame.index)

    def _reject_malformed(self, name: str, invalid: NDArray[np.bool_], expected: str) -> None:
        if not invalid.any():
            return
        texts = self.frame[name].map(str)
        hint = select_remedy(python="; decimal commas need decimal=',' in pandas", command="")
        hint = hint if "," in texts.iloc[int(invalid.argmax())] else ""
        is_formula = invalid & texts.str.startswith("=").to_numpy(bool)
        problem = "is a formula that has not been calculated. Recalculate the workbook, and save it"
        self.reject_cells(name, is_formula, problem)
        self.reject_cells(name, invalid, f"is not {expected}. Correct or empty the cell{hint}")

    def _parse_axis(self, axis: Axis) -> NDArray[np.generic]:
        if not axis.is_numeric:
            return self.parse_choices(axis.name, axis.values)
        values = self.parse_numbers(axis.name, required=True)
        if axis.parameter.value_type is int:
            is_fractional = np.abs(values - values.round()) > 1e-9
            self.reject_cells(axis.name, is_fractional, "is not a whole number")
            values = values.round()
        elif axis.values:  # a sheet has 0.3 where a stepped range has 0.30000000000000004
            nearest, atol = axis.round_values(values), 1e-12 * np.abs(axis.sorted_values).max()
            values = np.where(np.isclose(values, nearest, rtol=1e-9, atol=atol), nearest, values)
        is_encodable = np.isfinite(axis.encode(values)[:, 0])
        self.reject_cells(axis.name, ~is_encodable, f"is off the {axis.scale} scale")
        return values

    def _find_columns(self, titles: pd.Index, expected: Collection[str]) -> dict[str, int]:
        """Return the column index of each `expected` name that is present, exact titles first."""
        groups: dict[str, dict[int, object]] = defaultdict(dict)
        for index, title in enumerate(titles):
            groups[normalize_name(title)][index] = title
        name_counts, columns = Counter(map(normalize_name, expected)), {}
        for name in expected:
            similar = groups[key := normalize_name(name)]
            indices = [i for i, title in similar.items() if title == name]
            indices = indices or [i for i, title in similar.items() if title not in expected]
            if name_counts[key] > 1:  # such as the input y and the output Y: the case must match
                indices = [i for i in indices if str(similar[i]).strip() == name]
            elif len(indices) > 1:
                raise ValueError(
                    f"The {self.description} has {len(indices)} columns {name!r}. Keep one."
                )
            if len(indices) == 1:
                columns[name] = indices[0]
        return columns


def as_frame(table: Table) -> pd.DataFrame:
    """Convert a dict or a Series to a table of one row, or of several if it holds lists."""
    if not isinstance(table, Mapping | pd.Series):
        return table
    has_lists = any(map(pd.api.types.is_list_like, dict(table).values()))
    return pd.DataFrame(dict(table) if has_lists else [table])


def read_inputs(
    frame: pd.DataFrame, description: str, encoding: Encoding, extra: Sequence[str] = ()
) -> tuple[pd.DataFrame, Sheet, NDArray[np.bool_]]:
    """Return the parsed inputs of the non-empty rows, their `Sheet`, and a mask of those rows."""
    sheet = Sheet(frame, description, [*encoding.axes, *extra], encoding.fixed)
    if all(any(map(_is_blank, axis.values)) for axis in encoding.axes.values()):
        row_mask = np.ones(len(frame), bool)  # an empty row is a point of this space
    else:
        row_mask = sheet.drop_empty_rows(encoding.axes)
    return sheet.parse_inputs(encoding), sheet, row_mask


def is_far_outside(values: Array, bounds: Array) -> NDArray[np.bool_]:
    """Test for values over `MAX_RANGE_WIDTHS_OUTSIDE` range widths outside the `bounds`."""
    radius = (MAX_RANGE_WIDTHS_OUTSIDE + 0.5) * np.ptp(bounds)
    return np.asarray(np.abs(values - bounds.mean()) > radius)


def warn_of_far_rows(inputs: pd.DataFrame, encoding: Encoding, description: str) -> None:
    """Warn of rows far outside a parameter's range, in the user's units or on its scale."""
    for name, axis in encoding.axes.items():
        if not axis.is_numeric:
            continue
        values = inputs[name].to_numpy(dtype=float)
        far = is_far_outside(values, axis.raw_bounds)
        far |= is_far_outside(axis.encode(values)[:, 0], axis.bounds[:, 0])
        if far.any():
            low, high = axis.raw_bounds
            warn_caller(
                f"Rows {format_truncated_list(inputs.index[far])} of the {description} lie far "
                f"outside the range of {name!r}, {low:g} to {high:g}, with "
                f"{format_truncated_list(values[far])}. They are used as they are. Check their "
                "units: a percentage for a fraction, say."
            )


def format_truncated_list(items: pd.Index | NDArray[np.generic] | list[Any]) -> str:
    suffix = f" and {len(items) - 10:,} more" if len(items) > 10 else ""
    return f"{pd.Index(items[:10]).tolist()}{suffix}"


def list_backfilled_parameters(frame: pd.DataFrame, encoding: Encoding) -> list[str]:
    """List the parameters that have a backfill value and no column in `frame`."""
    added = [name for name in encoding.axes if name in encoding.backfill]
    present = Sheet(frame, "table", [], encoding.axes).frame if added else ()
    return [name for name in added if name not in present]


def normalize_name(text: object) -> str:
    """Normalize padding, letter case and Unicode form, for comparison."""
    return unicodedata.normalize("NFKC", str(text)).strip().casefold()


def _is_blank(value: Value) -> bool:
    return isinstance(value, str) and not value.strip()


def _list_missing_levels(values: Sequence[Value]) -> list[Value]:
    """List the `values` that may appear as an empty cell, such as "" or, in pandas, "None"."""
    parsed = pd.read_csv(io.StringIO(pd.DataFrame({"value": list(values)}).to_csv()))["value"]
    return [v for v, cell in zip(values, parsed, strict=True) if pd.isna(cell) or _is_blank(v)]


def normalize_level(cell: object) -> object:
    """Normalize a choice's letter case, padding and number format, for comparison."""
    if cell is None or cell is pd.NA:
        return np.nan
    text = normalize_name(cell)
    try:
        return (float(text[:-1]), "%") if text.endswith("%") else float(text)
    except ValueError:
        return BOOLEANS.get(text, text)


def make_unique_titles(titles: Iterable[str], reserved: Iterable[str]) -> list[str]:
    """Append underscores to each title until no other has it, whatever the letter case."""
    used, unique = set(map(normalize_name, reserved)), []
    for title in titles:
        while normalize_name(title) in used:
            title += "_"
        used.add(normalize_name(title))
        unique.append(title)
    return unique
