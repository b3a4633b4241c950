"""Designs that ignore the model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fisher_design.randomness import derive_seed, draw_sobol
from fisher_design.searches.base import Request
from fisher_design.space.domain import Domain

SPARE_DRAW_COUNT, NEAREST_POINT_COUNT = 16, 8
"""The numbers of points that `Passive` and `Sobol` consider, in case the first is excluded."""
MAX_SORTED_POINTS = 20_000
"""`Sobol` replaces a larger Q by its quadrature."""


@dataclass(frozen=True)
class Passive:
    """A draw from Q."""

    def __call__(self, request: Request) -> Tensor:
        count = SPARE_DRAW_COUNT if len(request.excluded_points) else 1
        return request.options(request.target.draw_points(count, request.space, request.rng))[0]


@dataclass(frozen=True)
class Sobol:
    """The next point of a Sobol sequence, distributed as Q."""

    def __call__(self, request: Request) -> Tensor:
        space, target, seed = request.space, request.target, derive_seed(request.seed, "sobol")
        if target.is_uniform and isinstance(space, Domain):
            return request.options(space.sample_sobol(1, seed=seed, skip=request.index))[0]
        # Q is a sample: take its points nearest to the Sobol point, measured in quantiles.
        nodes = target if len(target.points) <= MAX_SORTED_POINTS else target.quadrature
        columns = nodes.points.T.contiguous()
        level = draw_sobol(1, len(columns), seed=seed, skip=request.index, like=columns)
        ordered, order = columns.sort()
        mass = torch.nn.functional.pad(nodes.weights[order].cumsum(1), (1, 0))
        low = mass.gather(1, torch.searchsorted(ordered, columns)).T
        high = mass.gather(1, torch.searchsorted(ordered, columns, right=True)).T
        distance = (level - level.clamp(low, high)).square().sum(1)
        order = distance.masked_fill(nodes.weights == 0, torch.inf).argsort(stable=True)
        return request.options(space.project_points(nodes.points[order[:NEAREST_POINT_COUNT]]))[0]
