"""The contract of `Belief`, tested on every subclass and every transform."""

import inspect
from dataclasses import replace
from functools import cache

import pytest
import torch
from botorch.models import ModelList

import fisher_design as fd
from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.kernel import KernelBelief
from fisher_design.beliefs.mixture import MixtureBelief
from fisher_design.beliefs.stacked import Component, StackedBelief, stack_beliefs
from fisher_design.beliefs.transformed import (
    TransformedBelief,
    apply_transforms,
    select_outputs,
    undo_scaling,
)
from fisher_design.beliefs.transforms import Transform, VarianceInflation
from fisher_design.beliefs.updated import UpdatedBelief
from fisher_design.botorch.models import BeliefModel
from fisher_design.design import fit
from fisher_design.families.network import Network
from fisher_design.laplace import Estimate, Laplace
from fisher_design.measurements import Measurements
from fisher_design.observation.links import Links
from fisher_design.observation.transforms import NoiseTransform, list_link_transforms
from fisher_design.scaling import Scaling
from fisher_design.searches.batch import BatchScorer, ScoreCache
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target
from fisher_design.students.base import PerOutput
from fisher_design.students.factors import _SaturatingLink
from fisher_design.students.kernel import KernelStudent
from fisher_design.students.kernel.output_warp import OutputWarp

SQUARE = Domain(torch.tensor([[-1.0, -1], [1, 1]], dtype=torch.float64))
TARGET = Target(SQUARE.sample_sobol(64, seed=0))
PENDING, X = SQUARE.sample_sobol(21, seed=3), SQUARE.sample_sobol(5, seed=4)
assert_close = torch.testing.assert_close


def compute_kernel(A, B):
    return (A[..., None, :] - B[..., None, :, :]).square().sum(-1).mul(-3).exp()


def apply_links(belief, outputs, Y):
    links = Links.from_outputs(outputs, Measurements(X[:1], X.new_tensor([Y])))
    return apply_transforms(
        belief, list_link_transforms(links), list_link_transforms(links, is_relative=True)
    )


def fit_curve(maximum=None):
    """Fit a scalar and a curve with trailing coefficients."""
    inputs, t = SQUARE.sample_sobol(24, seed=1), torch.linspace(0, 1, 12, dtype=torch.float64)
    curves = (3 * inputs[:, :1] * t).sin() + (4 * inputs[:, 1:] * t).cos() + 2
    noise = 1e-3 * torch.randn(24, 13, generator=torch.Generator().manual_seed(0))
    data = Measurements(
        inputs, torch.cat([inputs[:, :1].exp(), curves], 1).add(noise).clamp(0, maximum)
    )
    outputs = [fd.Output("y"), fd.CurveOutput("c", axis=t.numpy(), bounds=(None, maximum))]
    student = PerOutput(KernelStudent())
    return fit(student, data, bounds=SQUARE.bounds, target=TARGET, seed=0, outputs=outputs)


@cache
def build_beliefs():
    inputs, theta = SQUARE.sample_sobol(12, seed=1), SQUARE.sample_sobol(17, seed=2)[:, 0]
    data, tensor = Measurements(inputs, inputs.sin()), inputs.new_tensor
    network = Laplace(Estimate.start(Network(2, 2, 3), theta, 2), data).build_belief()
    noise = tensor([1e-3])
    kernel = KernelBelief.from_data(
        compute_kernel, 0, inputs, data.Y[:, :1], noise.expand(12), noise
    )
    weights = tensor([1, 0.3]), tensor([0.7])
    mixture = MixtureBelief(
        [
            Component(network, [0, 1], weights[0], weights[0]),
            Component(kernel, [1], weights[1], weights[1]),
        ]
    )
    error_term = replace(Component.from_belief(kernel, [1]), adds_noise=False)
    scaled = undo_scaling(mixture, Scaling(2 * SQUARE.bounds, tensor([0.1, 0]), tensor([0.5, 2])))
    dispersion = NoiseTransform(tensor([1e-5, 0]), tensor([0, 1e-4]), lambda X, mean: (2 * X).exp())
    noisy, curve = apply_transforms(scaled, [dispersion]), fit_curve()
    bounded = [fd.Output("a", bounds=(0, 1)), fd.BinaryOutput("b")]
    return {
        "weights": network,
        "kernel": kernel,
        "mixture": mixture,
        "stacked": stack_beliefs([kernel, noisy]),
        "with an error term": StackedBelief([Component.from_belief(network), error_term]),
        "warped": apply_transforms(
            kernel, [OutputWarp.from_range(-2, 3, 0.8), VarianceInflation(1.5)]
        ),
        "saturating": apply_transforms(kernel, [_SaturatingLink.from_readings(data.Y)]),
        "scaled": scaled,
        "noisy": noisy,
        "bounded": apply_links(noisy, bounded, [1, 1]),
        "log": apply_links(noisy, [fd.Output("a", scale="log"), fd.Output("b")], [1, 1]),
        "selected": select_outputs(noisy, [1]),
        "updated": UpdatedBelief(network, X[:2], X[:2].cos(), network.noise(X[:2])),
        "curve": curve.belief,
        "bounded curve": fit_curve(maximum=3.5).belief,
        "curve mean": curve.output_belief,
    }


NAMES = (
    "weights, kernel, mixture, stacked, with an error term, warped, saturating, scaled, noisy, "
    "bounded, log, selected, updated, curve, bounded curve, curve mean"
)


@pytest.fixture(params=NAMES.split(", "))
def name(request):
    return request.param


