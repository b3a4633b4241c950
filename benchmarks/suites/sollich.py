"""Sollich's scenario, simulated with the library's student, criterion and search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

import fisher_design as fd
from benchmarks.bootstrap import Interval, compute_interval, compute_mean_ratio
from benchmarks.suites import Case, Row, Tables
from fisher_design import theory
from fisher_design.design import Fit, fit, propose
from fisher_design.measurements import Measurements
from fisher_design.randomness import create_generator, draw_normal

SEED_COUNT = 12
ALPHAS = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3)
DECAY_RATIOS = (1, 0.1)  # λ / λ_opt
NOISE_STD = 0.1
SETTING_KEYS = ["teacher", "decay_ratio", "alpha", "queries"]


@dataclass(frozen=True)
class Teacher:
    """A perceptron with the output function ḡ, unit field variance and additive noise."""

    output: Callable[[np.ndarray], np.ndarray]

    @cached_property
    def effective(self) -> theory.EffectiveTeacher:
        return theory.effective_teacher(self.output, noise_variance=NOISE_STD**2)

    def compute_outputs(self, X: Tensor, weights: Tensor) -> Tensor:
        """Return the noise-free outputs, n x 1."""
        return torch.from_numpy(self.output((X @ weights / len(weights) ** 0.5).numpy()))[:, None]


TEACHERS = {
    "linear": Teacher(lambda h: h),
    "tanh": Teacher(lambda h: np.tanh(2 * h)),
    "sign": Teacher(np.sign),
    "sine": Teacher(lambda h: np.sin(2 * h)),  # nonlinear enough that queries can lose
}


def fit_student(sphere: fd.Sphere, X: Tensor, Y: Tensor, decay: float) -> Fit:
    student = fd.GibbsPerceptron(decay=decay)
    return fit(student, Measurements(X, Y), bounds=sphere.bounds, target=sphere.target, seed=0)


def select_queries(sphere: fd.Sphere, count: int, seed: int) -> Tensor:
    """Return `count` minimum entropy queries. They depend on neither the outputs nor the decay."""
    first = sphere.sample(1, create_generator(seed, "first"))
    fitted = fit_student(sphere, first, first.new_zeros(1, 1), decay=1.0)
    method = fd.Method(student=fitted.student, criterion=fd.Entropy(), search=fd.Eigendirection())
    options = {"n": count - 1, "seed": seed, "index": 1, "initial": 1}
    return torch.cat([first, propose(method, fitted, sphere, sphere.target, **options)])


def list_cases(seed: int) -> list[Case]:
    return [{"input_count": 200}]


def measure_case(
    seed: int, input_count: int, alphas: Sequence[float] = ALPHAS, draw_count: int = 4
) -> list[Row]:
    """Return the errors of one query design and one random design, averaged over teacher draws."""
    sphere, rng = fd.Sphere(input_count), create_generator(seed, "sollich")
    max_points = round(max(alphas) * input_count)
    designs = {
        True: select_queries(sphere, max_points, seed),
        False: sphere.sample(max_points, rng),
    }
    rows = []
    for (name, teacher), _ in product(TEACHERS.items(), range(draw_count)):
        weights, test_X = sphere.sample(1, rng)[0], sphere.sample(2000, rng)
        noise = NOISE_STD * draw_normal(max_points, 1, rng=rng, like=test_X)
        test_Y = teacher.compute_outputs(test_X, weights)
        for decay_ratio, alpha, queries in product(DECAY_RATIOS, alphas, designs):
            X = designs[queries][: round(alpha * input_count)]
            Y = teacher.compute_outputs(X, weights) + noise[: len(X)]
            belief = fit_student(sphere, X, Y, decay_ratio * teacher.effective.optimal_decay).belief
            squared_errors = {
                "generalisation": (belief.mean(test_X) - test_Y).square() + NOISE_STD**2,
                "training": (belief.mean(X) - Y).square(),
                "avoidable": (belief.theta - teacher.effective.gain * weights).square(),
            }
            row = dict(zip(SETTING_KEYS, (name, decay_ratio, alpha, queries), strict=True))
            rows.append(row | {kind: float(v.mean()) / 2 for kind, v in squared_errors.items()})
    return pd.DataFrame(rows).groupby(SETTING_KEYS, as_index=False).mean().to_dict("records")


def compare_with_theory(results: pd.DataFrame) -> pd.DataFrame:
    """Return each setting's relative gap from theory, and whether it is within tolerance."""
    formulas = {"generalisation": theory.generalisation_error, "training": theory.training_error}
    rows = []
    for (name, decay_ratio, alpha, queries), group in results.groupby(SETTING_KEYS):
        teacher = TEACHERS[name].effective
        for kind, formula in formulas.items():
            decay = decay_ratio * teacher.optimal_decay
            expected = float(formula(teacher, alpha, decay, queries=queries))
            gap = abs(group[kind].mean() / expected - 1)
            rows.append((name, kind, gap, gap <= 0.03 + 2 * group[kind].sem() / expected))
    return pd.DataFrame(rows, columns=["teacher", "error", "gap", "agrees"])


