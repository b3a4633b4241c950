"""The `Search` protocol and its argument, `Request`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief, Score
from fisher_design.chunks import CHUNK_SIZE
from fisher_design.criteria import Criterion
from fisher_design.randomness import create_generator
from fisher_design.scaling import normalize_inputs
from fisher_design.searches.batch import BatchScorer
from fisher_design.space.pool import ROW_TOLERANCE, Pool, Space, is_among_rows
from fisher_design.space.target import Target

Cost = Callable[[Tensor], Tensor]
"""Maps n x d points to their n positive measurement costs."""


class ExhaustedError(ValueError):
    """Every point that could be suggested has been used."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Request:
    """A request for point number `index`, in a study with `initial_count` passive points."""

    space: Space
    target: Target
    seed: int
    index: int
    initial_count: int
    excluded_points: Tensor
    fitted_belief: Belief | None
    """Before any `pending` points; None during the initial design."""
    pending: Tensor | None = None
    criterion: Criterion | None
    output_weights: Tensor
    cost: Cost | None = None
    replicate_points: Tensor | None = None
    """Measured points, if a replicate would now help to separate noise from misfit."""
    batch: BatchScorer | None = None
    """Scores shared between the points of a batch, if the criterion is `Trace`."""

    @cached_property
    def belief(self) -> Belief | None:
        """The belief once the `pending` points are measured."""
        if self.fitted_belief is None or self.pending is None or len(self.pending) == 0:
            return self.fitted_belief
        return self.fitted_belief.condition(self.pending)

    @cached_property
    def rng(self) -> torch.Generator:
        """The random stream of this point."""
        return create_generator(self.seed, "search", self.index)

    def create_shared_rng(self, pick_count: int) -> torch.Generator:
        """Return a stream common to up to `pick_count` consecutive points that share scores."""
        offset = len(self.batch.update_points) % pick_count if self.batch else 0
        return create_generator(self.seed, "candidates", abs(self.index - offset))

    @cached_property
    def score(self) -> Score:
        """The criterion, before costs."""
        if self.criterion is None or self.belief is None:
            raise ValueError("This search requires a model and a criterion, such as Trace().")
        return self.criterion(self.belief, self.target, self.output_weights, self.rng)

    def worth(self, X: Tensor, *, shared: bool = False) -> Tensor:
        """Return each row's score per cost. Pass `shared` for rows from `create_shared_rng`."""
        if self.batch and self.batch.has_low_rank_update:
            scores = self.batch.compute_gains(X, shared=shared)
        else:
            scores = torch.cat([self.score(rows[:, None]) for rows in X.split(CHUNK_SIZE)])
        return (scores if self.cost is None else scores / self.cost(X)).nan_to_num(-torch.inf)

    def filter_allowed(self, X: Tensor) -> Tensor:
        if len(self.excluded_points) == 0:
            return X
        points = normalize_inputs(X, self.space.bounds)
        excluded = normalize_inputs(self.excluded_points, self.space.bounds)
        return X[~is_among_rows(points, excluded, ROW_TOLERANCE)]

    def options(self, X: Tensor) -> Tensor:
        """Return the allowed rows of `X`; if there are none, up to as many other allowed points."""
        if len(allowed := self.filter_allowed(X)):
            return allowed
        if isinstance(self.space, Pool):
            fallback = self.space.rows[torch.randperm(len(self.space.rows), generator=self.rng)]
        else:
            fallback = self.space.sample(16 * len(self.excluded_points) + 1024, self.rng)
        for rows in fallback.split(1024):
            if len(allowed := self.filter_allowed(rows)):
                return allowed[: max(len(X), 1)]
        raise ExhaustedError(
            "Every feasible point has been used. Add candidates, widen the space or allow repeats."
        )


class Search(Protocol):
    """Selects a point. Implement it as a frozen dataclass, so that it can be saved."""

    def __call__(self, request: Request) -> Tensor:
        """Return one feasible point, of length d."""
