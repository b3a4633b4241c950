"""The stopping criterion, and the forecast of how many more points it requires."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

STOPPING_MARGIN = 1.3
"""The estimated RMSE must be below the requested one by this factor."""
MIN_VALIDATION_READINGS = 10
"""The estimate must be validated on this many readings, each predicted out of sample."""
CONVERGENCE_RATE_BOUNDS = (0.5, 1.5)
"""Bounds on p in RMSE ∝ n⁻ᵖ. It is ½ once the student can represent the function (the trace is then
σ²S/n), and larger while the student is still learning the function's shape."""
MIN_SLOPE_SPAN = 1.25
"""A slope is fitted only to a window over which the point count grew by this factor. Empirical."""


def is_accurate_enough(expected_rmse: ArrayLike, requested_rmse: ArrayLike) -> bool:
    """Return whether each output's `expected_rmse`, with its margin, meets `requested_rmse`."""
    return bool(np.all(STOPPING_MARGIN * np.asarray(expected_rmse) <= np.asarray(requested_rmse)))


def estimate_convergence_rates(point_counts: Sequence[int], rmse: ArrayLike) -> NDArray[np.float64]:
    """Return, by output, the exponent p in RMSE ∝ n⁻ᵖ to expect for further points.

    `rmse` has a row for each of the ascending `point_counts`. The slope of the learning curve's
    last half is averaged with its asymptote, ½.
    """
    n, log_rmse = np.asarray(point_counts), np.log(np.maximum(rmse, 1e-300))
    recent = n >= n[-1] / 2
    if n[-1] < MIN_SLOPE_SPAN * n[recent][0]:
        return np.full(log_rmse.shape[1], CONVERGENCE_RATE_BOUNDS[0])
    slopes = -np.polyfit(np.log(n[recent]), log_rmse[recent], 1)[0]
    return np.clip((slopes + CONVERGENCE_RATE_BOUNDS[0]) / 2, *CONVERGENCE_RATE_BOUNDS)


def estimate_remaining_points(
    point_counts: Sequence[int], rmse: ArrayLike, requested_rmse: ArrayLike
) -> int:
    """Extrapolate the learning curve to the number of further points until `is_accurate_enough`."""
    excess = np.maximum(STOPPING_MARGIN * np.asarray(rmse)[-1] / np.asarray(requested_rmse), 1)
    rates = estimate_convergence_rates(point_counts, rmse)
    growth = np.exp(np.minimum(np.log(excess) / rates, 100))
    return int(np.ceil(point_counts[-1] * (growth.max() - 1)))
