"""The belief of a student with finitely many weights: linear in them, with covariance J⁻¹."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief, TraceGain
from fisher_design.beliefs.gains import ModelGain, Projection, QuadratureCache
from fisher_design.families.base import Family
from fisher_design.linalg import build_identity
from fisher_design.space.target import Target


@dataclass(eq=False)
class WeightBelief(Belief):
    """`family` linearized at the weights `theta`, whose covariance is J⁻¹ = `root` @ `root`.T."""

    family: Family
    theta: Tensor
    root: Tensor
    typical_noise: Tensor
    _node_cache: QuadratureCache = field(default_factory=QuadratureCache, init=False, repr=False)

    def mean(self, X: Tensor) -> Tensor:
        return self.family.values(self.theta, self.family.compute_features(X))

    def covariance(self, X: Tensor) -> Tensor:
        Z = self._whiten_jacobian(X)
        return Z @ Z.mT

    def variance(self, X: Tensor) -> Tensor:
        Z = self._whiten_jacobian(X)
        return Z.square().sum(-1).unflatten(-1, (-1, len(self.typical_noise)))

    def condition(self, X: Tensor, counts: Tensor | None = None) -> WeightBelief:
        # Andrews' square-root form of the low-rank update, which cannot lose positivity.
        Z = self._whiten_jacobian(X) * self.compute_precisions(X, counts).sqrt()[:, None]
        if len(Z) > Z.shape[1]:
            Z = torch.linalg.qr(Z, mode="r").R
        eye = build_identity(Z.T)
        C = torch.linalg.qr(torch.cat([Z.T, eye]), mode="r").R.T
        C = C * C.diagonal().sign()
        left = torch.linalg.solve_triangular(C, Z, upper=False)
        right = torch.linalg.solve_triangular(C + eye, Z, upper=False)
        return replace(self, root=self.root - (self.root @ left.T) @ right)

    def compute_node_errors(self, target: Target) -> Tensor:
        nodes = target.quadrature.points
        Z = self._node_cache.get_or_compute(self._whiten_jacobian, nodes)
        return torch.linalg.vector_norm(Z, dim=1).square().view(len(nodes), -1)

    def trace_gain(self, target: Target, output_weights: Tensor) -> TraceGain:
        nodes = target.quadrature
        Z = self._node_cache.get_or_compute(self._whiten_jacobian, nodes.points)
        weighted = Z * (nodes.weights[:, None] * output_weights).sqrt().flatten()[:, None]
        return _WeightGain(self, weighted.T @ weighted)

    def _whiten_jacobian(self, X: Tensor) -> Tensor:
        """Return Z = G(X) `root`, `... x qm x weights`, so that Z Zᵀ is the covariance."""
        _, G = self.family.linearise(self.theta, self.family.compute_features(X))
        return G.flatten(-3, -2) @ self.root


class _WeightGain(ModelGain):
    """The decrease in Tr[I J⁻¹]. `fisher` is I, eq. 7, in the basis where J is the identity."""

    def __init__(self, belief: WeightBelief, fisher: Tensor) -> None:
        self.belief, self.fisher = belief, fisher
        regularized = fisher + (1e-12 * fisher.diagonal() + 1e-300).diag()  # I may be singular
        self.factor = torch.linalg.cholesky_ex(regularized).L

    def project_points(self, X: Tensor, counts: Tensor | None) -> Projection:
        Z, precision = self.belief._whiten_jacobian(X), self.belief.compute_precisions(X, counts)
        return Projection(self, X, Z, Z @ Z.mT, Z @ self.factor, precision)

    def compute_cross_covariance(self, a: Projection, b: Projection) -> Tensor:
        return a.basis @ b.basis.T

    def __call__(self, X: Tensor, counts: Tensor | None = None) -> Tensor:
        if X.shape[-2] * len(self.belief.typical_noise) <= len(self.fisher):
            return super().__call__(X, counts)
        Z = self.belief._whiten_jacobian(X)  # more values than weights, so work in weight space
        information = (Z.mT * self.belief.compute_precisions(X, counts)[..., None, :]) @ Z
        decrease = torch.linalg.solve(build_identity(Z) + information, information)
        return (decrease * self.fisher).sum((-2, -1))
