"""The kernel student's prior covariance, as a function of its hyperparameters."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fisher_design.beliefs.kernel import KernelBelief, compute_squared_distances
from fisher_design.laplace.likelihood import Likelihood
from fisher_design.measurements import Measurements
from fisher_design.students.kernel.metric import Metric
from fisher_design.students.kernel.output_warp import OutputWarp

PROFILE_VARIANCE_PRIORS = {"first": (0.5, 2.0), "other": (-3.0, 3.0)}
PROFILE_RATE_PRIORS = {"first": (0.0, 1e-3), "other": (1.0, 1.5)}
OUTPUT_SKEW_PRIOR, KERNEL_NOISE_PRIOR = (0.0, 1.0), (-5.0, 4.0)
"""The means and standard deviations of the entries of η."""
_LOG2_E = math.log2(math.e)  # on a CPU, exp2 and rsqrt take under half the time of exp and sqrt


class Gaussian(NamedTuple):
    """`variance` exp(-`rate` r² / 2)."""

    variance: float
    rate: float

    def __call__(self, r2: Tensor) -> Tensor:
        return torch.add(math.log2(self.variance), r2, alpha=-self.rate * _LOG2_E / 2).exp2_()

    def evaluate_with_slope(self, r2: Tensor) -> tuple[Tensor, Tensor]:
        """Return the value, and its derivative with respect to r²."""
        value = self(r2)
        return value, value * (-self.rate / 2)


class Matern32(NamedTuple):
    """`variance` (1 + t) exp(-t), where t² = 3 `rate` r²."""

    variance: float
    rate: float

    def __call__(self, r2: Tensor) -> Tensor:
        t, decay = _compute_decay(r2, 3 * self.rate, self.variance)
        return decay.addcmul(t, decay)

    def evaluate_with_slope(self, r2: Tensor) -> tuple[Tensor, Tensor]:
        t, decay = _compute_decay(r2, 3 * self.rate, self.variance)
        return decay.addcmul(t, decay), decay.mul_(-1.5 * self.rate)


class Matern52(NamedTuple):
    """`variance` (1 + t + t² / 3) exp(-t), where t² = 5 `rate` r²."""

    variance: float
    rate: float

    def __call__(self, r2: Tensor) -> Tensor:
        t, decay = _compute_decay(r2, 5 * self.rate, self.variance)
        return decay.addcmul(t.add(r2, alpha=5 / 3 * self.rate), decay)

    def evaluate_with_slope(self, r2: Tensor) -> tuple[Tensor, Tensor]:
        t, decay = _compute_decay(r2, 5 * self.rate, self.variance)
        linear = decay.addcmul(t, decay)
        return linear.addcmul(r2, decay, value=5 / 3 * self.rate), linear.mul_(-5 / 6 * self.rate)


def _compute_decay(r2: Tensor, rate: float, variance: float) -> tuple[Tensor, Tensor]:
    """Return t = √(`rate` r²), and `variance` exp(-t)."""
    t = torch.addcmul(r2.new_zeros(()), r2, r2.rsqrt(), value=math.sqrt(rate))
    return t, torch.add(math.log2(variance), t, alpha=-_LOG2_E).exp2_()


type Profile = Gaussian | Matern32 | Matern52
PROFILES: dict[str, type[Profile]] = dict(gaussian=Gaussian, matern52=Matern52, matern32=Matern32)


class KernelStructure(NamedTuple):
    """The profiles of a `Covariance`, its metric's shape, and its output warp's range if any."""

    profiles: tuple[str, ...]
    input_count: int
    rank: int = 0
    warp_range: tuple[float, float] | None = None

    def build_hyperprior(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation of η."""
        priors = Metric.list_priors(self.input_count, self.rank)
        priors += [OUTPUT_SKEW_PRIOR] * bool(self.warp_range)
        for table in (PROFILE_VARIANCE_PRIORS, PROFILE_RATE_PRIORS):
            priors += [table["first"]] + [table["other"]] * (len(self.profiles) - 1)
        mean, std = like.new_tensor(priors + [KERNEL_NOISE_PRIOR] * 2).T
        return mean.clone(), std


@dataclass(frozen=True, eq=False)
class Covariance:
    """A constant, for the unknown mean, plus a sum of profiles over one metric.

    For p profiles, `eta` holds in order: the `Metric`'s hyperparameters, the output warp's skew if
    there is one, the profiles' p log variances, their p log inverse squared lengthscales, and the
    `Likelihood`'s two log noise levels.
    """

    structure: KernelStructure
    eta: Tensor
    linearization_points: Tensor | None = None
    """The outputs at which the warp is linearized, n x 1. By default, the readings themselves."""

    @cached_property
    def metric(self) -> Metric:
        _, d, rank, _ = self.structure
        scales, skews, directions = self.eta[: (2 + rank) * d].split_with_sizes((d, d, d * rank))
        return Metric(scales, skews, directions.view(d, rank))

    @cached_property
    def warp(self) -> OutputWarp | None:
        _, d, rank, warp_range = self.structure
        return warp_range and OutputWarp.from_range(*warp_range, float(self.eta[(2 + rank) * d]))

    @cached_property
    def terms(self) -> list[Profile]:
        names = self.structure.profiles
        pairs = self.eta[-2 - 2 * len(names) : -2].exp().view(2, -1).T.tolist()
        return [PROFILES[name](*pair) for name, pair in zip(names, pairs, strict=True)]

    @property
    def prior_variance(self) -> float:
        return 1 + sum(term.variance for term in self.terms)

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(*self.eta[-2:, None].exp())

    def compute_latent_data(self, data: Measurements) -> tuple[Tensor, Tensor, Tensor]:
        """Return the readings on the latent scale, their noise variances, and the warp's slopes."""
        noise = self.likelihood.compute_variances(data)
        if self.warp is None:
            return data.Y, noise, torch.ones_like(noise)
        points = data.Y if self.linearization_points is None else self.linearization_points
        values, slopes = self.warp.compute_latent(points)
        return values.addcmul(slopes, data.Y - points), noise * slopes.square(), slopes

    def __call__(self, A: Tensor, B: Tensor) -> Tensor:
        """Evaluate the kernel on `... x p x d` and `... x q x d` points in metric coordinates."""
        r2 = compute_squared_distances(A, B)
        total = self.terms[0](r2) + 1
        for term in self.terms[1:]:
            total += term(r2)
        return total

    def build_belief(self, Z: Tensor, factor: Tensor, alpha: Tensor, noise: Tensor) -> KernelBelief:
        """Return the process conditioned on the points `Z`, which are in metric coordinates."""
        return KernelBelief(self, 0.0, Z, factor, alpha, noise, self.metric, self.prior_variance)
