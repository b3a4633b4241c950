"""A basis's reconstruction residuals, split into white noise and smooth truncation error."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.curves.basis import Basis
from fisher_design.curves.gaps import interpolate_gaps
from fisher_design.randomness import create_generator, draw_normal

SIMULATED_NOISE_VALUES = 20_000
"""The approximate size of the simulation that measures how encoding correlates the noise."""
RESIDUAL_RANK = 16
"""The rank of the error's covariance along the curve."""
MIN_RESIDUAL_DOF_FRACTION = 0.5
"""A floor on 1 − K / n, whose square converts the in-sample error to that of new curves."""


def estimate_white_noise(Y: Tensor) -> float:
    """Return the variance of independent noise on n x L smooth curves, from fourth differences.

    Those have 1² + 4² + 6² + 4² + 1² = 70 times the noise's variance.
    """
    return float(Y.diff(4).square().mean()) / 70 if Y.shape[1] > 4 else 0.0


@dataclass(frozen=True, eq=False)
class Residuals:
    """By value, the variance of the `noise`, and of the `error` that no coefficient can remove."""

    values: Tensor
    """n x L, with NaN in the gaps."""
    noise: Tensor
    error: Tensor

    @classmethod
    def from_curves(
        cls, Y: Tensor, reconstruction: Tensor, basis: Basis, training_count: int
    ) -> Residuals:
        """Split `Y` − `reconstruction` by the covariance of adjacent values, which noise lacks.

        Encoding gives noise some such covariance, which is simulated and subtracted. The error
        includes the noise absorbed by the basis, and is inflated for new curves, which a basis fits
        less well than its `training_count` curves.
        """
        values = Y - reconstruction
        total, noise = _estimate_total_and_white_variance(values)
        profile = interpolate_gaps(values.square().nanmean(0, keepdim=True))[0] / (total + 1e-300)
        sample = reconstruction[:: math.ceil(Y.numel() / SIMULATED_NOISE_VALUES)]
        draws = draw_normal(*sample.shape, rng=create_generator(0, "residuals"), like=Y)
        draws = (profile * noise).sqrt() * draws
        noisy, clean = basis.decode(basis.encode(torch.cat([sample + draws, sample]))).chunk(2)
        simulated, simulated_white = _estimate_total_and_white_variance(draws - (noisy - clean))
        absorbed = noise * basis.dof / training_count / Y.shape[1]
        smooth = (total - noise - (simulated - simulated_white) + absorbed).clamp(0 * total, total)
        dof_fraction = max(1 - basis.size / training_count, MIN_RESIDUAL_DOF_FRACTION)
        error = smooth / dof_fraction**2 + absorbed
        return cls(values, profile * (total - smooth), profile * error)

    @cached_property
    def factors(self) -> Tensor:
        """L x R factors of the error's covariance, which explain `error` or a little less."""
        residuals = self.values.nan_to_num()
        _, singular_values, directions = torch.linalg.svd(residuals, full_matrices=False)
        scale = (self.error / (residuals.square().sum(0) + 1e-300)).sqrt()
        return (directions[:RESIDUAL_RANK] * singular_values[:RESIDUAL_RANK, None] * scale).T


def _estimate_total_and_white_variance(residuals: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean square, and half the mean square of the first differences."""
    flat = residuals[~residuals.isnan()]
    return flat.square().mean(), flat.diff().square().sum() / (2 * len(flat))
