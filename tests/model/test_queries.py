import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fisher_design import Output
from fisher_design.space.parameters import Choice, Constraint, Range

SQUARE = [Range("u", 0, 1), Range("v", 0, 1)]
SUM_AND_DIFFERENCE = {Output("sum"): lambda p: p.u + p.v, Output("gap"): lambda p: p.u - p.v}


@pytest.mark.parametrize("method", ["min_entropy", "auto"])
def test_gradient_matches_finite_differences_in_user_units(method, mixed_study, get_mixed_model):
    model, rows = get_mixed_model(method), mixed_study.sample_points(12)
    gradient = model.gradient(rows)
    assert list(gradient["y"]) == ["a", "b", "dose", "share", "coats"]
    for name in ("a", "dose", "share"):
        up, down = (model.predict(rows.assign(**{name: rows[name] + h})) for h in (1e-6, -1e-6))
        actual = gradient.xs(name, axis=1, level="parameter").to_numpy()
        assert actual == pytest.approx((up - down).to_numpy() / 2e-6, abs=1e-4, rel=1e-4)


def test_gradient_with_more_outputs_than_inputs(make_study):
    outputs = SUM_AND_DIFFERENCE | {Output("thrice"): lambda p: 3 * p.v}
    gradient = make_study(SQUARE, outputs).fit_model().gradient({"u": 0.2, "v": 0.5})
    assert gradient.iloc[0].tolist() == pytest.approx([1, 1, 1, -1, 0, 3], abs=0.03)


@pytest.mark.parametrize("name", ["y", "rate", "yield", "passed"])
def test_probability_of_a_credible_interval_equals_its_level(name, mixed_study, get_mixed_model):
    model, point = (
        get_mixed_model(),
        mixed_study.sample_points(1).iloc[0].to_dict() | {"a": 0.3, "b": 0.3},
    )
    low, high = (end[name].item() for end in model.predict_interval(point, 0.6))
    assert model.probability(point, {name: (low, high)}).item() == pytest.approx(0.6, abs=1e-6)
    assert model.probability(point, {name: (None, low)}).item() == pytest.approx(0.2, abs=1e-6)


def test_limit_on_an_output_bound_includes_clipped_values(mixed_study, get_mixed_model):
    model, rows = get_mixed_model(), mixed_study.sample_points(60)
    truth = mixed_study.compute_truth(rows)["yield"]
    unambiguous = (truth - 1).abs() > 0.05
    assert (model.probability(rows, {"yield": (0, 1)}) == 1).all()
    saturated = model.probability(rows, {"yield": (1, None)})
    assert (
        truth.max() > 1.05
        and saturated[unambiguous].round().tolist() == (truth[unambiguous] > 1).tolist()
    )


def test_joint_probability_accounts_for_correlated_errors(make_study):
    outputs = {
        Output(name): lambda p: np.tanh(4 * p.u - 2) + np.sin(2 * p.v) for name in ("y", "z")
    }
    model, point = (
        make_study(SQUARE, outputs, noise=0.02).fit_model("multi_point", 16),
        {"u": 2, "v": 2},
    )
    covariance = model.fit.belief.covariance(model.encoding.encode_points([point]))
    rho = float(covariance[0, 1] / covariance.diag().prod().sqrt())
    spec = {name: (mean, None) for name, mean in model.predict(point).iloc[0].items()}
    assert rho > 0.3
    exact = 1 / 4 + np.arcsin(rho) / (2 * np.pi)
    assert model.probability(point, spec).item() == pytest.approx(exact, abs=0.01)


def test_spec_share_interval_contains_the_true_fraction(make_study):
    model = make_study(SQUARE, SUM_AND_DIFFERENCE, noise=0.05).fit_model()
    share = model.spec_share({"sum": (1, None), "gap": (0, None)})
    assert 0.2 < share.low < 0.25 < share.high < 0.3
    assert share.low < share.share < share.high


