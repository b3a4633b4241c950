"""Conversion between points in the user's units and numeric columns."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fisher_design.size_limits import check_size
from fisher_design.space.axis import Axis
from fisher_design.space.domain import Domain
from fisher_design.space.parameters import Constraint, Derived, Fixed, Parameter, Point, Value
from fisher_design.space.schema import ColumnSchema


class Encoding:
    """A search space as d columns, with `bounds` (2 x d) and the constraints `A` x ≤ `b`.

    Each tunable parameter is one of the `axes`; `fixed` and `derived` ones take no column.
    `backfill` holds the value that a parameter had before it was added to the space.
    """

    def __init__(
        self,
        parameters: Sequence[Parameter],
        constraints: Sequence[Constraint] = (),
        backfill: Mapping[str, Value] | None = None,
    ) -> None:
        self.parameters = {parameter.name: parameter for parameter in parameters}
        self.constraints, self.backfill = tuple(constraints), dict(backfill or {})
        self.fixed = {p.name: p for p in parameters if isinstance(p, Fixed)}
        self.derived = {p.name: p for p in parameters if isinstance(p, Derived)}
        self.axes: dict[str, Axis] = {}
        self.labels: list[str] = []
        for name, parameter in self.parameters.items():
            if not isinstance(parameter, Fixed | Derived):
                axis = self.axes[name] = Axis(parameter, len(self.labels))
                indicators = [f"{name}={value}" for value in axis.values]
                self.labels += indicators if axis.is_one_hot else [name]
        self.scales = [axis.scale for axis in self.axes.values() for _ in axis.columns]
        if not self.axes:
            raise ValueError("Every parameter is fixed or derived; add a range or a choice.")
        check_size("input columns", len(self.labels))
        self.bounds = torch.from_numpy(np.hstack([axis.bounds for axis in self.axes.values()]))
        self.A, self.b = self._build_constraints()

    @property
    def numeric_names(self) -> list[str]:
        """The names of the numeric parameters, including fixed and derived ones."""
        return [name for name, p in self.parameters.items() if p.value_type in (int, float)]

    @property
    def schema(self) -> ColumnSchema:
        axes = self.axes.values()
        two_level = (a for a in axes if a.levels is not None and len(np.unique(a.levels)) <= 2)
        return ColumnSchema(
            tuple(tuple(axis.columns) for axis in axes if axis.is_one_hot),
            frozenset(column for axis in two_level for column in axis.columns),
        )

    def encode(self, columns: pd.DataFrame | Mapping[str, list[Value]]) -> Tensor:
        """Encode n values per parameter name as an n x d tensor."""
        parts = [axis.encode(columns[name]) for name, axis in self.axes.items()]
        return torch.from_numpy(np.hstack(parts))

    def encode_points(self, points: list[Point]) -> Tensor:
        """Encode n points as an n x d tensor, taking missing values from `backfill`."""
        filled = [self.backfill | point for point in points] if self.backfill else points
        return self.encode({name: [point.get(name) for point in filled] for name in self.axes})

    def decode(self, X: Tensor) -> dict[str, list[Value]]:
        """Decode `X` (n x d) to n values per tunable parameter."""
        rows = X.detach().cpu().numpy()
        return {name: axis.decode(rows) for name, axis in self.axes.items()}

    def decode_points(self, X: Tensor) -> list[Point]:
        return self._build_points(self.decode(X).values())

    def extract_points(self, table: pd.DataFrame) -> list[Point]:
        return self._build_points(table[name].tolist() for name in self.axes)

    def _build_points(self, columns: Iterable[list[Value]]) -> list[Point]:
        rows = zip(*columns, strict=True)
        return [self.complete_point(dict(zip(self.axes, row, strict=True))) for row in rows]

    def complete_point(self, tunable: Mapping[str, Value]) -> Point:
        """Cast the `tunable` values to built-in types, and add the fixed and derived values."""
        point = {name: axis.parameter.value_type(tunable[name]) for name, axis in self.axes.items()}
        point |= {name: p.value for name, p in self.fixed.items()}
        point |= {name: p.compute_value(point) for name, p in self.derived.items()}
        return {name: point[name] for name in self.parameters}

    def is_feasible(self, X: Tensor) -> Tensor:
        """Mask the rows of `X` that satisfy the bounds, the levels and the constraints."""
        rows = X.numpy()
        is_valid = [axis.is_valid_encoded(rows[:, axis.columns]) for axis in self.axes.values()]
        return torch.from_numpy(np.all(is_valid, axis=0)) & (self.b + 1e-9 >= X @ self.A.T).all(1)

    def encode_fixed_values(self, values: Mapping[str, Value]) -> dict[int, float]:
        """Validate `values` by parameter name, and return them encoded, by column index."""
        fixed_columns: dict[int, float] = {}
        for name, value in values.items():
            axis, fixed = self.axes.get(name), self.fixed.get(name)
            if axis is None and fixed is None:
                raise ValueError(f"{name!r} cannot be fixed. Choose among {list(self.axes)}.")
            if (fixed and value != fixed.value) or (axis and not axis.is_valid_value(value)):
                raise ValueError(
                    f"{name!r} cannot be fixed at {value!r}: it has {self.parameters[name]}."
                )
            if axis:
                encoded = axis.encode([value])[0].tolist()
                fixed_columns |= dict(zip(axis.columns, encoded, strict=True))
        return fixed_columns

    def build_domain(self, fixed_columns: Mapping[int, float] | None = None) -> Domain:
        """Return the feasible set, with `fixed_columns` set to their values."""
        axes = self.axes.values()
        ordered = (axis for axis in axes if not axis.is_one_hot)
        discrete = {a.columns[0]: a.levels[:, 0].tolist() for a in ordered if a.levels is not None}
        one_hot = [axis.columns for axis in axes if axis.is_one_hot]
        constraints = (self.A, self.b) if len(self.b) else None
        return Domain(self.bounds, discrete, one_hot, constraints, dict(fixed_columns or {}))

    def _build_constraints(self) -> tuple[Tensor, Tensor]:
        """Return A and b of A x ≤ b. An equality takes two rows."""
        rows = []
        for constraint in self.constraints:
            row = np.zeros(len(self.labels) + 1)
            for name, weight in constraint.weights.items():
                axis = self.axes.get(name)
                if axis is None or not axis.is_numeric or axis.scale != "linear":
                    raise ValueError(
                        f"A constraint names {name!r}, which is not a tunable number on a linear "
                        "scale. Change the parameter, or drop the constraint."
                    )
                row[axis.columns[0]] = weight
            row[-1] = constraint.bound
            rows += [row, -row] if constraint.equality else [row]
        table = torch.from_numpy(np.reshape(rows, (-1, len(self.labels) + 1)))
        return table[:, :-1], table[:, -1]
