"""One tunable parameter as numeric columns.

A range is one column (its log or logit, if so declared), an ordered choice is its value or rank,
and an unordered choice of three or more values is one-hot.
"""

from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

from fisher_design.space.parameters import Choice, Range, Scale, Value

Array = NDArray[np.float64]

_TRANSFORMS = {"linear": np.asarray, "log": np.log, "logit": logit}
_INVERSE_TRANSFORMS = {"linear": np.asarray, "log": np.exp, "logit": expit}
MAX_LEVELS = 4096
"""A wider integer range is searched on this many evenly spaced values."""


class Axis:
    """A parameter and the k columns that encode it, starting at `first_column`.

    Attributes:
        values: The declared values of a choice; empty for a range.
        is_numeric: Whether it is a range or an ordered choice of numbers.
        decimals: The decimal places that a range is rounded to: 0 for integers, or None.
        levels: Equiprobable encoded values, n x k; None if the parameter is continuous.
        bounds: The encoded bounds, 2 x k.
    """

    def __init__(self, parameter: Range | Choice, first_column: int) -> None:
        self.parameter, self.name = parameter, parameter.name
        self.values = list(parameter.values) if isinstance(parameter, Choice) else []
        is_ordered = isinstance(parameter, Range) or parameter.ordered
        self.is_numeric = is_ordered and parameter.value_type in (int, float)
        self.is_one_hot = not is_ordered and len(self.values) > 2
        column_count = len(self.values) if self.is_one_hot else 1
        self.columns = list(range(first_column, first_column + column_count))
        self.scale: Scale = parameter.scale if self.is_numeric else "linear"
        self.sorted_values = np.sort(np.array(self.values if self.is_numeric else [], dtype=float))
        self.decimals: int | None = None
        self.levels: Array | None
        if isinstance(parameter, Range):
            self.decimals = 0 if parameter.value_type is int else parameter.digits
            self.bounds = self.encode([parameter.lower, parameter.upper])
            self.levels = self._build_levels(parameter)
        else:
            self.levels = self.encode(self.values)
            self.bounds = np.stack([self.levels.min(0), self.levels.max(0)])

    @property
    def raw_bounds(self) -> Array:
        """The minimum and maximum of a numeric parameter, in the user's units."""
        if isinstance(self.parameter, Range):
            return np.array([self.parameter.lower, self.parameter.upper], float)
        return self.sorted_values[[0, -1]]

    def encode(self, values: ArrayLike | list[Value]) -> Array:
        """Encode n values as n x k columns. A value with no encoding gives a non-finite row."""
        if self.is_numeric:
            with np.errstate(divide="ignore", invalid="ignore"):
                return _TRANSFORMS[self.scale](np.asarray(values, dtype=float))[:, None]
        declared = pd.Index(np.array(self.values, object))
        rank, count = declared.get_indexer(pd.Index(np.array(values, object))), len(declared)
        rows = np.eye(count)[rank] if self.is_one_hot else rank[:, None].astype(float)
        return np.where(rank[:, None] < 0, np.nan, rows)

    def decode(self, X: Array) -> list[Value]:
        """Return the nearest valid value for each row of `X` (n x d, all parameters' columns)."""
        encoded = X[:, self.columns]
        if self.values:
            assert self.levels is not None
            distance = -encoded if self.is_one_hot else np.abs(encoded - self.levels.T)
            return [self.values[index] for index in distance.argmin(1)]
        low, high = self.raw_bounds
        numbers = _INVERSE_TRANSFORMS[self.scale](encoded[:, 0]).clip(low, high)
        numbers[encoded[:, 0] == self.bounds[0]] = low
        numbers[encoded[:, 0] == self.bounds[1]] = high
        return self.round_values(numbers).astype(self.parameter.value_type).tolist()

    def round_values(self, numbers: Array) -> Array:
        """Round `numbers` to the nearest declared value, or to `decimals`."""
        if self.values:
            midpoints = (self.sorted_values[1:] + self.sorted_values[:-1]) / 2
            return self.sorted_values[np.searchsorted(midpoints, numbers)]
        return numbers if self.decimals is None else numbers.round(self.decimals)

    def is_valid_encoded(self, encoded: Array) -> NDArray[np.bool_]:
        """Mask the rows of `encoded` (n x k) that are in range, or among the declared values."""
        if self.is_numeric and self.levels is not None and self.values:
            return np.isin(encoded[:, 0], self.levels[:, 0])
        low, high = self.bounds
        tolerance = 1e-12 * (high - low)
        return ((encoded >= low - tolerance) & (encoded <= high + tolerance)).all(1)

    def is_valid_value(self, value: Value) -> bool:
        if self.values:
            return value in self.values
        if not isinstance(value, Real) or (self.parameter.value_type is int and value % 1):
            return False
        return bool(self.is_valid_encoded(self.encode([value]))[0])

    def _build_levels(self, parameter: Range) -> Array | None:
        """On a nonlinear scale, repeat each value in proportion to its rounding interval."""
        if self.decimals is None:
            return None
        low, high, step = parameter.lower, parameter.upper, 10.0**-self.decimals
        count = round((high - low) / step) + 1
        if count > MAX_LEVELS and parameter.value_type is float:
            return None
        if self.scale == "linear":
            values = np.linspace(low, high, min(count, MAX_LEVELS))
        else:
            low, high = self.encode([low - 0.49 * step, high + 0.49 * step])[:, 0]
            values = _INVERSE_TRANSFORMS[self.scale](np.linspace(low, high, MAX_LEVELS))
        return self.encode(self.round_values(values))
