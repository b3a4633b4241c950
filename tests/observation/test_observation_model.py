"""Censoring, bounds, heteroscedastic noise, batch offsets, failures and divergence."""

import json

import pytest
import torch
from scipy import stats

from fisher_design import BinaryOutput, Output
from fisher_design.design import fit, propose
from fisher_design.measurements import Measurements
from fisher_design.method import resolve_method
from fisher_design.observation.censoring import compute_pseudo_readings
from fisher_design.observation.links import Links
from fisher_design.observation.offsets import estimate_batch_offsets
from fisher_design.observation.outliers import find_diverged_values
from fisher_design.space.domain import Domain
from fisher_design.space.schema import ColumnSchema
from fisher_design.space.target import Target

SQUARE = Domain(torch.tensor([[0.0, 0], [1, 1]], dtype=torch.float64))
Q = Target.from_space(SQUARE)
X = SQUARE.sample_sobol(120, seed=0)
NORMAL = torch.randn(120, 1, generator=torch.Generator().manual_seed(0), dtype=X.dtype)


def evaluate_smooth(X):
    return (3 * X[:, :1]).sin() * X[:, 1:].exp()


def fit_model(X, Y, method="auto", state=None, outputs=None, failed=None, **columns):
    data, student = Measurements(X, Y, **columns), resolve_method(method).student
    options = {"state": state, "outputs": outputs, "failed": failed}
    return fit(student, data, bounds=SQUARE.bounds, target=Q, seed=0, **options)


def compute_rmse(result, function=evaluate_smooth, points=Q.points):
    return float((result.belief.mean(points) - function(points)).square().mean().sqrt())


@pytest.mark.parametrize("sign", [-1.0, 1.0])
@pytest.mark.parametrize("limit", [-2.0, 0.3, 4.0])
def test_a_pseudo_reading_gives_the_moments_of_the_truncated_normal(sign, limit):
    mean, variance = 0.5, 1.7
    value, added_variance = compute_pseudo_readings(*X.new_tensor([limit, sign, mean, variance]))
    z = (limit - mean) / variance**0.5
    bounds = (z, float("inf")) if sign > 0 else (-float("inf"), z)
    expected = stats.truncnorm(*bounds, loc=mean, scale=variance**0.5)
    gain = float(variance / (variance + added_variance))
    assert mean + gain * (float(value) - mean) == pytest.approx(expected.mean())
    assert variance * (1 - gain) == pytest.approx(expected.var())


def test_a_binary_reading_has_the_information_of_the_probit_model():
    links = Links.from_outputs([BinaryOutput("ok")], Measurements(X[:1], X.new_ones(1, 1)))
    z, one = X.new_tensor([[-2.0], [0.0], [0.7]]), X.new_ones(3, 1)
    expected = stats.norm.pdf(z) ** 2 / (stats.norm.cdf(z) * stats.norm.sf(z))
    assert links.compute_relative_information(0.5 + z, 0 * one, one).numpy() == pytest.approx(
        expected
    )


@pytest.mark.parametrize("method", ["auto", "multi_point", "gp_tuned"])
def test_censored_readings_are_extrapolated_past_their_limit(method):
    Y = evaluate_smooth(X[:50]) + 0.01 * NORMAL[:50]
    censored = fit_model(X[:50], Y.clamp_max(1.5), method, limits=(Y > 1.5).double())
    assert (
        evaluate_smooth(Q.points).clamp_max(1.5) - evaluate_smooth(Q.points)
    ).square().mean().sqrt() > 0.25
    assert compute_rmse(censored) < 0.1


def test_ties_at_an_extreme_are_inferred_as_saturation():
    def evaluate_clipped(X):
        return evaluate_smooth(X).clamp_min(1)

    points = torch.cat([X[:60], X[:60][evaluate_smooth(X[:60])[:, 0] < 0.6][:4]])
    result = fit_model(points, (evaluate_smooth(points) + 0.05 * NORMAL[:64]).clamp_min(1))
    assert result.belief.mean(Q.points).min() == 1
    assert compute_rmse(result, evaluate_clipped) < 0.03
    assert float(result.mean_noise.sqrt()) == pytest.approx(0.05, rel=0.4)


def test_unreached_bound_clips_predictions_and_changes_no_proposal():
    Y, auto = evaluate_smooth(X[:30]) + 0.1 * NORMAL[:30], resolve_method("auto")
    unbounded, bounded = (
        fit_model(X[:30], Y, outputs=[Output("y", bounds=(low, None))]) for low in (None, 0.3)
    )
    first, second = (
        propose(auto, result, SQUARE, Q, n=3, seed=0, index=30, initial=10)
        for result in (unbounded, bounded)
    )
    torch.testing.assert_close(first, second)
    torch.testing.assert_close(bounded.belief.mean(X), unbounded.belief.mean(X).clamp_min(0.3))
    assert unbounded.belief.mean(X).min() < 0.3


