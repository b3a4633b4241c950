"""The students' accuracy and determinism, through `fit` and `propose`."""

import json

import pytest
import torch
from threadpoolctl import threadpool_limits

from fisher_design import Perceptron
from fisher_design.design import fit, propose
from fisher_design.measurements import Measurements
from fisher_design.method import resolve_method
from fisher_design.problems import PROBLEMS
from fisher_design.simulation import Simulation
from fisher_design.size_limits import LIMITS
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target
from fisher_design.students.linear import LinearPerceptron
from fisher_design.threads import MAX_SINGLE_THREAD_POINTS

SQUARE = Domain(torch.tensor([[-1.0, -1], [1, 1]], dtype=torch.float64))
Q = Target.from_space(SQUARE)
AUTO = resolve_method("auto")


def measure_function(function, n, noise=0.0, seed=0):
    rng = torch.Generator().manual_seed(seed)
    X = SQUARE.sample(n, rng)
    Y = function(X).reshape(n, -1)
    return Measurements(X, Y + noise * torch.randn(Y.shape, generator=rng, dtype=Y.dtype))


def fit_student(student, data, state=None, seed=0):
    return fit(student, data, bounds=SQUARE.bounds, target=Q, seed=seed, state=state)


def compute_mse(result, function):
    expected = function(Q.points).reshape(len(Q.points), -1)
    return (result.belief.mean(Q.points) - expected).square().mean(0)


def evaluate_unit(X):
    return torch.sigmoid(4 * X[:, 0] - 2 * X[:, 1] + 1)


def evaluate_wave(X):
    return torch.sin(5 * X[:, 0] + 3 * X[:, 1])


@pytest.fixture(scope="module")
def wave_fit():
    return fit_student(AUTO.student, measure_function(evaluate_wave, 50, 0.02))


def test_passive_error_is_near_sigma_squared_s_over_n():
    datasets = (measure_function(evaluate_unit, 200, 0.05, seed) for seed in range(30))
    fits = [fit_student(Perceptron(hidden=1), data) for data in datasets]
    expected = 0.05**2 * 5 / 200
    assert sum(compute_mse(f, evaluate_unit) for f in fits) / 30 == pytest.approx(expected, rel=0.3)
    estimate = sum(f.belief.integrated_variance(Q) for f in fits) / 30
    assert estimate == pytest.approx(expected, rel=0.15)


def test_training_prunes_redundant_units():
    data = measure_function(evaluate_unit, 100, 0.01)
    assert fit_student(Perceptron(threshold=0), data).members[0].hidden == 8
    assert fit_student(Perceptron(), data).members[0].hidden <= 3


def test_underfitting_network_adds_units():
    student = Perceptron(hidden=1, max_hidden=10, unit="tanh")
    small = fit_student(student, measure_function(evaluate_wave, 6, 0.02))
    large = fit_student(student, measure_function(evaluate_wave, 150, 0.02), small.state)
    assert large.members[0].hidden > small.members[0].hidden
    assert compute_mse(large, evaluate_wave) < 1e-3


def test_committee_identifies_unit_type_and_noise(wave_fit):
    leader = max(wave_fit.members, key=lambda member: member.weights[0])
    assert leader.name.startswith("sine")
    assert sum(member.weights[0] for member in wave_fit.members) == pytest.approx(1)
    assert wave_fit.belief.typical_noise.sqrt() == pytest.approx(0.02, rel=0.3)
    assert compute_mse(wave_fit, evaluate_wave) < 0.02**2


def test_committee_recovers_from_pure_noise_warm_start():
    early = fit_student(AUTO.student, measure_function(lambda X: 0 * X[:, 0], 15, 0.7))
    assert early.belief.typical_noise > 0.1
    result = fit_student(AUTO.student, measure_function(evaluate_wave, 60, 0.02), early.state)
    assert compute_mse(result, evaluate_wave) < 1e-3


def test_saved_state_restores_identical_fit(wave_fit):
    saved_state = json.loads(json.dumps(wave_fit.saved_state))
    restored = fit_student(AUTO.student, wave_fit.data, saved_state)
    assert restored.state == wave_fit.state
    assert torch.equal(restored.belief.variance(Q.points), wave_fit.belief.variance(Q.points))


