"""The user's objective is preserved, and optimized on request with the design's model."""

import logging

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import RangeParameterConfig as Range
from ax.core.analysis_card import ErrorAnalysisCard

import fisher_design_ax as fda

SQUARE = [Range(name, (0, 1), "float") for name in "uv"]


@pytest.fixture
def list_warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ax"), "propagate", True)
    return lambda: [r.message for r in caplog.records if r.levelno >= logging.WARNING]


def compute_quadratic(p):
    return (p["u"] - 0.3) ** 2 + (p["v"] - 0.6) ** 2


def build_measured_client(lab, unit=1.0, method="gp", **options):
    client, frame = lab.create_client(method, **options), lab.sample_points(20)
    fda.attach_measurements(client, frame.assign(y=unit * compute_quadratic(frame)))
    return client


def build_client_with_cost(lab, **options):
    client = lab.create_client("gp", **options)
    for index, p in client.get_next_trials(12).items():
        client.complete_trial(index, {"y": compute_quadratic(p), "cost": 2 * p["v"]})
    client.configure_optimization("-y", ["cost <= 0.8"])
    return client


def compute_cards(client):
    cards = client.compute_analyses(display=False)[0].flatten()
    assert not [(c.title, c.blob) for c in cards if isinstance(c, ErrorAnalysisCard)]
    return cards


def test_immutable_user_objective_is_preserved():
    client = Client()
    client.configure_experiment(SQUARE)
    client.configure_optimization("-y", ["cost <= 3"])
    config = client._experiment.optimization_config
    fda.configure_design(client, ["y"])
    client.get_next_trials(1)
    client._experiment._properties["immutable_search_space_and_opt_config"] = True
    fda.configure_design(client, ["z"])
    assert client._experiment.optimization_config is config
    assert config.objective.minimize and config.metric_names == {"y", "cost"}


def test_immutable_placeholder_follows_the_outputs(lab):
    client = lab.create_client(measured=3)
    client._experiment._properties["immutable_search_space_and_opt_config"] = True
    fda.configure_design(client, ["z"])
    assert client._experiment.optimization_config.metric_names == {"z"}


@pytest.mark.parametrize("name", ["yield", "band gap", "Hardness (HV)", "a-b", "it's [1]; L*"])
def test_any_output_name_works_without_warnings(lab, name, tmp_path, list_warnings):
    client = lab.create_client("min_entropy", outputs=[name])
    fda.run(client, lambda p: {name: compute_quadratic(p)}, trials=3)
    client.save_to_json_file(path := tmp_path / "stock.json")
    for loaded in (fda.load(path), Client.load_from_json_file(path)):
        (index,) = loaded.get_next_trials(1)
        loaded.complete_trial(index, {name: 1.0})
        assert fda.fitted_model(loaded).outputs == [name]
    assert not list_warnings()


def test_censored_or_missing_reading_logs_no_placeholder_warning(lab, list_warnings):
    client = lab.create_client("passive", outputs=["y", "z"])
    fda.run(client, lambda p: {"y": "<1", "z": 1}, trials=1)
    assert fda.complete_trial(client, *client.get_next_trials(1), {"z": 2}).is_completed
    assert fda.describe(client).readings.z.tolist() == [1, 2]
    assert not list_warnings()


def test_database_distinguishes_placeholder_from_user_objective(lab, storage, tmp_path):
    lab.create_client("min_entropy", outputs=["L* (D50)"], storage=storage, name="study")
    loaded = Client.load_from_database("study", storage)
    fda.save(loaded, tmp_path / "study.json")
    assert fda.load(tmp_path / "study.json").get_next_trials(1)
    fda.configure_design(loaded, ["y"])
    loaded = Client.load_from_database("study", storage)
    with pytest.raises(ValueError, match="no objective"):
        fda.optimize_with_model(loaded)
    loaded.configure_optimization("y")
    fda.optimize_with_model(loaded)
    loaded = Client.load_from_database("study", storage)
    fda.configure_design(loaded, ["z"])
    assert loaded._experiment.optimization_config.metric_names == {"y"}


@pytest.mark.parametrize(("name", "goal"), [("yield", "maximize"), ("band gap (eV)", "minimize")])
def test_output_of_any_name_can_be_optimized(lab, storage, tmp_path, name, goal):
    client, frame = (
        lab.create_client("gp", outputs=[name], storage=storage, name="study"),
        lab.sample_points(15),
    )
    frame[name] = compute_quadratic(frame) * (1 if goal == "minimize" else -1)
    fda.attach_measurements(client, frame)
    with pytest.raises(ValueError, match="Name one of"):
        fda.optimize_with_model(client, maximize="y")
    fda.optimize_with_model(client, **{goal: name})
    fda.save(Client.load_from_database("study", storage), tmp_path / "study.json")
    loaded = fda.load(tmp_path / "study.json")
    assert compute_quadratic(lab.suggest_points(loaded).iloc[0]) < 0.01
    assert loaded.get_best_parameterization()[2] == compute_quadratic(frame).idxmin()


