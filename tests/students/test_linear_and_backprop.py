"""The linear perceptrons, the sphere, the bootstrap and back-propagation."""

from dataclasses import replace

import pytest
import torch

import fisher_design as fd
from fisher_design.design import fit, propose
from fisher_design.families.network import Network
from fisher_design.laplace import Estimate
from fisher_design.measurements import Measurements
from fisher_design.randomness import create_generator
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target

SQUARE = Domain(torch.tensor([[-1.0, -1.0], [1.0, 1.0]], dtype=torch.float64))
Q = Target.from_space(SQUARE)


def draw_normal(*shape, seed=0):
    return torch.randn(*shape, generator=create_generator(seed), dtype=torch.float64)


def fit_student(student, X, Y, space=SQUARE, target=Q):
    return fit(student, Measurements(X, Y), bounds=space.bounds, target=target, seed=0)


def test_gibbs_posterior_matches_paper():
    sphere = fd.Sphere(5, input_variance=2.0)
    X, Y = sphere.sample(8, create_generator(0)), draw_normal(8, 1)
    student = fd.GibbsPerceptron(decay=0.3, temperature=0.1, input_variance=2.0)
    belief = fit_student(student, X, Y, sphere, sphere.target).belief
    M = 0.3 * 2.0 * torch.eye(5).double() + X.T @ X / 5
    torch.testing.assert_close(belief.theta, torch.linalg.solve(M, X.T @ Y[:, 0] / 5**0.5))
    torch.testing.assert_close(belief.root @ belief.root.T, 0.1 * M.inverse())
    x = sphere.sample(1, create_generator(1))
    torch.testing.assert_close(
        belief.entropy_gain(x), ((M + x.T @ x / 5).logdet() - M.logdet()) / 2
    )


@pytest.mark.parametrize(("decay", "outputs"), [(1e-3, 1), (10.0, 2)])
def test_queries_form_orthogonal_blocks(decay, outputs):
    sphere, student = fd.Sphere(6, 2.0), fd.GibbsPerceptron(decay=decay, input_variance=2.0)
    method = fd.Method(student=student, criterion=fd.Entropy(), search=fd.Eigendirection())
    X = sphere.sample(1, create_generator(0))
    while len(X) < 18:  # refitted after each pair, whose first point is pending for the second
        fitted = fit_student(student, X, draw_normal(len(X), outputs), sphere, sphere.target)
        new = propose(method, fitted, sphere, sphere.target, n=2, seed=0, index=len(X), initial=1)
        X = torch.cat([X, new])
    first, second, third = X[:18].split(6)
    for block in (first, second, third):
        torch.testing.assert_close(block @ block.T, 12 * torch.eye(6).double(), atol=1e-6, rtol=0)
    assert (first @ second.T).abs().max() < 11.9, "each block is a new random rotation"


def test_eigendirection_requires_sphere():
    fitted = fit_student(fd.LinearPerceptron(), Q.points[:5], draw_normal(5, 1))
    method = fd.Method(search=fd.Eigendirection())
    with pytest.raises(ValueError, match="Sphere"):
        propose(method, fitted, SQUARE, Q, seed=0, index=5, initial=5)


def test_linear_perceptron_fits_offset_and_attributes_curvature_to_noise():
    X = Q.points[:128]
    plane = 1000 + 3 * X[:, :1] - X[:, 1:]
    Y = torch.cat([plane, plane + X.prod(1, True)], 1)
    belief = fit_student(fd.LinearPerceptron(), X, Y).belief
    torch.testing.assert_close(belief.mean(X), plane.expand(-1, 2), atol=0.05, rtol=0)
    assert belief.typical_noise[0] < 1e-6
    assert float(belief.typical_noise[1]) == pytest.approx(1 / 9, rel=0.1)


def test_bootstrap_variance_matches_analytic_regression_variance():
    X = Q.points[:100]
    Y = X[:, :1] + 0.1 * draw_normal(100, 1)
    analytic = fit_student(fd.LinearPerceptron(), X, Y).belief
    resampled = fit_student(fd.Bootstrap(fd.LinearPerceptron(), fits=40), X, Y).belief
    assert torch.equal(resampled.mean(X), analytic.mean(X))
    assert 0.6 < resampled.integrated_variance(Q) / analytic.integrated_variance(Q) < 1.6
    assert resampled.condition(X[:1]).variance(X[:1]) < resampled.variance(X[:1])


def test_bootstrap_handles_output_with_one_reading():
    Y = draw_normal(10, 2)
    Y[1:, 1] = torch.nan
    belief = fit_student(fd.Bootstrap(fd.LinearPerceptron(), fits=8), Q.points[:10], Y).belief
    assert belief.variance(Q.points).isfinite().all()


def test_back_propagation_matches_per_example_autograd():
    network, X, Y = Network(2, 2, 3), draw_normal(4, 2).sign(), draw_normal(4, 2, seed=1)
    Y[2, 0] = torch.nan
    starts = [Estimate.start(network, draw_normal(17, seed=seed), 2) for seed in (2, 3)]
    trained = fd.BackPropagation(rate=0.1).run_updates(
        starts, [Measurements(X, Y)] * 2, range(6), 10
    )
    for start, result in zip(starts, trained, strict=True):
        theta = start.theta.clone().requires_grad_()
        for t in range(6):
            error = (network.values(theta, X[t % 4]) - Y[t % 4])[~Y[t % 4].isnan()]
            (gradient,) = torch.autograd.grad(error.square().sum() / 2, theta)
            theta = theta - 0.1 * (1 - t / 10) * gradient
        torch.testing.assert_close(result.theta, theta.detach())


def test_back_propagation_fits_and_prunes_redundant_units():
    X = Q.points[:40]
    Y = torch.sigmoid(2 * X[:, :1]) + 0.02 * draw_normal(40, 1)
    trainer = fd.BackPropagation(cycles=40)
    student = fd.Perceptron(hidden=4, threshold=20, restarts=False, trainer=trainer)
    pruned, unpruned = fit_student(student, X, Y), fit_student(replace(student, threshold=0), X, Y)
    assert pruned.members[0].hidden < unpruned.members[0].hidden == 4
    error = pruned.belief.mean(Q.points) - torch.sigmoid(2 * Q.points[:, :1])
    assert error.square().mean().sqrt() < 0.02
    assert float(pruned.belief.typical_noise.sqrt()) == pytest.approx(0.02, rel=0.4)


def test_pruning_is_checked_every_T_updates_in_the_last_fifth():
    checked = []
    start = Estimate.start(Network(2, 1, 1), draw_normal(5), 1)
    data = Measurements(Q.points[:10], draw_normal(10, 1))
    trainer = fd.BackPropagation(cycles=50, check_every=20)
    trainer(start, data, steps=1, prune=lambda estimate: checked.append(estimate) or estimate)
    assert len(checked) == 6  # after updates 400, 420, ..., 500


@pytest.mark.parametrize(
    ("student", "remedy"),
    [
        (fd.Perceptron(unit="sine", trainer=fd.BackPropagation()), "LevenbergMarquardt"),
        (fd.Perceptron(trainer=fd.BackPropagation(rate=50.0, cycles=5)), "rate below"),
    ],
)
def test_back_propagation_error_names_remedy(student, remedy):
    with pytest.raises(ValueError, match=remedy):
        fit_student(student, Q.points[:10], draw_normal(10, 1))