def test_batch_is_dispersed_and_matches_sequential_proposals():
    data = measure_function(lambda X: (evaluate_wave(X / 2) * X[:, 1]).exp(), 14, 0.01)
    result, options = fit_student(AUTO.student, data), {"seed": 0, "initial": 10}
    batch = propose(AUTO, result, SQUARE, Q, n=5, index=14, **options)
    assert torch.pdist(batch).min() > 0.2
    last = propose(AUTO, result, SQUARE, Q, index=18, pending=batch[:4], **options)
    torch.testing.assert_close(last[0], batch[4])


@pytest.mark.parametrize("method", ["auto", "multi_point", "gp"])
def test_design_depends_only_on_seed(method):
    def run_design(seed, global_seed):
        torch.manual_seed(global_seed)
        before = torch.get_rng_state()
        *_, last = Simulation(points=12, initial=10, batch_size=2).steps(
            PROBLEMS["franke"], method, seed
        )
        assert torch.equal(before, torch.get_rng_state())
        return last.fitted.data.X

    first = run_design(0, 1)
    assert torch.equal(first, run_design(0, 2))
    assert not torch.equal(first[10:], run_design(1, 1)[10:])


@pytest.mark.parametrize("method", ["auto", "multi_point", "gp_tuned"])
@pytest.mark.parametrize("n", [1, 3, 25])
def test_constant_and_noise_free_outputs_with_few_points(method, n):
    def evaluate_outputs(X):
        return torch.stack([torch.full_like(X[:, 0], 7e-9), X[:, 0] - 2 * X[:, 1]], 1)

    result = fit_student(resolve_method(method).student, measure_function(evaluate_outputs, n))
    constant_rmse, plane_rmse = compute_mse(result, evaluate_outputs).sqrt()
    assert constant_rmse < 7e-11
    assert plane_rmse < (0.01 if n == 25 else 5)
    if n > 1:  # one reading does not determine an output's scale
        assert result.belief.integrated_variance(Q)[1].sqrt() > plane_rmse / 10
    points = propose(resolve_method(method), result, SQUARE, Q, n=2, seed=0, index=n, initial=n)
    assert (points.abs() <= 1).all()


@pytest.mark.parametrize("method", ["auto", "multi_point", "gp"])
def test_large_stated_variance_downweights_reading(method):
    data = measure_function(evaluate_unit, 40, 0.01)
    Y, Yvar = data.Y.clone(), torch.full_like(data.Y, torch.nan)
    Y[:3], Yvar[:3] = Y[:3] + 2, 4.0
    result = fit_student(resolve_method(method).student, Measurements(data.X, Y, Yvar))
    assert compute_mse(result, evaluate_unit) < 1e-3


ZEROS = torch.zeros(3, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ZEROS, ZEROS[:, 0]), "a single output is a column"),
        ((ZEROS[:0], ZEROS[:0]), "no measurements yet"),
        ((ZEROS, ZEROS.log()), "Y is infinite in row 0, column 0"),
        ((ZEROS / 0, ZEROS), "X is not finite"),
        ((ZEROS, ZEROS / 0), "Output 0 has no values"),
        ((ZEROS, ZEROS, ZEROS - 1), "Yvar is negative"),
        ((torch.zeros(LIMITS["measured points in one fit"] + 1, 1),) * 2, "the limit of"),
    ],
)
def test_invalid_measurements_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        Measurements(*arguments).check_outputs()


def test_small_fit_uses_one_thread_and_restores_thread_count():
    thread_counts = []

    class ThreadCountingStudent(LinearPerceptron):
        def train(self, task, state):
            thread_counts.append(torch.get_num_threads())
            return super().train(task, state)

    before = torch.get_num_threads()
    with threadpool_limits(2, "openmp"):
        for n in (5, MAX_SINGLE_THREAD_POINTS + 1):
            fit_student(ThreadCountingStudent(), measure_function(evaluate_wave, n))
        assert (thread_counts, torch.get_num_threads()) == ([1, 2], 2)
    assert torch.get_num_threads() == before
