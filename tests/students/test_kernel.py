"""The kernel student's optimized formulas against reference implementations."""

import math
from dataclasses import replace

import botorch.optim.fit
import pytest
import torch
from botorch.optim.core import OptimizationStatus
from torch.testing import assert_close

from fisher_design.beliefs.kernel import evaluate_in_blocks
from fisher_design.beliefs.transformed import apply_transforms
from fisher_design.measurements import Measurements
from fisher_design.space.target import Target
from fisher_design.students.base import Task
from fisher_design.students.gp import GaussianProcess
from fisher_design.students.kernel import KernelStudent, sparse
from fisher_design.students.kernel.covariance import PROFILES, Covariance, KernelStructure
from fisher_design.students.kernel.exact import ExactPosterior, Hyperposterior

REFERENCE_PROFILES = {
    "gaussian": lambda r: (-r * r / 2).exp(),
    "matern32": lambda r: (1 + math.sqrt(3) * r) * (-math.sqrt(3) * r).exp(),
    "matern52": lambda r: (1 + math.sqrt(5) * r + 5 * r * r / 3) * (-math.sqrt(5) * r).exp(),
}


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def evaluate_wave(X):
    return (2 * X).sin().prod(1, keepdim=True)


def tune_covariance(n, noise, profiles=("gaussian",), function=evaluate_wave):
    X = draw_normal(n, 2).tanh()
    data = Measurements(X, function(X) + noise * draw_normal(n, 1, seed=1))
    task = Task(data.subsample_rows(100), X[:2], Target(X), seed=0)
    eta = KernelStudent(profiles=profiles).train(task, None).eta
    return Covariance(KernelStructure(profiles, 2), X.new_tensor(eta)), data


@pytest.mark.parametrize("name", PROFILES)
def test_profile_and_slope_match_reference(name):
    profile, r2 = PROFILES[name](1.7, 0.6), draw_normal(20).square().requires_grad_()
    expected = 1.7 * REFERENCE_PROFILES[name]((0.6 * r2).sqrt())
    slope = torch.autograd.grad(expected.sum(), r2)[0]
    assert_close(profile.evaluate_with_slope(r2.detach()), (expected, slope))
    assert_close(profile(r2), expected)
    assert_close(torch.autograd.grad(profile(r2).sum(), r2)[0], slope)


def test_blockwise_kernel_matches_dense():
    covariance, A = tune_covariance(30, 0.1)[0], draw_normal(400, 2)
    assert_close(evaluate_in_blocks(covariance, A, A[:300]), covariance(A, A[:300]))


@pytest.mark.parametrize("profiles", [("gaussian", "matern32"), ("matern52",)])
@pytest.mark.parametrize(("rank", "warp_range"), [(0, None), (2, (-1.5, 1.4))])
def test_gradient_matches_finite_differences(profiles, rank, warp_range):
    X, structure = draw_normal(25, 3).tanh(), KernelStructure(profiles, 3, rank, warp_range)
    Yvar = torch.where(X[:, :1] > 0, 0.01, torch.nan)
    data = Measurements(X, X.sum(1, keepdim=True).sin() + 0.1 * draw_normal(25, 1, seed=1), Yvar)
    mean, std = structure.build_hyperprior(X)
    eta = mean + 0.3 * std * draw_normal(len(mean), seed=2)

    def compute_log_posterior(eta):
        return Hyperposterior(Covariance(structure, eta), data).log_posterior

    steps = 1e-5 * std.diag()
    differences = [compute_log_posterior(eta + h) - compute_log_posterior(eta - h) for h in steps]
    gradient = Hyperposterior(Covariance(structure, eta), data).derivatives[0]
    assert_close(gradient, eta.new_tensor(differences) / 2e-5, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("noise", [0.1, 1e-3, 0.0])
def test_sparse_posterior_matches_exact(noise, monkeypatch):
    monkeypatch.setattr(sparse, "SPARSE_CHUNK_ROWS", 256)
    covariance, data = tune_covariance(700, noise)
    fit, exact = sparse.compute_posterior(covariance, data), ExactPosterior(covariance, data)
    assert len(fit.inducing) < 200
    assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=5)
    (mean, variance), (exact_mean, exact_variance) = (p.predict_left_out() for p in (fit, exact))
    total, exact_total = variance + exact.noise, exact_variance + exact.noise
    assert ((mean - exact_mean).square() / exact_total).mean() < 0.01
    assert (total / exact_total).log().abs().mean() < 0.03

    X, pending = draw_normal(200, 2, seed=3).tanh(), draw_normal(3, 2, seed=4).tanh()
    actual, expected = (p.build_belief().condition(pending) for p in (fit, exact))
    assert ((actual.mean(X) - expected.mean(X)).square() / expected.variance(X)).mean() < 0.1
    expected_error = expected.variance(X).mean(0)
    assert_close(actual.integrated_variance(Target(X)), expected_error, rtol=0.2, atol=0)


