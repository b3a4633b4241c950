"""The exact search on Sollich's sphere."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fisher_design.linalg import build_identity
from fisher_design.searches.base import Request
from fisher_design.space.sphere import Sphere


@dataclass(frozen=True)
class Eigendirection:
    """The best eigendirection of M, ties broken at random: a linear student's optimum on a sphere.

    Under the entropy criterion, the queries form blocks of N orthogonal inputs.
    """

    def __call__(self, request: Request) -> Tensor:
        space, belief = request.space, request.belief
        if not isinstance(space, Sphere) or belief is None:
            raise ValueError("Eigendirection requires a Sphere and a model; otherwise use Optimum.")
        n, m = space.bounds.shape[1], len(belief.typical_noise)
        axes = space.project_points(build_identity(space.bounds))
        by_output = belief.covariance(axes).view(n, m, n, m)
        inverse_M = by_output.diagonal(dim1=1, dim2=3) @ (1 / belief.typical_noise)
        directions = space.project_points(torch.linalg.eigh(inverse_M).eigenvectors.T)
        scores = request.worth(directions)
        best = directions[scores >= scores.max() * (1 - 1e-7)]
        # Project a random point onto the span of the best directions.
        return space.project_points(best.T @ (best @ space.sample(1, request.rng)[0]))
