"""Held-out predictions of the readings, from which the observation model is learned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.stacked import Component
from fisher_design.linalg import predict_left_out
from fisher_design.measurements import Measurements

MIN_RESIDUAL_FRACTION = 1e-2
"""A floor on 1 − leverage, where the leverage is only known from a belief's marginal variance."""


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """A mixture of K normal predictions of each of n x m values, none trained on that value.

    Attributes:
        weights: K x 1 x m, summing to one for each output.
        means: K x n x m.
        variances: K x n x m, noise excluded.
        noises: The members' typical noise variances, K x 1 x m.
    """

    weights: Tensor
    means: Tensor
    variances: Tensor
    noises: Tensor

    @classmethod
    def from_downdate(cls, belief: Belief, data: Measurements) -> HeldOutPredictions:
        """Predict leave-one-out for any `belief`, by dividing each reading out of its marginal."""
        mean, variance, noise = belief.mean(data.X), belief.variance(data.X), belief.typical_noise
        reading_variance = compute_reading_noise(data, noise)
        fraction = (1 - variance / reading_variance).clamp_min(MIN_RESIDUAL_FRACTION)
        precisions = fraction / reading_variance
        coefficients = (data.Y - mean) / reading_variance
        means, variances = predict_left_out(data.Y, coefficients, precisions, reading_variance)
        means = means.where(data.observed, mean)
        variances = variances.where(data.observed, variance)
        noise = noise[None, None]
        return cls(torch.ones_like(noise), means[None], variances[None], noise)

    @classmethod
    def from_components(
        cls, members: Sequence[tuple[Component, Tensor, Tensor]], data: Measurements
    ) -> HeldOutPredictions:
        """Mix components, each with its leave-one-out means and variances on its training rows.

        K is the maximum number of components for one output; different outputs share a slot.
        """
        slot_count = max(Counter(k for c, _, _ in members for k in c.outputs).values())
        weights, noises = data.Y.new_zeros(2, slot_count, 1, data.Y.shape[1])
        means, variances = data.Y.new_zeros(2, slot_count, *data.Y.shape)
        next_slot = torch.zeros_like(data.Y[0], dtype=torch.long)
        for component, loo_means, loo_variances in members:
            observed = data.observed[:, component.outputs]
            mean, variance = data.Y.new_zeros(2, *observed.shape)
            if (rows := ~observed.all(1)).any():
                mean[rows] = component.belief.mean(data.X[rows])
                variance[rows] = component.belief.variance(data.X[rows])
            trained = observed[observed.any(1)]
            mean[observed], variance[observed] = loo_means[trained], loo_variances[trained]
            slot = next_slot[component.outputs]
            means[slot, :, component.outputs] = mean.T
            variances[slot, :, component.outputs] = variance.T
            weights[slot, 0, component.outputs] = component.weights
            noises[slot, 0, component.outputs] = component.belief.typical_noise
            next_slot[component.outputs] += 1
        return cls(weights, means, variances, noises)

    def undo_scaling(self, mean: Tensor, std: Tensor) -> HeldOutPredictions:
        """Return predictions in standard units as those of outputs with this `mean` and `std`."""
        variances, noises = self.variances * std**2, self.noises * std**2
        return HeldOutPredictions(self.weights, mean + std * self.means, variances, noises)

    @cached_property
    def mean(self) -> Tensor:
        """The mixture's mean, n x m."""
        return (self.weights * self.means).sum(0)

    @cached_property
    def variance(self) -> Tensor:
        """The mixture's variance, noise excluded, n x m."""
        return (self.weights * (self.variances + (self.means - self.mean).square())).sum(0)

    @cached_property
    def noise(self) -> Tensor:
        """The typical noise variance, by output."""
        return (self.weights * self.noises).sum(0)[0]


def compute_reading_noise(data: Measurements, typical: Tensor) -> Tensor:
    """Return each working variance, `... x n x m`, given the `typical` one, `... x 1 x m`."""
    noise = typical * (torch.ones_like(data.Y) if data.dispersion is None else data.dispersion)
    noise = noise if data.Yvar is None else torch.maximum(noise, data.Yvar.nan_to_num())
    return noise if data.added_variance is None else noise + data.added_variance
