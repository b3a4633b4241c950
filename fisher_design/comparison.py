"""Comparison of methods by simulation, on a problem with known ground truth."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from scipy import stats

from fisher_design.method import Method, resolve_method
from fisher_design.outputs.per_output import validate_weights
from fisher_design.problems import Problem, TableProblem
from fisher_design.problems.user_problems import Function, Ranges, resolve_problem
from fisher_design.simulation import Simulation

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`.

    Attributes:
        problem: The problem's name.
        curves: One row for each `method`, `seed` and number of `points`, with the `error` (the
            weighted squared error on the test points, summed over outputs), the `hidden_units`
            and the CPU `seconds` so far.
    """

    problem: str
    curves: pd.DataFrame

    def summary(self, points: int | None = None) -> pd.DataFrame:
        """Return each method's error at `points` (default: the end), and its ratio to the first's.

        Each is a geometric mean over seeds with a 95% interval, which is empty for a single seed.
        The ratios pair the runs of a seed, so use their intervals to compare methods.
        """
        point_counts = self.curves["points"].unique().tolist()
        if points is not None and points not in point_counts:
            raise ValueError(f"No batch ended at {points} points; choose from {point_counts}.")
        runs = self.curves[self.curves["points"] == (points or max(point_counts))]
        baseline = runs["error"].groupby(runs["seed"]).transform("first")
        errors = _compute_intervals(runs["error"], runs["method"], "error")
        ratios = _compute_intervals(runs["error"] / baseline, runs["method"], "ratio")
        return errors.join(ratios).join(runs.groupby("method")["seconds"].mean())

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the learning curves with their 95% intervals, on new Matplotlib axes by default."""
        from matplotlib import pyplot  # slow to import, and needed only here

        axes = axes or pyplot.subplots(layout="constrained")[1]
        lines, labels = [], []
        for method, runs in self.curves.groupby("method", sort=False):
            curve = _compute_intervals(runs["error"], runs["points"], "error")
            (line,) = axes.plot(curve.index, curve["error"])
            band = curve["error_low"], curve["error_high"]
            axes.fill_between(curve.index, *band, color=line.get_color(), alpha=0.15, linewidth=0)
            lines.append(line)
            labels.append(str(method))
        for text in axes.legend(lines, labels, frameon=False).get_texts():
            text.set_parse_math(False)
        axes.set_title(self.problem, parse_math=False)
        axes.set(xlabel="measurements", ylabel="squared error", yscale="log")
        return axes

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format="{:.3g}".format)
        return f"{self.problem}, {self.curves['points'].max()} points\n{table}"


def compare(
    problem: str | Problem | Function | pd.DataFrame,
    methods: Sequence[str] | Mapping[str, str | Method] = ("auto", "gp"),
    *,
    seeds: int | Iterable[int] = 8,
    points: int | None = None,
    initial: int | None = None,
    batch_size: int = 5,
    inputs: Ranges | Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    noise: float | Sequence[float] | None = None,
    output_weights: Mapping[str, float] | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """Run each method once for each seed; a seed gives all of them the same start and noise.

    Args:
        problem: A name in `fisher_design.problems.PROBLEMS`, or a `Problem`; or a noise-free
            function from a dict of inputs to a dict of outputs (or one number); or a table of
            measurements, of whose distinct inputs 30% are held out for testing.
        methods: Names, or a dict from a label to a name or a `fisher_design.Method`.
        seeds: The number of seeds, or the seeds.
        points: Measurements in a run: by default 150, or half a table's pool if that is less.
        initial: The size of the initial design: by default 30, or half if that is less.
        batch_size: Points chosen between fits.
        inputs: For a function, `{name: (low, high)}`. For a table, the input columns; by default
            all but the outputs.
        outputs: For a table, the output columns. For a function, by default all that it returns.
        noise: For a function, the standard deviation of added noise, for all outputs or for each.
        output_weights: On each output's squared error, in the design and in the score. By default
            1, but for a function or table with several outputs the inverse of each one's variance,
            so that units do not matter.
        executor: Executes the runs, which are serial by default. A process pool requires a
            function that can be pickled.
    """
    resolved = resolve_problem(problem, inputs, outputs, noise)
    method_by_label = _label_methods(methods)
    seeds = list(range(seeds) if isinstance(seeds, int) else seeds)
    if not seeds or len(set(seeds)) < len(seeds) or min(seeds) < 0:
        raise ValueError(f"seeds must be a positive count or distinct integers >= 0, not {seeds}.")
    if points is None:
        points = Simulation.points
        if isinstance(resolved, TableProblem):
            points = min(points, resolved.pool_size // 2)
    is_unweighted = not (callable(problem) or isinstance(problem, pd.DataFrame))
    simulation = Simulation(
        points=points,
        initial=min(Simulation.initial, max(1, points // 2)) if initial is None else initial,
        batch_size=batch_size,
        output_weights=_resolve_weights(resolved, output_weights, is_unweighted),
    )
    labels, seeds = zip(*product(method_by_label, seeds), strict=True)
    map_runs = executor.map if executor else map
    run_methods = [method_by_label[label] for label in labels]
    curves = map_runs(partial(simulation.compute_learning_curve, resolved), run_methods, seeds)
    table = pd.concat(curves, keys=list(zip(labels, seeds, strict=True)), names=["method", "seed"])
    table = table.reset_index(["method", "seed"]).reset_index(drop=True)
    return Comparison(resolved.name, table.drop(columns="rmse"))


def _compute_intervals(values: pd.Series, groups: pd.Series, name: str) -> pd.DataFrame:
    """Return each group's geometric mean, with a 95% t interval on the log scale."""
    logs = values.clip(lower=np.finfo(float).tiny).apply(np.log).groupby(groups, sort=False)
    mean, margin = logs.mean(), logs.sem() * stats.t.ppf(0.975, logs.count() - 1)
    table = {name: mean, f"{name}_low": mean - margin, f"{name}_high": mean + margin}
    return pd.DataFrame(table).apply(np.exp)


def _label_methods(methods: Sequence[str] | Mapping[str, str | Method]) -> dict[str, Method]:
    if not isinstance(methods, Mapping):
        names = [methods] if isinstance(methods, str) else list(methods)
        if not all(isinstance(name, str) for name in names):
            raise ValueError("A Method requires a label; pass methods={'label': method, ...}.")
        methods = {name: name for name in names}
    if not methods:
        raise ValueError("methods is empty; pass at least one method, such as ['auto', 'gp'].")
    return {label: resolve_method(method) for label, method in methods.items()}


def _resolve_weights(
    problem: Problem, weights: Mapping[str, float] | None, is_unweighted: bool
) -> tuple[float, ...] | None:
    if weights is not None:
        return tuple(validate_weights(weights, problem.outputs).values())
    if is_unweighted or len(problem.outputs) == 1:
        return None
    variance = problem.bench(0).test_Y.var(0, correction=0)
    return tuple(torch.where(variance > 0, 1 / variance, 1.0).tolist())
