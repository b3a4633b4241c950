"""The belief of a Gaussian process about one output."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief, TraceGain
from fisher_design.beliefs.gains import ModelGain, Projection, QuadratureCache
from fisher_design.linalg import compute_cholesky
from fisher_design.space.target import Target

Kernel = Callable[[Tensor, Tensor], Tensor]
"""`... x p x d` and `... x q x d` to the prior covariance, `... x p x q`."""

KERNEL_BLOCK_SIZE = 2**16
MIN_KERNEL_BLOCK_ROWS = 32
"""The entries in a block of a kernel matrix that fits in the CPU cache, and its minimum rows."""


@dataclass(eq=False)
class KernelBelief(Belief):
    """A Gaussian process conditioned on the rows of `X`: measured points, then pending ones."""

    kernel: Kernel
    constant: float
    X: Tensor
    factor: Tensor
    """The Cholesky factor of the kernel matrix of `X` plus its noise."""
    coefficients: Tensor
    """The weight of each measured row's kernel in the mean, n x 1."""
    typical_noise: Tensor
    warp: Callable[[Tensor], Tensor] = torch.Tensor.double
    """Maps inputs to the kernel's arguments. The rows of `X` are already mapped."""
    prior_variance: float | None = None
    """The kernel's diagonal, if it is constant."""
    _node_cache: QuadratureCache = field(default_factory=QuadratureCache, init=False, repr=False)

    @classmethod
    def from_data(
        cls, kernel: Kernel, constant: float, X: Tensor, y: Tensor, variances: Tensor, noise: Tensor
    ) -> KernelBelief:
        """Return the posterior given values `y` (n x 1) with noise `variances` (n)."""
        factor = compute_cholesky(kernel(X, X) + variances.diag())
        return cls(kernel, constant, X, factor, torch.cholesky_solve(y - constant, factor), noise)

    def mean(self, X: Tensor) -> Tensor:
        measured = self.X[: len(self.coefficients)]
        blocks = self.warp(X).reshape(-1, X.shape[-1]).split(_count_block_rows(measured))
        flat = torch.cat([self.kernel(rows, measured) @ self.coefficients for rows in blocks])
        return self.constant + flat.view(*X.shape[:-1], 1)

    def covariance(self, X: Tensor) -> Tensor:
        Z = self.warp(X)
        return self._downdate_prior(Z, self._whiten_kernel(Z, self.kernel))

    def condition(self, X: Tensor, counts: Tensor | None = None) -> KernelBelief:
        Z = self.warp(X)
        V = self._whiten_kernel(Z, self.kernel)
        noise = self.compute_precisions(X, counts).reciprocal().diag()
        factor = torch.block_diag(self.factor, compute_cholesky(self._downdate_prior(Z, V) + noise))
        factor[len(self.X) :, : len(self.X)] = V
        return replace(self, X=torch.cat([self.X, Z]), factor=factor)

    def compute_node_errors(self, target: Target) -> Tensor:
        Z, V = self._whiten_nodes(target.quadrature.points)
        return self._downdate_prior(Z[:, None], V[:, None])[:, 0].clamp_min(0)

    def trace_gain(self, target: Target, output_weights: Tensor) -> TraceGain:
        nodes = target.quadrature
        return _KernelGain(self, nodes.points, nodes.weights * output_weights[..., 0])

    def _whiten_kernel(self, Z: Tensor, kernel: Kernel) -> Tensor:
        """Return V, `... x q x n`, where V Vᵀ is the prior covariance explained by `self.X`."""
        prior = kernel(Z.reshape(-1, Z.shape[-1]), self.X)
        V = torch.linalg.solve_triangular(self.factor, prior.T, upper=False).T
        return V.reshape(*Z.shape[:-1], len(self.X))

    def _downdate_prior(self, Z: Tensor, V: Tensor) -> Tensor:
        """Return the prior covariance at the warped points `Z`, minus V Vᵀ."""
        if Z.shape[-2] > 1:
            return self.kernel(Z, Z) - V @ V.mT
        return (self.prior_variance or self.kernel(Z, Z)) - (V * V).sum(-1, keepdim=True)

    def _whiten_nodes(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the warped `nodes` and their V, which is cached."""
        Z, kernel = self.warp(nodes), partial(evaluate_in_blocks, self.kernel)
        return Z, self._node_cache.get_or_compute(partial(self._whiten_kernel, kernel=kernel), Z)


class _KernelGain(ModelGain):
    """The decrease in a `belief`'s variance at the `nodes`, summed with these `weights`."""

    def __init__(self, belief: KernelBelief, nodes: Tensor, weights: Tensor) -> None:
        self.belief, self.root_weights = belief, weights.sqrt()
        self.nodes, self.whitened_nodes = belief._whiten_nodes(nodes)

    def project_points(self, X: Tensor, counts: Tensor | None) -> Projection:
        belief = self.belief
        Z, kernel = belief.warp(X), partial(evaluate_in_blocks, belief.kernel)
        V = belief._whiten_kernel(Z, kernel)
        prior = kernel(Z.flatten(0, -2), self.nodes)
        cross = prior.addmm(V.flatten(0, -2), self.whitened_nodes.T, alpha=-1)
        root = cross.mul_(self.root_weights).view(*X.shape[:-1], -1)
        precision = belief.compute_precisions(X, counts)
        return Projection(self, Z, V, belief._downdate_prior(Z, V), root, precision)

    def compute_cross_covariance(self, a: Projection, b: Projection) -> Tensor:
        prior = self.belief.kernel(a.X.flatten(0, -2), b.X)
        return prior.view(*a.X.shape[:-1], -1) - a.basis @ b.basis.T


def evaluate_in_blocks(kernel: Kernel, A: Tensor, B: Tensor) -> Tensor:
    """Return `kernel(A, B)` for two matrices, computed in blocks that fit in the CPU cache."""
    row_count = _count_block_rows(B)
    if len(A) <= row_count:
        return kernel(A, B)
    K = A.new_empty(len(A), len(B))
    for start in range(0, len(A), row_count):
        K[start : start + row_count] = kernel(A[start : start + row_count], B)
    return K


def _count_block_rows(columns: Tensor) -> int:
    return max(KERNEL_BLOCK_SIZE // len(columns), MIN_KERNEL_BLOCK_ROWS)


def compute_squared_distances(A: Tensor, B: Tensor) -> Tensor:
    """Return |a − b|² for all rows a and b. Unlike `torch.cdist`, it is differentiable at 0."""
    left = torch.cat([-2 * A, A.square().sum(-1, True), torch.ones_like(A[..., :1])], -1)
    right = torch.cat([B, torch.ones_like(B[..., :1]), B.square().sum(-1, True)], -1)
    return (left @ right.mT).clamp_min_(1e-30)
