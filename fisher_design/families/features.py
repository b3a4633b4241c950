"""Legendre polynomials of the inputs, a logarithmic scale, and an exponential warp."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

MAX_WARP_EXPONENT = 3.0
"""The warp is linear beyond this log slope, so that it cannot explode away from the data."""
MIN_SKEW, MAX_SKEW = 1e-4, 8
"""Bounds on the log scale's absolute skew. Its formulas are 0 / 0 at zero."""


def evaluate_legendre(X: Tensor, degree: int) -> Tensor:
    """Return P₀ to P_degree of each entry, along a new last axis."""
    powers = torch.cat([torch.ones_like(X)[..., None], X[..., None].expand(*X.shape, degree)], -1)
    return powers.cumprod(-1) @ _build_legendre_coefficients(degree).to(X)


@cache
def _build_legendre_coefficients(degree: int) -> Tensor:
    columns = [np.polynomial.legendre.leg2poly(row) for row in np.eye(degree + 1)]
    with torch.inference_mode(False):
        return torch.tensor(np.stack([np.pad(c, (0, degree + 1 - len(c))) for c in columns], 1))


def append_constant(features: Tensor) -> Tensor:
    return torch.nn.functional.pad(features, (0, 1), value=1.0)


def apply_warp(t: Tensor, rate: Tensor) -> Tensor:
    """Return (exp(rate t) - 1) / rate: the identity at rate 0, else an inverse shifted log."""
    rate = rate + 1e-100
    exponent = rate * t
    capped = exponent.clamp_max(MAX_WARP_EXPONENT)
    return capped.expm1().add(exponent - capped, alpha=math.exp(MAX_WARP_EXPONENT)) / rate


def linearize_warp(t: Tensor, rate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the warp, and its derivatives with respect to `t` and `rate`."""
    value, slope = apply_warp(t, rate), (rate * t).clamp_max(MAX_WARP_EXPONENT).exp()
    is_small = rate.abs() < 1e-7  # where the last derivative is nearly 0 / 0
    d_rate = torch.where(is_small, t * t / 2, (t * slope - value) / rate.masked_fill(is_small, 1))
    return value, slope, d_rate


def apply_log_scale(x: Tensor, skew: Tensor) -> Tensor:
    """Apply a shifted logarithm that maps [-1, 1] onto itself and is linear outside it.

    Its slopes at the two ends differ by a factor of exp(2 `skew`), so 0 gives the identity.
    """
    return _compute_log_scale_terms(x, skew)[0]


def linearize_log_scale(x: Tensor, skew: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log scale, and its derivative with respect to `skew`."""
    value, skew, rate, clamped, shifted = _compute_log_scale_terms(x, skew)
    d_rate = (clamped + (x - clamped) / shifted) / shifted
    return value, (rate.addcmul(d_rate, 1 - rate * rate) - value) / skew


def _compute_log_scale_terms(x: Tensor, skew: Tensor) -> tuple[Tensor, ...]:
    skew = skew.abs().clamp(MIN_SKEW, MAX_SKEW).copysign(skew)
    rate, clamped = skew.tanh(), x.clamp(-1, 1)
    shifted = (rate * clamped).add(1)
    value = (shifted * skew.cosh()).log().addcdiv((x - clamped) * rate, shifted) / skew
    return value, skew, rate, clamped, shifted
