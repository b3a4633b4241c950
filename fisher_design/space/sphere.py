"""Sollich's input space, the sphere x² = N σ²ₓ."""

import math

import torch
from torch import Tensor

from fisher_design.randomness import draw_normal, draw_sobol
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target


class Sphere(Domain):
    """The points of N = `inputs` coordinates whose mean square is `input_variance`."""

    def __init__(
        self, inputs: int, input_variance: float = 1.0, *, device: torch.device | None = None
    ) -> None:
        if inputs < 1 or not 0 < input_variance < math.inf:
            raise ValueError(
                f"inputs={inputs} and input_variance={input_variance} must be positive and finite."
            )
        corner = torch.ones(inputs, dtype=torch.float64, device=device)
        super().__init__(torch.stack([-corner, corner]) * math.sqrt(inputs * input_variance))

    @property
    def target(self) -> Target:
        """The uniform Q. Its nodes, ± each axis, are exact for a linear student."""
        axes = self.project_points(torch.eye(self.bounds.shape[1]).to(self.bounds))
        return Target(torch.cat([axes, -axes]), is_uniform=True)

    def sample(self, n: int, rng: torch.Generator) -> Tensor:
        return self.project_points(draw_normal(n, self.bounds.shape[1], rng=rng, like=self.bounds))

    def sample_sobol(self, n: int, *, seed: int, skip: int = 0) -> Tensor:
        levels = draw_sobol(n, self.bounds.shape[1], seed=seed, skip=skip, like=self.bounds)
        return self.project_points(torch.special.ndtri(levels.clamp_min(1e-12)))

    def candidates(self, n: int, rng: torch.Generator) -> Tensor:
        return self.sample(n, rng)

    def sample_neighbors(self, X: Tensor, radius: float, rng: torch.Generator) -> Tensor:
        return self.project_points(X + 2 * radius * self.sample(len(X), rng))

    def project_points(self, X: Tensor) -> Tensor:
        return X * self.bounds[1] / X.norm(dim=-1, keepdim=True)
