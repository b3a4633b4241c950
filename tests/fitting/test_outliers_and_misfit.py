"""Data that no member of the committee fits: outliers, narrow features and misfit."""

from dataclasses import replace

import pytest
import torch
from scipy import stats

from fisher_design import Perceptron
from fisher_design.design import fit, propose
from fisher_design.fitting.verification import ScalarVerification
from fisher_design.measurements import Measurements
from fisher_design.method import resolve_method
from fisher_design.observation.lack_of_fit import LackOfFit
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target
from fisher_design.students.base import Task
from fisher_design.students.committee import weighting
from fisher_design.students.kernel import KernelStudent

SQUARE = Domain(torch.tensor([[-1.0, -1], [1, 1]], dtype=torch.float64))
Q, AUTO = Target.from_space(SQUARE), resolve_method("auto")
X = SQUARE.sample_sobol(40, seed=0)
NOISE = 0.01 * torch.randn(60, 1, generator=torch.Generator().manual_seed(0), dtype=X.dtype)


def evaluate_smooth(X):
    return (2 * X[:, :1]).sin() + X[:, 1:] ** 2


def fit_model(data, state=None, student=AUTO.student):
    return fit(student, data, bounds=SQUARE.bounds, target=Q, seed=0, state=state)


def compute_rmse(result):
    return float((result.belief.mean(Q.points) - evaluate_smooth(Q.points)).square().mean().sqrt())


@pytest.fixture(scope="module")
def outlier_fit():
    """A fit whose newest and most central reading has an error of 1.5, and that row's index."""
    row, Y = int(X.norm(dim=1).argmin()), evaluate_smooth(X) + NOISE[:40]
    Y[row] += 1.5
    is_inlier = torch.arange(40) != row
    return fit_model(
        Measurements(X, Y), fit_model(Measurements(X[is_inlier], Y[is_inlier])).state
    ), row


def refit_with_replicate(result, row, reading):
    data = Measurements(torch.cat([X, X[row, None]]), torch.cat([result.data.Y, reading]))
    return fit_model(data, result.state)


def test_outlier_is_excluded_and_proposed_again(outlier_fit):
    result, row = outlier_fit
    assert result.outliers.nonzero().tolist() == [[row, 0]]
    assert compute_rmse(result) < 0.02
    assert result.belief.variance(X[row, None]).sqrt() > 0.5
    proposal = propose(AUTO, result, SQUARE, Q, seed=0, index=41, initial=10)
    assert (proposal - X[row]).norm() < 0.15


def test_disagreeing_replicate_removes_the_outlier_variance(outlier_fit):
    result, row = outlier_fit
    result = refit_with_replicate(result, row, evaluate_smooth(X[row, None]))
    assert result.outliers.nonzero().tolist() == [[row, 0]]
    assert result.belief.integrated_variance(Q).sqrt() < 0.02


def test_agreeing_replicate_restores_the_reading(outlier_fit):
    result, row = outlier_fit
    assert not refit_with_replicate(result, row, result.data.Y[row, None] + 0.01).outliers.any()


def test_outlier_is_detected_after_rows_are_reordered(outlier_fit):
    result, row = outlier_fit
    reordered = fit_model(result.data.select_rows(torch.arange(40).flip(0)), result.state)
    assert reordered.outliers.nonzero().tolist() == [[39 - row, 0]]


def test_huge_known_variances_give_a_wide_posterior():
    result = fit_model(Measurements(X, evaluate_smooth(X), torch.full((40, 1), 1e12)))
    assert result.belief.integrated_variance(Q).sqrt() > compute_rmse(result)


@pytest.mark.parametrize("student", [KernelStudent(), Perceptron(hidden=2, restarts=False)])
def test_leave_one_out_predictions_match_the_belief_without_that_point(student):
    task = Task(Measurements(X, evaluate_smooth(X) + NOISE[:40]), SQUARE.bounds, Q, 0)
    state = student.train(task, None)
    reduced_task = replace(task, data=Measurements(X[1:], task.data.Y[1:]))
    expected, actual = student.build_belief(reduced_task, state), student.assess_fit(task, state)
    torch.testing.assert_close(
        actual.variances[:1] * getattr(state, "inflation", 1), expected.variance(X[:1])
    )
    if isinstance(student, KernelStudent):  # a network's mean moves only when it is trained again
        torch.testing.assert_close(actual.means[:1], expected.mean(X[:1]))