@pytest.fixture
def belief(name):
    return build_beliefs()[name]


def build_weights(belief):
    return torch.linspace(2, 0.5, len(belief.typical_noise), dtype=torch.float64)


def list_leaf_classes(base):
    """Yield the package's concrete subclasses of `base`, except base classes of transforms."""
    for subclass in base.__subclasses__():
        descendants = list(list_leaf_classes(subclass))
        yield from descendants
        is_leaf = not inspect.isabstract(subclass) and not (descendants and base is Transform)
        if is_leaf and subclass.__module__.startswith("fisher_design."):
            yield subclass


def test_every_belief_and_transform_is_under_contract():
    beliefs = build_beliefs()
    assert list(beliefs) == NAMES.split(", ")
    chains = [b.transforms for b in beliefs.values() if isinstance(b, TransformedBelief)]
    assert set(list_leaf_classes(Belief)) == {type(belief) for belief in beliefs.values()}
    assert set(list_leaf_classes(Transform)) == {type(t) for chain in chains for t in chain}


def test_batches_of_points_give_the_same_moments_as_single_points(belief):
    batches = PENDING[:6].view(2, 3, 2)
    for moment in (belief.mean, belief.variance, belief.noise):
        assert moment(batches).shape == (2, 3, len(belief.typical_noise))
        assert_close(moment(batches).flatten(0, 1), moment(PENDING[:6]))
    assert_close(belief.covariance(batches)[1], belief.covariance(batches[1]))


def test_covariance_is_positive_semidefinite_with_the_variance_on_its_diagonal(belief):
    covariance = belief.covariance(X)
    assert_close(covariance, covariance.T)
    assert_close(covariance.diagonal(), belief.variance(X).flatten(), rtol=1e-6, atol=1e-14)
    assert torch.linalg.eigvalsh(covariance).min() > -1e-9 * covariance.max()


def test_integrated_variance_is_the_mean_variance(belief, name):
    variance = belief.variance(TARGET.points)
    if name == "log":  # its error is relative
        variance[:, 0] /= belief.mean(TARGET.points)[:, 0].square()
    assert_close(belief.integrated_variance(TARGET), variance.mean(0), rtol=1e-6, atol=0)


def test_conditioning_changes_only_the_variance(belief):
    conditioned = belief.condition(X)
    assert_close(conditioned.mean(PENDING), belief.mean(PENDING))
    assert_close(conditioned.noise(PENDING), belief.noise(PENDING))
    assert_close(conditioned.typical_noise, belief.typical_noise)
    assert (conditioned.variance(X) < belief.variance(X)).all()
    assert_close(conditioned.covariance(X).diagonal(), conditioned.variance(X).flatten())


def test_trace_gain_is_the_decrease_in_integrated_variance(belief, name):
    decrease = belief.integrated_variance(TARGET) - belief.condition(X).integrated_variance(TARGET)
    weights = build_weights(belief)
    tolerance = 1e-3 if name == "bounded curve" else 1e-6  # the design ignores unreached bounds
    assert_close(belief.trace_gain(TARGET, weights)(X), decrease @ weights, rtol=tolerance, atol=0)


def test_a_count_of_two_equals_a_repeated_point(belief):
    gain, counts = belief.trace_gain(TARGET, build_weights(belief)), 2 * belief.noise(X).sign()
    assert_close(gain(X, counts), gain(X.repeat(2, 1)), rtol=1e-6, atol=0)
    assert_close(belief.entropy_gain(X, counts), belief.entropy_gain(X.repeat(2, 1)))


def test_entropy_gains_of_successive_batches_add_up(belief):
    successive = belief.entropy_gain(X[:2]) + belief.condition(X[:2]).entropy_gain(X[2:])
    assert_close(successive, belief.entropy_gain(X))


def test_gradients_match_finite_differences(belief):
    gain = belief.trace_gain(TARGET, build_weights(belief))
    for function in (belief.mean, belief.variance, gain):
        points, step = X.clone().requires_grad_(), 1e-5 * PENDING[:5]
        (gradient,) = torch.autograd.grad(function(points).sum(), points)
        difference = (function(X + step) - function(X - step)).sum() / 2
        assert_close((gradient * step).sum(), difference, rtol=1e-2, atol=0)


@pytest.mark.parametrize("pending_count", [0, 1, 5, 16, 21])
def test_batch_gains_are_those_of_the_conditioned_belief(belief, name, pending_count):
    pending, weights = PENDING[:pending_count], build_weights(belief)
    batch = BatchScorer(ScoreCache(), belief, pending, TARGET, weights)
    assert batch.has_low_rank_update == (name != "updated")
    if batch.has_low_rank_update:
        conditioned = belief.condition(pending) if pending_count else belief
        expected = conditioned.trace_gain(TARGET, weights)(X[:, None])
        for rows, shared in ((slice(None), False), (slice(None), True), (slice(1, None, 2), True)):
            assert_close(
                batch.compute_gains(X[rows], shared=shared), expected[rows], rtol=1e-5, atol=0
            )


def test_model_list_preserves_moments_and_noise(belief):
    model = BeliefModel(belief, 2, build_weights(belief))
    output_count = model.num_outputs
    joined = BeliefModel.from_source(ModelList(model, model))
    second = joined.subset_output(list(range(output_count, 2 * output_count)))
    actual, expected = (m.posterior(X, observation_noise=True) for m in (second, model))
    assert_close(actual.mean, expected.mean)
    assert_close(actual.variance, expected.variance, rtol=1e-9, atol=0)
