"""The best point of the whole space (Fukumizu, eq. 11)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fisher_design.searches.base import Request

RUNNER_UP_COUNT = 3
"""Refinement is skipped if this many candidates score within `tolerance` of the best."""
NEIGHBOR_COUNT = 16
"""The number of neighbors scored per leader and round."""
INITIAL_RADIUS, RADIUS_DECAY = 0.15, 0.45
"""The distance to neighbors as a fraction of each range, and its factor per round."""
CANDIDATES_PER_TARGET_DRAW = 8
"""A non-uniform Q contributes one extra candidate per this many."""
CANDIDATES_PER_PICK = 24
"""Points of a batch share one candidate set while it has this many candidates for each."""


@dataclass(frozen=True, kw_only=True)
class Optimum:
    """Score random candidates, including faces and vertices, then refine the best locally.

    Refinement needs no gradient, so it works in discrete spaces, under constraints and on pools.

    Args:
        rounds: Rounds of scoring feasible neighbors, at a shrinking distance.
        leaders: The number of top points that each round refines.
        tolerance: Stop once the runners-up, or a round's gain, are within this relative margin.
        replicates: Whether to repeat a few measured points, to estimate the noise.
    """

    candidates: int = 1024
    rounds: int = 2
    leaders: int = 4
    tolerance: float = 0.0
    replicates: bool = False

    def __call__(self, request: Request) -> Tensor:
        space, target, rng = request.space, request.target, request.rng
        if self.replicates and len(X := self._select_replicates(request)):
            return X[request.worth(X).argmax()]
        shared_rng = request.create_shared_rng(max(self.candidates // CANDIDATES_PER_PICK, 1))
        X = space.candidates(self.candidates, shared_rng)
        if not target.is_uniform:
            count = self.candidates // CANDIDATES_PER_TARGET_DRAW
            X = torch.cat([X, target.draw_points(count, space, shared_rng)])
        X = request.options(X)
        scores = request.worth(X, shared=True)
        for k in range(self.rounds):
            top_scores = scores.topk(min(RUNNER_UP_COUNT + 1, len(X))).values
            if top_scores[0] - top_scores[-1] < self.tolerance * top_scores[0].abs():
                break
            scores, indices = scores.topk(min(self.leaders, len(X)))
            X = X[indices]
            radius = INITIAL_RADIUS * RADIUS_DECAY**k
            neighbors = space.sample_neighbors(X.repeat(NEIGHBOR_COUNT, 1), radius, rng)
            if len(neighbors := request.filter_allowed(neighbors)):
                X = torch.cat([X, neighbors])
                scores = torch.cat([scores, request.worth(neighbors)])
            if scores.max() - scores[0] < self.tolerance * scores[0].abs():
                break
        return X[scores.argmax()]

    def _select_replicates(self, request: Request) -> Tensor:
        """Return up to `candidates` of the replicate points that are feasible and allowed."""
        X, (low, high) = request.replicate_points, request.space.bounds
        if X is None or len(X) == 0:
            return request.space.bounds[:0]
        is_infeasible = ((request.space.project_points(X) - X).abs() > 1e-12 * (high - low)).any(1)
        X = request.filter_allowed(X[~is_infeasible])
        if len(X) > self.candidates:
            return X[torch.randperm(len(X), generator=request.rng)[: self.candidates]]
        return X
