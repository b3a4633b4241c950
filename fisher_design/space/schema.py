"""Which of the encoded columns represent choices."""

from dataclasses import dataclass
from itertools import count, takewhile

import torch
from torch import Tensor


@dataclass(frozen=True)
class ColumnSchema:
    """The kind of each input column. By default, every column is a number.

    Attributes:
        one_hot: The adjacent indicator columns of each unordered choice.
        two_level: The columns that take at most two values, indicators included.
    """

    one_hot: tuple[tuple[int, ...], ...] = ()
    two_level: frozenset[int] = frozenset()

    @classmethod
    def from_points(cls, points: Tensor) -> ColumnSchema:
        """Infer the schema from n x d `points` on [-1, 1], when no parameters are declared."""
        is_two_level = (((points.abs() - 1).abs() < 1e-9) | (points[0] == points)).all(0)
        return cls()._add_two_level_columns(is_two_level, points > 0.5)

    def restrict_to_rows(self, rows: Tensor) -> ColumnSchema:
        """Return the schema of a pool of these `rows`, in which numbers may act as indicators."""
        low, high = rows.aminmax(dim=0)
        is_high = (rows == high) & (high > low)
        return self._add_two_level_columns(((rows == low) | is_high).all(0), is_high)

    def list_factors(self, column_count: int) -> list[list[int]]:
        """Return the columns of each parameter, in their order."""
        indicators = {column for group in self.one_hot for column in group}
        others = ([column] for column in range(column_count) if column not in indicators)
        return sorted([*map(list, self.one_hot), *others])

    def list_numeric_columns(self, column_count: int) -> list[int]:
        """Return the columns that take more than two values."""
        return [column for column in range(column_count) if column not in self.two_level]

    def _add_two_level_columns(self, is_two_level: Tensor, is_set: Tensor) -> ColumnSchema:
        """Add two-level columns. Adjacent ones with exactly one set in each row are a choice."""
        two_level = self.two_level.union(is_two_level.nonzero()[:, 0].tolist())
        ungrouped, groups = set(two_level).difference(*self.one_hot), list(self.one_hot)
        while ungrouped:
            start = min(ungrouped)
            end, set_count = start + 1, is_set.new_zeros(len(is_set), dtype=torch.uint8)
            for column in takewhile(ungrouped.__contains__, count(start)):
                set_count += is_set[:, column]
                if set_count.max() > 1:
                    break
                if set_count.all():
                    end = column + 1
            ungrouped.difference_update(range(start, end))
            if end > start + 1:
                groups.append(tuple(range(start, end)))
        return ColumnSchema(tuple(sorted(groups)), two_level)
