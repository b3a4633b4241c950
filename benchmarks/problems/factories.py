"""Constructors that the problem modules share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from fisher_design.problems import FunctionProblem

type Function = Callable[[Tensor], Tensor]
type Range = tuple[float, float]


def get_problem_name(function: Function) -> str:
    return function.__name__.removeprefix("evaluate_")


def create_ranges(prefix: str, count: int, low: float, high: float) -> dict[str, Range]:
    return {f"{prefix}{index + 1}": (low, high) for index in range(count)}


def create_registry() -> tuple[list[FunctionProblem], Callable[..., Callable]]:
    """Return a list, and a decorator that adds a noise-free problem with the given input ranges."""
    problems = []

    def register(**inputs: Range) -> Callable[[Function], Function]:
        def add_problem(function: Function) -> Function:
            problems.append(FunctionProblem(get_problem_name(function), function, inputs))
            return function

        return add_problem

    return problems, register


def scale_noise(problem: FunctionProblem, fraction: float) -> FunctionProblem:
    """Set the noise to `fraction` times each output's standard deviation under Q."""
    return replace(problem, noise=(fraction * problem.truth(problem.sample()).std(0)).tolist())


def create_noisy_problem(
    name: str, function: Function, inputs: Mapping[str, Range], outputs: Sequence[str] = ("y",)
) -> FunctionProblem:
    return scale_noise(FunctionProblem(name, function, inputs, outputs), 0.01)
