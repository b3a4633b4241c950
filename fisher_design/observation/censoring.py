"""Censored readings, by expectation propagation (Minka, 2001).

Each limit is replaced by the normal pseudo-reading that updates the leave-one-out prediction to the
same mean and variance as the limit does.
"""

import torch
from torch import Tensor

from fisher_design.observation.links import compute_inverse_mills_ratio

CENSORING_Z_BOUNDS = (-100, 4)
"""A prediction's distance inside its limit, in standard deviations, is clamped to this range."""


def compute_pseudo_readings(
    limit: Tensor, sign: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the pseudo-readings' values, and the variances to add to their noise.

    Args:
        limit: The noisy latent value is below this where `sign` is -1, and above it where 1.
        mean: The leave-one-out prediction of that value.
        variance: The variance of that prediction, noise included.
    """
    slack = sign * (mean - limit) / variance.sqrt()
    z = slack.clamp(*CENSORING_Z_BOUNDS)
    ratio = compute_inverse_mills_ratio(z)
    # A limit far in the tail keeps a small weight, so its value must follow the mean.
    value = limit + sign * variance.sqrt() * (torch.maximum(slack, z) + 1 / (ratio + z))
    return value, variance * (1 / (ratio * (ratio + z)) - 1).clamp_min(0)