def test_coarse_rounding_is_modeled_as_noise():
    points = torch.cat([X[:70], X[:5]])
    result = fit_model(points, (4 * evaluate_smooth(points)).round() / 4)
    assert 1 <= float(result.mean_noise * 12 * 4**2) < 1.5
    assert compute_rmse(result) < 0.04


def test_a_log_scale_is_the_same_as_taking_logarithms():
    Y = evaluate_smooth(X[:30]) + 0.02 * NORMAL[:30]
    pretransformed, declared = (
        fit_model(X[:30], Y),
        fit_model(X[:30], Y.exp(), outputs=[Output("y", scale="log")]),
    )
    torch.testing.assert_close(declared.belief.mean(X).log(), pretransformed.belief.mean(X))
    torch.testing.assert_close(declared.expected_error, pretransformed.expected_error)


@pytest.mark.parametrize("covariate", ["signal", "input"])
def test_heteroscedastic_noise_is_learned_and_restored_from_state(covariate):
    def compute_noise_std(X):
        return 0.005 + 0.08 * evaluate_smooth(X) if covariate == "signal" else 0.01 * 30 ** X[:, :1]

    Y = evaluate_smooth(X) + compute_noise_std(X) * NORMAL
    result = fit_model(X, Y)
    ratio = result.belief.noise(Q.points).sqrt() / compute_noise_std(Q.points)
    assert ratio.log().abs().mean() < 0.3
    restored = fit_model(X, Y, state=json.loads(json.dumps(result.saved_state)))
    torch.testing.assert_close(restored.belief.noise(X), result.belief.noise(X))
    torch.testing.assert_close(restored.belief.mean(X), result.belief.mean(X))


def test_gain_and_conditioning_weight_a_reading_by_its_dispersion():
    result = fit_model(X, evaluate_smooth(X) + 0.01 * 30 ** X[:, :1] * NORMAL)
    belief, base = result.latent, result.leading.gaussian.unscaled_belief
    point, weights = X.new_tensor([[0.95, 0.9]]), X.new_ones(1)
    dispersion = belief.noise(point) / belief.typical_noise
    assert dispersion > 3
    expected_gain = base.trace_gain(Q, weights)(point, 1 / dispersion)
    torch.testing.assert_close(
        belief.trace_gain(Q, weights)(point), expected_gain, rtol=1e-7, atol=0
    )
    torch.testing.assert_close(
        belief.condition(point).variance(X), base.condition(point, 1 / dispersion).variance(X)
    )