def test_best_point_uses_predictions_instead_of_readings(lab):
    client, frame = lab.create_client("gp"), lab.sample_points(30)
    frame["y"] = compute_quadratic(frame) + lab.rng.normal(0, 0.04, 30)
    fda.attach_measurements(client, frame)
    client.configure_optimization("-y")
    predicted = fda.fitted_model(client).predict(frame).y
    _, values, index, _ = client.get_best_parameterization(use_model_predictions=True)
    assert index == predicted.idxmin() and values["y"][0] == pytest.approx(predicted.min())
    assert values["y"][0] > frame.y.min() and 0 < values["y"][1] < 0.04**2


def test_pareto_front_uses_predictions(lab, monkeypatch):
    # Use BoTorch's Python hypervolume: compiling its C++ extension takes most of a minute.
    monkeypatch.setattr("botorch.acquisition.multi_objective.logei._load_attempted", True)
    client, frame = lab.create_client("gp", outputs=["y", "z"]), lab.sample_points(12)
    fda.attach_measurements(client, frame.assign(y=compute_quadratic(frame), z=100 * frame.u))
    client.configure_optimization("-y, z")
    front = client.get_pareto_frontier()
    predicted = fda.fitted_model(client).predict(frame)
    assert {predicted.y.idxmin(), predicted.z.idxmax()} <= {index for *_, index, _ in front}
    for _, values, index, _ in front:
        assert values["z"][0] == pytest.approx(predicted.z[index])
    fda.optimize_with_model(client)
    point = lab.suggest_points(client).iloc[0]
    assert point.u > 0.25 and point.v == pytest.approx(0.6, abs=0.2)


def test_default_analyses_cover_every_output_and_omit_best_trials(lab):
    client, frame = (
        lab.create_client("min_entropy", outputs=["Hardness (HV)", "z"]),
        lab.sample_points(8),
    )
    compute_cards(client)
    fda.attach_measurements(client, frame.assign(**{"Hardness (HV)": frame.u, "z": frame.v}))
    cards = compute_cards(client)
    for card_name in ("SensitivityAnalysisPlot", "CrossValidationPlot"):
        titles = [card.title for card in cards if card.name == card_name and " for " in card.title]
        assert len(titles) == 2 and "Hardness (HV)" in titles[0] and "z" in titles[1]
    assert not [c.title for c in cards if "Best" in c.title or "Improve" in c.title]


def test_default_analyses_support_a_constraint_and_a_log_parameter(lab):
    log_parameter = Range("v", (0.01, 1), "float", scaling="log")
    client = build_client_with_cost(lab, parameters=[SQUARE[0], log_parameter])
    fda.configure_design(client, ["y"], method="min_entropy")
    names = {card.name for card in compute_cards(client)}
    assert {"BestTrials", "ObjectivePFeasibleFrontierPlot"} <= names


@pytest.mark.parametrize(("method", "unit"), [("auto", 1), ("gp", 1e-9)])
def test_optimization_finds_the_optimum_and_can_be_switched_off(lab, tmp_path, method, unit):
    client = build_measured_client(lab, unit, method=method)
    with pytest.raises(ValueError, match="configure_optimization"):
        fda.optimize_with_model(client)
    client.configure_optimization("-y")
    fda.optimize_with_model(client)
    fda.run(client, lambda p: unit * compute_quadratic(p), trials=2)
    assert client.summarize().y[20:].min() < 1e-3 * unit < client.summarize().y[:20].min()
    assert fda.fitted_model(client).points == 22
    fda.save(client, tmp_path / "study.json")
    pd.testing.assert_frame_equal(
        lab.suggest_points(fda.load(tmp_path / "study.json")), lab.suggest_points(client)
    )
    fda.configure_design(client, ["y"])
    lab.suggest_points(client)
    assert lab.list_generator_keys(client)[20:] == ["optimize"] * 3 + [method]


def test_optimization_obeys_a_constraint_on_a_non_output_metric(lab):
    client = build_client_with_cost(lab)
    fda.optimize_with_model(client)
    point = lab.suggest_points(client).iloc[0]
    assert point.u == pytest.approx(0.3, abs=0.15) and point.v == pytest.approx(0.39, abs=0.03)
    client.configure_optimization("-mass")
    with pytest.raises(ValueError, match="mass"):
        fda.optimize_with_model(client)


def test_optimization_respects_a_pool_and_a_mixed_constrained_space(lab):
    pool = lab.sample_points(60, seed=5)
    client = build_measured_client(lab, candidates=pool)
    client.configure_optimization("-y")
    fda.optimize_with_model(client)
    lab.suggest_points(client, 3)
    rows = fda.candidate_rows(client)
    assert rows.nunique() == 3 and compute_quadratic(pool).idxmin() in rows.to_numpy()

    choice = Choice("kind", list("abc"), "str", is_ordered=False)
    parameters = [*SQUARE, choice, Range("n", (1, 5), "int")]
    client = lab.create_client("min_entropy", parameters=parameters, constraints=["u + v <= 0.5"])
    fda.run(client, compute_quadratic, trials=10, batch_size=10)
    client.configure_optimization("-y")
    fda.optimize_with_model(client)
    points = lab.suggest_points(client, 2, fixed_parameters={"kind": "b"})
    assert np.all(points.u + points.v <= 0.5 + 1e-9) and set(points.kind) == {"b"}
