"""The observation model as output transforms: from a student's belief to one about readings."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fisher_design.beliefs.transforms import Moments, Transform, scale_counts
from fisher_design.observation.links import Links


@dataclass(frozen=True, eq=False)
class NoiseTransform(Transform):
    """Splits the learned noise into pure error and misfit, and scales both by location.

    Attributes:
        misfit: By output, the variance to move from the noise into the error about the function.
            It is independent from point to point, so no measurement reduces it.
        offset_variance: By output, the variance of an error that is the same at all points.
        compute_dispersion: From points and their means to the factor on noise and misfit there.
    """

    misfit: Tensor
    offset_variance: Tensor
    compute_dispersion: Callable[[Tensor, Tensor], Tensor] | None = None

    def compute_added_variance(self, at: Moments) -> Tensor:
        return self.misfit * self._compute_factor(at)

    def compute_noise(self, at: Moments) -> Tensor:
        return super().compute_noise(at) * self._compute_factor(at)

    def transform_typical_noise(self, noise: Tensor) -> Tensor:
        return torch.maximum(noise - self.misfit, 1e-12 * noise)

    def propagate_variance(self, at: Moments, variance: Tensor) -> Tensor:
        return variance + self.offset_variance

    def propagate_covariance(self, at: Moments, covariance: Tensor) -> Tensor:
        return covariance + self.offset_variance.diag().repeat(at.X.shape[-2], at.X.shape[-2])

    def backpropagate_counts(self, at: Moments, counts: Tensor | None) -> Tensor | None:
        if self.compute_dispersion is None:
            return counts
        return scale_counts(counts, 1 / self.compute_dispersion(at.X, at.mean))

    def _compute_factor(self, at: Moments) -> Tensor | float:
        return self.compute_dispersion(at.X, at.mean) if self.compute_dispersion else 1.0


@dataclass(frozen=True, eq=False)
class BoundsTransform(Transform):
    """Clips bounded outputs to their bounds, and turns binary ones into probabilities."""

    links: Links

    def compute_mean(self, at: Moments) -> Tensor:
        if not self.links.binary.any():
            return self.links.clip_values(at.mean)
        return self.links.apply_bounds(at.mean, at.variance + at.noise)

    def compute_slopes(self, at: Moments) -> Tensor:
        return self.links.compute_squared_slopes(at.mean, at.variance, at.noise).sqrt()

    def compute_added_variance(self, at: Moments) -> Tensor:
        """Return the squared excess over an unreached bound: it or the readings must be wrong."""
        excess = at.mean - self.links.clip_values(at.mean)
        return torch.where(self.links.clipped, 0.0, excess).square()

    def compute_noise(self, at: Moments) -> Tensor:
        mean = self.compute_mean(at)
        return torch.where(self.links.binary, mean * (1 - mean), at.noise)

    def backpropagate_weights(self, at: Moments, weights: Tensor) -> Tensor:
        return super().backpropagate_weights(at, weights).where(self.links.clipped, weights)

    def backpropagate_counts(self, at: Moments, counts: Tensor | None) -> Tensor | None:
        if not self.links.clipped.any():
            return counts
        information = self.links.compute_relative_information(at.mean, at.variance, at.noise)
        return scale_counts(counts, information)


@dataclass(frozen=True, eq=False)
class ExponentialTransform(Transform):
    """Undoes the logarithm of outputs on a log scale. `typical_noise` stays relative."""

    links: Links

    def compute_mean(self, at: Moments) -> Tensor:
        return self.links.exponentiate(at.mean)

    def compute_slopes(self, at: Moments) -> Tensor:
        return torch.where(self.links.log, at.mean, 0.0).exp()

    def compute_noise(self, at: Moments) -> Tensor:
        return self.propagate_variance(at, at.noise)


def list_link_transforms(links: Links, *, is_relative: bool = False) -> list[Transform]:
    """Return the chain from latent values to outputs; if `is_relative`, without the exponential."""
    bounds: list[Transform] = [BoundsTransform(links)] if links.has_bounds else []
    return [*bounds, ExponentialTransform(links)] if links.log.any() and not is_relative else bounds
