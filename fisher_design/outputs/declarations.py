"""Output declarations: the type, bounds and scale of each measured quantity."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import accumulate
from numbers import Real
from operator import length_hint
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fisher_design.remedies import select_remedy
from fisher_design.size_limits import check_size

Interval = tuple[float | None, float | None]
"""A lower and an upper endpoint; None is unbounded."""


@dataclass(frozen=True)
class Output:
    """A real number.

    Args:
        name: Its name in readings and tables.
        bounds: The minimum and the maximum true value; either may be None. Predictions stay within
            them. A reading on a bound is censored: the response has saturated.
        scale: "log" for a positive quantity whose errors are relative. It is modelled in
            logarithms, and its RMSE and typical noise are fractions of its value.
    """

    name: str
    _: KW_ONLY
    bounds: Interval = (None, None)
    scale: Literal["linear", "log"] = "linear"

    def __post_init__(self) -> None:
        _check_name(self.name)
        if self.scale not in ("linear", "log"):
            raise ValueError(
                f"The scale of {self.name!r} must be 'linear' or 'log', not {self.scale!r}."
            )
        bounds = (None, None) if self.bounds is None else self.bounds
        low, high = _parse_endpoints(bounds, f"The bounds of {self.name!r}")
        if not low < high or (self.scale == "log" and high <= 0):
            raise ValueError(
                f"The bounds {bounds} leave no value for {self.name!r}. Give the lower one first, "
                "and on a log scale a positive upper one."
            )
        object.__setattr__(self, "bounds", _replace_infinities(low, high))

    @property
    def range(self) -> tuple[float, float]:
        """The bounds, with infinities for those that are None."""
        return get_endpoints(self.bounds)


@dataclass(frozen=True)
class BinaryOutput:
    """Pass or fail, read as 1 or 0. It is predicted as the probability of a pass."""

    name: str

    def __post_init__(self) -> None:
        _check_name(self.name)

    @property
    def range(self) -> tuple[float, float]:
        """The bounds of a probability."""
        return 0.0, 1.0


@dataclass(frozen=True)
class CurveOutput:
    """A curve: one value for each point of an axis, such as a spectrum or a time series.

    Its RMSE and its noise are root mean squares over the values. A value may be missing, as NaN.

    Args:
        name: Its name in readings. In tables its `columns` are `name[400]`, `name[410]` and so on.
        axis: The numbers that label the values, strictly increasing or decreasing.
        bounds: As for `Output`, on every value.
        scale: As for `Output`, on every value.
    """

    name: str
    _: KW_ONLY
    axis: Sequence[float] | NDArray[np.number]
    bounds: Interval = (None, None)
    scale: Literal["linear", "log"] = "linear"

    def __post_init__(self) -> None:
        object.__setattr__(self, "bounds", self.element.bounds)
        check_size("values in a curve", length_hint(self.axis))
        axis = np.asarray(self.axis)
        if axis.ndim != 1 or len(axis) < 2 or axis.dtype.kind not in "iuf":
            raise ValueError(
                f"The axis of {self.name!r} must be a list of two or more numbers, such as "
                f"[400, 410, 420], not {axis.dtype} of shape {axis.shape}."
            )
        object.__setattr__(self, "axis", tuple(float(str(value)) for value in axis))
        steps = np.diff(self.axis)
        if not np.isfinite(axis).all() or not ((steps > 0).all() or (steps < 0).all()):
            raise ValueError(
                f"The axis of {self.name!r} must be finite and strictly monotonic. "
                "Sort it, and remove duplicates."
            )

    @cached_property
    def columns(self) -> list[str]:
        """The values' names in tables. Labels have 12 digits, or all if those would collide."""
        labels = [f"{value + 0.0:.12g}" for value in self.axis]
        unique_labels = labels if len(set(labels)) == len(labels) else self.axis
        return [f"{self.name}[{label}]" for label in unique_labels]

    @property
    def element(self) -> CurveValue:
        """The declaration of each of its columns."""
        return CurveValue(self.name, bounds=self.bounds, scale=self.scale, curve=self)

    def __repr__(self) -> str:
        axis = f"<{len(self.axis)} from {self.axis[0]:g} to {self.axis[-1]:g}>"
        return (
            f"CurveOutput({self.name!r}, axis={axis}, bounds={self.bounds}, scale={self.scale!r})"
        )


@dataclass(frozen=True, kw_only=True)
class CurveValue(Output):
    """The declaration of one column of a `curve`. Its `name` is the curve's."""

    curve: CurveOutput = field(compare=False, repr=False)


ScalarOutput = Output | BinaryOutput
AnyOutput = ScalarOutput | CurveOutput
OutputColumns = Mapping[str, ScalarOutput]
"""The declaration of each output column, by column name."""


