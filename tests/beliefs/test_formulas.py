"""Each fast formula, compared with its dense reference."""

import pytest
import torch

from fisher_design.beliefs.kernel import KernelBelief
from fisher_design.beliefs.mixture import MixtureBelief
from fisher_design.beliefs.stacked import Component
from fisher_design.beliefs.transformed import apply_transforms
from fisher_design.beliefs.transforms import VarianceInflation
from fisher_design.families.network import Network
from fisher_design.laplace import Estimate, Laplace, Likelihood, approximation
from fisher_design.measurements import Measurements
from fisher_design.space.target import Target
from fisher_design.students.base import Task
from fisher_design.students.gp import GaussianProcess
from fisher_design.students.kernel.output_warp import OutputWarp

assert_close = torch.testing.assert_close


class NetworkCase:
    """A random network with two outputs, its data, and the dense I and J."""

    def __init__(self, seed):
        self.rng = torch.Generator().manual_seed(seed)
        self.network = Network(2, 2, 3)
        self.theta, self.log_variance = self.draw_normal(17), self.draw_normal(17)
        self.noise, self.W = self.draw_normal(2).exp() / 50, self.draw_normal(2).exp()
        self.X, self.Y = self.draw_normal(12, 2), self.draw_normal(12, 2)
        self.target = Target(self.draw_normal(40, 2), self.draw_normal(40).exp())
        self.estimate = Estimate(
            self.network, self.theta, self.log_variance, Likelihood(self.noise, self.noise)
        )
        self.belief = Laplace(self.estimate, Measurements(self.X, self.Y)).build_belief()
        self.fisher = self.compute_information(
            self.target.points, self.target.weights[:, None] * self.W
        )

    def draw_normal(self, *shape):
        return torch.randn(shape, generator=self.rng, dtype=torch.float64)

    def compute_information(self, X, weights):
        G = torch.autograd.functional.jacobian(lambda t: self.network.values(t, X), self.theta)
        return torch.einsum("nk,nka,nkb->ab", weights.expand(len(X), 2), G, G)

    def compute_J(self, *batches):
        X = torch.cat([self.X, *batches])
        return (-self.log_variance).exp().diag() + self.compute_information(X, 1 / self.noise)

    def compute_trace(self, J):
        return (self.fisher @ J.inverse()).trace()


@pytest.fixture(params=range(4))
def case(request):
    return NetworkCase(request.param)


def test_integrated_variance_is_the_trace(case):
    assert_close(
        case.belief.integrated_variance(case.target) @ case.W, case.compute_trace(case.compute_J())
    )


@pytest.mark.parametrize(("q", "p"), [(1, 1), (4, 3), (12, 20)])
def test_gains_with_pending_points_match_dense_inverses(case, q, p):
    X, pending = case.draw_normal(3, q, 2), case.draw_normal(p, 2)
    belief, before = case.belief.condition(pending), case.compute_J(pending)
    after = [case.compute_J(pending, batch) for batch in X]
    trace = torch.stack([case.compute_trace(before) - case.compute_trace(J) for J in after])
    assert_close(belief.trace_gain(case.target, case.W)(X), trace)
    assert_close(
        belief.entropy_gain(X), torch.stack([(J.logdet() - before.logdet()) / 2 for J in after])
    )


@pytest.mark.parametrize("q", [3, 30])
def test_fractional_counts_give_equation_13(case, q):
    X, counts = case.draw_normal(q, 2), case.draw_normal(q).softmax(0)
    after = case.compute_J() + case.compute_information(X, counts[:, None] / case.noise)
    gain = case.belief.trace_gain(case.target, case.W)(X, counts[:, None])
    assert_close(gain, case.compute_trace(case.compute_J()) - case.compute_trace(after))


def test_information_omits_missing_values_and_uses_known_noise(case):
    Y, Yvar = case.Y.clone(), torch.full_like(case.Y, torch.nan)
    Y[0, 1], Yvar[1, 0] = torch.nan, 0.7
    precision = (1 / case.noise).repeat(12, 1)
    precision[0, 1], precision[1, 0] = 0, 1 / (0.7 + case.noise[0])
    dense = (-case.log_variance).exp().diag() + case.compute_information(case.X, precision)
    assert_close(Laplace(case.estimate, Measurements(case.X, Y, Yvar)).J, dense)


