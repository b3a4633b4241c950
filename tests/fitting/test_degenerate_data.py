"""Fits to degenerate data: tiny, extreme, corrected, with new ids, or fully censored."""

import json
from dataclasses import replace

import pytest
import torch

from fisher_design import BinaryOutput, Output
from fisher_design.design import fit, propose
from fisher_design.fitting.verification import Verification
from fisher_design.measurements import Measurements
from fisher_design.method import resolve_method
from fisher_design.observation.censoring import compute_pseudo_readings
from fisher_design.observation.links import Links
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target
from fisher_design.students.committee import CommitteeStudent
from fisher_design.students.kernel import KernelStudent
from fisher_design.students.polynomial import SparsePolynomial

SQUARE = Domain(torch.tensor([[0.0, 0], [1, 1]], dtype=torch.float64))
Q = Target(SQUARE.sample_sobol(128, seed=5))
KERNEL = KernelStudent(profiles=("matern52",))
ROBUST = CommitteeStudent((KERNEL,))


def evaluate_smooth(X):
    return (3 * X[:, :1]).sin() * X[:, 1:].exp()


X = SQUARE.sample_sobol(40, seed=0)
NORMAL = torch.randn(40, 1, generator=torch.Generator().manual_seed(0), dtype=X.dtype)
Y, ONES = evaluate_smooth(X) + 0.02 * NORMAL, torch.ones_like(NORMAL)
CENSORED = {"Y": Y.clamp_max(1.5), "limits": (Y > 1.5).double()}


def fit_model(Y, X=X, student=ROBUST, state=None, outputs=None, failed=None, **columns):
    options = {"state": state, "outputs": outputs, "failed": failed}
    data = Measurements(X, Y, **columns)
    return fit(student, data, bounds=SQUARE.bounds, target=Q, seed=0, **options)


def compute_rmse(result, scale=1.0, offset=0.0):
    residuals = (result.belief.mean(Q.points) - offset) / scale - evaluate_smooth(Q.points)
    return float(residuals.square().mean().sqrt())


def replace_cells(table, rows, values):
    table = table.clone()
    table[rows, 0] = table.new_tensor(values)
    return table


DEGENERATE_CASES = {
    "one reading": {"X": X[:1], "Y": Y[:1]},
    "two readings": {"X": X[:2], "Y": Y[:2]},
    "one point": {"X": X[:1].repeat(40, 1), "Y": Y},
    "constant": {"Y": 0 * Y},
    "an output read once": {"Y": torch.cat([Y, replace_cells(Y * torch.nan, 0, 1.0)], 1)},
    "fully censored": {"Y": ONES, "limits": -ONES},
    "one class": {"Y": ONES, "outputs": [BinaryOutput("ok")]},
    "one success": {"X": X[:1], "Y": Y[:1], "failed": X[1:]},
    "zero variance": {"Y": Y, "Yvar": 0 * Y},
    "huge variance": {"Y": Y, "Yvar": replace_cells(4e-4 * ONES, 3, 1e60)},
    "overflow among three": {"X": X[:3], "Y": replace_cells(Y[:3], 1, 1e200)},
    "underflow on a log scale": {
        "Y": replace_cells(Y.exp(), 3, 1e-200),
        "Yvar": 1e-4 * ONES,
        "outputs": [Output("y", scale="log")],
    },
}


@pytest.mark.parametrize("case", DEGENERATE_CASES)
def test_degenerate_fit_can_be_saved_differentiated_and_continued(case):
    result = fit_model(**DEGENERATE_CASES[case])
    rebuilt = fit_model(
        **DEGENERATE_CASES[case], state=json.loads(json.dumps(result.saved_state, allow_nan=False))
    )
    assert torch.allclose(rebuilt.belief.mean(Q.points), result.belief.mean(Q.points))
    assert torch.allclose(rebuilt.expected_error, result.expected_error)
    belief = result.belief
    for function in (belief.mean, belief.covariance, belief.trace_gain(Q, result.output_weights)):
        points = torch.stack([X[:2], SQUARE.bounds]).requires_grad_()
        assert torch.autograd.grad(function(points).sum(), points)[0].isfinite().all()
    method = replace(resolve_method("auto"), student=ROBUST)
    assert propose(method, result, SQUARE, Q, seed=0, index=40, initial=1).isfinite().all()


def test_a_bounded_output_has_a_gradient_when_its_noise_is_negligible():
    links = Links.from_outputs([Output("y", bounds=(0, None))], Measurements(X, Y))
    variance = ONES.clone().requires_grad_()
    links.compute_squared_slopes(Y, variance, 1e-20 * ONES).sum().backward()
    assert variance.grad.isfinite().all()


@pytest.mark.parametrize("sign", [-1.0, 1.0])
def test_limit_far_in_the_tail_does_not_shift_the_prediction(sign):
    value, added_variance = compute_pseudo_readings(*X.new_tensor([0.0, sign, 1e5 * sign, 1.0]))
    assert abs(value - 1e5 * sign) / (1 + added_variance) < 1e-3


