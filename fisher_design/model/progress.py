"""The history of a design's RMSE, and the RMSE that is requested of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fisher_design.codec import Serializable
from fisher_design.design import Fit
from fisher_design.outputs.per_output import validate_per_output
from fisher_design.size_limits import LIMITS

Accuracy = float | Mapping[str, float]
"""An RMSE for all outputs, or for some of them by name."""


class FitSummary(Serializable, frozen=True, kw_only=True):
    """The saved record of a fit, for learning curves and forecasts.

    Attributes:
        relative: The indices of the log-scale outputs, whose errors are relative.
        rmse: The estimate for each of the `outputs`.
        members: Each member's name, mean weight and number of hidden units.
    """

    points: int
    method: str
    outputs: list[str]
    relative: tuple[int, ...] = ()
    rmse: list[float]
    members: list[tuple[str, float, int | None]]


@dataclass(frozen=True)
class Progress:
    """The state of the design that produced a fit.

    Attributes:
        method: The method's name. A forecast uses only fits by the same method.
        initial_point_count: The size of the initial design, below which no RMSE counts as reached.
        summaries: Those of the previous fits, oldest first.
        allows_replicates: Whether the design may measure a point again.
    """

    method: str = "custom"
    initial_point_count: int = 0
    summaries: Sequence[FitSummary] = ()
    allows_replicates: bool = True


@torch.no_grad()
def summarize_fit(fit: Fit, outputs: Sequence[str], method: str) -> FitSummary:
    is_log = fit.layout.average_by_output(fit.links.log.double())
    return FitSummary(
        points=len(fit.data),
        method=method,
        outputs=list(outputs),
        relative=tuple(is_log.nonzero()[:, 0].tolist()),
        rmse=fit.layout.average_by_output(fit.expected_error).sqrt().tolist(),
        members=[(m.name, round(float(np.mean(m.weights)), 4), m.hidden) for m in fit.members],
    )


def format_forecast(trial_count: int, point_count: int) -> str:
    """Describe `trial_count` further trials, capping the total at the limit on measured points."""
    if point_count + trial_count > (limit := LIMITS["measured points"]):
        return f"more than the limit of {limit:,} trials"
    return f"about {trial_count:,} more trial{'' if trial_count == 1 else 's'}"


def parse_requested_rmse(rmse: Accuracy, outputs: Sequence[str]) -> list[float]:
    """Return the requested RMSE of each output; infinity for one that `rmse` omits."""
    return list(validate_per_output("The requested RMSE", rmse, outputs, math.inf).values())
