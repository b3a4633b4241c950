"""Readings as rows of Ax's data, which have a mean and a SEM but no field for a censoring limit.

A limit on `y` is a value of the metric `y <` or `y >`, so Ax never treats it as an exact reading.
Any later row of `y` itself invalidates the limit. Ax cannot delete rows, so one that precedes the
limit is overwritten with `_TOMBSTONE`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from ax.core.base_trial import BaseTrial
from ax.core.data import MAP_KEY, Data

from fisher_design.outputs.declarations import CurveOutput, OutputColumns, find_curves
from fisher_design.space.axis import Array
from fisher_design.tables.cell_parsing import CENSORING_SIGNS, Reading
from fisher_design_ax.experiment.curves import load_curve, store_curve

MetricValues = dict[str, tuple[float, float]]
"""A mean and a SEM by metric."""
_TOMBSTONE = (math.nan, 0.0)
"""The mean and SEM of a row that a limit has replaced. A missing reading has a SEM of NaN."""


class Row(NamedTuple):
    """One row of Ax's data. `step` is NaN for a value given without a progression."""

    trial_index: int
    arm_name: str
    metric_name: str
    mean: float
    sem: float
    step: float


def iterate_rows(data: Data) -> Iterator[Row]:
    frame = data.full_df
    columns = [frame[name].tolist() for name in Row._fields[:-1]]
    steps = frame[MAP_KEY].tolist() if MAP_KEY in frame else [math.nan] * len(frame)
    return map(Row, *columns, steps, strict=True)


def encode_readings(
    readings: Mapping[str, Reading], columns: OutputColumns, trial: BaseTrial, arm: str
) -> MetricValues:
    """Return the values to attach for one arm's `readings`, and store its curves on `trial`."""
    data, curves, scalars = trial.experiment.data, find_curves(columns), dict(readings)
    means: dict[str, float] = {}
    if trial.index in data.trial_indices and (curves or any(r.side for r in readings.values())):
        rows = iterate_rows(data.filter(trial_indices=[trial.index]))
        means = {row.metric_name: row.mean for row in rows if row.arm_name == arm}
    values = {}
    for name, curve in curves.items():
        pairs = zip(curve.axis, curve.columns, strict=True)
        if points := {x: scalars.pop(column).value for x, column in pairs if column in scalars}:
            is_valid = not math.isnan(means.get(name, math.nan))
            values[name] = (store_curve(trial, arm, name, points, merge=is_valid), math.nan)
            values |= {c: readings[c][:2] for c in means.keys() & curve.columns if c in readings}
    for name, (value, sem, side) in scalars.items():
        values[_format_metric(name, side)] = (value, sem)
        if side:
            values |= dict.fromkeys(means.keys() & {name, _format_metric(name, -side)}, _TOMBSTONE)
    return values


def decode_curve(values: MetricValues, curve: CurveOutput, trial: BaseTrial, arm: str) -> Array:
    """Return one arm's curve as the fields of a `Reading`, L x 3.

    A value that was attached as a separate metric, such as `spectrum[400]`, takes precedence.
    """
    cells = np.tile(Reading(math.nan), (len(curve.axis), 1))
    if not math.isnan(values.get(curve.name, _TOMBSTONE)[0]):
        cells[:, 0] = load_curve(trial, arm, curve)
    if any(name.startswith(f"{curve.name}[") for name in values):
        for k, column in enumerate(curve.columns):
            cells[k, :2] = values.get(column, cells[k, :2])
    return cells


def decode_reading(values: MetricValues, name: str) -> Reading:
    """Return the reading of the output `name` from one arm's `values`."""
    reading = Reading(*values.get(name, _TOMBSTONE))
    if math.isnan(reading.value) and reading.sem == 0:
        for side in (-1, 1):
            value, sem = values.get(_format_metric(name, side), _TOMBSTONE)
            if not math.isnan(value):
                return Reading(value, sem, side)
        return Reading(math.nan)
    return reading


def check_limit_metrics(outputs: Sequence[str]) -> None:
    """Raise `ValueError` if an output has the name of another output's limit metric."""
    for name, side in product(outputs, (-1, 1)):
        if (metric := _format_metric(name, side)) in outputs:
            raise ValueError(f"Output {metric!r} is reserved for limits on {name!r}. Rename one.")


def list_metrics(outputs: Iterable[str]) -> set[str]:
    """Return the metrics that hold the readings of these outputs, limits included."""
    return {_format_metric(name, side) for name in outputs for side in CENSORING_SIGNS}


def _format_metric(name: str, side: int) -> str:
    return f"{name} {CENSORING_SIGNS[side]}" if side else name
