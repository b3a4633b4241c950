"""Curves in the core: the basis, the belief about every value, and warm starts."""

import json
from dataclasses import replace

import pytest
import torch

from fisher_design import BinaryOutput, CurveOutput, ModuleStudent, Output
from fisher_design.curves.gaps import impute_gaps
from fisher_design.curves.selection import learn_basis
from fisher_design.curves.smoothing import smooth_values
from fisher_design.curves.warp import BoxCoxWarp
from fisher_design.design import fit, propose
from fisher_design.measurements import Measurements
from fisher_design.method import Method
from fisher_design.randomness import create_generator, draw_normal, draw_sobol
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target
from fisher_design.students.base import PerOutput
from fisher_design.students.committee import CommitteeStudent
from fisher_design.students.kernel import KernelStudent

BOUNDS = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
SPACE = Domain(BOUNDS)
TARGET = Target.from_space(SPACE)
STUDENT = PerOutput(KernelStudent())
AXIS = torch.linspace(0, 1, 80, dtype=torch.float64)
CURVE = CurveOutput("y", axis=AXIS.numpy())
X_TEST = draw_sobol(256, 2, seed=9, like=AXIS)


def evaluate_peak(X):
    return (1 + X[:, 1:]) * (-(((AXIS - 0.25 - 0.5 * X[:, :1]) / 0.06) ** 2)).exp()


def evaluate_decay(X):
    return (3 * X[:, 1:] - (1 + 5 * X[:, :1]) * AXIS).exp()


def measure_curves(function, n=40, noise=0.0):
    X = draw_sobol(n, 2, seed=0, like=AXIS)
    return Measurements(
        X, function(X) + noise * draw_normal(n, len(AXIS), rng=create_generator(1), like=AXIS)
    )


def fit_model(data, outputs=(CURVE,), student=STUDENT, **options):
    return fit(student, data, bounds=BOUNDS, target=TARGET, seed=0, outputs=outputs, **options)


def compute_rmse(model, function):
    return (model.belief.mean(X_TEST) - function(X_TEST)).square().mean().sqrt()


def test_columns_are_named_by_the_axis():
    assert CurveOutput("s", axis=range(400, 421, 10)).columns == ["s[400]", "s[410]", "s[420]"]
    assert CurveOutput("s", axis=[0.1 + 0.2, 0.25]).columns == ["s[0.3]", "s[0.25]"]
    assert len(set(CurveOutput("s", axis=[1, 1 + 1e-15]).columns)) == 2


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        (5, "two or more numbers"),
        (["a", "b"], "two or more numbers"),
        ([1, 3, 2], "strictly monotonic"),
        ([1, float("nan")], "finite"),
        (range(10**9), "limit of 5,000"),
    ],
)
def test_invalid_axis_is_rejected(axis, message):
    with pytest.raises(ValueError, match=message):
        CurveOutput("s", axis=axis)


def test_warps_are_invertible_outside_the_data_range():
    values = torch.linspace(-3, 9, 50, dtype=torch.float64)
    for warp in BoxCoxWarp.list_candidates(torch.tensor([0.1, 2.0])):
        restored, slope = warp.unwarp_values(warp.warp_values(values))
        assert torch.allclose(restored, values)
        step = warp.warp_values(values + 1e-7) - warp.warp_values(values)
        assert torch.allclose(slope * step, torch.tensor(1e-7).double(), rtol=1e-3, atol=0)


def test_smoothing_removes_noise_and_preserves_noiseless_values():
    truth, noise = (
        (4 * AXIS).sin(),
        0.1 * draw_normal(len(AXIS), rng=create_generator(0), like=AXIS),
    )
    smooth, dof = smooth_values(truth + noise, torch.full_like(AXIS, 0.01))
    assert (smooth - truth).std() < noise.std() / 2
    assert 3 < dof < 12
    assert smooth_values(truth + noise, torch.full_like(AXIS, 1e-12))[0].equal(truth + noise)


def test_moving_peak_is_aligned_and_fits_four_coefficients():
    data = measure_curves(evaluate_peak)
    basis = learn_basis(2 * data.X - 1, data.Y, 5, None)
    assert basis.order >= 1
    basis = basis.truncate_components(4 - basis.order)
    assert (basis.decode(basis.encode(evaluate_peak(X_TEST))) - evaluate_peak(X_TEST)).std() < 5e-3


