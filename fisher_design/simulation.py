"""Run a method on a problem with a known truth, through the `fit` and `propose` that Ax calls."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from fisher_design.design import Fit, fit, propose
from fisher_design.measurements import Measurements
from fisher_design.method import Method, resolve_method
from fisher_design.outputs.declarations import AnyOutput
from fisher_design.problems import Bench, Problem
from fisher_design.searches.base import Search
from fisher_design.searches.passive import Sobol
from fisher_design.size_limits import check_size
from fisher_design.space.pool import Pool

Z_95 = 1.959964  # the half-width of a 95% interval, in standard deviations
NOISIEST_QUANTILE = 0.8
"""Test points from this quantile of the noise upwards count towards `coverage_noisiest`."""


@dataclass(frozen=True)
class Step:
    """The state of a run after one more batch."""

    bench: Bench
    fitted: Fit
    output_weights: Tensor
    seconds: float
    """CPU time spent so far in this thread on fitting and choosing."""

    @property
    def point_count(self) -> int:
        return len(self.fitted.data)

    def scores(self, calibration: bool = True) -> dict[str, float | list[float]]:
        """Score the model on the test points. Lists have one entry per output.

        `error` is the weighted sum of the outputs' squared errors. `calibration`, which is slower,
        adds the model's `expected_rmse`, the `coverage` of its 95% intervals, and
        `coverage_noisiest` on the noisiest fifth of the points. A table is tested on readings, so
        its intervals include the model's `noise_variance`.
        """
        belief, bench = self.fitted.belief, self.bench
        residuals = belief.mean(bench.test_X) - bench.test_Y
        mse = residuals.square().mean(0)
        scores: dict[str, float | list[float]] = {
            "points": self.point_count,
            "error": float(mse @ self.output_weights),
            "rmse": mse.sqrt().tolist(),
            "hidden_units": sum(member.hidden or 0 for member in self.fitted.members),
            "seconds": self.seconds,
        }
        if calibration:
            scores |= self._score_calibration(residuals)
        return scores

    def _score_calibration(self, residuals: Tensor) -> dict[str, list[float]]:
        belief, bench = self.fitted.belief, self.bench
        variance = belief.variance(bench.test_X)
        scores = {"expected_rmse": belief.integrated_variance(bench.target).sqrt()}
        if bench.compute_noise_std is None:
            noise = belief.noise(bench.test_X)
            scores["noise_variance"], variance = noise.mean(0), variance + noise
        covered = (residuals.abs() <= Z_95 * variance.sqrt()).double()
        scores["coverage"] = covered.mean(0)
        if bench.compute_noise_std is not None:
            std = bench.compute_noise_std(bench.test_X, 0)
            is_noisiest = std >= std.quantile(NOISIEST_QUANTILE, dim=0, interpolation="lower")
            scores["coverage_noisiest"] = (covered * is_noisiest).sum(0) / is_noisiest.sum(0)
        return {name: values.tolist() for name, values in scores.items()}


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """The settings of a run. One seed gives every method the same initial design and noise.

    Args:
        points: The total number of measurements. A table's rows are measured once at most.
        initial: The size of the initial design.
        batch_size: Points chosen between fits.
        opening: The search for the initial design. It overrides the method's.
        output_weights: On each output's squared error, in the design and in the score; all 1 by
            default.
        tell_noise: Whether each reading comes with its true variance.
        outputs: The kinds of the problem's outputs, as `fit` takes them.
    """

    points: int = 150
    initial: int = 30
    batch_size: int = 5
    opening: Search = field(default_factory=Sobol)
    output_weights: tuple[float, ...] | None = None
    tell_noise: bool = False
    outputs: Sequence[AnyOutput] | None = None

    def __post_init__(self) -> None:
        check_size("measured points in one fit", self.points)
        if not 1 <= self.initial <= self.points or self.batch_size < 1:
            raise ValueError(
                "A run needs 1 <= initial <= points and batch_size >= 1, not "
                f"initial={self.initial}, points={self.points}, batch_size={self.batch_size}."
            )

    def steps(self, problem: Problem, method: str | Method, seed: int) -> Iterator[Step]:
        """Propose, measure and fit, yielding after each fit."""
        method, bench = replace(resolve_method(method), opening=self.opening), problem.bench(seed)
        space, target = bench.space, bench.target
        if isinstance(space, Pool) and len(space.rows) < self.points:
            raise ValueError(f"The pool has {len(space.rows)} rows; reduce points={self.points}.")
        noise_std = bench.compute_noise_std if self.tell_noise else None
        if self.tell_noise and noise_std is None:
            raise ValueError(f"The noise of {problem.name!r} is unknown; set tell_noise=False.")
        X, Y = bench.test_X[:0], bench.test_Y[:0]
        weights = Y.new_tensor(self.output_weights or [1.0] * Y.shape[1])
        train = partial(fit, method.student, bounds=space.bounds, target=target, seed=seed)
        suggest = partial(propose, method, seed=seed, initial=self.initial, output_weights=weights)
        fitted, seconds = None, 0.0
        for size in [*range(self.initial, self.points, self.batch_size), self.points]:
            avoid = X if isinstance(space, Pool) else None
            seconds -= time.thread_time()
            batch = suggest(fitted, space, target, n=size - len(X), index=len(X), avoid=avoid)
            seconds += time.thread_time()
            X, Y = torch.cat([X, batch]), torch.cat([Y, bench.measure(batch, len(X))])
            Yvar = None if noise_std is None else noise_std(X, 0).square()
            seconds -= time.thread_time()
            fitted = train(Measurements(X, Y, Yvar), state=fitted, outputs=self.outputs)
            seconds += time.thread_time()
            yield Step(bench, fitted, weights, seconds)

    def compute_learning_curve(
        self, problem: Problem, method: str | Method, seed: int
    ) -> pd.DataFrame:
        """Return a row of `Step.scores`, without calibration, for each batch."""
        steps = self.steps(problem, method, seed)
        return pd.DataFrame([step.scores(calibration=False) for step in steps])