def test_constant_noise_gets_no_profile_offsets_or_outliers():
    result = fit_model(X, evaluate_smooth(X) + 0.05 * NORMAL, batches=torch.arange(120) // 10)
    model = result.leading.observations
    assert model.profiles == (None,) and model.offset_variance == (0,) and not model.outliers.any()


def test_batch_offsets_are_learned_and_excluded_from_predictions():
    batches = torch.arange(120) // 10
    offsets = 0.2 * (NORMAL[:12] - NORMAL[:12].mean())[batches]
    points = SQUARE.sample(120, torch.Generator().manual_seed(1))
    Y = evaluate_smooth(points) + 0.02 * NORMAL.flip(0) + offsets
    result = fit_model(points, Y, batches=batches)
    assert compute_rmse(result) < 0.02 < compute_rmse(fit_model(points, Y))
    assert float(result.mean_noise.sqrt()) == pytest.approx(0.02, rel=0.4)


def test_offset_is_the_posterior_from_the_rest_of_the_batch():
    batches = torch.arange(40) // 5
    residuals = NORMAL[:40, 0] + 4 * NORMAL[40:48, 0][batches]
    offsets = estimate_batch_offsets(
        batches, residuals - residuals.mean(), torch.ones_like(residuals), has_offsets=False
    )
    prior, other_residuals = 8 * offsets.mean_variance, (residuals - residuals.mean())[1:5]
    noise = 4 / (1 / float(offsets.variances[0]) - 1 / prior)
    within_variance = residuals.view(8, 5).var(1).mean()
    assert noise == pytest.approx(float(within_variance), rel=0.2)
    assert float(offsets.values[0]) == pytest.approx(
        float(other_residuals.sum()) / (noise / prior + 4)
    )


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(("value", "count"), [(-999, 1), (-999, 4), (12, 3), (1e12, 1)])
def test_gross_errors_cost_no_more_accuracy_than_deleting_their_rows(value, count, is_warm):
    Y = evaluate_smooth(X[:45]) + 0.01 * NORMAL[:45]
    clean = fit_model(X[: 45 - count], Y[:-count])
    Y[-count:] = value
    result = fit_model(X[:45], Y, state=clean if is_warm else None)
    assert result.outliers.nonzero()[:, 0].tolist() == list(range(45 - count, 45))
    assert compute_rmse(result) < 1.5 * compute_rmse(clean)


@pytest.mark.parametrize(
    "function",
    [
        lambda X: (-200 * (X - 0.5).square().sum(1, keepdim=True)).exp(),
        lambda X: (X[:, :1] > 0.7) + 1e-6 * NORMAL[: len(X)],
        lambda X: (25 * X[:, :1]).exp(),
        lambda X: 1e6 * (X.sum(1, keepdim=True) - 1.6).clamp_min(0),
    ],
)
def test_a_response_that_spans_decades_has_not_diverged(function):
    for n in (12, 30, 120):
        assert not find_diverged_values(Measurements(X[:n], function(X[:n]))).any()


@pytest.mark.parametrize("failure_mode", ["failed", "diverged"])
def test_design_avoids_the_failure_region(failure_mode):
    points, Y = X[:60], evaluate_smooth(X[:60]) + 0.01 * NORMAL[:60]
    is_failure = points.sum(1) > 1.35
    if failure_mode == "failed":
        result = fit_model(points[~is_failure], Y[~is_failure], failed=points[is_failure])
    else:
        result = fit_model(points, Y.masked_fill(is_failure[:, None], 1e12))
    corner, middle = result.predict_success(X.new_tensor([[0.95, 0.95], [0.3, 0.3]]))
    assert corner < 0.2 and middle > 0.9
    proposals = propose(
        resolve_method("auto"), result, SQUARE, Q, n=12, seed=0, index=61, initial=10
    )
    assert (proposals.sum(1) > 1.35).sum() <= 1
    assert result.target.points.sum(1).max() < 1.55
    assert result.expected_error.sqrt() < 0.02


def test_constant_input_adds_variance_and_is_explored():
    points = X[:30] * X.new_tensor([1, 0]) + X.new_tensor([0, 0.5])
    result = fit_model(points, evaluate_smooth(points))
    assert 0.5 < compute_rmse(result) / result.expected_error.sqrt() < 1.5
    assert result.belief.variance(points).max().sqrt() < 0.01
    proposal = propose(resolve_method("auto"), result, SQUARE, Q, seed=0, index=31, initial=10)
    assert (proposal[0, 1] - 0.5).abs() > 0.3


def test_one_hot_columns_are_inferred_and_select_the_factor_kernel():
    levels = torch.cartesian_prod(torch.arange(5), torch.arange(4), torch.arange(6))
    one_hot = [torch.nn.functional.one_hot(column).double() for column in levels.T]
    mixed = 2 * torch.cat([one_hot[0], X[:, :1], one_hot[1], one_hot[2]], 1) - 1
    factors = ColumnSchema.from_points(mixed).list_factors(mixed.shape[1])
    assert factors == [[0, 1, 2, 3, 4], [5], [6, 7, 8, 9], list(range(10, 16))]

    table = torch.cat(one_hot, 1)
    Y, rows = table @ NORMAL[:15], NORMAL[:, 0].argsort()[:35]
    bounds, student = torch.stack(table.aminmax(dim=0)), resolve_method("auto").student
    data = Measurements(table[rows], Y[rows] + 0.4 * NORMAL[-35:])
    result = fit(student, data, bounds=bounds, target=Target(table), seed=0)
    assert max(result.members, key=lambda member: member.weights).name == "factor kernel"
    assert (result.belief.mean(table) - Y).std() < 0.25 * Y.std()


def test_readings_outside_the_bounds_raise_the_expected_error():
    result = fit_model(
        X[:30], 20 + 20 * evaluate_smooth(X[:30]), outputs=[Output("y", bounds=(0, 1))]
    )
    error = compute_rmse(result, lambda X: 20 + 20 * evaluate_smooth(X))
    assert float(result.expected_error.sqrt()) == pytest.approx(error, rel=0.1)
    torch.testing.assert_close(
        result.belief.covariance(X[:3]).diagonal(), result.belief.variance(X[:3])[:, 0]
    )


@pytest.mark.parametrize("method", ["auto", "multi_point", "gp"])
def test_variance_near_float_max_affects_only_its_reading(method):
    Yvar = torch.full_like(NORMAL[:30], 1e-4).index_fill(0, torch.tensor(0), 1e300)
    assert compute_rmse(fit_model(X[:30], evaluate_smooth(X[:30]), method, Yvar=Yvar)) < 0.05