@pytest.mark.parametrize("function", [evaluate_peak, evaluate_decay])
def test_variances_and_design_weights_follow_the_jacobian(function):
    data = measure_curves(function)
    basis = learn_basis(2 * data.X - 1, data.Y, 5, None)
    coefficients = basis.encode(function(X_TEST[:1]))
    jacobian = torch.autograd.functional.jacobian(basis.decode, coefficients[0])
    assert torch.allclose(basis.compute_jacobian(coefficients)[0], jacobian, atol=1e-9)
    variances = basis.encode(data.Y).var(0)[None]
    expected = jacobian.square() @ variances[0]
    assert (
        basis.propagate_variance(coefficients, variances)[0] - expected
    ).norm() < 0.05 * expected.norm()
    weights = basis.backpropagate_weights(coefficients, torch.ones_like(AXIS))[0]
    assert torch.allclose(weights, jacobian.square().sum(0), rtol=0.1)


@pytest.mark.parametrize(("function", "noise"), [(evaluate_peak, 0.02), (evaluate_decay, 0.05)])
def test_noise_is_separated_from_error(function, noise):
    model = fit_model(measure_curves(function, noise=noise))
    assert compute_rmse(model, function) < 0.5 * noise
    assert 0.5 < model.expected_error.mean().sqrt() / compute_rmse(model, function) < 2
    assert model.mean_noise.mean().sqrt() == pytest.approx(noise, rel=0.15)


def test_error_estimate_includes_truncation_error():
    def evaluate_chirp(X):
        return ((10 + 70 * X[:, :1]) * AXIS).sin() + ((10 + 70 * X[:, 1:]) * AXIS).cos()

    model = fit_model(measure_curves(evaluate_chirp, n=30))
    basis = model.layout.blocks[0].reduction.basis
    truncation_error = (
        (basis.decode(basis.encode(evaluate_chirp(X_TEST))) - evaluate_chirp(X_TEST))
        .square()
        .mean()
    )
    assert 0.5 < model.layout.blocks[0].reduction.residuals.error.mean() / truncation_error < 2
    assert 0.6 < model.expected_error.mean().sqrt() / compute_rmse(model, evaluate_chirp) < 1.5


def test_gaps_of_every_pattern_are_imputed():
    data = measure_curves(evaluate_decay)
    Y = data.Y.masked_fill(
        draw_normal(*data.Y.shape, rng=create_generator(2), like=AXIS) > 1, torch.nan
    )
    Y[::5, 50:], Y[:, 7], Y[3] = torch.nan, torch.nan, torch.nan
    assert (impute_gaps(Y[4:])[0] - data.Y[4:]).std() < 0.01 * data.Y.std()
    assert compute_rmse(fit_model(replace(data, Y=Y)), evaluate_decay) < 0.01 * data.Y.std()


def test_diverged_curve_is_reported_and_excluded():
    data = measure_curves(evaluate_decay)
    Y = data.Y.clone()
    Y[5, 60:] = 1e30
    model = fit_model(replace(data, Y=Y))
    assert model.outliers.any(1).nonzero().tolist() == [[5]]
    assert compute_rmse(model, evaluate_decay) < 0.01 * data.Y.std()


def test_curve_in_wrong_units_is_excluded_from_basis_and_noise():
    data = measure_curves(evaluate_peak, noise=0.01)
    Y = data.Y.clone()
    Y[5] *= 100
    model = fit_model(replace(data, Y=Y), student=CommitteeStudent((KernelStudent(),)))
    assert model.outliers.any(1).nonzero().tolist() == [[5]]
    assert model.mean_noise.mean().sqrt() == pytest.approx(0.01, rel=0.15)
    assert compute_rmse(model, evaluate_peak) < 0.005


def test_curves_and_scalars_are_fitted_together_with_their_links():
    def evaluate_outputs(X):
        return torch.cat(
            [X[:, :1], evaluate_decay(X), (X[:, 1:] > 0.5).double(), evaluate_peak(X)], 1
        )

    X = draw_sobol(40, 2, seed=0, like=AXIS)
    outputs = [
        Output("a"),
        replace(CURVE, scale="log"),
        BinaryOutput("b"),
        replace(CURVE, name="z", bounds=(0, None)),
    ]
    model = fit_model(Measurements(X, evaluate_outputs(X)), outputs)
    low, high = model.compute_interval(X_TEST, 0.95)
    assert (model.belief.mean(X_TEST)[:, 1:81] / evaluate_decay(X_TEST)).log().abs().max() < 0.01
    assert low[:, 82:].min() == 0
    assert (low <= high).all()
    assert model.output_weights[1:81].sum() * evaluate_decay(X).log().var(
        0
    ).mean() == pytest.approx(1, 0.05)
    proposals = propose(
        Method(student=STUDENT), model, SPACE, TARGET, n=2, seed=0, index=40, initial=9
    )
    assert proposals.shape == (2, 2)


