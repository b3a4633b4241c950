"""Standard units: inputs on [-1, 1], and outputs of about zero mean and unit variance."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fisher_design.measurements import Measurements

MAX_STANDARD_VARIANCE = 1e30
"""In standard units. A reading this noisy has no weight, and more would overflow float32."""


def normalize_inputs(X: Tensor, bounds: Tensor) -> Tensor:
    """Map `X`, `... x d`, from `bounds` (2 x d) to [-1, 1]. A zero-width column is only shifted."""
    half_width = (bounds[1] - bounds[0]) / 2
    return (X - bounds.mean(0)) / torch.where(half_width > 0, half_width, 1.0)


def build_standard_bounds(like: Tensor) -> Tensor:
    """Return the bounds [-1, 1] for as many columns as `like` has, 2 x d."""
    return like.new_tensor([[-1.0], [1.0]]).expand(2, like.shape[-1])


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps `bounds` to [-1, 1], and outputs to (y - `output_mean`) / `output_std`."""

    bounds: Tensor
    output_mean: Tensor
    output_std: Tensor

    def scale_inputs(self, X: Tensor) -> Tensor:
        return normalize_inputs(X, self.bounds)

    def scale_data(self, data: Measurements) -> Measurements:
        Yvar, added, floor = (
            None if v is None else (v / self.output_std**2).clamp_max(MAX_STANDARD_VARIANCE)
            for v in (data.Yvar, data.added_variance, data.variance_floor)
        )
        X, Y = self.scale_inputs(data.X), (data.Y - self.output_mean) / self.output_std
        return replace(data, X=X, Y=Y, Yvar=Yvar, added_variance=added, variance_floor=floor)
