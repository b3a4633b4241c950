"""The distance between inputs that the kernel student learns."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.families.features import apply_log_scale, linearize_log_scale
from fisher_design.linalg import build_identity

DIRECTION_OFFSET = 0.7
"""With directions, the log inverse lengthscales are lower by this, as those add to the distance."""
AXIS_PRIOR, LOW_RANK_AXIS_PRIOR = (-0.7, 1.5), (-1.2, 2.2)
"""The mean and standard deviation of a log inverse lengthscale, for one input. With directions it
is lower and vaguer, so that most of many inputs can be irrelevant."""
METRIC_SKEW_PRIOR, DIRECTION_PRIOR, INITIAL_DIRECTION_NORM = (0.0, 0.7), (0.0, 1.2), 1.5


@dataclass(frozen=True, eq=False)
class Metric:
    """r² = wᵀ(1 + AAᵀ)w, where w is the difference of two points on their learned scales.

    Each of the d inputs has a log scale and a lengthscale. The columns of A, d x rank, are
    `directions` in which the function changes faster: an active subspace (Constantine, 2015).
    """

    log_inverse_lengths: Tensor
    skews: Tensor
    directions: Tensor

    @staticmethod
    def list_priors(d: int, rank: int) -> list[tuple[float, float]]:
        """Return the mean and standard deviation of each hyperparameter, in the fields' order."""
        mean, std = LOW_RANK_AXIS_PRIOR if rank else AXIS_PRIOR
        priors = [(mean - DIRECTION_OFFSET * bool(rank) - math.log(d) / 2, std)] * d
        return priors + [METRIC_SKEW_PRIOR] * d + [DIRECTION_PRIOR] * (d * rank)

    def add_directions(self, gradients: Tensor, rank: int) -> Tensor:
        """Return the hyperparameters with the `rank` principal axes of the n x d `gradients`."""
        variances, axes = (x[..., -rank:] for x in torch.linalg.eigh(gradients.T @ gradients))
        weights = (variances.clamp_min(0) / (variances[-1] + 1e-300)) ** 0.25
        A = INITIAL_DIRECTION_NORM * axes * weights
        return torch.cat([self.log_inverse_lengths - DIRECTION_OFFSET, self.skews, A.flatten()])

    def __call__(self, X: Tensor) -> Tensor:
        """Map points, `... x d`, to coordinates in which this metric is Euclidean."""
        return apply_log_scale(X, self.skews) @ self._basis

    def compute_derivatives(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Return z and u, each n x hyperparameters, with ∂r²ᵢⱼ/∂η = 2 (zᵢ - zⱼ)(uᵢ - uⱼ)."""
        A, inverse_lengths = self.directions, self.log_inverse_lengths.exp()
        W, d_skew = (x * inverse_lengths for x in linearize_log_scale(X, self.skews))
        projections = W @ A
        stretched = W.addmm(projections, A.T)
        z = torch.cat([stretched, stretched, projections.tile(len(A))], 1)
        return z, torch.cat([W, d_skew, W.repeat_interleave(A.shape[1], 1)], 1)

    @cached_property
    def _basis(self) -> Tensor:
        A, inverse_lengths = self.directions, self.log_inverse_lengths.exp()
        return inverse_lengths[:, None] * torch.linalg.cholesky(build_identity(A.T).addmm(A, A.T))
