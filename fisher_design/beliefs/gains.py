"""The decrease in Tr[I J⁻¹] from measurements, and its low-rank update for pending points.

Every belief's gain is a sum over Gaussian models. The expensive step is each model's projection of
the points; their gain, with or without pending points, is cheap to compute from it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import torch
from torch import Tensor

from fisher_design.beliefs.base import TraceGain, compute_trace_decrease


class QuadratureCache[T = Tensor]:
    """Caches one result for the latest nodes of Q, which both a fit and the next search need."""

    def __init__(self) -> None:
        self._entry: tuple[Tensor, T] | None = None

    def get_or_compute(self, function: Callable[[Tensor], T], nodes: Tensor) -> T:
        """Return `function(nodes)`. It must be the same function at each call."""
        if nodes.requires_grad:
            return function(nodes)
        entry = self._entry
        if entry is None or not entry[0].equal(nodes):
            entry = self._entry = nodes.clone(), function(nodes)
        return entry[1]


class ModelGain(ABC):
    """The `TraceGain` of one Gaussian model."""

    @abstractmethod
    def project_points(self, X: Tensor, counts: Tensor | None) -> Projection:
        """Return the projection of batches of points, `... x q x d`."""

    @abstractmethod
    def compute_cross_covariance(self, a: Projection, b: Projection) -> Tensor:
        """Return the covariance of the values of `a` with one batch `b`, `... x qm x pm`."""

    def __call__(self, X: Tensor, counts: Tensor | None = None) -> Tensor:
        return self.project_points(X, counts).compute_gain()


@dataclass(frozen=True, eq=False)
class Projection:
    """The sufficient statistics for a `model`'s gain at the points `X`, `... x q x d`.

    Attributes:
        basis: `... x qm x k`, from which the model computes covariances with other points.
        covariance: `... x qm x qm`.
        influence_root: R, `... x qm x r`; R Rᵀ is the integral under Q of cov(X, x) W cov(x, X).
        precision: The Fisher information of each value's reading, `... x qm`.
    """

    model: ModelGain
    X: Tensor
    basis: Tensor
    covariance: Tensor
    influence_root: Tensor
    precision: Tensor

    def compute_gain(self, pending: Projection | None = None) -> Tensor:
        """Return each batch's decrease in the trace, conditional on the batch `pending`."""
        covariance, root = self.covariance, self.influence_root
        if pending is not None:
            whitening, pending_root = pending.whitened_factors
            cross = self.model.compute_cross_covariance(self, pending) @ whitening
            covariance = covariance - cross @ cross.mT
            flat = root.flatten(0, -2).addmm(cross.flatten(0, -2), pending_root, alpha=-1)
            root = flat.view(root.shape)
        if root.shape[-2] == 1:  # much faster than a batch of matrix products
            influence = torch.linalg.vector_norm(root, dim=-1, keepdim=True).square()
            return compute_trace_decrease(covariance.clamp_min(0), influence, self.precision)
        return compute_trace_decrease(covariance, root @ root.mT, self.precision)

    @cached_property
    def whitened_factors(self) -> tuple[Tensor, Tensor]:
        """A with A Aᵀ = (covariance + noise)⁻¹, and AᵀR. Negative eigenvalues count as zero."""
        root = self.precision.sqrt()[:, None]
        signal, axes = torch.linalg.eigh(root * self.covariance * root.T)
        whitening = root * axes * (1 + signal.clamp_min(0)).rsqrt()
        return whitening, whitening.T @ self.influence_root


@dataclass(frozen=True, eq=False)
class GainSum:
    """The sum of `gains`. `route_arguments` maps points and counts to the arguments of each."""

    gains: Sequence[TraceGain]
    route_arguments: Callable[[Tensor, Tensor | None], Sequence[tuple[Tensor, Tensor | None]]]

    def __call__(self, X: Tensor, counts: Tensor | None = None) -> Tensor:
        routed = zip(self.gains, self.route_arguments(X, counts), strict=True)
        return reduce(torch.add, (gain(*arguments) for gain, arguments in routed))


def is_projectable(gain: object) -> bool:
    if isinstance(gain, GainSum):
        return all(map(is_projectable, gain.gains))
    return isinstance(gain, ModelGain)


def list_projections(gain: TraceGain, X: Tensor, counts: Tensor | None = None) -> list[Projection]:
    """Return a projection for each model in `gain`. Their gains sum to `gain(X, counts)`."""
    if isinstance(gain, ModelGain):
        return [gain.project_points(X, counts)]
    assert isinstance(gain, GainSum)
    routed = zip(gain.gains, gain.route_arguments(X, counts), strict=True)
    return [p for term, arguments in routed for p in list_projections(term, *arguments)]
