"""Parameters and constraints, described in the user's units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Value = None | str | bool | float | int
Point = dict[str, Value]
"""A value for each parameter, by name."""

Scale = Literal["linear", "log", "logit"]


@dataclass(frozen=True)
class Range:
    """Any number from `lower` to `upper`, modelled on `scale`.

    `value_type` is `float` or `int`. With `digits`, suggested floats have that many decimal places.
    """

    name: str
    lower: float
    upper: float
    value_type: type = float
    scale: Scale = "linear"
    digits: int | None = None

    def __str__(self) -> str:
        return f"range={[self.lower, self.upper]}"


@dataclass(frozen=True)
class Choice:
    """One of `values`, all of one type. `scale` applies to ordered numbers."""

    name: str
    values: tuple[Value, ...]
    ordered: bool = False
    scale: Scale = "linear"

    @property
    def value_type(self) -> type:
        return type(self.values[0])

    def __str__(self) -> str:
        return f"values={list(self.values)}"


@dataclass(frozen=True)
class Fixed:
    """A parameter that always has this `value`."""

    name: str
    value: Value

    @property
    def value_type(self) -> type:
        return type(self.value)

    def __str__(self) -> str:
        return f"value={self.value!r}"


@dataclass(frozen=True)
class Derived:
    """`intercept` + Σ `weights`[name] × that parameter; or, if not numeric, a copy of one.

    `formula` is the user's expression. It is shown in messages, and never evaluated.
    """

    name: str
    weights: Mapping[str, float]
    intercept: float = 0.0
    value_type: type = float
    formula: str = "its formula"

    def compute_value(self, point: Mapping[str, Value]) -> Value:
        """Evaluate the parameter at a `point` that has all tunable parameters."""
        if self.value_type not in (int, float):
            return point[next(iter(self.weights))]
        terms = (weight * float(point[name]) for name, weight in self.weights.items())  # type: ignore[arg-type]
        value = self.intercept + sum(terms)
        # Rounding error must not make the last component of a mixture negative.
        return self.value_type(0 if abs(value) < 1e-12 * abs(self.intercept) else value)


@dataclass(frozen=True)
class Constraint:
    """Σ `weights`[name] × that parameter ≤ `bound`, or = `bound` for an `equality`."""

    weights: Mapping[str, float]
    bound: float
    equality: bool = False


Parameter = Range | Choice | Fixed | Derived
