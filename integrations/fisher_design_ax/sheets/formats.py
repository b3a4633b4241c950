"""File formats for writing a batch of trials and reading its results."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

import pandas as pd
from ax.api.client import Client

from fisher_design.codec import JsonObject
from fisher_design.tables import spreadsheets
from fisher_design.tables.frames import Sheet
from fisher_design.tables.readings import is_sem_title
from fisher_design_ax.configuration import candidate_rows
from fisher_design_ax.private import client as internals
from fisher_design_ax.sheets.entries import ReservedTitles, describe_sheet, read_entries
from fisher_design_ax.study import Study


class SheetFormat(ABC):
    """A sheet format, bound to a client. A subclass handles the files with its `suffixes`."""

    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, client: Client) -> None:
        self.client = client

    @abstractmethod
    def check_replaceable(self, path: Path) -> None:
        """Raise if writing a new sheet to `path` would destroy data."""

    def get_required_points(self, forced: pd.DataFrame | None) -> pd.DataFrame | None:
        """Return the points that must be on the next sheet, given the user's `forced` points."""
        return forced

    def round_points(self, points: pd.DataFrame) -> pd.DataFrame:
        """Round suggested `points` to the format's precision. Their trials take these values."""
        return points

    @abstractmethod
    def serialize_points(self, points: pd.DataFrame, path: Path) -> bytes:
        """Return the file's content for `points`, which are indexed by trial."""

    @abstractmethod
    def read_tables(self, path: Path) -> tuple[dict[str, pd.DataFrame], JsonObject]:
        """Return the file's tables by name, and run metadata to store on its last trial.

        A single table is named "". A table needs only the column `trial` and the outputs, and
        errors cite its row labels.
        """


class SpreadsheetFormat(SheetFormat):
    """A row for each trial, with its id and inputs, and empty cells for the outputs and notes."""

    suffixes = spreadsheets.SUFFIXES

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self.design = design = internals.get_node(client).get_design()
        self.titles = ReservedTitles.from_design(design)
        self.columns = [*self.titles, *design.encoding.parameters, *design.column_names]

    def check_replaceable(self, path: Path) -> None:
        if path.exists() and path.stat().st_size and not self._is_unedited(path):
            raise FileExistsError(
                f"{path} holds results or other entries, and is never overwritten. Use a new name."
            )

    def serialize_points(self, points: pd.DataFrame, path: Path) -> bytes:
        table, titles = points.astype(object), self.titles
        if self.design.candidates:
            labels = candidate_rows(self.client).astype(object)
            labels = labels.map(lambda label: label if isinstance(label, int) else str(label))
            table.insert(0, titles.row, labels[~labels.index.duplicated()])
        table = table.reindex(columns=[*table, *self.design.column_names, titles.notes])
        return spreadsheets.serialize_table(table.reset_index(names=titles.trial), path)

    def read_tables(self, path: Path) -> tuple[dict[str, pd.DataFrame], JsonObject]:
        locators = [self.titles.trial, *self.design.encoding.axes]
        tables = spreadsheets.read_tables(path, self.columns, [self.design.column_names, locators])
        if len(tables) == 1:
            tables = {"": tables.popitem()[1]}
        return {name: self._normalize_table(table, name) for name, table in tables.items()}, {}

    def _normalize_table(self, table: spreadsheets.FileTable, worksheet: str = "") -> pd.DataFrame:
        outputs = self.design.column_names
        others = [title for title in table.cells.columns if title not in self.columns]
        sems = [title for title in others if is_sem_title(title, outputs)]
        numeric = [self.titles.trial, *self.design.encoding.numeric_names, *outputs, *sems]
        description = describe_sheet(worksheet)
        return spreadsheets.normalize_columns(table, description, self.columns, numeric)

    def _is_unedited(self, path: Path) -> bool:
        """Return whether the file contains only the ids and inputs of this study's trials."""
        snapshot, encoding = internals.get_node(self.client).get_snapshot(), self.design.encoding
        corrections = Study(self.client).corrections
        generated_titles = [self.titles.trial, self.titles.row, *encoding.parameters]
        try:
            table = spreadsheets.read_table(path, self.columns)
            generated_cells = Sheet(table.cells, "sheet", [], generated_titles).frame
            has_additions = table.cells.count().sum() > generated_cells.count().sum()
            if has_additions or not table.is_only_content:
                return False
            entries, _ = read_entries(self._normalize_table(table), snapshot, corrections)
        except ValueError:
            return False
        return len(entries) == len(table.cells) and all(
            entry.history_row is not None
            and not entry.changes_inputs(snapshot.history.points[entry.history_row], encoding)
            for entry in entries
        )


def create_format(client: Client, path: Path) -> SheetFormat:
    """Create the format for the suffix of `path`."""
    classes = {suffix: cls for cls in SheetFormat.__subclasses__() for suffix in cls.suffixes}
    if path.suffix.lower() not in classes:
        raise ValueError(f"{path} has no sheet format. Use one of the suffixes {list(classes)}.")
    return classes[path.suffix.lower()](client)  # type: ignore[abstract]
