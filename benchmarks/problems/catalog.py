"""The problems by suite, split into a part for tuning and a part that is held out."""

from collections.abc import Iterable

from benchmarks.problems.curves import CURVES, CURVES_HELD_OUT
from benchmarks.problems.extra import EXTRA
from benchmarks.problems.held_out import SMOOTH_HELD_OUT, STOPPING_HELD_OUT
from benchmarks.problems.noise import NOISE, NOISE_HELD_OUT
from benchmarks.problems.simulators import SIMULATORS
from benchmarks.problems.simulators_held_out import SIMULATORS_HELD_OUT
from benchmarks.problems.stopping import STOPPING
from benchmarks.problems.tables import (
    REAL,
    REAL_HELD_OUT,
    SCREENS,
    SCREENS_HELD_OUT,
    Loader,
    load_ink_spectra,
)
from benchmarks.problems.unseen import UNSEEN
from benchmarks.problems.wide import WIDE, WIDE_HELD_OUT
from fisher_design.problems import ROUGH, SMOOTH, FunctionProblem, Problem

SPLITS = ("tuning", "held_out")
MAX_EARLY_INPUTS = 6


def _index_by_name(problems: Iterable[FunctionProblem]) -> dict[str, FunctionProblem]:
    return {problem.name: problem for problem in problems}


def _select_early(*problems: FunctionProblem) -> dict[str, FunctionProblem]:
    return _index_by_name(each for each in problems if len(each.inputs) <= MAX_EARLY_INPUTS)


SUITES: dict[tuple[str, str], dict[str, FunctionProblem | Loader]] = {
    ("simulators", "tuning"): _index_by_name(SIMULATORS),
    ("simulators", "held_out"): _index_by_name(SIMULATORS_HELD_OUT),
    ("smooth", "tuning"): _index_by_name(SMOOTH),
    ("smooth", "held_out"): _index_by_name(SMOOTH_HELD_OUT + UNSEEN),
    ("extra", "tuning"): _index_by_name(EXTRA),
    ("rough", "tuning"): _index_by_name(ROUGH),
    ("wide", "tuning"): _index_by_name(WIDE),
    ("wide", "held_out"): _index_by_name(WIDE_HELD_OUT),
    ("early", "tuning"): _select_early(*SIMULATORS, *SMOOTH),
    ("early", "held_out"): _select_early(*SIMULATORS_HELD_OUT, *SMOOTH_HELD_OUT),
    ("noise", "tuning"): _index_by_name(NOISE),
    ("noise", "held_out"): _index_by_name(NOISE_HELD_OUT),
    ("real", "tuning"): REAL,
    ("real", "held_out"): REAL_HELD_OUT,
    ("screens", "tuning"): SCREENS,
    ("screens", "held_out"): SCREENS_HELD_OUT,
    ("stopping", "tuning"): _index_by_name(STOPPING),
    ("stopping", "held_out"): _index_by_name(STOPPING_HELD_OUT),
    ("curves", "tuning"): _index_by_name(CURVES) | {"ink_spectra": load_ink_spectra},
    ("curves", "held_out"): _index_by_name(CURVES_HELD_OUT),
}
"""By suite and split: each problem by name, or for a table the function that loads it."""


def list_problems(suite: str, splits: Iterable[str] = SPLITS) -> list[dict[str, str]]:
    """Return the arguments of `load_problem` for each problem of `suite`."""
    return [
        {"suite": suite, "split": split, "problem": name}
        for split in splits
        for name in SUITES.get((suite, split), {})
    ]


def load_problem(suite: str, split: str, problem: str) -> Problem:
    entry = SUITES[suite, split][problem]
    return entry if isinstance(entry, FunctionProblem) else entry()
