"""Curves in an Ax experiment. Their values are stored in each trial's run metadata.

Ax's data has one row per curve, under its name, with the mean of its values. A curve is valid while
that row has a value, so attaching NaN there withdraws it, like any other reading.
"""

import base64
import json
import math

import numpy as np
from ax.core.base_trial import BaseTrial
from numpy.typing import ArrayLike

from fisher_design.outputs.declarations import CurveOutput
from fisher_design.space.axis import Array

CURVES = "fisher_design_curves"
"""A key of a trial's run metadata."""
AXIS_TOLERANCE = 1e-12
"""The relative difference within which a saved position on an axis equals a declared one."""


def load_curve(trial: BaseTrial, arm: str, curve: CurveOutput) -> Array:
    """Return the arm's values along the curve's axis, with NaN for missing ones."""
    if not (encoded := _load_curves(trial).get(arm, {}).get(curve.name)):
        return np.full(len(curve.axis), np.nan)
    axis, values = map(_decode_array, encoded)
    order, declared_axis = axis.argsort(), np.array(curve.axis)
    indices = order[np.searchsorted(axis[order], declared_axis).clip(max=len(axis) - 1)]
    is_match = np.isclose(axis[indices], declared_axis, AXIS_TOLERANCE, 0)
    return np.where(is_match, values[indices], np.nan)


def store_curve(
    trial: BaseTrial, arm: str, name: str, values: dict[float, float], *, merge: bool
) -> float:
    """Store `values`, keyed by axis position, and return the mean of the arm's resulting curve.

    With `merge`, stored values at all other positions are retained. NaN marks a missing value.
    """
    curves, points = _load_curves(trial), {}
    if merge and (encoded := curves.get(arm, {}).get(name)):
        points = dict(zip(*(_decode_array(text).tolist() for text in encoded), strict=True))
    points = {x: value for x, value in (points | values).items() if not math.isnan(value)}
    if not points:
        return math.nan
    curves.setdefault(arm, {})[name] = [_encode_array([*points]), _encode_array([*points.values()])]
    trial.update_run_metadata({CURVES: json.dumps(curves)})
    return sum(value / len(points) for value in points.values())


def _load_curves(trial: BaseTrial) -> dict[str, dict[str, list[str]]]:
    """Return each axis and its values by arm and name. They are saved as text, which Ax skips."""
    return json.loads(trial.run_metadata.get(CURVES, "{}"))


def rename_arm(trial: BaseTrial, old_name: str, new_name: str) -> None:
    """Move the curves of the arm `old_name` to `new_name`."""
    if old_name in (curves := _load_curves(trial)):
        curves[new_name] = curves.pop(old_name)
        trial.update_run_metadata({CURVES: json.dumps(curves)})


def _encode_array(values: ArrayLike) -> str:
    return base64.b64encode(np.asarray(values, "<f8").tobytes()).decode()


def _decode_array(text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), "<f8")
