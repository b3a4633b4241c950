"""The classical F test for lack of fit, which separates noise from a student's misfit.

A student attributes its misfit to noise (Sollich, eq. 4), and so expects it to average out. Only
replicates, or known variances, measure the pure error.
"""

from dataclasses import dataclass

import torch
from scipy.special import fdtr
from torch import Tensor

from fisher_design.measurements import Measurements

LACK_OF_FIT_REPLICATES = 4
FIRST_REPLICATE_INDEX = 35
REPLICATE_INTERVAL = 10
"""The design repeats this many points to separate noise from misfit, on this schedule."""
MISFIT_SIGNIFICANCE = 0.005
"""The level of the test for lack of fit."""
MIN_PURE_ERROR_DOF = 2
"""One pair that agrees is no evidence, since a row is easily duplicated by mistake."""
KNOWN_VARIANCE_DOF = 1e6
"""The degrees of freedom of a variance that the user states."""
NOISELESS_VARIANCE_RATIO = 1e-6
"""Readings are noiseless if the pure error is below this fraction of the learned noise."""


@dataclass(frozen=True, eq=False)
class LackOfFit:
    """The statistics of the test, by output. `pure_error` is a variance."""

    pure_error: Tensor
    dof: Tensor
    value_count: Tensor

    @classmethod
    def from_data(cls, data: Measurements) -> LackOfFit:
        """Use the median known variance if most values have one, else the replicates' variance."""
        points, group = data.X.unique(dim=0, return_inverse=True)
        uncensored = data.uncensored
        Y, mask, count = data.Y.nan_to_num() * uncensored, uncensored.double(), uncensored.sum(0)
        zeros = Y.new_zeros(len(points), Y.shape[1])
        sizes, sums = zeros.index_add(0, group, mask), zeros.index_add(0, group, Y)
        weight = mask if data.dispersion is None else mask / data.dispersion
        squares = (weight * (Y - (sums / sizes.clamp_min(1))[group]).square()).sum(0)
        dof = (sizes - 1).clamp_min(0).sum(0)
        pure_error = torch.maximum(squares / dof, data.rounding_variance)
        if data.Yvar is not None:
            is_known = 2 * (data.has_variance & uncensored).sum(0) > count
            median = data.Yvar.where(data.has_variance, torch.nan).nanmedian(0).values
            pure_error = median.where(is_known, pure_error)
            dof = dof.masked_fill(is_known, KNOWN_VARIANCE_DOF)
        return cls(pure_error, dof, count)

    def compute_p_value(self, noise: Tensor) -> Tensor:
        """Return the p-value for a pure error this far below `noise`; NaN without replicates."""
        dof = self.dof.where(self.dof >= MIN_PURE_ERROR_DOF, torch.nan)
        arguments = dof, self.value_count / 2, self.pure_error / noise
        return noise.new_tensor(fdtr(*(a.detach().cpu().numpy() for a in arguments)))

    def is_significant(self, noise: Tensor) -> Tensor:
        return self.compute_p_value(noise) < MISFIT_SIGNIFICANCE

    def estimate_misfit(self, noise: Tensor) -> Tensor:
        """Return the part of the learned `noise` variance that is significant misfit."""
        return torch.where(self.is_significant(noise), noise - self.pure_error, 0.0).clamp_min(0)

    def is_noiseless(self, noise: Tensor) -> Tensor:
        """Return whether the replicates agree so closely that all of `noise` is misfit."""
        is_negligible = self.pure_error < NOISELESS_VARIANCE_RATIO * noise
        return is_negligible & (self.dof >= MIN_PURE_ERROR_DOF)

    def is_replicate_due(self, noise: Tensor, index: int) -> bool:
        """Return whether the point with this zero-based `index` should be a replicate."""
        if index < FIRST_REPLICATE_INDEX or (index - FIRST_REPLICATE_INDEX) % REPLICATE_INTERVAL:
            return False
        lacks_replicates = (self.dof < LACK_OF_FIT_REPLICATES) & (self.value_count > 0)
        return bool((lacks_replicates & ~self.is_significant(noise)).any())
