"""Q, the distribution of the inputs on which the model will be used."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.randomness import create_generator, derive_seed, draw_uniform
from fisher_design.space.pool import Pool, Space

MAX_QUADRATURE_NODES = 512
"""Integrals under Q use at most this many points."""


class Target:
    """Q as `points` (n x d) with `weights`, which are normalised to sum to one.

    `is_uniform` means that Q is uniform on the space, so that new draws can come from the space.
    """

    def __init__(
        self, points: Tensor, weights: Tensor | None = None, *, is_uniform: bool = False
    ) -> None:
        self.points = points.double()
        weights = torch.ones_like(self.points[:, 0]) if weights is None else weights.double()
        self.weights = weights / weights.sum()
        self.is_uniform = is_uniform

    @classmethod
    def from_space(cls, space: Space, seed: int = 0) -> Target:
        """Return the uniform distribution on a domain, or on a pool's rows."""
        if isinstance(space, Pool):
            return cls(space.rows, is_uniform=True)
        points = space.sample_sobol(MAX_QUADRATURE_NODES, seed=derive_seed(seed, "target"))
        return cls(points, is_uniform=True)

    @cached_property
    def quadrature(self) -> Target:
        return self.resample_points(MAX_QUADRATURE_NODES)

    def resample_points(self, n: int) -> Target:
        """Reduce Q to at most `n` weighted points, by stratified resampling."""
        if len(self.points) <= n:
            return self
        rows, counts = self.sample_strata(n)
        return Target(self.points[rows], counts)

    def sample_strata(self, n: int = MAX_QUADRATURE_NODES) -> tuple[Tensor, Tensor]:
        """Return the distinct row indices of `n` stratified draws, and their counts."""
        jitter = draw_uniform(n, rng=create_generator(0, "quadrature"), like=self.weights)
        levels = (torch.arange(n, device=jitter.device) + jitter) / n
        return self._find_quantile_rows(levels).unique(return_counts=True)

    def map_points(self, function: Callable[[Tensor], Tensor]) -> Target:
        """Return the quadrature with `function` applied to its points."""
        return Target(function(self.quadrature.points), self.quadrature.weights)

    def draw_points(self, n: int, space: Space, rng: torch.Generator) -> Tensor:
        """Draw `n` points from Q, projected onto `space`."""
        if self.is_uniform:
            return space.sample(n, rng)
        rows = self._find_quantile_rows(draw_uniform(n, rng=rng, like=self.weights))
        return space.project_points(self.points[rows])

    def _find_quantile_rows(self, levels: Tensor) -> Tensor:
        return torch.searchsorted(self._cumulative_weights, levels).clamp_max(len(self.points) - 1)

    @cached_property
    def _cumulative_weights(self) -> Tensor:
        return self.weights.cumsum(0)
