"""Linear algebra that several layers share."""

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

CHOLESKY_ATTEMPTS = 8
"""How often a factorization is retried, each time with ten times the jitter."""


def build_identity(like: Tensor) -> Tensor:
    """Return the identity matrix with as many columns as `like`."""
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def compute_cholesky(matrix: Tensor) -> Tensor:
    """Return the lower Cholesky factor, adding jitter if `matrix` is numerically singular."""
    return psd_safe_cholesky(matrix, max_tries=CHOLESKY_ATTEMPTS)


def predict_left_out(
    values: Tensor, coefficients: Tensor, precisions: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each value's leave-one-out mean and variance, `noise` excluded.

    This is eq. 5.12 of Rasmussen and Williams (2006). With C the covariance of the `values`,
    `coefficients` is C⁻¹ (values − prior mean) and `precisions` the diagonal of C⁻¹. For a linear
    model those are residual / noise and (1 − leverage) / noise.
    """
    total_variance = 1 / precisions
    return values - coefficients * total_variance, (total_variance - noise).clamp_min(0)
