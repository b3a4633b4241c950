"""Output transforms: pointwise maps of a belief's outputs, linearized by the delta method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief


@dataclass(frozen=True, eq=False)
class Moments:
    """The marginal moments, `... x q x m`, at the points `X`. Each is computed on first use."""

    X: Tensor
    compute_mean: Callable[[], Tensor]
    compute_variance: Callable[[], Tensor]
    compute_noise: Callable[[], Tensor]

    @classmethod
    def from_belief(cls, belief: Belief, X: Tensor) -> Moments:
        return cls(X, lambda: belief.mean(X), lambda: belief.variance(X), lambda: belief.noise(X))

    @classmethod
    def from_tensors(cls, X: Tensor, mean: Tensor, variance: Tensor, noise: Tensor) -> Moments:
        return cls(X, lambda: mean, lambda: variance, lambda: noise)

    @cached_property
    def mean(self) -> Tensor:
        return self.compute_mean()

    @cached_property
    def variance(self) -> Tensor:
        return self.compute_variance()

    @cached_property
    def noise(self) -> Tensor:
        return self.compute_noise()


class Transform:
    """A map from k outputs to m outputs. The defaults are those of the identity.

    In each method, `at` holds the moments of the k incoming outputs, about which the map is
    linearized. Variances propagate forwards; weights and counts propagate backwards.
    """

    def compute_mean(self, at: Moments) -> Tensor:
        return at.mean

    def compute_slopes(self, at: Moments) -> Tensor:
        """Return the diagonal of the Jacobian, which broadcasts to `... x q x m`."""
        return at.X.new_ones(1)

    def compute_added_variance(self, at: Moments) -> Tensor | None:
        """Return the variance of an error that is independent from point to point, if any."""
        return None

    def compute_noise(self, at: Moments) -> Tensor:
        return self.transform_typical_noise(at.noise)

    def transform_typical_noise(self, noise: Tensor) -> Tensor:
        return noise

    def propagate_variance(self, at: Moments, variance: Tensor) -> Tensor:
        return variance * self.compute_slopes(at).square()

    def propagate_covariance(self, at: Moments, covariance: Tensor) -> Tensor:
        slopes = _flatten_like(self.compute_slopes(at), at, covariance)
        return covariance * slopes[..., None] * slopes[..., None, :]

    def backpropagate_weights(self, at: Moments, weights: Tensor) -> Tensor:
        """Return the weights on the incoming squared errors that equal these on the outgoing."""
        return weights * self.compute_slopes(at).square()

    def backpropagate_counts(self, at: Moments, counts: Tensor | None) -> Tensor | None:
        """Return the counts of incoming readings with the information of `counts` outgoing."""
        return counts

    def transform_variance(self, at: Moments, variance: Tensor) -> Tensor:
        variance, added = self.propagate_variance(at, variance), self.compute_added_variance(at)
        return variance if added is None else variance + added

    def transform_covariance(self, at: Moments, covariance: Tensor) -> Tensor:
        covariance = self.propagate_covariance(at, covariance)
        if (added := self.compute_added_variance(at)) is None:
            return covariance
        return covariance + _flatten_like(added, at, covariance).diag_embed()

    def transform_moments(self, at: Moments) -> Moments:
        return Moments(
            at.X,
            lambda: self.compute_mean(at),
            lambda: self.transform_variance(at, at.variance),
            lambda: self.compute_noise(at),
        )


def _flatten_like(values: Tensor, at: Moments, covariance: Tensor) -> Tensor:
    """Broadcast `values` to `... x q x m`, and flatten them to the `covariance`'s `... x qm`."""
    point_count = at.X.shape[-2]
    shape = (*values.shape[:-2], point_count, covariance.shape[-1] // max(point_count, 1))
    return values.expand(shape).flatten(-2)


def scale_counts(counts: Tensor | None, factor: Tensor) -> Tensor:
    """Return `counts`, which are 1 by default, times `factor`."""
    return factor if counts is None else counts * factor


@dataclass(frozen=True, eq=False)
class AffineTransform(Transform):
    """y = `offset` + `scale` f, for the noise too."""

    offset: Tensor
    scale: Tensor

    def compute_mean(self, at: Moments) -> Tensor:
        return self.offset + self.scale * at.mean

    def compute_slopes(self, at: Moments) -> Tensor:
        return self.scale

    def transform_typical_noise(self, noise: Tensor) -> Tensor:
        return noise * self.scale**2


class LatentWarp(Transform):
    """A transform that acts before the noise is added, so its slope scales the information."""

    def backpropagate_counts(self, at: Moments, counts: Tensor | None) -> Tensor:
        return scale_counts(counts, self.compute_slopes(at).square())


@dataclass(frozen=True)
class VarianceInflation(LatentWarp):
    """A `factor` on the posterior variance, for uncertainty about the hyperparameters."""

    factor: float

    def compute_slopes(self, at: Moments) -> Tensor:
        return at.X.new_full((1,), self.factor**0.5)


@dataclass(frozen=True, eq=False)
class OutputSelection(Transform):
    """The outputs at `indices`, of `input_count`. A measurement reads these alone."""

    indices: Tensor
    input_count: int

    def compute_mean(self, at: Moments) -> Tensor:
        return at.mean[..., self.indices]

    def transform_typical_noise(self, noise: Tensor) -> Tensor:
        return noise[..., self.indices]

    def propagate_variance(self, at: Moments, variance: Tensor) -> Tensor:
        return variance[..., self.indices]

    def propagate_covariance(self, at: Moments, covariance: Tensor) -> Tensor:
        rows = torch.arange(covariance.shape[-1], device=covariance.device)
        rows = rows.view(-1, self.input_count)[:, self.indices].flatten()
        return covariance[..., rows[:, None], rows]

    def backpropagate_weights(self, at: Moments, weights: Tensor) -> Tensor:
        return self._scatter(weights, "sum")

    def backpropagate_counts(self, at: Moments, counts: Tensor | None) -> Tensor:
        return self._scatter(at.X.new_ones(1) if counts is None else counts, "amax")

    def _scatter(self, values: Tensor, reduction: str) -> Tensor:
        values = values.expand(*values.shape[:-1], len(self.indices))
        zeros = values.new_zeros(*values.shape[:-1], self.input_count)
        return zeros.scatter_reduce(-1, self.indices.expand_as(values), values, reduction)


class JacobianTransform(Transform, ABC):
    """A transform with a full Jacobian. The errors of its inputs are treated as independent."""

    @abstractmethod
    def compute_jacobian(self, at: Moments) -> Tensor:
        """Return the derivative of each output by each input, `... x q x m x k`."""

    def compute_noise(self, at: Moments) -> Tensor:
        return self.propagate_variance(at, at.noise)

    def propagate_variance(self, at: Moments, variance: Tensor) -> Tensor:
        return (self.compute_jacobian(at).square() @ variance[..., None])[..., 0]

    def propagate_covariance(self, at: Moments, covariance: Tensor) -> Tensor:
        jacobian = self.compute_jacobian(at)
        q, _, k = jacobian.shape[-3:]
        by_input = covariance.unflatten(-1, (q, k)).unflatten(-3, (q, k)).diagonal(dim1=-3, dim2=-1)
        total = torch.einsum("...aik,...abk,...bjk->...aibj", jacobian, by_input, jacobian)
        return total.flatten(-2).flatten(-3, -2)

    def backpropagate_weights(self, at: Moments, weights: Tensor) -> Tensor:
        return (weights[..., None] * self.compute_jacobian(at).square()).sum(-2)