def test_solutions_are_feasible_and_match_requested_outputs(mixed_study, get_mixed_model):
    model = get_mixed_model()
    requested = model.predict(mixed_study.sample_points(30))[["y", "rate", "yield"]].set_axis(
        range(30, 0, -1)
    )
    actual = model.solve(requested)
    assert list(actual) == [*mixed_study.encoding.parameters, *model.outputs, "reached"]
    assert actual.reached.all() and actual.index.equals(requested.index)
    assert mixed_study.encoding.is_feasible(mixed_study.encoding.encode(actual)).all()
    assert actual[model.outputs].equals(model.predict(actual))
    assert actual[list(requested)].to_numpy() == pytest.approx(
        requested.to_numpy(), rel=1e-3, abs=1e-3
    )


def test_solve_flags_unattainable_outputs_and_returns_the_nearest_point(make_study):
    model = make_study(
        SQUARE, SUM_AND_DIFFERENCE, [Constraint({"u": 1, "v": 1}, 1)], noise=1e-4
    ).fit_model()
    requested = pd.DataFrame({"sum": [2, 0.5, np.nan, np.nan], "gap": [0.4, 0.1, 5, np.nan]})
    actual = model.solve(requested)
    assert actual.reached.tolist() == [False, True, False, False]
    nearest = np.array([[0.7, 0.3], [0.3, 0.2], [1, 0], [np.nan, np.nan]])
    assert actual[["u", "v"]].to_numpy() == pytest.approx(nearest, abs=1e-3, nan_ok=True)
    assert model.solve(requested[:0]).empty


def test_solve_respects_fixed_values_and_output_weights(make_study):
    model, requested = (
        make_study(SQUARE, SUM_AND_DIFFERENCE, noise=1e-4).fit_model(),
        {"sum": 1, "gap": 0.4},
    )
    for weight, best in ((1, 0.7), (1e6, 0.6)):
        actual = model.solve(requested, fixed={"v": 0.2}, output_weights={"gap": weight})
        assert actual[["u", "v"]].iloc[0].tolist() == pytest.approx([best, 0.2], abs=1e-3)


def test_solve_avoids_the_failure_region(make_study):
    model = make_study(SQUARE, SUM_AND_DIFFERENCE).fit_model(n=60, is_failure=lambda p: p.u > 0.6)
    actual = model.solve({"sum": [1.4, 1.9]})
    assert (actual.u < 0.7).all() and actual.reached.tolist() == [True, False]


@pytest.mark.parametrize("digits", [None, 4])
def test_solve_and_calibrate_satisfy_equality_constraints(digits, make_study):
    parts = [Range(name, 0, 1, digits=digits) for name in "uvw"]
    total = Constraint(dict.fromkeys("uvw", 1), 1, equality=True)
    model = make_study(parts, SUM_AND_DIFFERENCE, [total], noise=1e-4).fit_model()
    actual = model.solve({"sum": 0.7, "gap": 0.1})[list("uvw")]
    samples = model.calibrate({"sum": 0.7}, 0.01, 200)
    assert actual.iloc[0].tolist() == pytest.approx([0.4, 0.3, 0.3], abs=1e-3)
    assert pd.concat([actual, samples]).sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-8)
    assert samples.w.std() == pytest.approx(0.01, rel=0.25)
    assert samples.u.std() == pytest.approx(0.7 / 12**0.5, rel=0.2)


def test_posterior_of_a_linear_system_matches_the_exact_normal(make_study):
    model = make_study(SQUARE, SUM_AND_DIFFERENCE, noise=1e-4).fit_model()
    samples = model.calibrate({"sum": 1.0, "gap": 0.2}, {"sum": 0.01, "gap": 0.04})
    assert samples.shape == (1000, 2) and samples.u.nunique() > 800
    assert stats.kstest(samples.u + samples.v, stats.norm(1.0, 0.01).cdf).statistic < 0.07
    assert stats.kstest(samples.u - samples.v, stats.norm(0.2, 0.04).cdf).statistic < 0.07


