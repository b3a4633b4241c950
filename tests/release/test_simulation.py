from dataclasses import replace

import numpy as np
import pytest
import torch

from fisher_design.problems import COLOUR, PROBLEMS, TableProblem
from fisher_design.simulation import Simulation

SHORT = Simulation(points=17, initial=10, batch_size=4)


def create_grid_table(row_count):
    x = np.linspace(0, 1, row_count)[:, None]
    return TableProblem("grid", x, np.sin(3 * x), ["y"])


def test_methods_share_their_start_and_their_noise():
    runs = [list(SHORT.steps(PROBLEMS["franke"], name, 1)) for name in ("passive", "gp")]
    assert [step.point_count for step in runs[0]] == [10, 14, 17]
    one, other = (run[-1].fitted.data for run in runs)
    assert torch.equal(one.X[:10], other.X[:10])
    assert not torch.equal(one.X[10:], other.X[10:])
    truth = PROBLEMS["franke"].truth
    assert torch.allclose(one.Y - truth(one.X), other.Y - truth(other.X))


def test_the_error_is_against_the_truth_and_summed_over_outputs():
    step = next(SHORT.steps(COLOUR, "passive", 0))
    X, belief, scores = COLOUR.sample(), step.fitted.belief, step.scores()
    assert len(X) == 4096
    squared = (belief.mean(X) - COLOUR.truth(X)).square()
    assert scores["error"] == pytest.approx(squared.sum().item() / 4096)
    assert scores["expected_rmse"] == pytest.approx(belief.variance(X).mean(0).sqrt(), rel=0.05)
    covered = (squared < 1.96**2 * belief.variance(X)).double().mean(0)
    assert scores["coverage"] == pytest.approx(covered, abs=1e-3)


def test_a_table_is_sampled_without_repeats_and_not_beyond_its_pool():
    *_, last = SHORT.steps(create_grid_table(24), "multi_point", 0)
    assert len(last.fitted.data.X.unique()) == 17
    with pytest.raises(ValueError, match="pool has 14 rows"):
        SHORT.compute_learning_curve(create_grid_table(20), "multi_point", 0)


def test_tell_noise_passes_each_readings_variance():
    problem = replace(PROBLEMS["franke"], noise_factor=lambda X, Y: 1 + X[:, :1])
    data = next(replace(SHORT, tell_noise=True).steps(problem, "passive", 0)).fitted.data
    assert torch.allclose(data.Yvar.sqrt(), 0.01 * (1 + data.X[:, :1]))
    with pytest.raises(ValueError, match="noise of 'grid' is unknown"):
        replace(SHORT, tell_noise=True).compute_learning_curve(create_grid_table(40), "passive", 0)


def test_a_tables_scores_include_the_noise_variance():
    assert next(SHORT.steps(create_grid_table(40), "passive", 0)).scores()["noise_variance"][0] > 0