def test_committee_is_accurate_on_censored_noiseless_data():
    points = SQUARE.sample_sobol(60, seed=0)
    truth = evaluate_smooth(points)
    result = fit_model(
        truth.clamp_max(1.5), points, CommitteeStudent(), limits=(truth > 1.5).double()
    )
    assert compute_rmse(result) < 0.02


def test_limit_replaced_by_a_value_loses_its_correction():
    result = fit_model(Y, student=KERNEL, state=fit_model(**CENSORED, student=KERNEL).state)
    assert result.leading.observations.working_data.is_equal_to(Measurements(X, Y))


def test_censoring_is_not_counted_as_misfit():
    result = fit_model(**CENSORED, student=KERNEL)
    assert Verification(result).error_bound.sqrt() < 4 * result.expected_error.sqrt()


def test_censored_data_blocks_stopping():
    result = fit_model(3 + (NORMAL > 0).double(), limits=-ONES)
    assert Verification(result).list_blockers(0, allows_repeats=True) == [
        "every reading is censored"
    ]


@pytest.mark.parametrize(("sign", "failed"), [(-1.0, False), (1.0, True)])
def test_extreme_limit_is_a_failure_only_if_other_readings_violate_it(sign, failed):
    result = fit_model(replace_cells(Y, [2, 5], 1000.0), limits=replace_cells(0 * Y, [2, 5], sign))
    assert compute_rmse(result) < 0.05
    assert (result.failures is not None) == failed


def test_readings_on_a_declared_bound_have_not_diverged():
    yields = torch.where(X[:, :1] > 0.7, 0, 99 + 0.1 * NORMAL)
    result = fit_model(yields, outputs=[Output("yield", bounds=(0, 100))])
    assert result.failures is None
    assert result.belief.mean(X.new_tensor([[0.9, 0.5]])) < 5


@pytest.mark.parametrize(
    ("scale", "offset", "codes"),
    [(20, 100, [-999] * 4), (1, 0, [-999, -999, 1e12]), (1, 0, [-999, -999, 9999, 9999])],
)
def test_multiple_missing_value_codes_are_excluded(scale, offset, codes):
    rows = [2, 9, 20, 25][: len(codes)]
    result = fit_model(replace_cells(scale * Y + offset, rows, codes))
    assert result.outliers.nonzero()[:, 0].tolist() == rows
    assert compute_rmse(result, scale, offset) < 0.05


def test_outlier_is_excluded_after_ids_change():
    readings = replace_cells(Y, 3, 15.0)
    result = fit_model(readings, state=fit_model(readings).state, ids=100 + torch.arange(40))
    assert result.outliers.nonzero()[:, 0].tolist() == [3]
    assert compute_rmse(result) < 0.05


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"ids": torch.arange(40) // 2}, "40 distinct integers, but have 20"),
        ({"ids": torch.arange(39)}, r"ids has shape \(39,\); expected \(40,\)"),
        ({"batches": ONES}, r"batches has shape \(40, 1\)"),
        ({"limits": ONES[:, 0]}, r"limits has shape \(40,\)"),
        ({"limits": replace_cells(ONES, 3, torch.nan)}, "limits is not -1, 0 or 1 in row 3"),
    ],
)
def test_invalid_ids_batches_and_limits_are_rejected(columns, message):
    with pytest.raises(ValueError, match=message):
        fit_model(Y, **columns)


def test_offsets_are_reset_when_batches_are_removed():
    batches = torch.arange(40) // 10
    previous = fit_model(Y + 0.3 * batches[:, None], batches=batches)
    assert previous.leading.observations.offset_variance[0] > 0
    assert fit_model(Y, state=previous.state).expected_error.sqrt() < 0.05


def test_held_out_memory_is_linear_in_the_output_count():
    student = CommitteeStudent((SparsePolynomial(), KERNEL))
    readings = Y * X.new_tensor([1, -1, 2]) + X[:, :1] * X.new_tensor([0, 1, -3])
    held_out = fit_model(readings, student=student).leading.gaussian.held_out
    assert len(held_out.means) == 2
    assert torch.allclose(held_out.weights.sum(0), X.new_ones(1, 3))
    assert (held_out.mean - readings).std(0).max() < 0.1


@pytest.mark.parametrize(
    "student", [KERNEL, SparsePolynomial(), resolve_method("multi_point").student]
)
@pytest.mark.parametrize("value", [torch.nan, 1e12])
def test_students_skip_rows_without_a_usable_value(student, value):
    readings, limits = (
        replace_cells(CENSORED["Y"], 3, value),
        replace_cells(CENSORED["limits"], 3, 0.0),
    )
    result = fit_model(readings, student=student, limits=limits)
    assert compute_rmse(result) < 0.1
    assert (
        compute_rmse(fit_model(readings, student=student, limits=limits, state=result.state)) < 0.1
    )