def test_posterior_of_a_noiseless_observation_has_the_model_variance(make_study):
    model = make_study(SQUARE, SUM_AND_DIFFERENCE, noise=0.05).fit_model()
    samples = model.calibrate({"sum": 1.0}, 0, 500, fixed={"v": 0.5})
    assert (samples.v == 0.5).all()
    assert samples.u.std() == pytest.approx(model.predict_std(samples)["sum"].mean(), rel=0.15)


def test_calibrate_warns_of_misfit(make_study):
    with pytest.warns(UserWarning, match="No feasible inputs explain"):
        samples = make_study(SQUARE, SUM_AND_DIFFERENCE).fit_model().calibrate({"sum": 3}, 0.05, 10)
    assert (samples > 0.95).all(axis=None)


def test_solve_returns_fixed_values_exactly(get_mixed_model):
    fixed = {"dose": 3.3, "metal": "tin"}
    assert get_mixed_model().solve({"y": 1}, fixed=fixed)[list(fixed)].to_dict("records") == [fixed]


def test_posterior_covers_all_consistent_choices(make_study):
    space = [Range("u", 0, 1), Choice("metal", ("tin", "zinc", "iron")), Range("n", 0, 1, int)]
    shifts = {"tin": 0, "zinc": 0.5, "iron": 5}
    model = make_study(
        space, {Output("y"): lambda p: p.u + p.metal.map(shifts) + 0.4 * p.n}
    ).fit_model()
    shares = model.calibrate({"y": 0.7}, 0.02).value_counts(["metal", "n"], normalize=True)
    assert set(shares.index) == {("tin", 0), ("tin", 1), ("zinc", 0)}
    assert shares.to_numpy() == pytest.approx(1 / 3, abs=0.08)


def test_calibrate_uses_log_censored_and_binary_readings(mixed_study, get_mixed_model):
    observed = {"rate": 2.0, "yield": 1.0}
    samples = get_mixed_model().calibrate(observed, {"rate": 0.2}, 500)
    truth = mixed_study.compute_truth(samples)
    assert mixed_study.encoding.is_feasible(mixed_study.encoding.encode(samples)).all()
    assert np.log(truth.rate).std() == pytest.approx(0.1, rel=0.25)
    assert truth["yield"].min() > 0.95 and truth["yield"].max() > 1.05
    passed, failed = (
        get_mixed_model().calibrate({"passed": outcome}, samples=500) for outcome in (True, False)
    )
    assert (
        mixed_study.compute_truth(passed).passed.mean()
        > 0.75
        > 0.25
        > mixed_study.compute_truth(failed).passed.mean()
    )


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda m: m.solve({"y": 1, "rte": 2}), "rte"),
        (lambda m: m.solve({"y": 1, "metal": "tin"}), "use fixed="),
        (lambda m: m.solve({"rate": -1}), "log scale"),
        (lambda m: m.solve({"y": "high"}), "not a number"),
        (lambda m: m.solve({"y": 1}, fixed={"a": 7}), "cannot be fixed"),
        (lambda m: m.calibrate({"y": [1, 2]}, 0.1), "one row"),
        (lambda m: m.calibrate({"y": 1}, -0.1), "0 or more"),
        (lambda m: m.calibrate({"y": 1}, [0.1, 0.2]), "one for each"),
        (lambda m: m.calibrate({"y": 1}, {"z": 0.1}), "'z'"),
        (lambda m: m.calibrate({"passed": 0.3}), "True or False"),
        (lambda m: m.calibrate({"y": 1}, 0.1, samples=0), "samples"),
        (lambda m: m.calibrate({"y": 1}, 0.1, samples=10**9), "limit"),
        (lambda m: m.spec_share(), "no spec"),
        (lambda m: m.spec_share({"yield": (2, None)}), "No value"),
        (lambda m: m.spec_share({"y": (2, 1)}), "lower first"),
    ],
)
def test_invalid_queries_raise_specific_errors(query, message, get_mixed_model):
    with pytest.raises(ValueError, match=message):
        query(get_mixed_model())
