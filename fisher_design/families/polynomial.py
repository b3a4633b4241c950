"""A polynomial of one output, as a sum of selected products of Legendre polynomials."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import torch
from torch import Tensor

from fisher_design.families.base import Family
from fisher_design.families.decay import DecayPrior, WeightPrior
from fisher_design.families.features import apply_warp, evaluate_legendre, linearize_warp

TERM_GROUP_STDS = {"all": 1.5, "order": 1.0, "pair": 1.0, "nonlinear": 4.0}
TERM_INPUT_STDS = {"all": 2.0, "degree": 1.5, "interaction": 1.5, "nonlinear": 1.5}
TERM_GROUP_SCALE = 1.4
"""Standard deviations of the effects on a term's log variance, global and per input; a factor."""
TERM_ORDER_PENALTY, TERM_DEGREE_PENALTY = 2, 3
"""The mean log variance falls by this plus log d per input, and by this per further degree."""
POLYNOMIAL_RATE_PRIOR = WeightPrior(-2.5, individual_std=2.0)

Term = tuple[int, ...]
"""A product as sorted input indices, repeated by degree: (0, 0, 2) is P₂(x₀) P₁(x₂)."""


@dataclass(frozen=True)
class Polynomial(Family):
    """θ holds a coefficient for each of the `terms`, then the output warp's rate if `bent`."""

    input_count: int
    terms: tuple[Term, ...]
    bent: bool = True

    def compute_features(self, X: Tensor) -> Tensor:
        """Evaluate each term, `... x terms`. The terms are orthonormal on [-1, 1]ᵈ."""
        degree, factors = self._layout
        norms = (2 * torch.arange(degree + 1).to(X) + 1).sqrt()
        basis = (evaluate_legendre(X, degree) * norms).flatten(-2).movedim(-1, 0).contiguous()
        product = basis[factors[0]]
        for factor in factors[1:]:
            product = product * basis[factor]
        return product.movedim(0, -1)

    def values(self, theta: Tensor, features: Tensor) -> Tensor:
        t = features @ theta[: len(self.terms), None]
        return apply_warp(t, theta[-1:]) if self.bent else t

    def linearise(self, theta: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        t, G = features @ theta[: len(self.terms), None], features[..., None, :]
        if not self.bent:
            return t, G
        value, slope, d_rate = linearize_warp(t, theta[-1:])
        return value, torch.cat([G * slope[..., None], d_rate.diag_embed()], -1)

    @cached_property
    def prior(self) -> DecayPrior:
        priors = [_build_term_prior(term, self.input_count) for term in self.terms]
        return DecayPrior.from_weights(priors + [POLYNOMIAL_RATE_PRIOR] * self.bent)

    @cached_property
    def _layout(self) -> tuple[int, Tensor]:
        """The highest degree, and the indices of each term's factors in the flattened basis."""
        powers = [_list_powers(term) for term in self.terms]
        degree = max([k for p in powers for _, k in p], default=1)
        order = max(1, *map(len, powers))
        rows = [[i * (degree + 1) + k for i, k in p] + [0] * (order - len(p)) for p in powers]
        with torch.inference_mode(False):  # acquisitions differentiate through these later
            return degree, torch.tensor(rows).T


@lru_cache(maxsize=20_000)
def _list_powers(term: Term) -> list[tuple[int, int]]:
    return [(i, term.count(i)) for i in sorted(set(term))]


@lru_cache(maxsize=20_000)
def _build_term_prior(term: Term, input_count: int) -> WeightPrior:
    """Group terms by input, degree, order of interaction and pair of inputs."""
    if not term:
        return WeightPrior(1.0)
    powers, std, input_std = _list_powers(term), TERM_GROUP_STDS, TERM_INPUT_STDS
    order, extra_degree = len(powers), len(term) - len(powers)
    groups = {"all": std["all"], "order trend": order - 1.0, f"order {order}": std["order"]}
    groups["degree trend"] = extra_degree
    for i, k in powers:
        groups |= {f"input {i}": input_std["all"], f"input {i} degree trend": k - 1.0}
        groups[f"input {i} degree {k}"] = input_std["degree"]
        groups[f"input {i} interaction"] = input_std["interaction"] * (order > 1)
        if k > 1:
            groups |= {f"nonlinear {i}": input_std["nonlinear"], "nonlinear": std["nonlinear"]}
    groups |= {f"pair {i} {j}": std["pair"] for (i, _), (j, _) in combinations(powers, 2)}
    groups = {name: TERM_GROUP_SCALE * value for name, value in groups.items()}
    mean = 1.0 - order * (TERM_ORDER_PENALTY + math.log(input_count))
    return WeightPrior(mean - TERM_DEGREE_PENALTY * extra_degree, groups, individual_std=1.0)
