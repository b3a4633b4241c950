"""The experiments of Fukumizu's paper, and a verdict on each of its claims."""

from collections.abc import Iterator

from benchmarks.suites import Case, Row
from benchmarks.suites.fukumizu.backprop import run_backprop
from benchmarks.suites.fukumizu.claims import build_tables
from benchmarks.suites.fukumizu.experiments import EXPERIMENTS
from benchmarks.suites.fukumizu.figures import draw_figures

__all__ = ["SEED_COUNT", "build_tables", "draw_figures", "list_cases", "measure_case"]

SEED_COUNT = 50


def list_cases(seed: int) -> Iterator[Case]:
    """`backprop` trains the networks of all seeds as one batch, so it is a single case."""
    for experiment, arms in EXPERIMENTS.items():
        for method, arm in arms.items():
            if seed < arm.seed_count:
                yield {"experiment": experiment, "method": method}
    if seed == 0:
        yield {"experiment": "backprop", "method": "both"}


def measure_case(seed: int, experiment: str, method: str) -> list[Row]:
    """Return one row per run, with lists for the learning curve."""
    if experiment == "backprop":
        return run_backprop(SEED_COUNT)
    return [EXPERIMENTS[experiment][method].run_seed(seed)]