def test_pure_error_and_p_value_match_the_f_test():
    points, Y = X[[0, 0, 0, 1, 1, 2, 3, 3]], NOISE[:8].clone()
    Y[7] = torch.nan
    test = LackOfFit.from_data(Measurements(points, Y))
    pooled = float(2 * Y[:3].var() + Y[3:5].var()) / 3
    assert (float(test.pure_error), float(test.dof)) == pytest.approx((pooled, 3))
    assert float(test.compute_p_value(Y.new_tensor([1e-3]))) == pytest.approx(
        stats.f.cdf(pooled / 1e-3, 3, 3.5)
    )


@pytest.mark.parametrize("noise_source", ["replicates", "known variances"])
def test_misfit_counts_as_error_once_the_noise_is_known(noise_source):
    student = Perceptron(hidden=1)
    uninformed = fit_model(Measurements(X, evaluate_smooth(X) + NOISE[:40]), student=student)
    assert uninformed.belief.integrated_variance(Q).sqrt() < compute_rmse(uninformed) / 2
    points = torch.cat([X, X[:3]]) if noise_source == "replicates" else X
    Yvar = None if noise_source == "replicates" else torch.full((40, 1), 1e-4)
    informed = fit_model(
        Measurements(points, evaluate_smooth(points) + NOISE[: len(points)], Yvar), None, student
    )
    assert informed.belief.integrated_variance(Q).sqrt() == pytest.approx(
        compute_rmse(informed), rel=0.3
    )
    assert informed.belief.typical_noise.sqrt() < 0.03


def test_auto_proposes_a_feasible_replicate_only_if_allowed_and_needed():
    def is_replicate_proposed(result, space=SQUARE, **options):
        proposal = propose(AUTO, result, space, Q, seed=0, index=55, initial=10, **options)
        assert (proposal >= space.bounds[0]).all()
        return bool((proposal == X).all(1).any())

    noisy = fit_model(Measurements(X, evaluate_smooth(X) + NOISE[:40]))
    assert is_replicate_proposed(noisy)
    assert is_replicate_proposed(noisy, Domain(SQUARE.bounds.clamp_min(0)))
    assert not is_replicate_proposed(noisy, avoid=X)
    replicated = torch.cat([X, X[:2]])
    assert not is_replicate_proposed(
        fit_model(Measurements(replicated, evaluate_smooth(replicated)), noisy.state)
    )


def test_fallback_with_zero_weight_has_a_design_weight():
    weight, error = torch.tensor([[1.0], [0], [0]]), torch.tensor([[1.0], [5], [10]])
    design = weighting.compute_design_weights(weight, error, torch.tensor([0, 0, 1]))
    assert (design * error).flatten().tolist() == pytest.approx([1, 0, weighting.FALLBACK_WEIGHT])


@pytest.mark.parametrize(("drop_factor", "is_accepted"), [(3, True), (1e4, False)])
def test_abrupt_drop_of_the_error_estimate_is_discounted(drop_factor, is_accepted):
    points = SQUARE.sample_sobol(100, seed=1)
    result = fit_model(Measurements(points, evaluate_smooth(points)), student=KernelStudent())
    current_error = float(result.expected_error)

    def compute_max_estimate(previous_error):
        estimates = [
            [75, [previous_error]],
            [80, [previous_error]],
            [85, [current_error]],
            [100, [current_error]],
        ]
        state = result.saved_state | {"estimates": estimates}
        restored = fit_model(result.data, state, student=KernelStudent())
        return ScalarVerification(restored.leading)._compute_max_estimate(restored.state.estimates)

    assert compute_max_estimate(current_error) == pytest.approx(current_error)
    assert (
        bool(compute_max_estimate(drop_factor * current_error) < 2 * current_error) is is_accepted
    )
