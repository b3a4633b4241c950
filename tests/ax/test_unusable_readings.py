"""An unusable reading in a run does not discard the trial's other readings."""

import numpy as np
import pytest

import fisher_design_ax as fda

LOG_OUTPUT, CURVE = fda.Output("z", scale="log"), fda.CurveOutput("s", axis=[1, 2, 3], scale="log")
VALID_RESULT = {"y": 1.0, "z": 2.0, "ok": True, "s": [1.0, 2.0, 3.0]}


@pytest.fixture
def client(lab):
    return lab.create_client(
        "passive", outputs=["y", LOG_OUTPUT, fda.BinaryOutput("ok"), CURVE], initial_trials=30
    )


@pytest.mark.parametrize(
    ("invalid", "missing"),
    [
        ({"z": 0}, ["z"]),
        ({"z": "overflow"}, ["z"]),
        ({"ok": 0.5}, ["ok"]),
        ({"s": [1, 0, 3]}, ["s[2]"]),
        ({"s": np.ones(2)}, CURVE.columns),
        ({"s": [1, np.nan, 3], "s[2]": "<0.5"}, ["s[2]"]),
    ],
)
def test_other_readings_of_trial_are_used(client, tmp_path, invalid, missing):
    results, path = iter([VALID_RESULT, VALID_RESULT | invalid]), tmp_path / "run.json"
    report = fda.run(client, lambda p: next(results), trials=2, checkpoint=path)
    assert report.completed == [0, 1] and list(report.set_aside) == [1] and not report.failed
    study = fda.describe(loaded := fda.load(path))
    assert study.status.tolist() == ["completed"] * 2
    assert study.readings.columns[study.readings.loc[1].isna()].tolist() == missing
    assert loaded.get_next_trials(1)


def test_reading_is_used_once_declaration_allows_it(client):
    fda.run(client, lambda p: VALID_RESULT | {"z": -3e-12}, trials=1)
    fda.configure_design(client, ["y", fda.Output("z")])
    assert fda.describe(client).readings.z.tolist() == [-3e-12]


def test_wrong_curve_length_in_first_trial_raises_and_is_stored(client):
    with pytest.raises(TypeError, match="takes 3 numbers"):
        fda.run(client, lambda p: VALID_RESULT | {"s": np.array([1 / 3, 2])}, trials=5)
    assert client.summarize().y.tolist() == [1.0]
    assert fda.describe(client).metadata[0]["unreadable_results"] == {"s": repr([1 / 3, 2.0])}


def test_always_unusable_output_stops_run(client):
    with pytest.raises(RuntimeError, match="10 unusable readings of 'ok'"):
        fda.run(client, lambda p: VALID_RESULT | {"ok": 7}, trials=25)
    assert fda.describe(client).readings.y.tolist() == [1.0] * 10


def test_trial_without_usable_reading_fails(lab):
    report = fda.run(lab.create_client("passive", outputs=[LOG_OUTPUT]), lambda p: 0, trials=1)
    assert "log scale" in report.failed[0] and not report.set_aside


def test_unusable_readings_do_not_attract_suggestions(lab):
    client = lab.create_client("auto", outputs=["y", LOG_OUTPUT])
    report = fda.run(
        client, lambda p: lab.measure(p) | {"z": max(0, p["u"] - 0.2)}, trials=24, batch_size=4
    )
    assert 0 < len(report.set_aside) < 12
