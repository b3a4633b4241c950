"""Multi-point search (Fukumizu, Section III.A.2)."""

import math
from dataclasses import dataclass

from torch import Tensor

from fisher_design.searches.base import Request


@dataclass(frozen=True, kw_only=True)
class MultiPoint:
    """The best of Kₙ draws from Q. As Kₙ grows, learning moves from passive to active.

    Kₙ = ⌈(`rate` (n - n₀)) ^ `power`⌉, where n₀ is `origin`, by default the initial design's size.
    """

    rate: float = 10.0
    power: float = 0.5
    origin: int | None = None

    def count_candidates(self, n: int, initial_count: int) -> int:
        """Return Kₙ for the n-th point, counting from 1."""
        active_count = max(n - (initial_count if self.origin is None else self.origin), 1)
        return math.ceil((self.rate * active_count) ** self.power)

    def __call__(self, request: Request) -> Tensor:
        count = self.count_candidates(request.index + 1, request.initial_count)
        X = request.options(request.target.draw_points(count, request.space, request.rng))
        return X[request.worth(X).argmax()]
