"""Kinds of hidden unit.

Each unit has one row of weights. It takes `features`: each input's Legendre polynomials from degree
1 to `degree`, input by input. At degree 1 these are the inputs themselves.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn.functional import linear, pad, softplus

from fisher_design.families.features import append_constant, evaluate_legendre
from fisher_design.randomness import draw_normal, draw_uniform

MAX_INITIAL_PRODUCT_SLOPE = 2
SINE_SLOPE, SOFTPLUS_SLOPE = 1.5, 2
"""The factors on the arguments of these two activations."""


class Unit(ABC):
    reflection_offset: float | None = None
    """c in s(-t) = c - s(t), for the kinds that have that symmetry. Rule P4 needs it."""

    def list_labels(self, d: int, degree: int) -> list[tuple[int, int]]:
        """Return the input index and the degree of each weight in a row; -1 marks the bias."""
        return [(i, k) for i in range(d) for k in range(1, degree + 1)]

    @abstractmethod
    def compute_activations(self, rows: Tensor, features: Tensor, degree: int) -> Tensor:
        """Return the outputs of H units, `... x H`."""

    @abstractmethod
    def linearize_rows(self, rows: Tensor, features: Tensor, degree: int) -> tuple[Tensor, Tensor]:
        """Return the outputs, and each one's gradient in its own row, `... x H x row_size`."""

    @abstractmethod
    def draw_rows(self, slopes: Tensor, centers: Tensor, degree: int, rng: Generator) -> Tensor:
        """Return rows for new units that vary with `slopes` around `centers`, both H x d."""


@dataclass(frozen=True)
class Ridge(Unit):
    """s(u·x + ζ), as in eq. 1. `derivative` takes the argument and the value of `function`."""

    function: Callable[[Tensor], Tensor]
    derivative: Callable[[Tensor, Tensor], Tensor]
    reflection_offset: float | None = None

    def list_labels(self, d: int, degree: int) -> list[tuple[int, int]]:
        return [*super().list_labels(d, degree), (-1, 0)]

    def compute_activations(self, rows: Tensor, features: Tensor, degree: int) -> Tensor:
        return self.function(linear(features, rows[:, :-1], rows[:, -1]))

    def linearize_rows(self, rows: Tensor, features: Tensor, degree: int) -> tuple[Tensor, Tensor]:
        features = append_constant(features)
        t = features @ rows.T
        value = self.function(t)
        return value, self.derivative(t, value)[..., None] * features[..., None, :]

    def draw_rows(self, slopes: Tensor, centers: Tensor, degree: int, rng: Generator) -> Tensor:
        phase = draw_normal(len(slopes), 1, rng=rng, like=slopes) / 2
        bias = phase - (slopes * centers).sum(1, keepdim=True)
        return torch.cat([pad(slopes[..., None], (0, degree - 1)).flatten(1), bias], 1)


class Bump(Unit):
    """exp(-½ Σ (uᵢxᵢ + cᵢ)²): a Gaussian with a center and a width for each input."""

    def list_labels(self, d: int, degree: int) -> list[tuple[int, int]]:
        return [(i, k) for k in (1, 0) for i in range(d)]

    def compute_activations(self, rows: Tensor, features: Tensor, degree: int) -> Tensor:
        return self._evaluate_gaussians(rows, features)[0]

    def linearize_rows(self, rows: Tensor, features: Tensor, degree: int) -> tuple[Tensor, Tensor]:
        value, t = self._evaluate_gaussians(rows, features)
        d_offset = -value[..., None] * t
        return value, torch.cat([d_offset * features[..., None, :], d_offset], -1)

    def draw_rows(self, slopes: Tensor, centers: Tensor, degree: int, rng: Generator) -> Tensor:
        u = (slopes.abs() + slopes.square().mean(1, True).sqrt()) * (slopes != 0)
        return torch.cat([u, -u * centers], -1)

    def _evaluate_gaussians(self, rows: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
        u, c = rows.chunk(2, 1)
        t = c.addcmul(u, X[..., None, :])
        return (t * t).sum(-1).mul(-0.5).exp(), t


class Product(Unit):
    """Π (1 + pᵢ(xᵢ)) with polynomials pᵢ: a term of a physical formula, or of a mixing law."""

    def compute_activations(self, rows: Tensor, features: Tensor, degree: int) -> Tensor:
        return self._compute_factors(rows, features, degree).prod(-1)

    def linearize_rows(self, rows: Tensor, features: Tensor, degree: int) -> tuple[Tensor, Tensor]:
        factors = self._compute_factors(rows, features, degree) + 1e-100  # never exactly 0
        value = factors.prod(-1)
        cofactors = (value[..., None] / factors).repeat_interleave(degree, -1)
        return value, cofactors * features[..., None, :]

    def draw_rows(self, slopes: Tensor, centers: Tensor, degree: int, rng: Generator) -> Tensor:
        scales = draw_uniform(*slopes.shape, degree, rng=rng, like=slopes)
        weights = evaluate_legendre(centers, degree)[..., 1:] * scales  # these peak at the centers
        return (slopes.abs().clamp_max(MAX_INITIAL_PRODUCT_SLOPE)[..., None] * weights).flatten(1)

    def _compute_factors(self, rows: Tensor, features: Tensor, degree: int) -> Tensor:
        terms = features[..., None, :] * rows
        first, *rest = (terms[..., k::degree] for k in range(degree))
        return sum(rest, start=first + 1)


SOFTPLUS = Ridge(
    lambda t: softplus(t, beta=SOFTPLUS_SLOPE, threshold=40),
    lambda t, s: (SOFTPLUS_SLOPE * t).sigmoid(),
)
UNITS: dict[str, Unit] = {
    "sigmoid": Ridge(torch.sigmoid, lambda t, s: s * (1 - s), reflection_offset=1.0),
    "tanh": Ridge(torch.tanh, lambda t, s: 1 - s * s, reflection_offset=0.0),
    "softplus": SOFTPLUS,
    "sine": Ridge(
        lambda t: (SINE_SLOPE * t).sin(), lambda t, s: SINE_SLOPE * (SINE_SLOPE * t).cos(), 0.0
    ),
    "bump": Bump(),
    "product": Product(),
}