def test_trace_gain_is_the_decrease_in_error_over_all_columns():
    model = fit_model(measure_curves(evaluate_decay, n=12, noise=0.01))
    belief, weights, X = model.belief, torch.ones_like(AXIS), X_TEST[:2]
    decrease = belief.integrated_variance(TARGET) - belief.condition(X).integrated_variance(TARGET)
    assert torch.allclose(belief.trace_gain(TARGET, weights)(X[None]), decrease.sum(), rtol=0.05)
    factors, diagonal = model.factorize_latent_covariance(X, list(range(len(AXIS))))
    assert torch.allclose(factors.square().sum(-1) + diagonal, belief.variance(X), rtol=0.1)
    assert torch.allclose(belief.covariance(X).diagonal().view(2, -1), belief.variance(X), rtol=0.1)


@pytest.mark.parametrize("bounds", [(None, None), (0, None)])
def test_long_curve_is_integrated_from_a_subsample_of_columns(bounds):
    t, X = torch.linspace(0, 1, 1000, dtype=torch.float64), draw_sobol(20, 2, seed=0, like=AXIS)
    Y = X[:, :1].sin() * (-(((t - 0.3) / 0.004) ** 2)).exp() + 0.05 * X[:, 1:].exp() * t
    Y = Y + 0.002 * draw_normal(*Y.shape, rng=create_generator(1), like=AXIS)
    model = fit_model(Measurements(X, Y), [CurveOutput("y", axis=t.numpy(), bounds=bounds)])
    assert model.layout.blocks[0].reduction.basis.size <= 3
    expected = model.belief.variance(TARGET.points).mean()
    assert model.expected_error.mean() == pytest.approx(float(expected), rel=0.1)
    decrease = expected - model.belief.condition(X_TEST[:1]).variance(TARGET.points).mean()
    gain = model.belief.trace_gain(TARGET, torch.ones_like(t) / len(t))(X_TEST[None, :1])
    assert float(gain) == pytest.approx(float(decrease), rel=0.15)


def test_coefficients_are_stable_when_curves_are_added():
    data = measure_curves(evaluate_decay, n=50, noise=0.01)
    first = fit_model(data.select_rows(slice(40)))
    state = json.loads(json.dumps(first.saved_state))
    assert fit_model(first.data, state=state).belief.mean(X_TEST).equal(first.belief.mean(X_TEST))
    before = first.leading.data.Y
    extended, relearned = (fit_model(data.select_rows(slice(n)), state=state) for n in (45, 50))
    assert torch.allclose(extended.leading.data.Y[:40], before, rtol=0, atol=1e-12)
    assert relearned.layout.blocks[0].reduction.basis_change == "rotated"
    assert ((relearned.leading.data.Y[:40] - before).std(0) < 0.1 * before.std(0))[:4].all()


def test_basis_is_relearned_after_a_corrected_reading():
    data = measure_curves(evaluate_decay)
    Y = data.Y.clone()
    Y[5] = Y[5].flip(0)
    model = fit_model(data, state=fit_model(replace(data, Y=Y)))
    assert compute_rmse(model, evaluate_decay) < 0.01 * data.Y.std()


@pytest.mark.parametrize("n", [1, 2, 12])
def test_identical_curves_are_reproduced(n):
    data = Measurements(X_TEST[:n], AXIS.sin().expand(n, -1))
    model = fit_model(data, student=CommitteeStudent((KernelStudent(),)))
    assert torch.allclose(model.belief.mean(X_TEST), AXIS.sin(), atol=1e-6)
    assert model.expected_error.isfinite().all()


def test_unsupported_curve_data_are_rejected():
    data = measure_curves(evaluate_peak, n=5)
    with pytest.raises(ValueError, match="79 columns"):
        fit_model(replace(data, Y=data.Y[:, 1:]))
    with pytest.raises(ValueError, match="no noise variances"):
        fit_model(replace(data, Yvar=torch.ones_like(data.Y)))
    with pytest.raises(ValueError, match="must be positive"):
        fit_model(replace(data, Y=data.Y - 1), [replace(CURVE, scale="log")])
    with pytest.raises(ValueError, match="cannot learn"):
        fit_model(data, student=ModuleStudent(torch.nn.Linear(2, 80)))
