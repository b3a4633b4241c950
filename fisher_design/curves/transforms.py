"""The curves' bases as output transforms: from coefficients to values, or to each curve's mean."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fisher_design.beliefs.transforms import JacobianTransform, Moments
from fisher_design.curves.basis import Basis
from fisher_design.curves.layout import OutputLayout
from fisher_design.observation.links import Links


@dataclass(frozen=True, eq=False)
class BasisTransform(JacobianTransform):
    """From the K coefficients of all outputs to their M columns. A scalar passes through.

    Attributes:
        bases: By output; None for a scalar.
        residual_error: By column, the variance of the error that no coefficient can remove.
        residual_noise: By column, the noise variance that the coefficients do not carry.
        typical_moments: The coefficients' moments at the point that defines `typical_noise`.
    """

    bases: list[Basis | None]
    column_counts: list[int]
    residual_error: Tensor
    residual_noise: Tensor
    typical_moments: Moments

    @classmethod
    def from_layout(cls, layout: OutputLayout, typical_moments: Moments) -> BasisTransform:
        error, noise = typical_moments.X.new_zeros(2, sum(layout.column_counts))
        for block, reduction in layout.curves:
            error[block.columns] = reduction.residuals.error
            noise[block.columns] = reduction.residuals.noise
        bases = [block.reduction.basis if block.reduction else None for block in layout.blocks]
        return cls(bases, layout.column_counts, error, noise, typical_moments)

    @property
    def coefficient_counts(self) -> list[int]:
        return [basis.size if basis else 1 for basis in self.bases]

    def compute_mean(self, at: Moments) -> Tensor:
        return self._map_curves(lambda basis, mean, _: basis.decode(mean), at, at.mean)

    def compute_jacobian(self, at: Moments) -> Tensor:
        blocks, start = [], 0
        for basis, mean in zip(self.bases, at.mean.split(self.coefficient_counts, -1), strict=True):
            block = basis.compute_jacobian(mean) if basis else torch.ones_like(mean)[..., None]
            blocks.append(pad(block, (start, at.mean.shape[-1] - start - mean.shape[-1])))
            start += mean.shape[-1]
        return torch.cat(blocks, -2)

    def compute_added_variance(self, at: Moments) -> Tensor:
        return self.residual_error

    def compute_noise(self, at: Moments) -> Tensor:
        return super().compute_noise(at) + self.residual_noise

    def transform_typical_noise(self, noise: Tensor) -> Tensor:
        return self.propagate_variance(self.typical_moments, noise[None])[0] + self.residual_noise

    def propagate_variance(self, at: Moments, variance: Tensor) -> Tensor:
        return self._map_curves(Basis.propagate_variance, at, variance)

    def backpropagate_weights(self, at: Moments, weights: Tensor) -> Tensor:
        return self._map_curves(Basis.backpropagate_weights, at, weights, self.column_counts)

    def backpropagate_counts(self, at: Moments, counts: Tensor | None) -> Tensor | None:
        return _expand_counts(counts, self.column_counts, self.coefficient_counts)

    def subsample_columns(self, layout: OutputLayout) -> tuple[BasisTransform, Tensor, Tensor]:
        """Return the transform to the middle column of each segment, for integrals at fixed cost.

        Also return those columns, and the segment of each of the M columns.
        """
        zero = self.residual_error.new_zeros(1, dtype=torch.long)
        widths = [(b.reduction.segments if b.reduction else zero).bincount() for b in layout.blocks]
        bases = [
            basis.select_columns(_find_middles(width)) if basis else None
            for basis, width in zip(self.bases, widths, strict=True)
        ]
        all_widths = torch.cat(widths)
        segments = torch.repeat_interleave(all_widths)
        error, noise = (
            values.new_zeros(len(all_widths)).index_add(0, segments, values) / all_widths
            for values in (self.residual_error, self.residual_noise)
        )
        column_counts = list(map(len, widths))
        subsampled = BasisTransform(bases, column_counts, error, noise, self.typical_moments)
        return subsampled, _find_middles(all_widths), segments

    def factorize_covariance(self, at: Moments, layout: OutputLayout) -> tuple[Tensor, Tensor]:
        """Return F (`... x M x R`) and d (`... x M`); a point's covariance is F Fᵀ + diag(d)."""
        factors = self.compute_jacobian(at) * at.variance.clamp_min(1e-300).sqrt()[..., None, :]
        empty, batch_shape = at.X.new_zeros(1, 0), at.X.shape[:-1]
        residual = torch.block_diag(
            *(b.reduction.residuals.factors if b.reduction else empty for b in layout.blocks)
        )
        diagonal = (self.residual_error - residual.square().sum(1)).clamp_min(0)
        factors = torch.cat([factors, residual.expand(*batch_shape, -1, -1)], -1)
        return factors, diagonal.expand(*batch_shape, -1)

    def _map_curves(
        self,
        function: Callable[[Basis, Tensor, Tensor], Tensor],
        at: Moments,
        values: Tensor,
        sizes: list[int] | None = None,
    ) -> Tensor:
        """Apply `function` to each curve's basis, mean coefficients and block of `values`."""
        means = at.mean.split(self.coefficient_counts, -1)
        parts = values.split(sizes or self.coefficient_counts, -1)
        blocks = [
            function(basis, mean, part) if basis else torch.broadcast_tensors(part, mean)[0]
            for basis, mean, part in zip(self.bases, means, parts, strict=True)
        ]
        return torch.cat(blocks, -1)


@dataclass(frozen=True, eq=False)
class CurveMeanTransform(JacobianTransform):
    """From the coefficients to each curve's mean under its `links`. A scalar passes through."""

    basis: BasisTransform
    layout: OutputLayout
    links: Links

    def compute_mean(self, at: Moments) -> Tensor:
        return self.layout.average_by_output(self._compute_values(at))

    def compute_jacobian(self, at: Moments) -> Tensor:
        slopes = self._compute_values(at).where(self.links.log, 1.0)
        jacobian = self.basis.compute_jacobian(at) * slopes[..., None]
        return self.layout.average_by_output(jacobian.mT).mT

    def transform_typical_noise(self, noise: Tensor) -> Tensor:
        return self.propagate_variance(self.basis.typical_moments, noise[None])[0]

    def backpropagate_counts(self, at: Moments, counts: Tensor | None) -> Tensor | None:
        return _expand_counts(counts, [1] * len(self.layout.blocks), self.basis.coefficient_counts)

    def _compute_values(self, at: Moments) -> Tensor:
        return self.links.exponentiate(self.links.clip_values(self.basis.compute_mean(at)))


def _find_middles(widths: Tensor) -> Tensor:
    """Return the index of the middle column of consecutive segments with these `widths`."""
    return widths.cumsum(0) - 1 - widths // 2


def _expand_counts(counts: Tensor | None, sizes: list[int], repeats: list[int]) -> Tensor | None:
    """Return counts by coefficient. A curve is measured as a unit, so it gets its maximum."""
    if counts is None or counts.shape[-1] == 1:
        return counts
    by_output = torch.stack([part.amax(-1) for part in counts.split(sizes, -1)], -1)
    return by_output.repeat_interleave(counts.new_tensor(repeats).long(), -1)
