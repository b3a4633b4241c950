"""Test problems with known ground truth, for comparing designs."""

from fisher_design.problems.colour import COLOUR
from fisher_design.problems.problem import Bench, FunctionProblem, Problem
from fisher_design.problems.rough import ROUGH
from fisher_design.problems.smooth import SMOOTH
from fisher_design.problems.table import TableProblem

PROBLEMS = {problem.name: problem for problem in SMOOTH + ROUGH}

__all__ = [
    "COLOUR",
    "PROBLEMS",
    "ROUGH",
    "SMOOTH",
    "Bench",
    "FunctionProblem",
    "Problem",
    "TableProblem",
]
