"""The models and acquisitions inside stock BoTorch."""

from functools import partial

import pytest
import torch
from botorch.acquisition import (
    LogExpectedImprovement,
    qKnowledgeGradient,
    qLogExpectedImprovement,
    qNegIntegratedPosteriorVariance,
)
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import ModelList, SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler

from fisher_design import Committee, PrunedMLP, qEntropyReduction, qTraceReduction
from fisher_design.students.committee import CommitteeStudent

BOUNDS = torch.tensor([[300.0, 0], [500, 1]], dtype=torch.float64)
UNIT = torch.quasirandom.SobolEngine(2, scramble=True, seed=0).draw(148, dtype=torch.float64)
POINTS = BOUNDS[0] + UNIT * (BOUNDS[1] - BOUNDS[0])
X, Q = POINTS[:20], POINTS[20:]
Y = torch.stack([(3 * UNIT[:20, 0]).sin() + UNIT[:20, 1], 50 * UNIT[:20].prod(1)], 1)
Y += 0.02 * torch.randn(20, 2, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=[PrunedMLP, Committee])
def model(request):
    return request.param(X, Y, bounds=BOUNDS)


def optimize_acquisition(acquisition, q):
    torch.manual_seed(0)
    options = {"maxiter": 20}
    return optimize_acqf(acquisition, BOUNDS, q, num_restarts=2, raw_samples=16, options=options)


def test_posterior_is_joint(model):
    posterior = model.posterior(Q[:3].repeat(2, 1))
    torch.manual_seed(0)
    draws = posterior.rsample(torch.Size([4000]))
    std = posterior.variance.sqrt()
    assert ((draws[:, :3] - draws[:, 3:]).abs() < 0.01 * std[:3]).all()
    torch.testing.assert_close(draws.std(0), std, rtol=0.06, atol=0)


def test_posterior_supports_batches_subsets_and_noise(model):
    batch = Q[:24].view(2, 3, 4, 2)
    noiseless, noisy = model.posterior(batch), model.posterior(batch, observation_noise=True)
    assert noiseless.mean.shape == (2, 3, 4, 2)
    for subset in (model.posterior(batch, [1]), model.subset_output([1]).posterior(batch)):
        torch.testing.assert_close(subset.variance, noiseless.variance[..., 1:])
    torch.testing.assert_close(noisy.variance, noiseless.variance + model.belief.typical_noise)


@pytest.mark.parametrize("q", [1, 4])
@pytest.mark.parametrize("kind", ["trace", "entropy"])
def test_optimize_acqf_beats_random_batches(model, kind, q):
    acquisition = qTraceReduction(model, Q) if kind == "trace" else qEntropyReduction(model)
    points, value = optimize_acquisition(acquisition, q)
    assert points.shape == (q, 2)
    assert value > acquisition(Q.view(-1, q, 2)).quantile(0.9)


def test_acquisition_passes_gradcheck(model):
    batch = Q[None, :2].clone().requires_grad_()
    assert torch.autograd.gradcheck(qTraceReduction(model, Q), batch, eps=1e-4, rtol=1e-2)


def test_pending_points_count_as_part_of_the_batch(model):
    acquisition = qTraceReduction(model, Q)
    joint, first = acquisition(Q[:3]), acquisition(Q[:2])
    acquisition.set_X_pending(Q[:2])
    torch.testing.assert_close(first + acquisition(Q[2:3]), joint)
    torch.testing.assert_close(first + qTraceReduction(model, Q, Q[:2])(Q[2:3]), joint)


def test_stock_acquisitions_find_the_maximum(model):
    first = ScalarizedPosteriorTransform(X.new_tensor([1, 0]))
    for acquisition, q in (
        (LogExpectedImprovement(model.subset_output([0]), Y[:, 0].max()), 1),
        (qLogExpectedImprovement(model, Y[:, 0].max(), posterior_transform=first), 4),
    ):
        points, _ = optimize_acquisition(acquisition, q)
        assert model.posterior(points).mean[:, 0].max() > Y[:, 0].max()


def test_single_precision_input_gets_single_precision_output():
    posterior = PrunedMLP(X.float(), Y.float()).posterior(X.float())
    torch.testing.assert_close(posterior.mean, Y.float(), atol=0.3, rtol=0)


def test_acquisition_rejects_other_model_types():
    with pytest.raises(TypeError, match="Pass a PrunedMLP or a Committee"):
        qTraceReduction(SingleTaskGP(UNIT[:20], Y), Q)


def test_state_dict_round_trips_without_pickle(model, tmp_path):
    torch.save(model.state_dict(), tmp_path / "state.pt")
    other = type(model)(X[:4], -Y[:4])
    other.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    for moment in ("mean", "variance"):
        actual, expected = (getattr(m.posterior(Q), moment) for m in (other, model))
        torch.testing.assert_close(actual, expected, rtol=1e-9, atol=0)


