"""Steps, digits and constrained scales, and studies that gain a parameter or an output."""

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import RangeParameterConfig as Range
from ax.core import (
    ChoiceParameter,
    Experiment,
    ParameterConstraint,
    ParameterType,
    RangeParameter,
    SearchSpace,
)
from scipy import stats

import fisher_design_ax as fda

FLOAT = ParameterType.FLOAT


def create_client(parameters, constraints=(), **options):
    client = Client()
    client.set_experiment(Experiment(SearchSpace(parameters, list(constraints)), name="assembled"))
    fda.configure_design(client, ["y"], method="min_entropy", seed=0, **options)
    return client


def get_design(client):
    return client._generation_strategy.current_node.get_design()


@pytest.mark.parametrize(
    ("parameter", "scale"),
    [
        (Range("u", (1, 100), "float", step_size=1, scaling="linear"), "linear"),
        (Range("u", (0.05, 1), "float", step_size=0.05), "linear"),
        (Range("u", (300, 320), "int", step_size=10), "linear"),
        (Choice("u", [0.001, 0.01, 0.1, 1.0], "float", is_ordered=True), "log"),
    ],
)
def test_evenly_spaced_values_use_linear_scale(lab, parameter, scale):
    assert get_design(lab.create_client(parameters=[parameter])).encoding.scales == [scale]


def test_explicit_log_scale_is_kept():
    choice = ChoiceParameter("u", FLOAT, [1, 2, 3, 4, 5], is_ordered=True, log_scale=True)
    assert get_design(create_client([choice])).encoding.scales == ["log"]


def test_linear_function_on_stepped_range_is_exact(lab):
    client = lab.create_client(
        "min_entropy", parameters=[Range("u", (1, 100), "float", step_size=1)]
    )
    fda.attach_measurements(client, pd.DataFrame({"u": range(0, 100, 10)}).eval("y = 2 * u"))
    predicted = fda.fitted_model(client).predict(pd.DataFrame({"u": [55]}))
    assert predicted.y[0] == pytest.approx(110, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "constraint"),
    [
        ({"logit_scale": True}, {"inequality": "u + v + w <= 0.6"}),
        ({"logit_scale": True, "digits": 3}, {"equality": "u + v + w == 1"}),
        ({"digits": 2}, {"equality": "u + v + w == 1"}),
        ({"digits": 2}, {"inequality": "0.7 * u + v + w <= 0.555"}),
        ({"digits": 4}, {"equality": "0.3 * u + 0.7 * v + w == 1"}),
        ({"digits": 6}, {"inequality": "0.7 * u + 3 * v + w <= 1"}),
        ({"digits": 6}, {"equality": "u + v + w == 1"}),
    ],
)
def test_suggestions_pass_ax_membership_check(lab, options, constraint):
    parameters = [RangeParameter(name, FLOAT, 0.01, 0.99, **options) for name in "uvw"]
    client = create_client(parameters, [ParameterConstraint(**constraint)], initial_trials=12)
    fda.run(client, lab.measure, trials=16, batch_size=12)
    client.get_next_trials(2, fixed_parameters={"w": 0.25})
    points = [trial.arm.parameters for trial in client._experiment.trials.values()]
    assert len(points) == 18 and len({point["u"] for point in points}) > 6
    for point in points:
        client._experiment.search_space.validate_membership(point)
        assert all(x == round(x, options.get("digits", 20)) for x in point.values())


def test_digits_do_not_round_pool_rows_or_attached_inputs(lab):
    pool = lab.sample_points(10)
    client = create_client(
        [RangeParameter(n, FLOAT, 0, 1, digits=1) for n in "uv"], candidates=pool
    )
    fda.attach_measurements(client, pool[:3].assign(y=lab.compute_truth))
    assert fda.run(client, lab.measure, trials=20, batch_size=5).reason == "exhausted"
    assert sorted(client.summarize().u) == sorted(pool.u)


