"""The points that a design may suggest without a table. `Candidates` has the same interface."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fisher_design.space.domain import Domain
from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Point, Value
from fisher_design.space.pool import Pool
from fisher_design.space.rounding import round_within_constraints
from fisher_design.space.target import Target

MAX_LATTICE_SIZE = 100_000
"""A discrete domain of up to this many points is enumerated, to count the points that are left."""
PINNED_TOLERANCE = 1e-12
"""The absolute and relative tolerance within which a column equals its pinned value."""


class DomainRegion:
    """All points within the bounds and constraints. `pinned` maps columns to required values.

    Attributes:
        bounds: The bounds that students scale by, 2 x d. Data outside the region never widen them.
    """

    def __init__(self, encoding: Encoding, domain: Domain) -> None:
        domain.sample_sobol(1, seed=0)  # raises if the domain is empty
        self.encoding, self.space, self._restricted = encoding, domain, domain
        self.bounds, self.schema = encoding.bounds, encoding.schema

    def build_uniform_target(self, seed: int) -> Target:
        return Target.from_space(self.space, seed)

    def restrict(self, used: Tensor, pinned: dict[int, float]) -> Domain:
        """Return the space to search. It includes the `used` points."""
        if pinned != self._restricted.fixed:  # a domain caches its feasible sample
            self._restricted = self.encoding.build_domain(pinned)
        return self._restricted

    def count_unused(self, used: Tensor, pinned: Mapping[int, float]) -> int | None:
        """Return how many points have the `pinned` values and are not `used`, if countable."""
        lattice = self._lattice
        return None if lattice is None else int(find_unused_rows(lattice, used, pinned).sum())

    def decode_points(self, X: Tensor) -> list[Point]:
        return self.encoding.decode_points(X)

    def decode_suggestion(self, X: Tensor, fixed: Mapping[str, Value]) -> Point:
        """Return a search's result, 1 x d, as the point to measure, with the `fixed` values."""
        pinned = self.encoding.encode_fixed_values(fixed)
        rounded = round_within_constraints(self.encoding, X[0], pinned)
        return self.encoding.complete_point(self.decode_points(rounded[None])[0] | dict(fixed))

    @cached_property
    def _lattice(self) -> Pool | None:
        """Every point of a small discrete domain."""
        levels = [axis.levels for axis in self.encoding.axes.values()]
        distinct = [np.unique(rows, axis=0) for rows in levels if rows is not None]
        if len(distinct) < len(levels) or math.prod(map(len, distinct)) > MAX_LATTICE_SIZE:
            return None
        grid = np.indices([len(rows) for rows in distinct]).reshape(len(distinct), -1)
        X = torch.from_numpy(np.hstack([rows[i] for rows, i in zip(distinct, grid, strict=True)]))
        return Pool(X[self.encoding.is_feasible(X)])


def find_unused_rows(pool: Pool, used: Tensor, pinned: Mapping[int, float]) -> Tensor:
    """Return a mask of the pool's rows that are not `used`, and have the `pinned` values."""
    mask = pool.mask_unused_rows(used)
    for column, value in pinned.items():
        mask &= (pool.rows[:, column] - value).abs() <= PINNED_TOLERANCE * (1 + abs(value))
    return mask