def test_incompatible_state_dict_is_rejected(model):
    with pytest.raises(ValueError, match="another student or shape"):
        PrunedMLP(X[:4], Y[:4, :1]).load_state_dict(model.state_dict())
    with pytest.raises(NotImplementedError, match="no state of its own"):
        model.subset_output([0]).state_dict()


def test_conditioning_is_bayes_rule_on_the_joint_posterior(model):
    joint = model.posterior(Q[:72]).distribution
    K, mean = joint.covariance_matrix, joint.mean.flatten()
    readings, noise = joint.mean[:2] + X.new_tensor([0.05, -1]), X.new_tensor([[1e-3, 1e-2]] * 2)
    readings[1, 1] = torch.nan
    gain = torch.linalg.solve(K[:3, :3] + noise.flatten()[:3].diag(), K[:3, 4:]).T
    batched = model.condition_on_observations(Q[:2], readings, noise=noise)
    sequential = model
    for k in (slice(0, 1), slice(1, 2)):
        sequential = sequential.condition_on_observations(Q[k], readings[k], noise=noise[k])
    for updated in (batched, sequential):
        posterior, covariance = updated.posterior(Q[2:72]), K[4:, 4:] - gain @ K[:3, 4:]
        close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-6)
        close(posterior.mean.flatten(), mean[4:] + gain @ (readings.flatten() - mean[:4])[:3])
        close(posterior.distribution.covariance_matrix, covariance)
        close(posterior.variance.flatten(), covariance.diagonal())


def test_integrated_variance_by_fantasies_agrees_with_the_closed_form():
    model, batches = PrunedMLP(X, Y[:, :1], bounds=BOUNDS), Q[:6].view(3, 2, 2)
    for variant in (model, model.condition_on_observations(Q[9:10], Y[:1, :1])):
        remaining = -qNegIntegratedPosteriorVariance(variant, Q)(batches)
        fraction = 1 - remaining / variant.posterior(Q).variance.mean()
        torch.testing.assert_close(
            fraction, qTraceReduction(variant, Q)(batches), rtol=1e-4, atol=0
        )


def test_look_ahead_acquisitions_can_be_optimized(model):
    first = model.subset_output([0])
    fantasy = model.fantasize(Q[:6].view(3, 2, 2), SobolQMCNormalSampler(torch.Size([5])))
    assert fantasy.batch_shape == (5, 3)
    assert fantasy.posterior(Q[:4]).rsample().shape == (1, 5, 3, 4, 2)
    _, value = optimize_acquisition(qKnowledgeGradient(first, num_fantasies=4), 1)
    assert value > Y[:, 0].max()
    variance = qNegIntegratedPosteriorVariance(first, Q[:16])
    assert optimize_acquisition(variance, 1)[1] > variance(Q[:32, None]).median()


def test_wrong_input_dimension_is_rejected_and_integers_are_cast(model):
    for call in (
        model.posterior,
        qEntropyReduction(model),
        partial(qTraceReduction, model),
        partial(model.condition_on_observations, Y=Y[:1]),
    ):
        with pytest.raises(ValueError, match="the model has 2 inputs"):
            call(Q[:1, :1])
    integer_point = torch.tensor([[400, 1]])
    for call in (lambda x: model.posterior(x).mean, qTraceReduction(model, Q)):
        torch.testing.assert_close(call(integer_point), call(integer_point.double()))


def test_acquisitions_support_output_subsets_and_model_lists():
    singles = [PrunedMLP(X, Y[:, [k]], bounds=BOUNDS) for k in range(2)]
    model_list, batches = ModelList(*singles), Q[:8, None]
    gains = [qEntropyReduction(single)(batches) for single in singles]
    torch.testing.assert_close(qEntropyReduction(model_list)(batches), sum(gains))
    second = qEntropyReduction(model_list).model.subset_output([1])
    torch.testing.assert_close(qEntropyReduction(second)(batches), gains[1])
    trace = qTraceReduction(model_list, Q, output_weights=torch.tensor([0, 1]))
    torch.testing.assert_close(trace(batches), qTraceReduction(singles[1], Q)(batches))


def test_variance_scales_with_output_units():
    reference, tiny = (PrunedMLP(X, Y[:, :1] * unit).posterior(Q[:60]) for unit in (1, 1e-12))
    torch.testing.assert_close(tiny.variance * 1e24, reference.variance, rtol=1e-4, atol=0)
    draws = SobolQMCNormalSampler(torch.Size([1024]), seed=0)(tiny)
    torch.testing.assert_close(draws.var(0), tiny.variance, rtol=0.1, atol=0)


def test_state_of_an_older_student_version_is_refitted(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(CommitteeStudent, "version", 1)
        student = CommitteeStudent(CommitteeStudent().contenders[-2:])
        state = Committee(X, Y, bounds=BOUNDS, student=student).state_dict()
    model = Committee(X[:4], Y[:4])
    model.load_state_dict(state)
    expected = Committee(X, Y, bounds=BOUNDS).posterior(Q).mean
    torch.testing.assert_close(model.posterior(Q).mean, expected)
