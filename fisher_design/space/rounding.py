"""Rounding a point to its parameters' decimal places, subject to the constraints."""

from collections.abc import Collection

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import Tensor

from fisher_design.space.encoding import Encoding


def round_within_constraints(
    encoding: Encoding, point: Tensor, fixed_columns: Collection[int] = ()
) -> Tensor:
    """Round the feasible `point` (d), and move it if the result violates a constraint.

    The move has minimal L1 norm, in steps of each range. Choices and `fixed_columns` do not move.
    Rounding can violate a constraint only on a grid too fine for `Domain` to enumerate.
    """
    A, b, x = encoding.A.numpy(), encoding.b.numpy(), point.numpy().copy()
    axes = [
        axis
        for axis in encoding.axes.values()
        if not axis.values and A[:, axis.columns].any() and axis.columns[0] not in fixed_columns
    ]
    columns, is_discrete = [a.columns[0] for a in axes], [a.decimals is not None for a in axes]
    for axis in axes:
        x[axis.columns] = axis.round_values(x[axis.columns])
    if not any(is_discrete) or encoding.is_feasible(torch.from_numpy(x[None])):
        return torch.from_numpy(x)

    max_decimals = max(axis.decimals for axis in axes if axis.decimals is not None)
    steps = np.array([10.0 ** -(max_decimals if a.decimals is None else a.decimals) for a in axes])
    low, high = encoding.bounds.numpy()[:, columns]
    max_steps = np.concatenate([(high - x[columns]) / steps, (x[columns] - low) / steps]) + 1e-6
    rows = np.hstack([A[:, columns] * steps, -A[:, columns] * steps])  # steps up, then steps down
    row_scale = np.where(rows.any(1), np.abs(rows).max(1), 1)  # the solver's tolerance is absolute
    is_integer = np.tile(is_discrete, 2)
    solution = milp(
        np.ones(len(max_steps)),
        integrality=is_integer.astype(int),
        bounds=Bounds(0, np.where(is_integer, np.floor(max_steps), max_steps)),
        constraints=LinearConstraint(rows / row_scale[:, None], ub=(b - A @ x + 1e-10) / row_scale),
        options={"node_limit": 10_000},
    )
    if solution.x is None:
        raise ValueError(
            f"No values of {[axis.name for axis in axes]} with their number of digits satisfy "
            "the constraints. Allow more digits, or loosen a constraint."
        )
    up, down = solution.x.reshape(2, -1)
    x[columns] += steps * (up - down)
    return torch.from_numpy(x)
