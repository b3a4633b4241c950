"""The `Belief` interface, and the gain of a measurement in function space."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from fisher_design.linalg import build_identity
from fisher_design.space.target import Target

Score = Callable[[Tensor], Tensor]
"""Maps batches of points, `batch x q x d`, to the utility of measuring each, `batch`."""


class TraceGain(Protocol):
    """A `Score` that also takes `counts`, as described for `Belief`."""

    def __call__(self, X: Tensor, counts: Tensor | None = None) -> Tensor: ...


class Belief(ABC):
    """A Gaussian belief about a function with m outputs. Everything is differentiable in `X`.

    `counts`, which broadcast to `... x q x m`, are the numbers of readings of each output at
    each point. They may be fractional, and are 1 by default.
    """

    typical_noise: Tensor
    """The variance of a reading at a typical point, by output."""

    @abstractmethod
    def mean(self, X: Tensor) -> Tensor:
        """Return the posterior mean: `... x q x d` to `... x q x m`."""

    @abstractmethod
    def covariance(self, X: Tensor) -> Tensor:
        """Return the `... x qm x qm` covariance without noise; the output index varies fastest."""

    @abstractmethod
    def condition(self, X: Tensor, counts: Tensor | None = None) -> Belief:
        """Return the belief after measuring the pending `X` (p x d). The mean is unchanged."""

    @abstractmethod
    def trace_gain(self, target: Target, output_weights: Tensor) -> TraceGain:
        """Return a function from batches to their decrease in Tr[I J⁻¹], the error under Q.

        `output_weights` has shape m, or `nodes x m` for the nodes of Q's quadrature.
        """

    def variance(self, X: Tensor) -> Tensor:
        """Return the marginal variance without noise: `... x q x d` to `... x q x m`."""
        return self.covariance(X.unsqueeze(-2)).diagonal(dim1=-2, dim2=-1).clamp_min(0)

    def noise(self, X: Tensor) -> Tensor:
        """Return the noise variance of a new reading: `... x q x d` to `... x q x m`."""
        return self.typical_noise.expand(*X.shape[:-1], -1)

    def compute_precisions(self, X: Tensor, counts: Tensor | None) -> Tensor:
        """Return the Fisher information of each reading about its mean, `... x qm`."""
        return ((1 if counts is None else counts) / self.noise(X)).flatten(-2)

    def entropy_gain(self, X: Tensor, counts: Tensor | None = None) -> Tensor:
        """Return the increase in ½ log det J from measuring each batch."""
        signal = self.covariance(X) * self.compute_precisions(X, counts)[..., None]
        return torch.linalg.slogdet(signal + build_identity(signal)).logabsdet / 2

    def compute_node_errors(self, target: Target) -> Tensor:
        """Return the expected squared error at each node of Q's quadrature, `nodes x m`.

        It is the variance, except on a log scale, where the error is relative.
        """
        return self.variance(target.quadrature.points)

    def integrated_variance(self, target: Target) -> Tensor:
        """Return the squared error under Q by output. Its weighted sum is Tr[I J⁻¹], eq. 10."""
        return target.quadrature.weights @ self.compute_node_errors(target)


def compute_trace_decrease(covariance: Tensor, influence: Tensor, precision: Tensor) -> Tensor:
    """Return Tr[(Σ + C)⁻¹ T] for values with `covariance` C and noise Σ = 1 / `precision`.

    The `influence` T is the integral under Q of cov(batch, x) W cov(x, batch).
    """
    system = build_identity(covariance) + precision[..., None] * covariance
    rhs = precision[..., None] * influence
    if covariance.shape[-1] == 1:
        return (rhs / system)[..., 0, 0]
    return torch.linalg.solve(system, rhs).diagonal(dim1=-2, dim2=-1).sum(-1)