@pytest.mark.parametrize("cache_size", [1, 2**24])
def test_chunked_jacobian_matches_unchunked(case, cache_size, monkeypatch):
    data = Measurements(case.draw_normal(70, 2), case.draw_normal(70, 2))
    unchunked, step = Laplace(case.estimate, data), case.draw_normal(17)
    [(_, G)] = unchunked.iterate_jacobians()
    monkeypatch.setattr(approximation, "JACOBIAN_CHUNK_SIZE", 1)
    monkeypatch.setattr(approximation, "MAX_CACHED_JACOBIAN_SIZE", cache_size)
    chunked = Laplace(case.estimate, data)
    assert len(list(chunked.iterate_jacobians())) == 5
    assert_close(chunked.J, unchunked.J)
    assert_close(chunked.evidence, unchunked.evidence)
    assert_close(chunked.leverage.flatten(), (G @ unchunked.J.inverse() @ G.T).diagonal())
    assert_close(chunked.compute_jvp(step).flatten(), G @ step)
    assert_close(chunked.compute_vjp(data.Y), G.T @ data.Y.flatten())


def compute_rbf(A, B):
    return (A[..., None, :] - B[..., None, :, :]).square().sum(-1).neg().exp()


def build_kernel_belief(case):
    noise = case.noise[:1]
    return KernelBelief.from_data(compute_rbf, 0.3, case.X, case.Y[:, :1], noise.expand(12), noise)


def test_kernel_gain_matches_refitting(case):
    def compute_error(*batches):
        X = torch.cat([case.X, *batches])
        cross = compute_rbf(case.target.points, X)
        K = compute_rbf(X, X) + case.noise[0] * torch.eye(len(X))
        return case.target.weights @ (1 - (cross @ K.inverse() * cross).sum(1))

    pending, X = case.draw_normal(3, 2), case.draw_normal(4, 2)
    belief = build_kernel_belief(case).condition(pending)
    assert_close(belief.mean(X), build_kernel_belief(case).mean(X))
    assert_close(belief.integrated_variance(case.target)[0], compute_error(pending))
    for batch in (X, X[:1]):
        gain = belief.trace_gain(case.target, case.W[:1])(batch)
        assert_close(gain, case.W[0] * (compute_error(pending) - compute_error(pending, batch)))


def test_warped_and_inflated_kernel_is_linearized_about_its_mean(case):
    base, warp = build_kernel_belief(case), OutputWarp.from_range(-2, 3, skew=0.8)
    belief, X = apply_transforms(base, [warp, VarianceInflation(1.5)]), case.draw_normal(4, 2)
    means, slopes = warp(base.mean(X))
    assert_close(belief.mean(X), means)
    C = 1.5 * slopes * base.covariance(X) * slopes.T
    assert_close(belief.covariance(X), C)
    after = belief.condition(X)
    assert_close(after.covariance(X), C - C @ (C + case.noise[0] * torch.eye(4)).inverse() @ C)


@pytest.mark.parametrize("skew", [-4.0, 0.0, 0.7])
def test_output_warp_inverts_its_latent_map(skew):
    warp, y = (
        OutputWarp.from_range(-2, 3, skew),
        torch.linspace(-2, 3, 9, dtype=torch.float64).requires_grad_(),
    )
    latent, slopes = warp.compute_latent(y)
    assert_close(slopes, torch.autograd.grad(latent.sum(), y)[0])
    assert_close(warp(latent), (y, 1 / slopes))


def test_mixture_moments_match_its_components(case):
    a, b, X = case.belief, build_kernel_belief(case), case.draw_normal(5, 2)
    first, second = X.new_tensor([1.0, 0.25]), X.new_tensor([0.75])
    mixture = MixtureBelief([Component(a, [0, 1], first, first), Component(b, [1], second, second)])
    assert_close(mixture.mean(X)[:, 0], a.mean(X)[:, 0])
    assert_close(mixture.mean(X)[:, 1], 0.25 * a.mean(X)[:, 1] + 0.75 * b.mean(X)[:, 0])
    difference = a.mean(X)[:, 1] - b.mean(X)[:, 0]
    second = 0.25 * a.covariance(X)[1::2, 1::2] + 0.75 * b.covariance(X)
    assert_close(
        mixture.covariance(X)[1::2, 1::2], second + 0.25 * 0.75 * difference.outer(difference)
    )


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("known_variance", [None, 0.02])
def test_gp_belief_matches_botorch_posterior(tuned, known_variance):
    case, student = NetworkCase(0), GaussianProcess(tuned)
    X, X_test = case.draw_normal(20, 2).tanh(), case.draw_normal(6, 2).tanh()
    Y = 3 + 2 * (2 * X).sin().sum(1, keepdim=True) + 0.1 * case.draw_normal(20, 1)
    data = Measurements(X, Y, known_variance and torch.full_like(Y, known_variance))
    task = Task(data, X.new_tensor([[-1, -1], [1, 1]]), Target(X), seed=0)
    belief = student.build_belief(task, student.train(task, None))
    posterior = student.fit_model(task).posterior((X_test + 1) / 2)
    assert_close(belief.mean(X_test), posterior.mean.detach(), atol=1e-3, rtol=0)
    assert_close(
        belief.covariance(X_test), posterior.covariance_matrix.detach(), atol=1e-5, rtol=1e-3
    )
