"""A feasible set defined by bounds and linear constraints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.randomness import create_generator, draw_normal, draw_sobol, draw_uniform
from fisher_design.scaling import normalize_inputs
from fisher_design.space.polytope import INFEASIBLE_MESSAGE, Polytope

MIN_REJECTION_FRACTION = 1 / 32
"""Rejection sampling, which is exact, is used if this fraction of the bounds is feasible."""
MAX_PROJECTIONS = 40
"""An infeasible point is projected onto a violated constraint at most this many times."""
PROBE_COUNT = 4096
"""The number of draws that estimate the feasible fraction, or search a thin region."""
MAX_CANDIDATE_STRETCH = 3
"""The largest factor by which a candidate's offset from the center is scaled."""
MIN_MOVE_PROBABILITY = 0.5
"""The minimum probability that a neighbour is perturbed in a given column."""
FALLBACK_POINT_COUNT = 512
"""The number of feasible points cached to replace those that projection leaves infeasible."""


@dataclass(frozen=True, eq=False)
class Domain:
    """The `bounds` (2 x d), with discrete, one-hot and fixed columns, and `constraints` Ax <= b.

    A discrete value that is listed twice is drawn twice as often.
    """

    bounds: Tensor
    discrete: Mapping[int, Sequence[float]] = field(default_factory=dict)
    one_hot: Sequence[Sequence[int]] = ()
    constraints: tuple[Tensor, Tensor] | None = None
    fixed: Mapping[int, float] = field(default_factory=dict)

    def sample(self, n: int, rng: torch.Generator) -> Tensor:
        """Draw `n` feasible points uniformly."""
        if self.constraints is None:
            return self._sample_unconstrained(n, rng)
        if self._feasible_fraction < MIN_REJECTION_FRACTION:
            X = self._sample_polytope(n, rng)
            rows = torch.randint(len(self._feasible_sample), (n,), generator=rng)
            fallback = self._feasible_sample[rows]
            return torch.where(self._is_constrained & ~self._is_feasible(X)[:, None], fallback, X)
        X = self.bounds[:0]
        while len(X) < n:
            draws = self._sample_unconstrained(int(1.2 * n / self._feasible_fraction) + 16, rng)
            X = torch.cat([X, draws[self._is_feasible(draws)]])
        return X[:n]

    def sample_sobol(self, n: int, *, seed: int, skip: int = 0) -> Tensor:
        """Return feasible Sobol points `skip` to `skip + n`; random points in a thin region."""
        d = self.bounds.shape[1]
        if self.constraints is None:
            return self.map_from_cube(draw_sobol(n, d, seed=seed, skip=skip, like=self.bounds))
        if self._feasible_fraction < MIN_REJECTION_FRACTION:
            return self.sample(n, create_generator(seed, "thin", skip))
        X, count = self.bounds[:0], int((skip + n) / self._feasible_fraction) + 16
        while len(X) < skip + n:
            count *= 2
            X = self.map_from_cube(draw_sobol(count, d, seed=seed, like=self.bounds))
            X = X[self._is_feasible(X)]
        return X[skip : skip + n]

    def candidates(self, n: int, rng: torch.Generator) -> Tensor:
        """Draw `n` points: a quarter uniform, the rest biased towards faces and vertices."""
        X = self.sample(n, rng)
        center = self.bounds.mean(0)
        if self.constraints is not None:
            center = torch.where(self._is_constrained, self._feasible_sample.mean(0), center)
        stretch = 1 + (MAX_CANDIDATE_STRETCH - 1) * draw_uniform(n, 1, rng=rng, like=X).square()
        stretch[: n // 4] = 1
        return self._make_feasible(center + (X - center) * stretch, X)

    def sample_neighbors(self, X: Tensor, radius: float, rng: torch.Generator) -> Tensor:
        """Perturb each row by about `radius` times each range, or one level, staying feasible."""
        step_std = torch.maximum(radius * (self.bounds[1] - self.bounds[0]), self._spacing)
        step = step_std * draw_normal(*X.shape, rng=rng, like=X)
        probability = max(MIN_MOVE_PROBABILITY, 2 / X.shape[1])
        is_moved = draw_uniform(*X.shape, rng=rng, like=X) < probability
        return self._make_feasible(X + step * is_moved, X)

    def project_points(self, X: Tensor) -> Tensor:
        """Return a feasible point close to each row."""
        if self.constraints is None:
            return self._round_to_levels(X)
        points = normalize_inputs(X, self.bounds) * self._is_constrained
        fallback = normalize_inputs(self._feasible_sample, self.bounds) * self._is_constrained
        nearest = torch.cdist(points, fallback).argmin(1)
        return self._make_feasible(X, self._feasible_sample[nearest])

    def enforce_constraints(self, X: Tensor, frozen_columns: Sequence[int] = ()) -> Tensor:
        """Move in-bounds rows to satisfy the constraints, as far as `frozen_columns` allow."""
        if self.constraints is None:
            return X
        is_movable = self._is_free.clone()
        is_movable[list(frozen_columns)] = False
        X = self._project_on_constraints(X, is_movable)
        return self._round_and_project(X, is_movable) if self.discrete else X

    def map_from_cube(self, U: Tensor) -> Tensor:
        """Map uniform points of the unit cube to uniform valid points, ignoring constraints."""
        X = self.bounds[0] + U * (self.bounds[1] - self.bounds[0])
        for column, levels in self._levels.items():
            X[:, column] = levels[(U[:, column] * len(levels)).long()]
        for group in self.one_hot:
            X[:, list(group)] = torch.eye(len(group)).to(X)[(U[:, group[0]] * len(group)).long()]
        return self._round_to_levels(X)

    def map_to_cube(self, X: Tensor, rng: torch.Generator) -> Tensor:
        """Draw uniformly from the preimage of each row under `map_from_cube`."""
        U = (normalize_inputs(X, self.bounds) + 1) / 2
        jitter = draw_uniform(*X.shape, rng=rng, like=X)
        for column, levels in self._levels.items():
            values = X[:, column].contiguous()
            first, last = (torch.searchsorted(levels, values, side=s) for s in ("left", "right"))
            U[:, column] = (first + jitter[:, column] * (last - first)) / len(levels)
        for group in self.one_hot:
            U[:, group[0]] = (X[:, list(group)].argmax(1) + jitter[:, group[0]]) / len(group)
        return U.where(self._is_free, 0.5).clamp(0, 1 - 1e-16)

    @property
    def continuous_mask(self) -> Tensor:
        """Which of the d columns are not discrete, one-hot or fixed."""
        mask = self._is_free.clone()
        mask[[*self.discrete, *(column for group in self.one_hot for column in group)]] = False
        return mask

    def _sample_unconstrained(self, n: int, rng: torch.Generator) -> Tensor:
        return self.map_from_cube(draw_uniform(n, self.bounds.shape[1], rng=rng, like=self.bounds))

    def _sample_polytope(self, n: int, rng: torch.Generator) -> Tensor:
        """Draw `n` points uniformly. Rounding to levels may leave some infeasible."""
        X = self._sample_unconstrained(n, rng)
        X[:, self._is_constrained] = self._polytope.sample(n, rng)
        return self._round_and_project(X, self._is_free)

    def _round_and_project(self, X: Tensor, is_movable: Tensor) -> Tensor:
        is_continuous = self._spacing == 0
        return self._project_on_constraints(self._round_to_levels(X), is_movable & is_continuous)

    def _round_to_levels(self, X: Tensor) -> Tensor:
        """Clamp to the bounds, and round discrete, one-hot and fixed columns to valid values."""
        X = X.clamp(self.bounds[0], self.bounds[1])
        for column, levels in self._levels.items():
            midpoints = (levels[1:] + levels[:-1]) / 2
            X[:, column] = levels[torch.bucketize(X[:, column].contiguous(), midpoints)]
        for group in self.one_hot:
            X[:, list(group)] = torch.eye(len(group)).to(X)[X[:, list(group)].argmax(1)]
        for column, value in self.fixed.items():
            X[:, column] = value
        return X

    def _make_feasible(self, X: Tensor, fallback: Tensor) -> Tensor:
        """Round and project `X`. Where that fails, copy constrained columns from `fallback`."""
        X = self._round_to_levels(X)
        if self.constraints is None:
            return X
        X = self.enforce_constraints(X)
        return torch.where(self._is_constrained & ~self._is_feasible(X)[:, None], fallback, X)

    def _project_on_constraints(self, X: Tensor, is_movable: Tensor) -> Tensor:
        """Project each row repeatedly onto its most violated constraint, within the bounds."""
        A, b, tolerance = self._constraint_system
        low, high = self.bounds
        metric, X = is_movable * (high - low).square(), X.clone()
        rows = (~self._is_feasible(X)).nonzero()[:, 0]
        for _ in range(MAX_PROJECTIONS):
            if len(rows) == 0:
                break
            x = X[rows]
            excess = x @ A.T - b
            worst = (excess / tolerance).argmax(1)
            direction = A[worst] * metric * torch.where(A[worst] > 0, x > low, x < high)
            rate = (direction * A[worst]).sum(1)
            excess = excess.gather(1, worst[:, None])[:, 0] + tolerance[worst] / 4
            step = torch.where(rate > 0, excess / rate, 0.0)
            X[rows] = x = (x - step[:, None] * direction).clamp(low, high)
            rows = rows[(rate > 0) & ~self._is_feasible(x)]
        return X

    def _is_feasible(self, X: Tensor) -> Tensor:
        A, b, tolerance = self._constraint_system
        return (b + tolerance >= X @ A.T).all(1)

    @cached_property
    def _constraint_system(self) -> tuple[Tensor, Tensor, Tensor]:
        """A, b, and each constraint's tolerance for rounding error."""
        assert self.constraints is not None
        A, b = self.constraints[0].to(self.bounds), self.constraints[1].flatten().to(self.bounds)
        magnitude = A.abs() @ self.bounds.abs().amax(0) + b.abs()
        return A, b, torch.maximum((1e-14 * magnitude).clamp_max(1e-9), 1e-15 * magnitude + 1e-300)

    @cached_property
    def _levels(self) -> dict[int, Tensor]:
        return {k: self.bounds.new_tensor(v).sort().values for k, v in self.discrete.items()}

    @cached_property
    def _spacing(self) -> Tensor:
        """The mean distance between a column's levels; 0 for a continuous column."""
        spacing = torch.zeros_like(self.bounds[0])
        for column, levels in self._levels.items():
            spacing[column] = (levels[-1] - levels[0]) / max(len(levels.unique()) - 1, 1)
        spacing[[column for group in self.one_hot for column in group]] = 0.5
        return spacing

    @cached_property
    def _is_free(self) -> Tensor:
        is_free = self.bounds[1] > self.bounds[0]
        is_free[list(self.fixed)] = False
        return is_free

    @cached_property
    def _is_constrained(self) -> Tensor:
        return self._is_free & (self._constraint_system[0] != 0).any(0)

    @cached_property
    def _feasible_fraction(self) -> float:
        X = self._sample_unconstrained(PROBE_COUNT, create_generator(0, "share"))
        return float(self._is_feasible(X).double().mean())

    @cached_property
    def _polytope(self) -> Polytope:
        """The region of the constrained columns, padded so that end levels have full-size cells."""
        (A, b, _), mask = self._constraint_system, self._is_constrained
        if not mask.any():
            raise ValueError(INFEASIBLE_MESSAGE)
        low, high = self.bounds[0] - self._spacing / 2, self.bounds[1] + self._spacing / 2
        offset = self._round_to_levels(self.bounds[:1])[0] * ~mask
        return Polytope(A[:, mask], b - A @ offset, low[mask], high[mask])

    @cached_property
    def _feasible_sample(self) -> Tensor:
        rng = create_generator(0, "spares")
        if self._feasible_fraction < MIN_REJECTION_FRACTION:
            X = self._sample_polytope(PROBE_COUNT, rng)
        else:
            X = self.sample(FALLBACK_POINT_COUNT, rng)
        X = X[self._is_feasible(X)]
        if len(X) == 0:
            raise ValueError(INFEASIBLE_MESSAGE)
        return X[:FALLBACK_POINT_COUNT]
