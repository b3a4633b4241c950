"""Smoothing along a curve's axis, by Whittaker's penalty on differences."""

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from torch import Tensor

SMOOTHING_ORDER = 4
"""The penalty is on differences of this order."""
SMOOTHING_LOG_PENALTIES = np.arange(-9.0, 24.0, 1.5)
"""The logarithms of the penalties to try, relative to the mean weight of a value."""
MIN_SMOOTHED_LENGTH = 12


def smooth_values(values: Tensor, variances: Tensor) -> tuple[Tensor, float]:
    """Return L `values` smoothed, given their error `variances`, and the degrees of freedom used.

    The penalty maximizes the evidence.
    """
    length, order = len(values), SMOOTHING_ORDER
    if length < MIN_SMOOTHED_LENGTH:
        return values, length
    min_variance = float(variances.min())
    y, weights = values.cpu().numpy(), min_variance / variances.cpu().numpy()
    stencil, rows = np.diff(np.eye(order + 1), order)[:, 0], np.ones(length - order)
    products = (stencil[: order + 1 - lag] * stencil[lag:] for lag in range(order + 1))
    bands = np.stack([np.pad(np.convolve(rows, p), (0, lag)) for lag, p in enumerate(products)])
    fits, log_dets, costs = [], [], []
    for penalty in np.exp(SMOOTHING_LOG_PENALTIES) * weights.mean():
        system = penalty * bands
        system[0] += weights
        factor = cholesky_banded(system, lower=True, check_finite=False)
        fits.append(cho_solve_banded((factor, True), weights * y, check_finite=False))
        misfit = weights @ (y - fits[-1]) ** 2 + penalty * np.square(np.diff(fits[-1], order)).sum()
        log_dets.append(2 * np.log(factor[0]).sum())
        costs.append(misfit / min_variance + log_dets[-1] - (length - order) * np.log(penalty))
    best = int(np.argmin(costs))
    if best == 0:
        return values, length
    # The slope of the log determinant is the trace of one minus the hat matrix.
    dof = length - np.gradient(log_dets, SMOOTHING_LOG_PENALTIES)[best]
    return values.new_tensor(fits[best]), dof
