from dataclasses import replace
from math import pi

import numpy as np
import pytest
import torch

from benchmarks.problems import simulators, simulators_held_out
from benchmarks.problems.catalog import SUITES
from fisher_design.problems import COLOUR, PROBLEMS, FunctionProblem, TableProblem
from fisher_design.problems.colour import PRIMARIES, neugebauer


def test_solid_inks_give_the_primaries_and_a_half_tint_their_mean():
    corners = torch.tensor(list(PRIMARIES), dtype=torch.float64)
    assert np.allclose(COLOUR.truth(corners), list(PRIMARIES.values()))
    assert np.allclose(COLOUR.truth(corners.mean(0)[None]), np.mean(list(PRIMARIES.values()), 0))


def test_yule_nielsen_agrees_with_colour_science():
    colour = pytest.importorskip("colour")
    problem = PROBLEMS["yule_nielsen"]
    X = problem.sample(64)
    rgb = neugebauer(X + 4 * X.new_tensor([0.032, 0.003, 0.010]) * X * (1 - X), n=2).numpy()
    space = colour.RGB_COLOURSPACES["ProPhoto RGB"]
    lab = colour.XYZ_to_Lab(colour.RGB_to_XYZ(rgb, space), space.whitepoint)
    assert np.abs(problem.truth(X).numpy() - lab).max() < 0.05
    assert np.allclose(problem.truth(X[:1] * 0), [95, 0, -2], atol=0.05)  # FOGRA39's paper


def test_ishigami_has_its_analytic_mean_and_variance():
    Y = PROBLEMS["ishigami"].bench(0).test_Y
    assert Y.mean() == pytest.approx(3.5, rel=1e-3)
    assert Y.var() == pytest.approx(49 / 8 + pi**4 / 50 + pi**8 / 1800 + 0.5, rel=5e-3)


def test_a_normal_target_has_its_deviation_in_the_design_and_in_the_test():
    bench = PROBLEMS["erf"].bench(0)
    for points in (bench.test_X, bench.target.points):
        assert np.allclose(points.std(0), 3, rtol=0.01)
        assert points.abs().max() <= 12
    assert torch.cdist(bench.test_X, bench.target.points).min() > 0


def test_noise_follows_the_number_of_a_reading_whatever_its_position_and_batch():
    A, B = COLOUR.sample(600, seed=1), COLOUR.sample(600, seed=2)
    noise = COLOUR.measure(A, seed=3) - COLOUR.truth(A)
    in_two_batches = torch.cat([COLOUR.measure(B[:7], 0, 3), COLOUR.measure(B[7:], 7, 3)])
    assert torch.allclose(in_two_batches - COLOUR.truth(B), noise)
    assert noise.std() == pytest.approx(0.01, rel=0.05)
    assert not torch.allclose(COLOUR.measure(A, seed=4), COLOUR.measure(A, seed=3))


def test_a_few_readings_are_outliers():
    problem = PROBLEMS["wild_readings"]
    X = problem.sample(2000)
    is_outlier = (problem.measure(X) - problem.truth(X)).abs() > 5 * problem.noise
    assert 0.02 < is_outlier.double().mean() < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": {"x": (1, 0)}}, "finite range"),
        ({"noise": -1.0}, "noise"),
        ({"noise": (0.1, 0.1)}, "noise"),
        ({"function": lambda X: (X - 0.5).log()}, "finite value"),
        ({"outputs": ("a", "b")}, "finite value"),
    ],
)
def test_a_bad_function_problem_is_rejected(change, message):
    with pytest.raises(ValueError, match=message):
        replace(FunctionProblem("line", torch.clone, {"x": (0, 1)}), **change).bench(0)


def test_repeats_stay_on_one_side_of_a_split_that_follows_the_seed():
    x = np.tile(np.arange(20.0), 2)[:, None]  # each read twice: one above its x and one below
    problem = TableProblem("table", x, x + np.repeat([[1], [-1]], 20, axis=0), ["y"])
    bench = problem.bench(0)
    pool, test = bench.space.rows[:, 0], bench.test_X[:, 0]
    assert (len(pool), len(test)) == (14, 6)
    assert sorted([*pool, *test]) == list(range(20))
    assert torch.equal(bench.test_Y[:, 0], test)
    assert set((bench.measure(bench.space.rows, 0)[:, 0] - pool).tolist()) == {1, -1}
    assert torch.equal(problem.bench(0).test_X, bench.test_X)
    assert not torch.equal(problem.bench(1).test_X, bench.test_X)


LINE = FunctionProblem("line", torch.clone, {"x": (1, 9)}, noise=0.1)


@pytest.mark.parametrize(
    "change",
    [{"noise_factor": lambda X, Y: Y}, {"degrees_of_freedom": 3}, {"resolution": 0.5}],
    ids=["proportional", "heavy", "rounded"],
)
def test_the_stated_deviations_are_those_of_the_readings(change):
    problem, X = replace(LINE, **change), LINE.sample(2000)
    errors = problem.measure(X, 5, 1) - X
    assert errors.std() > 1.5 * LINE.noise
    assert (errors / problem.compute_noise_std(X, 5, 1)).std() == pytest.approx(1, rel=0.05)


def test_no_held_out_function_is_also_tuned_on():
    functions = {"held_out": set(), "tuning": set()}
    for (_, split), problems in SUITES.items():
        functions[split].update(p.function for p in problems.values() if not callable(p))
    assert functions["held_out"]
    assert not functions["held_out"] & functions["tuning"]


def test_simulators_agree_with_closed_forms():
    one = torch.ones(1, 16, dtype=torch.float64)
    assert simulators_held_out.evaluate_buckling(one).item() == pytest.approx(pi**2, rel=0.005)
    assert simulators.evaluate_groundwater(0 * one).item() == pytest.approx(0.3 * 0.7 / 2)
    # The boundary nodes are at zero.
    plate = simulators_held_out.evaluate_thermal_block(one[:, :9]).item() * 64 / 81
    assert plate == pytest.approx(0.03514, rel=0.05)
    linear = simulators_held_out.evaluate_duffing(one.new_tensor([[0, 1, 0, 1, 2]])).item()
    assert linear == pytest.approx((np.cos(6) - np.cos(12)) / 3, abs=1e-4)
    buffer = simulators_held_out.evaluate_titration(one.new_tensor([[0.1, 0.05, 4, 8]])).item()
    assert buffer == pytest.approx(4, abs=0.01)
