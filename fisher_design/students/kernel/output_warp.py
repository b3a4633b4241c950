"""A learned scale for the output, as in a warped Gaussian process (Snelson et al., 2004)."""

import math
from dataclasses import dataclass

from torch import Tensor

from fisher_design.beliefs.transforms import LatentWarp, Moments
from fisher_design.families import features


@dataclass(frozen=True)
class OutputWarp(LatentWarp):
    """A log scale over the readings' range, `center` ± `radius`.

    Products and powers of the inputs are sums on that scale. Noise stays additive on the readings.
    """

    center: float
    radius: float
    skew: float

    @classmethod
    def from_range(cls, low: float, high: float, skew: float) -> OutputWarp:
        skew = math.copysign(max(abs(skew), features.MIN_SKEW), skew)
        return cls((low + high) / 2, max((high - low) / 2, 1e-6), skew)

    def compute_latent(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the readings `y` on the latent scale, and the scale's slope at each."""
        x, rate = (y - self.center) / self.radius, math.tanh(self.skew)
        values = self.center + self.radius * features.apply_log_scale(x, y.new_tensor(self.skew))
        return values, rate / self.skew / (1 + rate * x)

    def compute_skew_derivatives(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the derivatives of the latent values and the log slopes with respect to `skew`."""
        x, rate = (y - self.center) / self.radius, math.tanh(self.skew)
        d_values = self.radius * features.linearize_log_scale(x, y.new_tensor(self.skew))[1]
        return d_values, (1 - rate**2) / rate / (1 + rate * x) - 1 / self.skew

    def compute_mean(self, at: Moments) -> Tensor:
        return self(at.mean)[0]

    def compute_slopes(self, at: Moments) -> Tensor:
        return self(at.mean)[1]

    def __call__(self, f: Tensor) -> tuple[Tensor, Tensor]:
        """Map the latent values `f` to the readings' scale, and return the slopes too."""
        end = self.center + math.copysign(self.radius, self.skew)  # where the slope is largest
        end_slope = abs(self.skew) * (1 + 1 / math.tanh(abs(self.skew)))
        value, slope, _ = features.linearize_warp(f - end, f.new_tensor(self.skew / self.radius))
        return end + end_slope * value, end_slope * slope