def compute_improvements(results: pd.DataFrame) -> pd.DataFrame:
    """Return the improvement κ in each setting, with its interval and its theoretical value."""
    rows = []
    for (name, decay_ratio, alpha), group in results.groupby(SETTING_KEYS[:3]):
        errors = group.pivot(index="seed", columns="queries", values="avoidable")
        optimal_decay = TEACHERS[name].effective.optimal_decay
        interval = compute_interval(compute_mean_ratio, errors[False], errors[True])
        expected = float(theory.improvement(alpha, decay_ratio * optimal_decay, optimal_decay))
        rows.append((name, decay_ratio, alpha, *interval, expected))
    return pd.DataFrame(rows, columns=[*SETTING_KEYS[:3], *Interval._fields, "theory"])


def build_tables(results: pd.DataFrame) -> Tables:
    agreement = pd.DataFrame(
        {
            "Error": kind,
            "Teacher": name,
            "Within 3% + 2 standard errors": f"{group['agrees'].sum()} of {len(group)}",
            "Median gap": f"{group['gap'].median():.1%}",
        }
        for (kind, name), group in compare_with_theory(results).groupby(["error", "teacher"])
    )
    selection = "alpha == 1 and decay_ratio == 1 or teacher == 'sine' and alpha in (1, 3)"
    improvement = pd.DataFrame(
        {
            "Teacher": row.teacher,
            "λ ÷ λopt": row.decay_ratio,
            "α": row.alpha,
            "κ": str(Interval(row.value, row.low, row.high)),
            "Theory": row.theory,
        }
        for row in compute_improvements(results).query(selection).itertuples()
    )
    return {"agreement": agreement, "improvement": improvement}


def draw_figures(results: pd.DataFrame) -> dict[str, Figure]:
    """Draw Fig. 1a and 1b: theory as lines, simulation as points."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    alphas, improvements = np.arange(1, 321) / 100, compute_improvements(results)
    titles = ("Fig. 1a: λ = λopt", "Fig. 1b: λ = λopt / 10")
    for axes, decay_ratio, title in zip(figure.subplots(1, 2), DECAY_RATIOS, titles, strict=True):
        for index, (name, teacher) in enumerate(TEACHERS.items()):
            optimal_decay, colour = teacher.effective.optimal_decay, f"C{index}"
            expected = theory.improvement(alphas, decay_ratio * optimal_decay, optimal_decay)
            axes.plot(alphas, expected, color=colour, label=f"{name}, λopt = {optimal_decay:.2g}")
            measured = improvements.query("teacher == @name and decay_ratio == @decay_ratio")
            axes.plot(measured["alpha"], measured["value"], "o", color=colour, markersize=4)
            axes.vlines(measured["alpha"], measured["low"], measured["high"], color=colour)
        axes.axhline(1, color="k", linewidth=0.6)
        axes.set(title=title, xlabel="α = examples / N", ylabel="κ", yscale="log")
        axes.set_yticks(ticks := [0.7, 1, 2, 5, 10, 20], ticks)
        axes.minorticks_off()
        axes.legend()
    return {"papers_sollich": figure}
