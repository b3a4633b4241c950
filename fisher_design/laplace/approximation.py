"""The information matrix J of a fitted family, and the quantities derived from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from msgspec import field
from torch import Tensor
from torch.linalg import cholesky, solve_triangular, vector_norm

from fisher_design.beliefs.weights import WeightBelief
from fisher_design.codec import JsonObject, Serializable, decode, encode
from fisher_design.families.base import Family
from fisher_design.families.decay import DecayUpdate
from fisher_design.laplace.likelihood import Likelihood
from fisher_design.linalg import build_identity
from fisher_design.measurements import Measurements

JACOBIAN_CHUNK_SIZE = 2**17
"""J is accumulated from chunks of the Jacobian with about this many elements."""
MAX_CACHED_JACOBIAN_SIZE = 2**24
"""Chunks are cached up to this many elements, 128 MB. The others are recomputed at each use."""
INITIAL_NOISE_LEVELS = (3e-3, 1e-3)
"""The `Likelihood` starts low, so that training fits a signal before attributing it to noise."""


class EstimateState(Serializable, frozen=True):
    """The serializable form of an `Estimate`. A student's state may extend it."""

    theta: list[float]
    log_variance: list[float] = field(name="decay")
    noise_levels: list[list[float]] = field(name="levels")


@dataclass(frozen=True, eq=False)
class Estimate[F: Family]:
    """A `family`'s weights, the log variance of each one's prior, and the `likelihood`."""

    family: F
    theta: Tensor
    log_variance: Tensor
    likelihood: Likelihood

    @classmethod
    def start(cls, family: F, theta: Tensor, outputs: int) -> Estimate[F]:
        """Return the initial estimate at the weights `theta`, for this number of `outputs`."""
        levels = theta.new_tensor([[level] * outputs for level in INITIAL_NOISE_LEVELS])
        return cls(family, theta, family.prior.mean.to(theta), Likelihood(*levels))

    @classmethod
    def from_state(cls, family: F, state: EstimateState, like: Tensor) -> Estimate[F]:
        theta, log_variance = like.new_tensor([state.theta, state.log_variance])
        return cls(family, theta, log_variance, Likelihood(*like.new_tensor(state.noise_levels)))

    def to_state[S: EstimateState](self, state_type: type[S], **other_fields: Any) -> S:
        tensors = (self.theta, self.log_variance.round(decimals=3), self.likelihood.levels)
        return state_type(*(tensor.tolist() for tensor in tensors), **other_fields)

    @classmethod
    def load(cls, family: F, saved: JsonObject, like: Tensor) -> Estimate[F]:
        """Return the estimate that `save` wrote, on the device of `like`."""
        return cls.from_state(family, decode(saved, EstimateState), like)

    def save(self) -> JsonObject:
        """Return the estimate as JSON, for a student without a `state_type`."""
        return encode(self.to_state(EstimateState))


class Laplace[F: Family]:
    """The Gaussian approximation around an estimate: J = decay + Σ GᵀΣ⁻¹G (Fukumizu, eq. 8)."""

    def __init__(
        self, estimate: Estimate[F], data: Measurements, features: Tensor | None = None
    ) -> None:
        self.estimate, self.data = estimate, data
        self.family, self.theta = estimate.family, estimate.theta
        self.features = self.family.compute_features(data.X) if features is None else features
        self.whitening = estimate.likelihood.compute_variances(data).rsqrt()
        self.decay = (-estimate.log_variance).exp()
        row_size = data.Y.shape[1] * len(self.decay)
        row_count = max(JACOBIAN_CHUNK_SIZE // row_size, 16)
        self._chunks = [slice(start, start + row_count) for start in range(0, len(data), row_count)]
        self._cached_jacobians: list[Tensor] = []
        values, self.J = [], self.decay.new_zeros(len(self.decay), len(self.decay))
        for rows in self._chunks:
            chunk_values, G = self._linearize_chunk(rows)
            values.append(chunk_values)
            self.J.addmm_(G.T, G)
            if rows.start * row_size < MAX_CACHED_JACOBIAN_SIZE:
                self._cached_jacobians.append(G)
        self.J.diagonal().mul_(1 + 1e-13).add_(self.decay)
        self.values = _concatenate_chunks(values)
        self.residuals = torch.where(data.observed, data.Y - self.values, 0.0)

    def iterate_jacobians(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield each chunk of k rows with its whitened Jacobian G, km x P."""
        yield from zip(self._chunks, self._cached_jacobians, strict=False)
        for rows in self._chunks[len(self._cached_jacobians) :]:
            yield rows, self._linearize_chunk(rows)[1]

    def compute_jvp(self, step: Tensor) -> Tensor:
        """Return G `step`, n x m."""
        chunks = [G @ step for _, G in self.iterate_jacobians()]
        return _concatenate_chunks(chunks).view_as(self.values)

    def compute_vjp(self, values: Tensor) -> Tensor:
        """Return Gᵀ `values`, for n x m `values`."""
        first, *rest = (values[rows].flatten() @ G for rows, G in self.iterate_jacobians())
        return sum(rest, start=first)

    def _linearize_chunk(self, rows: slice) -> tuple[Tensor, Tensor]:
        values, G = self.family.linearise(self.theta, self.features[rows])
        return values, (G * self.whitening[rows, :, None]).flatten(0, 1)

    @cached_property
    def factor(self) -> Tensor:
        return cholesky(self.J)

    @cached_property
    def root(self) -> Tensor:
        """R with J⁻¹ = R Rᵀ."""
        return solve_triangular(self.factor, build_identity(self.J), upper=False).T

    @cached_property
    def gamma(self) -> Tensor:
        """MacKay's γ for each weight: 1 if the data determine it, 0 if the decay does."""
        return (1 - self.decay * self.root.square().sum(1)).clamp_min(0)

    @cached_property
    def leverage(self) -> Tensor:
        """The diagonal of the hat matrix, n x m."""
        norms = [vector_norm(G @ self.root, dim=1) for _, G in self.iterate_jacobians()]
        return _concatenate_chunks(norms).square().view_as(self.residuals)

    @cached_property
    def _decay_update(self) -> DecayUpdate:
        return self.family.prior.compute_update(self.estimate.log_variance, self.theta, self.gamma)

    def update_hyperparameters(self) -> Estimate[F]:
        """Return the estimate after one step of the decay and noise towards maximum evidence."""
        estimate, log_variance = self.estimate, self._decay_update.log_variance
        likelihood = estimate.likelihood.update_levels(self.data, self.residuals, self.leverage)
        return replace(estimate, log_variance=log_variance, likelihood=likelihood)

    @cached_property
    def evidence(self) -> Tensor:
        """The log evidence by output. Outputs share the Occam factor in proportion to leverage."""
        likelihood = self.estimate.likelihood.compute_log_density(self.data, self.residuals)
        prior = (self.theta.square() * self.decay + self.estimate.log_variance).sum() / 2
        occam = prior + self.factor.diagonal().log().sum() + self._decay_update.penalty
        parameter_counts = self.leverage.sum(0) + 1e-9
        return likelihood - occam * parameter_counts / parameter_counts.sum()

    @property
    def total_evidence(self) -> float:
        """The log evidence of all outputs, by which fits are compared. Never NaN."""
        return float(self.evidence.sum().nan_to_num(-1e300))

    def build_belief(self) -> WeightBelief:
        noise = self.estimate.likelihood.compute_typical_noise(self.data)
        return WeightBelief(self.family, self.theta, self.root, noise)


def _concatenate_chunks(chunks: list[Tensor]) -> Tensor:
    return chunks[0] if len(chunks) == 1 else torch.cat(chunks)
