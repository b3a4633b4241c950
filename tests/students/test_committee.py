"""The accuracy of the committee's deep and low-rank members, and its refit policy."""

from dataclasses import dataclass, replace

import pytest
import torch

from fisher_design.design import compute_initial_count, fit
from fisher_design.measurements import Measurements
from fisher_design.method import resolve_method
from fisher_design.observation.coverage import Coverage
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target
from fisher_design.students.base import Task
from fisher_design.students.cascade import CascadeNetwork
from fisher_design.students.committee import CommitteeStudent
from fisher_design.students.committee.members import PERCEPTRONS
from fisher_design.students.committee.state import CommitteeState, MemberState
from fisher_design.students.kernel import KernelStudent
from fisher_design.students.polynomial import SparsePolynomial

MATERN = KernelStudent(profiles=("matern52",))


def make_task(function, n, d, noise=0.0):
    domain = Domain(torch.tensor([[-1.0] * d, [1.0] * d], dtype=torch.float64))
    X = domain.sample_sobol(n, seed=0)
    Y = function(X)[:, None]
    Y = Y + noise * torch.randn(n, 1, generator=torch.Generator().manual_seed(0), dtype=X.dtype)
    return Task(Measurements(X, Y), domain.bounds, Target.from_space(domain, 1), 0)


def fit_task(student, task):
    return fit(student, task.data, bounds=task.bounds, target=task.target, seed=0)


def compute_mse_ratio(student, baseline, function, n, d):
    task = make_task(function, n, d)
    X = task.target.points
    means = (fit_task(s, task).belief.mean(X)[:, 0] for s in (student, baseline))
    mse, baseline_mse = ((mean - function(X)).square().mean() for mean in means)
    return mse / baseline_mse


def evaluate_power_law(X):
    return ((1.3 + X) ** X.new_tensor([1.0, -0.5, 2.0, 0.7])).prod(1)


def evaluate_ridge(X):
    return (X @ torch.linspace(-1, 1.2, X.shape[1]).to(X)).sin()


def evaluate_composition(X):
    """Compose two saturating functions."""
    rate = (1.5 + X[:, 0]) * (1.2 + X[:, 1]) / (1.5 + X[:, 1] + X[:, 2] ** 2)
    return rate / (rate + 1.2 + X[:, 3])


def test_output_warp_improves_power_law_fit():
    assert compute_mse_ratio(replace(MATERN, bent=True), MATERN, evaluate_power_law, 60, 4) < 0.1


def test_low_rank_metric_improves_oblique_ridge_fit():
    assert compute_mse_ratio(replace(MATERN, rank=2), MATERN, evaluate_ridge, 80, 8) < 0.1


def test_cascade_beats_one_layer_on_composed_functions():
    assert compute_mse_ratio(CascadeNetwork(), PERCEPTRONS[0], evaluate_composition, 100, 4) < 0.5


@pytest.mark.parametrize("settings", [{"rank": -1}, {"rank": 1.5}, {"profiles": ("cubic",)}])
def test_kernel_student_rejects_invalid_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        KernelStudent(**settings)


def test_committee_rejects_empty_contenders():
    with pytest.raises(ValueError, match="contenders"):
        CommitteeStudent(())


@dataclass(frozen=True)
class SizeRecordingStudent(SparsePolynomial):
    sizes: list

    def train(self, task, state):
        self.sizes.append(len(task.data))
        return super().train(task, state)


@pytest.mark.parametrize(("lead", "expected_sizes"), [(-5.0, []), (5.0, [40])])
def test_inactive_member_trains_if_stored_lead_is_best(lead, expected_sizes):
    inactive, task = SizeRecordingStudent([]), make_task(evaluate_ridge, 40, 2)
    members = [MemberState(due=1000, leads=(lead,)), MemberState()]
    CommitteeStudent((inactive, MATERN)).fit(task, CommitteeState(members, interval_factor=1.0))
    assert inactive.sizes == expected_sizes


def test_interval_factor_grows_only_for_simple_low_noise_fits():
    committee = CommitteeStudent((SparsePolynomial(), MATERN))

    def compute_interval_factor(function, noise):
        return committee.fit(make_task(function, 100, 2, noise), None).state.interval_factor

    assert compute_interval_factor(lambda X: X.sum(1), 0.02) > 4
    assert compute_interval_factor(lambda X: X.sum(1), 1.0) == 1
    assert compute_interval_factor(lambda X: X.norm(dim=1), 0.0) < 1.5


@pytest.mark.parametrize(
    ("function", "expected_sizes"),
    [
        (lambda X: (-30 * X.norm(dim=1)).exp() + (9 * X.norm(dim=1)).sin(), [250]),
        (lambda X: X.prod(1), [250, 1000]),
    ],
)
def test_large_first_fit_trains_only_pilot_leaders(function, expected_sizes):
    student, task = SizeRecordingStudent([]), make_task(function, 1000, 2, noise=1e-3)
    CommitteeStudent((student, MATERN)).fit(task, None)
    assert student.sizes == pytest.approx(expected_sizes, abs=1)


def test_identical_replicates_disable_noise_profile():
    def evaluate_half_rough(X):
        return X[:, 1] + 0.2 * (3 * X[:, 0]).exp() / 20 * (300 * X.prod(1)).sin()

    unreplicated = make_task(evaluate_half_rough, 120, 2)
    X, Y = (torch.cat([t, t[:2]]) for t in (unreplicated.data.X, unreplicated.data.Y))
    replicated = replace(unreplicated, data=Measurements(X, Y))
    student = CommitteeStudent((SparsePolynomial(),))
    assert any(fit_task(student, unreplicated).leading.observations.profiles)
    assert not any(fit_task(student, replicated).leading.observations.profiles)


def test_only_constant_or_collinear_inputs_are_unexplored():
    task = make_task(evaluate_ridge, 30, 40)
    X = task.data.X.clone()
    assert Coverage.from_inputs(X, task.target, task.schema).build_unexplored_belief() is None
    X[:, 3], X[:, 7] = 0.2, X[:, 8]
    coverage = Coverage.from_inputs(X, task.target, task.schema)
    probes = X[:1].repeat(3, 1)
    probes[0, 3], probes[1, 7], probes[2, 20] = 1, -X[0, 7].sign(), -X[0, 20].sign()
    assert (coverage.build_unexplored_belief().variance(probes)[:, 0] > 0.05).tolist() == [
        True,
        True,
        False,
    ]
    assert coverage.leverage > 1, "an unexplored direction must block stopping"


def test_initial_design_identifies_three_of_forty_inputs():
    def evaluate_sparse(X):
        return 2 * X[:, 5] + X[:, 17] ** 2 + X[:, 5] * X[:, 30]

    task = make_task(evaluate_sparse, compute_initial_count(40) + 10, 40, noise=0.01)
    result, X = fit_task(resolve_method("auto").student, task), task.target.points
    assert len(task.data) == 40
    assert (result.belief.mean(X)[:, 0] - evaluate_sparse(X)).square().mean() < 0.05**2
    assert result.expected_error < 0.05**2