def list_column_outputs(outputs: Sequence[AnyOutput]) -> list[ScalarOutput]:
    """List the declaration of each column of `outputs`; a curve has a column per value."""
    groups = ([o.element] * len(o.axis) if isinstance(o, CurveOutput) else [o] for o in outputs)
    return [output for group in groups for output in group]


def parse_outputs(
    outputs: str | AnyOutput | Sequence[str | AnyOutput], previous: Sequence[AnyOutput] = ()
) -> list[AnyOutput]:
    """Validate `outputs`. A string takes its `previous` declaration, or else a default `Output`."""
    items = [outputs] if isinstance(outputs, str | AnyOutput) else list(outputs)
    if not items or not all(isinstance(item, str | AnyOutput) and item for item in items):
        raise ValueError(
            f"outputs must be a list of one or more names or declarations, not {items}."
        )
    check_size("outputs", len(items))
    known = {output.name: output for output in previous}
    declarations = [known.get(o) or Output(str(o)) if isinstance(o, str) else o for o in items]
    names = [output.name for output in declarations]
    if len(set(names)) < len(names):
        raise ValueError(f"outputs names one output twice: {names}.")
    return declarations


def expand_columns(outputs: Sequence[AnyOutput]) -> dict[str, ScalarOutput]:
    """Map the name of each column of `outputs` to its declaration."""
    groups = [o.columns if isinstance(o, CurveOutput) else [o.name] for o in outputs]
    names = [name for group in groups for name in group]
    declarations = dict(zip(names, list_column_outputs(outputs), strict=True))
    if len(declarations) < len(names):
        duplicate = Counter(names).most_common(1)[0][0]
        raise ValueError(f"{duplicate!r} is both an output and a column of a curve. Rename one.")
    return declarations


def list_output_names(columns: OutputColumns) -> list[str]:
    return list(dict.fromkeys(output.name for output in columns.values()))


def get_column_slices(columns: OutputColumns) -> dict[str, slice]:
    """Map each output's name to the slice of its columns."""
    sizes = Counter(output.name for output in columns.values())
    stops = accumulate(sizes.values())
    return {name: slice(stop - sizes[name], stop) for name, stop in zip(sizes, stops, strict=True)}


def find_curves(columns: OutputColumns) -> dict[str, CurveOutput]:
    return {o.name: o.curve for o in columns.values() if isinstance(o, CurveValue)}


def validate_spec(spec: object, outputs: OutputColumns) -> dict[str, Interval]:
    """Return satisfiable limits (low, high) by column, with curves expanded to their columns."""
    if not isinstance(spec, Mapping) or not spec:
        raise ValueError(f"spec must be a dict from an output's name to (low, high), not {spec!r}.")
    for curve in (curve for name, curve in find_curves(outputs).items() if name in spec):
        spec = dict.fromkeys(curve.columns, spec[curve.name]) | dict(spec)
        del spec[curve.name]
    if unknown := [name for name in spec if name not in outputs]:
        raise ValueError(f"spec names {unknown}, but the outputs are {list_output_names(outputs)}.")
    limits = {}
    for name, interval in spec.items():
        output = outputs[name]
        low, high = _parse_endpoints(interval, f"The spec's limits on {name!r}")
        if isinstance(output, BinaryOutput) and (low >= 1 or high <= 0):
            example = select_remedy(python="(0.5, None) or (0.9, None)", command="[0.5, inf]")
            raise ValueError(
                f"The spec's limits on {name!r} apply to its pass probability, which is never "
                f"quite 0 or 1. For a likely pass give {example}, not {interval}."
            )
        if not low < high or _replace_infinities(low, high) == (None, None):
            raise ValueError(
                f"The spec's limits on {name!r} are {interval}. Give at least one, the lower first."
            )
        minimum, maximum = output.range
        if low > maximum or high < minimum or (is_log(output) and high <= 0):
            raise ValueError(f"No value of {output!r} meets the spec {interval}. Change either.")
        limits[str(name)] = _replace_infinities(low, high)
    return limits


def validate_level(level: object) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be a probability between 0 and 1, not {level!r}.")
    return float(level)


def is_log(output: AnyOutput) -> bool:
    return not isinstance(output, BinaryOutput) and output.scale == "log"


def get_endpoints(interval: Interval) -> tuple[float, float]:
    """Return the endpoints, with an infinity in place of None."""
    low, high = interval
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


def _replace_infinities(low: float, high: float) -> Interval:
    return low if math.isfinite(low) else None, high if math.isfinite(high) else None


def _parse_endpoints(value: object, description: str) -> tuple[float, float]:
    match value:
        case [Real() | None as low, Real() | None as high]:
            return get_endpoints((low, high))  # type: ignore[arg-type]
    unbounded = select_remedy(python="None", command="inf")
    raise ValueError(f"{description} must be a pair of numbers or {unbounded}, not {value!r}.")


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise ValueError(f"An output's name must be a non-empty string, not {name!r}.")
