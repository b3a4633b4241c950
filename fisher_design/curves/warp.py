"""A warp of a curve's values, under which fewer components describe it (Box and Cox, 1964)."""

import math

import torch
from torch import Tensor

from fisher_design.codec import Serializable

WARP_ORIGIN_OFFSETS = (0.3, 0.03, 0.003)
"""The candidate distances of a warp's origin from the readings, as fractions of their range."""
MIN_ZERO_ORIGIN_OFFSET = 1e-4
"""Zero is a candidate origin too, if it lies at least this fraction of the range below them."""
WARP_POWERS = (0.5, 0.0)
WARP_LOWER_MARGIN = 2
WARP_UPPER_MARGIN = 1.5
"""The candidate powers, and the factors by which the nonlinear range extends past the readings."""


class BoxCoxWarp(Serializable, frozen=True, array_like=True):
    """z = (uᵖ − 1) / p, or log u for p = 0, where u = (y − `origin`) / `unit`.

    Outside `min_u` ≤ u ≤ 1 it is extrapolated linearly, so it is a bijection of the real line.
    """

    power: float
    origin: float
    unit: float
    min_u: float = 1.0

    @classmethod
    def list_candidates(cls, Y: Tensor) -> list[BoxCoxWarp]:
        """Return the linear warp, then roots and logarithms about either extreme and about zero."""
        low, high = float(Y.min()), float(Y.max())
        span = high - low or 1.0
        warps = [cls(1.0, low, span)]
        if not high - low > 1e-9 * abs(high):
            return warps
        ranges = [(low - offset * span, low, high) for offset in WARP_ORIGIN_OFFSETS]
        ranges += [(high + offset * span, high, low) for offset in WARP_ORIGIN_OFFSETS]
        ranges += [(0.0, low, high)] if MIN_ZERO_ORIGIN_OFFSET * span < low < span else []
        for origin, near, far in ranges:
            unit = WARP_UPPER_MARGIN * (far - origin)
            min_u = (near - origin) / unit / WARP_LOWER_MARGIN
            warps += [cls(power, origin, unit, min_u) for power in WARP_POWERS]
        return warps

    def warp_values(self, Y: Tensor) -> Tensor:
        u = (Y - self.origin) / self.unit
        clamped = u.clamp(self.min_u, 1.0)
        Z = (clamped**self.power - 1) / self.power if self.power else clamped.log()
        return Z + clamped ** (self.power - 1) * (u - clamped)

    def unwarp_values(self, Z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values that warp to `Z`, and their derivatives by `Z`."""
        if self.power == 1:
            return self.origin + self.unit * (Z + 1), torch.full_like(Z, self.unit)
        min_z = (self.min_u**self.power - 1) / self.power if self.power else math.log(self.min_u)
        clamped = Z.clamp(min_z, 0.0)
        u = (1 + self.power * clamped) ** (1 / self.power) if self.power else clamped.exp()
        slope = u ** (1 - self.power)
        return self.origin + self.unit * (u + slope * (Z - clamped)), self.unit * slope
