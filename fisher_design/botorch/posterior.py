"""A belief's joint distribution at some points, as BoTorch's posterior."""

from functools import cached_property

import torch
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator.operators import CholLinearOperator, TriangularLinearOperator
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.updated import RELATIVE_JITTER
from fisher_design.linalg import build_identity


class BeliefPosterior(GPyTorchPosterior):
    """`belief` at `X`, `batch_shape x q x d`, plus the `noise` variances, with results in `dtype`.

    The mean and the variance take time linear in q. The joint covariance is computed lazily.
    Floors and jitter are relative, unlike GPyTorch's, so the outputs may have any units.
    """

    def __init__(self, belief: Belief, X: Tensor, noise: Tensor, dtype: torch.dtype) -> None:
        self._belief, self._X, self._noise, self._dtype = belief, X, noise, dtype
        self._mean = belief.mean(X)
        self._is_mt = self._mean.shape[-1] > 1

    @property
    def device(self) -> torch.device:
        return self._X.device

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    @property
    def mean(self) -> Tensor:
        return self._mean.to(self._dtype)

    @cached_property
    def variance(self) -> Tensor:
        variance = self._belief.variance(self._X) + self._noise
        return variance.expand_as(self._mean).to(self._dtype)

    @cached_property
    def distribution(self) -> MultivariateNormal:  # type: ignore[override]
        covariance = self._belief.covariance(self._X)
        covariance = covariance + torch.diag_embed(self._noise.flatten(-2))
        variance = covariance.diagonal(dim1=-2, dim2=-1)
        std = variance.abs().clamp_min(torch.finfo(variance.dtype).tiny).sqrt()
        correlation = covariance / std[..., None] / std[..., None, :]
        jitter = RELATIVE_JITTER * build_identity(correlation)
        factor = psd_safe_cholesky(correlation + jitter, max_tries=9)
        root = (std[..., None] * factor).expand(*self._mean.shape[:-2], -1, -1)
        operator = CholLinearOperator(TriangularLinearOperator(root.to(self._dtype)))
        if self._is_mt:
            return MultitaskMultivariateNormal(self.mean, operator)
        return MultivariateNormal(self.mean[..., 0], operator)
