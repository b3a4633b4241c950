"""A user's table of candidates as a pool, and the mapping back to its rows."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Point, Value
from fisher_design.space.pool import MAX_EXHAUSTIVE_ROWS, Pool
from fisher_design.space.target import Target
from fisher_design.study.region import find_unused_rows
from fisher_design.tables.frames import list_backfilled_parameters, read_inputs


class Candidates:
    """The distinct feasible rows of a table. Of rows with the same inputs, the cheapest stays.

    Attributes:
        table: The checked table, infeasible rows included.
        feasible_points: The encoded feasible rows. Duplicates add weight in the default Q.
    """

    def __init__(self, frame: pd.DataFrame, cost_column: str | None, encoding: Encoding) -> None:
        frame = _add_backfill_columns(frame, encoding)
        extra_columns = [cost_column] if cost_column else []
        table, sheet, _ = read_inputs(frame, "candidates", encoding, extra_columns)
        costs = np.ones(len(table))
        if cost_column:
            table[cost_column] = costs = sheet.parse_numbers(cost_column, required=True)
            sheet.reject_cells(cost_column, costs <= 0, "is not a positive cost")
        X = encoding.encode(table)
        feasible = np.flatnonzero(encoding.is_feasible(X))
        if len(feasible) == 0:
            raise ValueError(
                f"None of the {len(table):,} candidates lies within the bounds and constraints. "
                "Give them in the parameters' units, or widen the search space."
            )
        self.encoding, self.table = encoding, table
        self.feasible_points = X if len(feasible) == len(X) else X[torch.from_numpy(feasible)]
        order = feasible[np.argsort(costs[feasible], kind="stable")]
        self._table_rows = np.sort(order[~table[list(encoding.axes)].iloc[order].duplicated()])
        self._costs = torch.from_numpy(costs[self._table_rows])
        self.space = Pool(X if len(self._table_rows) == len(X) else X[self._table_rows])
        self.bounds = self.space.bounds
        self.schema = encoding.schema.restrict_to_rows(self.space.rows)

    def build_uniform_target(self, seed: int) -> Target:
        return Target(self.feasible_points, is_uniform=True)

    def restrict(self, used: Tensor, pinned: dict[int, float]) -> Pool | None:
        """Return the pool to search, or None if all rows with the `pinned` values are `used`."""
        mask = find_unused_rows(self.space, used, pinned)
        # In a large pool, skipping the few used rows is cheaper than a copy without them.
        if not pinned and mask.sum() > MAX_EXHAUSTIVE_ROWS:
            return self.space
        return Pool(self.space.rows[mask]) if mask.any() else None

    def count_unused(self, used: Tensor, pinned: Mapping[int, float]) -> int:
        return int(find_unused_rows(self.space, used, pinned).sum())

    def decode_points(self, X: Tensor) -> list[Point]:
        """Return these rows of the pool, with the table's exact values."""
        rows = self._table_rows[self.space.find_row_indices(X).numpy()]
        return self.encoding.extract_points(self.table.iloc[rows])

    def decode_suggestion(self, X: Tensor, fixed: Mapping[str, Value]) -> Point:
        return self.decode_points(X)[0]

    def get_costs(self, X: Tensor) -> Tensor:
        """Return the cost column at these rows of the pool."""
        return self._costs[self.space.find_row_indices(X)]

    def find_labels(self, X: Tensor) -> tuple[Tensor, pd.Index]:
        """Return a mask of the points that are rows of the table, and their index labels."""
        rows = self.space.find_row_indices(X)
        labels = self.table.index[self._table_rows[rows[rows >= 0].numpy()]]
        return rows >= 0, labels.to_flat_index()


def _add_backfill_columns(frame: pd.DataFrame, encoding: Encoding) -> pd.DataFrame:
    """Return the table with the backfill value of each parameter that is newer than it."""
    values = {name: encoding.backfill[name] for name in list_backfilled_parameters(frame, encoding)}
    if not values:
        return frame
    warnings.warn(
        f"The candidates have no column {list(values)}, so each is taken to have {values}. "
        "To vary those, give the design candidates that have these columns.",
        stacklevel=1,
    )
    return frame.assign(**values)
