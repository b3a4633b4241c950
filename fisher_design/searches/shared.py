"""The value of a hard-to-change factor for a whole batch, as in a split-plot design."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from fisher_design.randomness import create_generator, derive_seed
from fisher_design.scaling import normalize_inputs
from fisher_design.searches.base import Request
from fisher_design.space.pool import Pool, Space

BATCH_SIZE, BATCH_COUNT = 8, 8
"""The random batches that score a value. The size is fixed, since a batch can grow later."""
CANDIDATE_COUNT, MAX_CANDIDATE_VALUES = 1024, 24
"""The number of points drawn, and of distinct values scored among them."""
MIN_DISTINCT_VALUES = 3
"""With fewer distinct values of a factor, a model cannot estimate the curvature along it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedValue:
    """A search for a feasible point whose `columns` hold the value for the next batch.

    It maximises a batch's gain per cost. Without a model, or with fewer than `MIN_DISTINCT_VALUES`
    in `existing_points` (n x d, measured or not), it maximises the coverage of Q's values.
    """

    columns: list[int]
    existing_points: Tensor

    def __call__(self, request: Request) -> Tensor:
        points = self._select_candidates(request)
        spaces = [self._restrict_space(request.space, point) for point in points]
        value_count = len(self.existing_points[:, self.columns].unique(dim=0))
        if request.belief is None or value_count < min(MIN_DISTINCT_VALUES, len(points)):
            scores = self._score_coverage(request, points)
            row_counts = [len(s.rows) if isinstance(s, Pool) else BATCH_SIZE for s in spaces]
            capacity = points.new_tensor(row_counts).clamp_max(BATCH_SIZE)
            return points[scores.masked_fill(capacity < capacity.max(), -torch.inf).argmax()]
        gains = [_estimate_batch_gain(request, space) for space in spaces]
        return points[points.new_tensor(gains).argmax()]

    def _select_candidates(self, request: Request) -> Tensor:
        """Select allowed points with distinct values, by farthest-point sampling."""
        X = request.options(request.space.candidates(CANDIDATE_COUNT, request.rng))
        X = X[torch.randperm(len(X), generator=request.rng)]
        values, picks = self._extract_values(request, X), [0]
        distance = (values - values[0]).norm(dim=1)
        while len(picks) < MAX_CANDIDATE_VALUES and distance.max() > 0:
            picks.append(int(distance.argmax()))
            distance = distance.minimum((values - values[picks[-1]]).norm(dim=1))
        return X[picks]

    def _score_coverage(self, request: Request, points: Tensor) -> Tensor:
        """Return minus the mean squared distance from Q's values to the nearest, per added point.

        Ties favour the value with the lowest use count.
        """
        nodes = request.target.quadrature
        candidates = self._extract_values(request, points)
        existing = self._extract_values(request, self.existing_points)
        node_values = self._extract_values(request, nodes.points)
        compute_distance = partial(torch.cdist, compute_mode="donot_use_mm_for_euclid_dist")
        distance = compute_distance(candidates, node_values)
        if len(existing):
            distance = distance.minimum(compute_distance(existing, node_values).amin(0))
        use_counts = (candidates[:, None] == existing).all(-1).sum(1)
        return -(distance.square() @ nodes.weights) - 1e-12 * use_counts

    def _extract_values(self, request: Request, X: Tensor) -> Tensor:
        return normalize_inputs(X, request.space.bounds)[:, self.columns]

    def _restrict_space(self, space: Space, point: Tensor) -> Space:
        """Return the subset of `space` whose `columns` equal those of `point`."""
        value = point[self.columns]
        if isinstance(space, Pool):
            return Pool(space.rows[(space.rows[:, self.columns] == value).all(1)])
        fixed_columns = dict(zip(self.columns, value.tolist(), strict=True))
        return replace(space, fixed={**space.fixed, **fixed_columns})


def _estimate_batch_gain(request: Request, space: Space) -> float:
    """Return the best score per cost of random batches, with the same draws for every `space`."""
    rng = create_generator(derive_seed(request.seed, "shared"), request.index)
    try:
        X = request.filter_allowed(space.candidates(BATCH_SIZE * BATCH_COUNT, rng))
    except ValueError:  # a vertex of the constraints, with an empty interior
        return -torch.inf
    if len(X) == 0:
        return -torch.inf
    orders = [torch.randperm(len(X), generator=rng)[:BATCH_SIZE] for _ in range(BATCH_COUNT)]
    batches = X[torch.stack(orders)]
    scores = request.score(batches)
    if request.cost is not None:
        scores = scores / request.cost(batches.flatten(0, 1)).view(BATCH_COUNT, -1).mean(1)
    return float(scores.nan_to_num(-torch.inf).max())
