"""An offset for each batch, such as a day's calibration, as a random effect."""

from typing import NamedTuple

import torch
from torch import Tensor

OFFSET_EVIDENCE = 3.0
"""The log evidence above which batches are given offsets."""
OFFSET_LOG2_RANGE = (-3, 14)
"""The range of log₂ of the offsets' prior variance, relative to a residual's median variance."""


class Offsets(NamedTuple):
    """Each reading's offset, estimated from the rest of its batch, and its posterior variance."""

    values: Tensor
    variances: Tensor
    mean_variance: float
    """The variance of the offsets' mean, which is confounded with the function's intercept."""


def estimate_batch_offsets(
    batches: Tensor, residuals: Tensor, variance: Tensor, has_offsets: bool
) -> Offsets | None:
    """Return one output's offsets, or None if the evidence is against them.

    Args:
        batches: The batch of each of n readings.
        residuals: The leave-one-out residuals, with no offset subtracted.
        variance: The variance of each residual, offsets excluded; infinite to ignore a reading.
        has_offsets: Whether the fit has offsets already. Any positive evidence then retains them.
    """
    batch, is_included = batches.unique(return_inverse=True)[1], variance.isfinite()
    precision, residuals = 1 / variance, residuals.where(is_included, 0.0)
    if (torch.bincount(batch, is_included.double()) > 1).sum() < 2:
        return None
    # The restricted likelihood on a grid of prior variances, the first being 0. A common factor on
    # all variances is profiled out, since a fit without offsets has absorbed them in its noise.
    grid = residuals.new_tensor([0, *(2.0**k for k in range(*OFFSET_LOG2_RANGE))])[:, None]
    prior, dof = variance[is_included].median() * grid, int(is_included.sum()) - 1
    W, S = (torch.bincount(batch, values) for values in (precision, precision * residuals))
    shrinkage = 1 / (1 + prior * W)
    total = (W * shrinkage).sum(1)
    intercept = (S * shrinkage).sum(1) / total
    explained = (prior * S**2 * shrinkage).sum(1)
    squares = precision @ residuals.square() - explained - intercept**2 * total
    evidence = (shrinkage.log().sum(1) - total.log() - dof * squares.log()).nan_to_num() / 2
    best = int(evidence.argmax())
    if not evidence[best] - evidence[0] > (0 if has_offsets else OFFSET_EVIDENCE):
        return None
    other_precision = W[batch] - precision
    posterior_variance, scale = 1 / (1 / prior[best] + other_precision), squares[best] / dof
    other_sum = S[batch] - precision * residuals - intercept[best] * other_precision
    mean_variance = float(scale * prior[best]) / int((W > 0).sum())
    return Offsets(posterior_variance * other_sum, scale * posterior_variance, mean_variance)
