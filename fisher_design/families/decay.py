"""Weight decay tuned by the evidence (MacKay, 1992), with a hyperprior that ties weights in groups.

Each weight has a Gaussian prior with its own variance. The log variances are Gaussian in turn: a
mean, plus an effect for each group that the weight is in, plus an individual effect. With groups
alone this is MacKay's one precision per group; individual effects can switch single weights off.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

LOG_VARIANCE_BOUNDS = (-24, 8)


class WeightPrior(NamedTuple):
    """The mean of one weight's log variance, and the standard deviations of its effects."""

    mean: float
    group_stds: Mapping[str, float] = {}
    individual_std: float = 0.0


UNIT_BIAS_PRIOR = WeightPrior(0.0, {"bias": 1.0})
OUTPUT_BIAS_PRIOR = WeightPrior(1.5)
WARP_RATE_PRIOR = WeightPrior(-2.5, {"warp": 2.0})


class DecayUpdate(NamedTuple):
    """New log variances, and the log evidence that their effects cost."""

    log_variance: Tensor
    penalty: float


class DecayPrior(NamedTuple):
    """log variance = `mean` + `loadings` @ g + `individual_std` * e, with g and e from N(0, 1)."""

    mean: Tensor
    loadings: Tensor
    individual_std: Tensor

    @classmethod
    def from_weights(cls, priors: Sequence[WeightPrior]) -> DecayPrior:
        names = dict.fromkeys(name for p in priors for name, std in p.group_stds.items() if std)
        columns = {name: column for column, name in enumerate(names)}
        loadings = np.zeros((len(priors), len(columns)))
        for row, prior in enumerate(priors):
            for name in prior.group_stds.keys() & columns.keys():
                loadings[row, columns[name]] = prior.group_stds[name]
        mean, std = np.array([(p.mean, p.individual_std) for p in priors], dtype=float).T.copy()
        return cls(*map(torch.from_numpy, (mean, loadings, std)))

    def compute_update(self, log_variance: Tensor, theta: Tensor, gamma: Tensor) -> DecayUpdate:
        """Take one Newton step on the log evidence plus the log hyperprior.

        `gamma` is MacKay's γ for each weight: 1 if the data determine it, 0 if the prior does. The
        curvature is half the logarithmic mean of γ and θ² / variance, so that an ungrouped weight
        reaches MacKay's fixed point in one step.
        """
        mean, B, std = (tensor.to(theta) for tensor in self)
        z2 = theta.square() * (-log_variance).exp()
        curvature = torch.maximum(gamma, z2) / 2
        ratio = (torch.minimum(gamma, z2) / (2 * curvature + 1e-300)).clamp(1e-2, 0.999)
        curvature = curvature * (ratio - 1) / ratio.log()
        gradient = curvature * (log_variance - mean) + (z2 - gamma) / 2
        precision = 1 + std.square() * curvature
        system = B.T @ (B * (curvature / precision)[:, None])
        system.diagonal().add_(1)
        factor = torch.linalg.cholesky(system)
        group_effects = torch.cholesky_solve((B.T @ (gradient / precision))[:, None], factor)[:, 0]
        shared = B @ group_effects
        individual = std * (gradient - curvature * shared) / precision
        occam = precision.log().sum() / 2 + factor.diagonal().log().sum()
        penalty = float((group_effects.square().sum() + individual.square().sum()) / 2 + occam)
        return DecayUpdate((mean + shared + std * individual).clamp(*LOG_VARIANCE_BOUNDS), penalty)
