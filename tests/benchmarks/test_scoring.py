"""The statistics behind the benchmarks' tables."""

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.bootstrap import Interval, compute_interval, compute_mean_ratio
from benchmarks.peers import run_peer
from benchmarks.scoring import summarize_calibration, summarize_scores
from benchmarks.suites import ablation, accuracy
from fisher_design.problems import COLOUR, PROBLEMS, FunctionProblem, TableProblem
from fisher_design.problems.problem import build_unit_cube
from fisher_design.simulation import Simulation
from fisher_design.students.committee import weighting

SHORT = Simulation(points=10, initial=10)


def create_results(errors):
    """Build results from {(problem, method, seed): (error at 75 points, error at 150)}."""
    rows = [
        (*case, points, error)
        for case, pair in errors.items()
        for points, error in zip((75, 150), pair, strict=True)
    ]
    return pd.DataFrame(rows, columns=["problem", "method", "seed", "points", "error"]).assign(
        suite="smooth", split="held_out", seconds=1, checksum=0, rmse_ratio=1, coverage=1
    )


def test_a_small_table_has_smaller_budgets():
    x = np.linspace(0, 1, 1000)[:, None]
    small, large = (TableProblem("grid", x[:count], x[:count], ["y"]) for count in (216, 1000))
    assert accuracy.get_budgets(small) == (35, 75)
    assert accuracy.get_budgets(large) == accuracy.get_budgets(COLOUR) == (75, 150)


def test_ratios_use_the_best_peer_by_problem_and_cap_the_mean_over_seeds():
    results = create_results(
        {("p", "auto", seed): (1, 1) for seed in (0, 1, 2)}  # no peer has run seed 2
        | {("p", "gp", 0): (1, 100), ("p", "gp", 1): (16, 4)}
        | {("p", "gp_tuned", 0): (0.5, 900), ("p", "gp_tuned", 1): (90, 90)}
        | {("q", "auto", 0): (2, 2), ("q", "gp", 0): (8, 8), ("q", "gp_tuned", 0): (1, 1)}
    )
    tables = accuracy.build_tables(results)
    problems, summary = tables["held_out_problems"], tables["held_out"].iloc[0]
    assert problems["Ratio"].tolist() == pytest.approx([40**0.5, 0.5])
    assert problems[["Best peer", "Seeds"]].values.tolist() == [["gp", 2], ["gp_tuned", 1]]
    assert summary["Ratio"] == f"**{(40**0.5 * 0.5) ** 0.5:.2f}**"
    assert summary["Problems lost"] == 1


def test_methods_with_different_initial_readings_are_not_compared():
    results = create_results({("p", "auto", 0): (1, 1), ("p", "gp", 0): (2, 2)})
    with pytest.raises(ValueError, match="initial readings differ"):
        accuracy.build_tables(results.assign(checksum=[1, 1, 2, 2]))


def test_calibration_counts_each_output():
    results = pd.DataFrame({"rmse_ratio": [[0.7, 1.4], [1, 2]], "coverage": [1, 0.8]})
    assert list(summarize_calibration(results).values()) == ["75%", "1.18", "2.0×", "90%"]


def test_a_tables_estimate_includes_the_noise():
    scores = {"points": 75, "error": 100, "seconds": 1, "rmse": [10], "expected_rmse": [3]}
    assert summarize_scores(scores | {"noise_variance": [16]})["rmse_ratio"] == pytest.approx([2])


def test_peers_share_the_initial_readings_and_chaos_recovers_a_polynomial():
    cubic = FunctionProblem("cubic", lambda X: X[:, 0] ** 2 * X[:, 1] + X[:, 2], build_unit_cube(3))
    bench = cubic.bench(1)
    (initial_Y, _), (_, predictions) = run_peer("chaos", bench, 1, (10, 40), 10)
    assert torch.equal(initial_Y, next(SHORT.steps(cubic, "passive", 1)).fitted.data.Y)
    assert np.square(predictions - bench.test_Y.numpy()).mean() < 1e-20


def test_an_interval_resamples_seeds_in_pairs():
    errors = np.random.default_rng(0).lognormal(size=(20, 3))
    assert compute_interval(compute_mean_ratio, 2 * errors, errors) == pytest.approx((2, 2, 2))
    value, low, high = compute_interval(np.mean, errors[:, 0])
    assert low < value == pytest.approx(errors[:, 0].mean())
    assert high - low == pytest.approx(2 * 1.96 * errors[:, 0].std() / 20**0.5, rel=0.15)


def test_a_verdict_needs_the_whole_interval_on_one_side():
    interval, expected = Interval(2, 1, 3), ["does not hold", "not shown", "holds"]
    assert [interval.judge_below(threshold) for threshold in (0.5, 2.5, 4)] == expected
    assert [interval.judge_above(threshold) for threshold in (4, 2.5, 0.5)] == expected


def test_a_variant_can_remove_members():
    method = ablation.VARIANTS["no_networks"].method
    assert method.search == ablation.AUTO.search
    assert next(SHORT.steps(PROBLEMS["franke"], method, 0)).scores()["hidden_units"] == 0


def test_an_override_reaches_the_importing_modules_and_is_restored():
    def compute_error():
        simulation = Simulation(points=16, initial=16)
        return next(simulation.steps(PROBLEMS["franke"], "auto", 0)).scores()["error"]

    default_value, default_error = weighting.MAX_MEMBERS, compute_error()
    with ablation.override_constants({"MAX_MEMBERS": 1}):
        assert compute_error() != default_error
    assert default_value == weighting.MAX_MEMBERS


def test_an_unknown_constant_is_rejected():
    with pytest.raises(ValueError, match="UNKNOWN"), ablation.override_constants({"UNKNOWN": 1}):
        pass
