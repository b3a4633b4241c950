"""The values of the `shared` parameters, which hold for a whole batch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from fisher_design.searches.shared import SharedValue
from fisher_design.space.parameters import Point, Value
from fisher_design.study.history import History
from fisher_design.study.proposal import propose_point
from fisher_design.study.snapshot import Snapshot

SHARED_DIGITS = 12
"""A value on a nonlinear scale is rounded to this many digits, since decoding alters the last."""


def select_shared_values(
    snapshot: Snapshot, planned: Tensor, fixed: Mapping[str, Value], *, optimize: bool = True
) -> Point:
    """Return the shared parameters that are not `fixed`, after a request's `planned` points.

    They are those of the open batch. For a new batch they are searched for if `optimize` is true,
    and otherwise left to its first point.
    """
    design, history = snapshot.design, snapshot.history
    names = [name for name in design.settings.shared if name not in fixed]
    if not names:
        return {}
    axes = [design.encoding.axes[name] for name in names]
    point = _find_open_point(history)
    if point and all(axis.is_valid_value(point[axis.name]) for axis in axes):
        return {name: point[name] for name in names}
    if len(planned):
        point = design.region.decode_points(planned[:1])[0]
    elif optimize:
        existing = history.X[history.measured | history.pending | history.failed]
        columns = [k for axis in axes for k in axis.columns]
        search = SharedValue(columns=columns, existing_points=existing)
        point = propose_point(snapshot, planned, fixed, search=search)
    else:
        return {}
    values = {name: point[name] for name in names}
    for axis in [] if design.candidates else axes:
        if axis.scale != "linear" and axis.levels is None:
            rounded = float(f"{point[axis.name]:.{SHARED_DIGITS}g}")
            values[axis.name] = float(np.clip(rounded, *axis.raw_bounds))
    return values


def count_remaining_points(snapshot: Snapshot) -> int | None:
    """Return how many more points the batch can have, or None if there is no known limit."""
    design = snapshot.design
    count = None if design.repeats else design.region.count_unused(snapshot.excluded_points, {})
    if not (count and design.settings.shared):
        return count
    values = select_shared_values(snapshot, snapshot.history.X[:0], {})
    pinned = design.encoding.encode_fixed_values(values)
    return design.region.count_unused(snapshot.excluded_points, pinned)


def _find_open_point(history: History) -> Point | None:
    """Return the last pending point, unless its batch or a later one has a reading."""
    if not history.pending.any():
        return None
    last = int(history.pending.nonzero()[-1])
    has_reading = torch.any(history.measured & (history.batches >= history.batches[last]))
    return None if has_reading else history.points[last]
