"""Seeded accuracy and calibration of `auto`, one case for each mechanism that lowers its error.

Each limit lies between the value with the mechanism and the value without it. The problems are
from the tuning suites, so these tests guard against regressions and are no source of headlines.
"""

from statistics import geometric_mean

import pytest

from benchmarks.problems.extra import EXTRA
from benchmarks.problems.simulators import SIMULATORS
from fisher_design.problems import SMOOTH
from fisher_design.simulation import Simulation

PROBLEMS = {problem.name: problem for problem in (*SMOOTH, *SIMULATORS, *EXTRA)}


def compute_scores(problem_name, point_count):
    """The scores of one fit to Sobol points, for each of the first three seeds."""
    simulation = Simulation(points=point_count, initial=point_count)
    return [
        next(simulation.steps(PROBLEMS[problem_name], "auto", seed)).scores() for seed in range(3)
    ]


@pytest.mark.parametrize(
    ("problem_name", "point_count", "max_rmse"),
    [
        pytest.param("epidemic", 60, 0.0035, id="cascade networks"),
        pytest.param("ishigami", 60, 0.9, id="perceptrons"),
        pytest.param("pendulum", 60, 0.026, id="kernels on warped inputs"),
        pytest.param("wave_packet", 16, 0.19, id="minimum misfit"),
    ],
)
def test_mechanism_keeps_the_error_low(problem_name, point_count, max_rmse):
    scores = compute_scores(problem_name, point_count)
    assert geometric_mean(score["rmse"][0] for score in scores) < max_rmse


def test_overconfident_member_does_not_set_the_error_estimate():
    """Needs both the leave-one-out penalty and a committee of several members."""
    scores = compute_scores("borehole", 36)
    assert max(score["rmse"][0] / score["expected_rmse"][0] for score in scores) < 2.5
