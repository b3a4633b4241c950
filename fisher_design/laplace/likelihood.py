"""The Gaussian likelihood: the only way that noise enters training, J, kernels and pruning.

`fisher_design.observation` replaces non-Gaussian readings with Gaussian approximations first.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fisher_design.measurements import Measurements

MIN_NOISE_VARIANCE, MAX_NOISE_VARIANCE = 1e-9, 4.0
"""Bounds for a standardized output. The minimum keeps noise-free data well conditioned."""


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Independent normal noise, with two learned variances for each of the m outputs.

    Attributes:
        level: The variance of a reading that has no stated variance.
        excess: Added to each stated variance. It represents what the student cannot learn, which
            acts as noise (Sollich, eq. 4).
    """

    level: Tensor
    excess: Tensor

    @property
    def levels(self) -> Tensor:
        """`level` and `excess`, 2 x m."""
        return torch.stack([self.level, self.excess])

    def compute_learned_variances(self, data: Measurements) -> Tensor:
        """Return the terms of each reading's variance from `level` and `excess`, 2 x n x m."""
        terms = data.noise_groups * self.levels[:, None]
        return terms if data.dispersion is None else terms * data.dispersion

    def compute_variances(self, data: Measurements) -> Tensor:
        """Return the variance of each reading, n x m; infinite where it is missing."""
        total = self.compute_learned_variances(data).sum(0)
        for term in (data.Yvar, data.added_variance, data.variance_floor):
            total = total if term is None else total + term.nan_to_num()
        return torch.where(data.observed, total, torch.inf)

    def compute_typical_noise(self, data: Measurements) -> Tensor:
        """Return each output's median variance of an uncensored reading at dispersion 1."""
        level = self.level if data.variance_floor is None else self.level + data.variance_floor[0]
        if data.Yvar is None:
            return level
        total = torch.where(data.has_variance, data.Yvar + self.excess, level)
        return total.where(data.observed, torch.nan).nanmedian(0).values

    def compute_log_density(self, data: Measurements, residuals: Tensor) -> Tensor:
        """Return the log likelihood of the n x m `residuals`, by output."""
        variances = self.compute_variances(data)
        density = -((2 * math.pi * variances).log() + residuals.square() / variances) / 2
        return torch.where(data.observed, density, 0.0).sum(0)

    def update_levels(self, data: Measurements, residuals: Tensor, leverage: Tensor) -> Likelihood:
        """Return MacKay's update: the squared residuals over the residual degrees of freedom.

        One pseudo-observation at the current level stabilizes a fit that has almost none left.
        """
        precision = self.compute_variances(data).reciprocal()
        fraction = self.compute_learned_variances(data) * precision
        chi_square = (fraction * (residuals.square() * precision)).sum(1)
        residual_dof = (fraction * (1 - leverage).clamp_min(0)).sum(1)
        pseudo_count = fraction.amax(1) + 1e-300
        levels = self.levels * (chi_square + pseudo_count) / (residual_dof + pseudo_count)
        return Likelihood(*levels.clamp(MIN_NOISE_VARIANCE, MAX_NOISE_VARIANCE))
