"""Scores that the points of a batch share: candidates are projected once, then updated by low rank.

Caching does not change the scores, so a loaded experiment continues as the saved one would have.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, zip_longest

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief, TraceGain
from fisher_design.beliefs.gains import Projection, is_projectable, list_projections
from fisher_design.chunks import CHUNK_SIZE
from fisher_design.space.target import Target

MAX_UPDATE_POINTS = 16
"""At most this many consecutive points share projections. Each adds to the update's rank."""
MAX_CACHED_ELEMENTS = 2**25
"""The cache limit for projections, 256 MB. The remainder is recomputed for each point."""


class SharedScores:
    """The trace criterion under `belief` conditioned on the pending points `X_base`."""

    def __init__(self, belief: Belief, X_base: Tensor, target: Target, weights: Tensor) -> None:
        self.belief, self.X_base, self.target, self.weights = belief, X_base, target, weights
        self._candidates: tuple[Tensor, list[list[Projection]]] = (X_base[:0], [])

    @cached_property
    def gain(self) -> TraceGain:
        belief = self.belief.condition(self.X_base) if len(self.X_base) else self.belief
        return belief.trace_gain(self.target, self.weights)

    def is_equivalent(self, other: SharedScores) -> bool:
        is_equal = map(torch.equal, self._key, other._key, strict=True)
        return self.belief is other.belief and all(is_equal)

    def project_chunks(self, X: Tensor) -> Iterator[list[Projection]]:
        for start in range(0, len(X), CHUNK_SIZE):
            yield list_projections(self.gain, X[start : start + CHUNK_SIZE, None])

    def get_cached_projections(self, X: Tensor) -> tuple[list[list[Projection]], Tensor, Tensor]:
        """Return cached chunks, uncached points, and each row's index in their concatenation."""
        points, cached = self._candidates
        if (rows := _find_row_indices(X, points)) is None:
            points, cached, rows, size = X, [], torch.arange(len(X)), 0
            for chunk in self.project_chunks(X):
                cached.append(chunk)
                size += sum(part.basis.numel() + part.influence_root.numel() for part in chunk)
                if size > MAX_CACHED_ELEMENTS:
                    break
            self._candidates = points, cached
        return cached, points[len(cached) * CHUNK_SIZE :], rows

    @property
    def _key(self) -> list[Tensor]:
        nodes = self.target.quadrature
        return [self.X_base, nodes.points, nodes.weights, self.weights]


class ScoreCache:
    """The latest `SharedScores` of one fit."""

    _latest: SharedScores | None = None

    def get_or_store(self, scores: SharedScores) -> SharedScores:
        """Return the latest scores if they equal `scores`, which otherwise become the latest."""
        if self._latest is None or not self._latest.is_equivalent(scores):
            self._latest = scores
        return self._latest


class BatchScorer:
    """The trace gains of single points under `belief`, once the `pending` points are measured."""

    def __init__(
        self, cache: ScoreCache, belief: Belief, pending: Tensor, target: Target, weights: Tensor
    ) -> None:
        base_count = len(pending) - len(pending) % MAX_UPDATE_POINTS
        X_base, self.update_points = pending[:base_count], pending[base_count:]
        self.scores = cache.get_or_store(SharedScores(belief, X_base, target, weights))

    @property
    def has_low_rank_update(self) -> bool:
        """Whether the belief supports the update that `compute_gains` requires."""
        return is_projectable(self.scores.gain)

    def compute_gains(self, X: Tensor, *, shared: bool = False) -> Tensor:
        """Return the gain of each row of `X`. With `shared`, cache the projections."""
        scores = self.scores
        cached, X_new, rows = scores.get_cached_projections(X) if shared else ([], X, slice(None))
        gains = [*map(self._sum_gains, chain(cached, scores.project_chunks(X_new)))]
        # Round to float32: the last digits depend on a row's index and must not break ties.
        mantissa, exponent = torch.cat(gains)[rows].frexp()
        return mantissa.float().to(X).ldexp(exponent)

    def _sum_gains(self, chunk: list[Projection]) -> Tensor:
        pairs = zip_longest(chunk, self._update_projections)
        return torch.stack([projection.compute_gain(update) for projection, update in pairs]).sum(0)

    @cached_property
    def _update_projections(self) -> list[Projection]:
        points = self.update_points
        return list_projections(self.scores.gain, points) if len(points) else []


def _find_row_indices(X: Tensor, points: Tensor) -> Tensor | None:
    """Return the index in `points` of each row of `X`, or None if any is absent."""
    if X.equal(points):
        return torch.arange(len(X))
    index_by_row = {row.tobytes(): k for k, row in enumerate(points.cpu().numpy())}
    rows = [index_by_row.get(row.tobytes()) for row in X.cpu().numpy()]
    return None if None in rows else torch.tensor(rows)