def test_rough_function_uses_exact_posterior_up_to_size_limit(monkeypatch):
    def evaluate_cone(X):
        return X.norm(dim=1, keepdim=True)

    covariance, data = tune_covariance(3000, 0.0, ("matern52",), evaluate_cone)
    monkeypatch.setattr(sparse, "MAX_EXACT_POINTS", 450)
    assert isinstance(
        sparse.compute_posterior(covariance, data.subsample_rows(420)), ExactPosterior
    )
    fit = sparse.compute_posterior(covariance, data)
    subsampled = ExactPosterior(covariance, data.subsample_rows(300))
    assert len(fit.inducing) == 225
    X = draw_normal(2000, 2, seed=3).tanh()
    mse, subsampled_mse = (
        (p.build_belief().mean(X) - evaluate_cone(X)).square().mean() for p in (fit, subsampled)
    )
    assert mse < subsampled_mse


def test_output_warp_does_not_bias_mean_of_noisy_readings():
    X = draw_normal(390, 1).tanh()
    data = Measurements(X, 0.3 * draw_normal(390, 1, seed=1))
    structure = KernelStructure(("gaussian",), 1, 0, (float(data.Y.min()), float(data.Y.max())))
    eta = X.new_tensor([-4.0, 0, 0.8, 0, 0, math.log(0.09), -5])
    covariance = Covariance(structure, eta)
    fits = ExactPosterior(covariance, data), sparse.compute_posterior(covariance, data)
    beliefs = (apply_transforms(fit.build_belief(), [covariance.warp]) for fit in fits)
    naive_bias, bias = [abs(belief.mean(X).mean() - data.Y.mean()) for belief in beliefs]
    assert naive_bias > 0.05 > 5 * bias


def test_sample_covers_every_output_and_is_stable_under_growth():
    X = draw_normal(3000, 2)
    Y = X.clone()
    Y[torch.arange(3000) != 1234, 1] = torch.nan
    data = Measurements(X, Y)
    assert data.subsample_rows(50).observed.sum(0)[1] == 1
    before, after = (
        data.select_rows(torch.arange(2900)).sample_row_indices(500),
        data.sample_row_indices(500),
    )
    assert torch.isin(after, before).sum() > 450
    assert data.sample_row_indices(500, latest_count=100)[-100:].equal(torch.arange(2900, 3000))


def test_baseline_gp_fits_when_every_line_search_fails(monkeypatch):
    X = draw_normal(20, 1).tanh()
    task = Task(Measurements(X, evaluate_wave(X)), X[:2], Target(X), seed=0)
    expected = GaussianProcess(tuned=True).train(task, None)

    def minimize_with_failure(*args, **kwargs):
        result = minimize(*args, **kwargs)
        return replace(result, status=OptimizationStatus.FAILURE, message="ABNORMAL")

    minimize = botorch.optim.fit.scipy_minimize
    monkeypatch.setattr(botorch.optim.fit, "scipy_minimize", minimize_with_failure)
    assert GaussianProcess(tuned=True).train(task, None) == expected


def test_baseline_gp_rejects_too_many_points():
    X = draw_normal(10_001, 1)
    with pytest.raises(ValueError, match="GP are more than the limit of 10,000"):
        GaussianProcess().train(Task(Measurements(X, X), X[:2], Target(X), seed=0), None)
