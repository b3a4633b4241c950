"""Links: how each output follows from a latent function with normal noise.

A bounded output is the latent function clipped to its bounds (Tobin's model), a binary output is 1
if a noisy latent value is above ½ (the probit model), and a log scale is its exponential.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr

from fisher_design.measurements import Measurements
from fisher_design.observation.outliers import MAX_OUTLIER_FRACTION
from fisher_design.outputs.declarations import BinaryOutput, Output, ScalarOutput

MIN_SATURATION_TIES = 4
SATURATION_TIE_RATIO = 3
"""An extreme value is saturation if it is read at this many distinct points, and at this multiple
of the count of any interior value."""
MAX_SATURATION_GAP = 2.0
"""A few ties are not saturation if their gap to the other readings is this multiple of the
range."""
PROBIT_THRESHOLD = 0.5
PROBIT_NOISE = 0.01
"""The minimum latent noise variance of a binary output, which bounds its transition's slope."""
MAX_BOUND_Z_SCORE = 8
"""A bound's distance from the mean is clamped to this many standard deviations."""


@dataclass(frozen=True, eq=False)
class Links:
    """The links of m outputs. Each attribute has an entry for each.

    Attributes:
        low: The latent lower bound; `high` is the upper one.
        clipped: Whether a reading lies on a bound, which shows censoring. Until then the design
            ignores the bounds, so that declaring them can only lower the error.
        rounding_variance: The variance that rounding adds to a reading.
    """

    log: Tensor
    binary: Tensor
    low: Tensor
    high: Tensor
    clipped: Tensor
    rounding_variance: Tensor

    @classmethod
    def from_outputs(cls, outputs: Sequence[ScalarOutput] | None, data: Measurements) -> Links:
        """Return the declared links, after validating `data` against them."""
        outputs = outputs or [Output("y")] * data.Y.shape[1]
        if len(outputs) != data.Y.shape[1]:
            raise ValueError(
                f"outputs declares {len(outputs)} values, but Y has {data.Y.shape[1]} columns."
            )
        kinds = [
            (0, 1, PROBIT_THRESHOLD, PROBIT_THRESHOLD)
            if isinstance(output, BinaryOutput)
            else (output.scale == "log", 0, *output.range)
            for output in outputs
        ]
        log, binary, low, high = data.Y.new_tensor(kinds).T
        log, binary = log.bool(), binary.bool()
        is_invalid = binary & data.observed & (data.Y != 0) & (data.Y != 1)
        is_invalid |= log & (data.Y <= 0)
        if is_invalid.any():
            row, k = is_invalid.nonzero()[0].tolist()
            rule = "is 0 or 1" if binary[k] else "is on a log scale, so it must be positive"
            raise ValueError(
                f"{outputs[k].name!r} {rule}, but row {row} reads {data.Y[row, k]:g}. "
                "Correct the reading, or change the output's declaration."
            )
        clipped = binary | (data.Y.eq(low) | data.Y.eq(high)).any(0)
        low, high = (torch.where(log, bound.clamp_min(0).log(), bound) for bound in (low, high))
        return cls(log, binary, low, high, clipped, torch.zeros_like(low))

    @property
    def has_bounds(self) -> bool:
        """Whether any output has a bound or is binary."""
        return bool(self.low.isfinite().any() or self.high.isfinite().any())

    def map_to_latent(self, data: Measurements) -> Measurements:
        """Return `data` on the latent scale, with no correction for censoring."""
        if not (self.log | self.binary).any():
            return data
        Yvar = data.noise_variances
        relative = (Yvar.sqrt() / data.Y).square().clamp_max(torch.finfo(Yvar.dtype).max)
        Yvar = torch.where(self.log, relative, Yvar).masked_fill(self.binary, PROBIT_NOISE)
        Y = torch.where(self.log, data.Y.log(), data.Y)
        return replace(data, Y=Y, Yvar=None if Yvar.isnan().all() else Yvar)

    def infer_from_data(self, data: Measurements) -> Links:
        """Return the links with the latent `data`'s rounding, and bounds where it saturates.

        Rounding causes ties at every value, so an extreme must have many more. A few ties far from
        all other readings are more likely a missing-value code, and are left to outlier detection.
        """
        low, high = self.low.clone(), self.high.clone()
        point_ids = data.X.unique(dim=0, return_inverse=True)[1].to(data.Y)
        for k in (~self.binary).nonzero()[:, 0].tolist():
            rows = data.uncensored[:, k]
            if len(data.Y[rows, k].unique()) > rows.sum() - MIN_SATURATION_TIES + 1:
                continue  # no value has enough ties
            pairs = torch.stack([data.Y[rows, k], point_ids[rows]], 1).unique(dim=0)
            values, ties = pairs[:, 0].unique(return_counts=True)
            interior_ties = int(ties[1:-1].max()) if len(values) > 2 else 1
            min_ties = max(MIN_SATURATION_TIES, SATURATION_TIE_RATIO * interior_ties)
            is_saturated = (ties >= min_ties) & (len(values) > 1)
            if len(values) > 3:
                is_isolated = values.diff()[[0, -1]] > MAX_SATURATION_GAP * (values[-2] - values[1])
                is_frequent = ties[[0, -1]] > MAX_OUTLIER_FRACTION * len(pairs)
                is_saturated[[0, -1]] &= ~is_isolated | is_frequent
            low[k] = max(low[k], values[0]) if is_saturated[0] else low[k]
            high[k] = min(high[k], values[-1]) if is_saturated[-1] else high[k]
        rounding = data.rounding_variance.masked_fill(data.has_variance.any(0), 0.0)
        clipped = self.clipped | (low > self.low) | (high < self.high)
        return replace(self, low=low, high=high, clipped=clipped, rounding_variance=rounding)

    def compute_censoring_signs(self, data: Measurements) -> Tensor:
        """Return -1 where the latent `data` are left-censored, 1 where right-censored, else 0.

        A reading on a bound is censored there. One beyond a bound is uncensored.
        """
        on_bound = data.Y.eq(self.high).double() - data.Y.eq(self.low).double()
        signs = torch.where(self.binary, (data.Y - PROBIT_THRESHOLD).sign(), on_bound).nan_to_num()
        return torch.where(data.censoring_signs != 0, data.censoring_signs, signs) * data.observed

    def compute_limits(self, data: Measurements) -> Tensor:
        """Return the censoring limit of each value in the latent `data`, if it is censored."""
        return data.Y.masked_fill(self.binary, PROBIT_THRESHOLD)

    def clip_values(self, latent: Tensor) -> Tensor:
        return torch.minimum(torch.maximum(latent, self.low), self.high)

    def apply_bounds(self, latent: Tensor, noise: Tensor) -> Tensor:
        """Return clipped values, and for a binary output its probability under this `noise`."""
        probability = ndtr((latent - PROBIT_THRESHOLD) / noise.sqrt())
        return torch.where(self.binary, probability, self.clip_values(latent))

    def exponentiate(self, values: Tensor) -> Tensor:
        """Return `values`, `... x m`, with the logarithm undone for outputs on a log scale."""
        return torch.where(self.log, torch.where(self.log, values, 0.0).exp(), values)

    def map_to_outputs(self, latent: Tensor, noise: Tensor) -> Tensor:
        """Return the outputs at `latent` values, `... x m`; `noise` is the probit's variance."""
        return self.exponentiate(self.apply_bounds(latent, noise))

    def map_fields(self, function: Callable[..., Tensor], *others: Links) -> Links:
        """Return the links whose every attribute is `function` of this one's and the `others`'."""
        values = (vars(links).values() for links in (self, *others))
        return Links(*map(function, *values, strict=True))

    def compute_squared_slopes(self, mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
        """Return an output's variance divided by its latent `variance`, before any exponential.

        For bounds this is the probability of lying between them. For a probability p, the variance
        is p (1 - p) (2 / π) arcsin ρ, with ρ the latent fraction of the total: exact at p = ½.
        """
        variance = variance + 1e-9 * noise
        below, above = self._standardize_bounds(mean, variance)
        p = ndtr((mean - PROBIT_THRESHOLD) / (variance + noise).sqrt())
        rho = (variance / (variance + noise)).clamp_max(1 - 1e-12)  # arcsin has no slope at 1
        binary = p * (1 - p) * rho.asin() * 2 / math.pi / variance
        return torch.where(self.binary, binary, ndtr(above) - ndtr(below)).clamp_min(1e-12)

    def compute_relative_information(self, mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
        """Return a possibly censored reading's expected precision, relative to an uncensored one.

        It follows from the Fisher information of a censored normal about its mean.
        """
        a, b = self._standardize_bounds(mean, variance + noise)
        fraction = ndtr(b) - ndtr(a)
        for z in (a, -b):
            fraction = fraction + compute_normal_density(z) * (z + compute_inverse_mills_ratio(z))
        fraction = fraction.clamp(1e-9, 1)
        return (fraction * noise / (noise + (1 - fraction) * variance)).where(self.clipped, 1.0)

    def _standardize_bounds(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the z-scores of the lower and the upper bound."""
        radius, std = MAX_BOUND_Z_SCORE * variance.sqrt(), variance.sqrt()
        low, high = ((bound - mean).clamp(-radius, radius) / std for bound in (self.low, self.high))
        return low, high


def compute_normal_density(z: Tensor) -> Tensor:
    return (-z.square() / 2).exp() / math.sqrt(2 * math.pi)


def compute_inverse_mills_ratio(z: Tensor) -> Tensor:
    """Return φ(z) / Φ(z)."""
    return (-z.square() / 2 - log_ndtr(z)).exp() / math.sqrt(2 * math.pi)
