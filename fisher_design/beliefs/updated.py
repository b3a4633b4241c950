"""A belief after further readings, for BoTorch's fantasies."""

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief, TraceGain, compute_trace_decrease
from fisher_design.linalg import build_identity, compute_cholesky
from fisher_design.space.target import Target

RELATIVE_JITTER = 1e-9
"""Relative to a value's variance. More values than weights have a singular covariance."""
CROSS_COVARIANCE_CHUNK_SIZE = 64
"""Points for each joint covariance. Chunks keep the cost linear in the number of points."""


class UpdatedBelief(Belief):
    """`inner` after the readings `Y` at `X`, by Gaussian conditioning and with no training.

    `X` is `batch x p x d`. `Y` and its `noise` variances are `batch x p x m`, and NaN in `Y` marks
    a missing value. Their batch shapes broadcast, with each other and with that of a query.
    """

    def __init__(self, inner: Belief, X: Tensor, Y: Tensor, noise: Tensor) -> None:
        self.inner, self.X, self.typical_noise = inner, X, inner.typical_noise
        prior = inner.covariance(X)
        floor = RELATIVE_JITTER * prior.diagonal(dim1=-2, dim2=-1).abs()
        self._whitening = torch.maximum(noise.flatten(-2), floor).rsqrt()
        if Y.isnan().any():
            self._whitening = self._whitening * ~Y.isnan().flatten(-2)
        signal = prior * self._whitening[..., None] * self._whitening[..., None, :]
        self._factor = compute_cholesky(signal + build_identity(signal))
        residuals = (Y.nan_to_num() - inner.mean(X)).flatten(-2)
        self._residuals = self._whiten_columns(residuals[..., None])

    def mean(self, X: Tensor) -> Tensor:
        shift = (self._whiten_cross_covariance(X).mT @ self._residuals)[..., 0]
        return self.inner.mean(X) + shift.unflatten(-1, (X.shape[-2], -1))

    def variance(self, X: Tensor) -> Tensor:
        V = self._whiten_cross_covariance(X)
        explained = V.square().sum(-2).unflatten(-1, (X.shape[-2], -1))
        return (self.inner.variance(X) - explained).clamp_min(0)

    def noise(self, X: Tensor) -> Tensor:
        return self.inner.noise(X)

    def covariance(self, X: Tensor) -> Tensor:
        V = self._whiten_cross_covariance(X)
        return self.inner.covariance(X) - V.mT @ V

    def condition(self, X: Tensor, counts: Tensor | None = None) -> UpdatedBelief:
        noise = self.noise(X) / (1 if counts is None else counts)
        return UpdatedBelief(self, X, self.mean(X), noise)

    def trace_gain(self, target: Target, output_weights: Tensor) -> TraceGain:
        nodes = target.quadrature
        weights = (nodes.weights[:, None] * output_weights).flatten()

        def gain(X: Tensor, counts: Tensor | None = None) -> Tensor:
            cross = _compute_cross_covariance(self, X, nodes.points)
            influence, precision = (cross * weights) @ cross.mT, self.compute_precisions(X, counts)
            return compute_trace_decrease(self.covariance(X), influence, precision)

        return gain

    def _whiten_cross_covariance(self, X: Tensor) -> Tensor:
        """Return V, `... x pm x qm`, where VᵀV is the covariance explained by the readings."""
        return self._whiten_columns(_compute_cross_covariance(self.inner, self.X, X))

    def _whiten_columns(self, columns: Tensor) -> Tensor:
        whitened = self._whitening[..., None] * columns
        return torch.linalg.solve_triangular(self._factor, whitened, upper=False)


def _compute_cross_covariance(belief: Belief, A: Tensor, B: Tensor) -> Tensor:
    """Return cov(`A`, `B`), `... x pm x qm`, for points `... x p x d` and `... x q x d`."""
    batch = torch.broadcast_shapes(A.shape[:-2], B.shape[:-2])
    A, B = A.expand(*batch, -1, -1), B.expand(*batch, -1, -1)
    pm = A.shape[-2] * len(belief.typical_noise)
    chunks = B.split(CROSS_COVARIANCE_CHUNK_SIZE, -2)
    joints = (belief.covariance(torch.cat([A, chunk], -2)) for chunk in chunks)
    return torch.cat([joint[..., :pm, pm:] for joint in joints], -1)
