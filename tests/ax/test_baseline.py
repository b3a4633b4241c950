"""Changes to a study keep its arms' names and its status quo."""

import json

import pandas as pd
import pytest
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import DerivedParameterConfig as Derived
from ax.api.configs import RangeParameterConfig as Range

import fisher_design_ax as fda

CENTER = {"u": 0.5, "v": 0.5}


@pytest.fixture
def client(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client = lab.create_client("passive")
    client.complete_trial(client.attach_baseline(CENTER), {"y": 1.0})
    return client


def reload_client(client):
    fda.save(client, "study.json")
    return fda.load("study.json")


def list_arm_names(client):
    return client.summarize().arm_name.tolist()


def correct_input(client, index, u):
    pd.DataFrame({"trial": [index], "u": u, "y": 1.0}).to_csv("plate.csv", index=False)
    fda.read_sheet(client, "plate.csv")


@pytest.mark.parametrize(
    ("config", "backfill", "expected"),
    [
        (Range("w", (0, 1), "float"), {"w": 0.25}, CENTER | {"w": 0.25}),
        (Choice("w", ["a", "b"], "str", True), {"w": "b"}, CENTER | {"w": "b"}),
        (Derived("w", "u + v", "float"), {}, CENTER | {"w": 1.0}),
        (Range("u", (0.6, 1), "float"), {}, CENTER),
    ],
)
def test_study_loads_after_update_space(client, config, backfill, expected):
    client = reload_client(client)
    fda.update_space(client, [config], backfill)
    loaded = reload_client(client)
    assert loaded._experiment.status_quo.parameters == expected
    assert list_arm_names(loaded) == ["baseline"] and fda.describe(loaded).readings.y[0] == 1


def test_status_quo_saved_without_an_added_parameter_loads(client, tmp_path):
    fda.update_space(client, [Range("w", (0, 1), "float")], {"w": 0.25})
    fda.save(client, "study.json")
    saved = json.loads((tmp_path / "study.json").read_text())
    del saved["experiment"]["status_quo"]["parameters"]["w"]
    (tmp_path / "study.json").write_text(json.dumps(saved))
    assert fda.load("study.json")._experiment.status_quo.parameters["w"] == 0.25


def test_correction_keeps_names_and_status_quo(client):
    client.attach_trial({"u": 0.1, "v": 0.5}, arm_name="vial 7")
    correct_input(client, 0, 0.51)
    correct_input(client, 1, 0.11)
    client.attach_trial(CENTER)
    for copy in (client, reload_client(client)):
        assert list_arm_names(copy) == ["baseline", "vial 7", "2_0"]
        assert copy._experiment.status_quo == copy._experiment.trials[0].arm
        assert copy.summarize().u.tolist() == [0.51, 0.11, 0.5]


def test_corrected_replicate_leaves_the_shared_arm(client):
    client.complete_trial(client.attach_trial(CENTER), {"y": 1.0})
    correct_input(client, 1, 0.51)
    loaded = reload_client(client)
    assert loaded._experiment.status_quo.parameters == CENTER
    assert list_arm_names(loaded)[0] == "baseline" != list_arm_names(loaded)[1]
    assert loaded.summarize()[["u", "y"]].to_numpy().tolist() == [[0.5, 1], [0.51, 1]]