def test_range_with_few_digits_is_exhausted(lab):
    client = create_client([RangeParameter("u", FLOAT, 0, 1, digits=1)], repeats=False)
    fda.run(client, lambda p: p["u"], trials=20, batch_size=4)
    assert sorted(client.summarize().u) == [k / 10 for k in range(11)]


def add_parameter_w(client):
    w = RangeParameter("w", FLOAT, 0, 1, backfill_value=0.25)
    client._experiment.add_parameters_to_search_space([w])


@pytest.mark.parametrize("target", [pd.DataFrame({"u": [0.2], "v": [0.7]}), {"u": stats.uniform()}])
def test_added_parameter_keeps_readings_and_is_uniform_in_target(lab, target, tmp_path):
    client = lab.create_client("min_entropy", measured=10, target=target)
    add_parameter_w(client)
    fda.save(client, tmp_path / "study.json")
    client = fda.load(tmp_path / "study.json")
    assert fda.fitted_model(client).fit.data.X[:, 2].tolist() == [0.25] * 10
    assert stats.kstest(get_design(client).target.points[:, 2], "uniform").statistic < 0.01
    assert lab.suggest_points(client).w.item() != 0.25


def test_pool_rows_take_backfill_value(lab):
    client = lab.create_client("min_entropy", measured=8, candidates=lab.sample_points(10))
    add_parameter_w(client)
    with pytest.warns(UserWarning, match=r"no column \['w'\]"):
        suggestions = lab.suggest_points(client, 5)
    assert (
        sorted(suggestions.u) == sorted(lab.sample_points(10).u[8:])
        and (suggestions.w == 0.25).all()
    )


@pytest.mark.parametrize("weights", [None, {"y": 2.0}])
def test_added_output_is_nan_until_measured(lab, weights):
    client, rows = lab.create_client("min_entropy", measured=20), lab.sample_points(3, seed=5)
    before = fda.fitted_model(client).predict(rows)
    fda.configure_design(client, ["z", "y"], output_weights=weights)
    model = fda.fitted_model(client)
    pd.testing.assert_frame_equal(model.predict(rows), before.reindex(columns=["z", "y"]))
    assert np.isnan(model.expected_rmse().z) and "z" in repr(model)
    assert model.reaches({"y": 10}) and not model.reaches(10) and model.points_needed(10) == 8
    with pytest.warns(UserWarning, match=r"no measurements of \['z'\] yet"):
        trials = client.get_next_trials(3)
    assert lab.list_generator_keys(client)[-1] == "min_entropy"
    for index, p in trials.items():
        client.complete_trial(index, lab.measure(p) | {"z": p["u"]})
    model = fda.fitted_model(client)
    assert model.predict(rows).notna().all(axis=None) and not model.reaches(10)
    assert len(client.get_next_trials(1)) == 1


def test_disabled_parameter_survives_loading(lab, tmp_path):
    client = lab.create_client("min_entropy", measured=10)
    client._experiment.disable_parameters_in_search_space({"v": 0.3})
    client.save_to_json_file(str(tmp_path / "study.json"))
    assert lab.suggest_points(fda.load(tmp_path / "study.json"), 2).v.tolist() == [0.3, 0.3]


def test_plots_and_predictions_work_after_adding_parameter_and_output(lab):
    client = lab.create_client("min_entropy", measured=10)
    add_parameter_w(client)
    fda.configure_design(client, ["z", "y"])
    point = {"u": 0.5, "v": 0.5, "w": 0.25}
    expected = fda.fitted_model(client).predict(pd.DataFrame([point])).y[0]
    assert client.predict([point])[0]["y"][0] == pytest.approx(expected)
    plots = [fda.DesignPlot("u", "w"), fda.ErrorCurvePlot(0.1), fda.MembersPlot()]
    cards = client.compute_analyses(plots, display=False)
    assert [type(card).__name__ for card in cards] == ["PlotlyAnalysisCard"] * 3
