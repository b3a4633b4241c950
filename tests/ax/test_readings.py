"""Censored and binary readings, through every entry point and storage backend."""

import math

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client

import fisher_design_ax as fda
from fisher_design.tables.cell_parsing import Reading, parse_reading
from fisher_design_ax.private.client import get_node

OUTPUTS = [fda.Output("y", scale="log"), fda.BinaryOutput("ok")]
NAN = math.nan


def format_readings(client):
    history = get_node(client).get_snapshot().history
    pairs = zip(history.Y[:, 0].tolist(), history.censoring_signs[:, 0].int().tolist(), strict=True)
    return [str(Reading(value, side=side)) for value, side in pairs]


def complete_trials(client, *cells):
    for index, cell in zip(client.get_next_trials(len(cells)), cells, strict=True):
        fda.complete_trial(client, index, {"y": cell})


@pytest.fixture(params=["json", "sqlite"])
def stored_client(request, lab, tmp_path):
    """A client, and a function that reloads it from its storage."""
    if request.param == "json":
        client, path = lab.create_client("min_entropy"), tmp_path / "study.json"
        return client, lambda client: fda.save(client, path) or fda.load(path)
    storage = request.getfixturevalue("storage")
    client = lab.create_client("min_entropy", storage=storage, name="study")
    return client, lambda _: Client.load_from_database("study", storage)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (2, (2, NAN, 0)),
        (" 1e-3 ", (0.001, NAN, 0)),
        ((2, 0.1), (2, 0.1, 0)),
        ("<0.5", (0.5, NAN, -1)),
        ("<= -3", (-3, NAN, -1)),
        ("≥90", (90, NAN, 1)),
        (("> 95", 2), (95, 2, 1)),
        (np.True_, (1, NAN, 0)),
        (" PASS", (1, NAN, 0)),
        ("no", (0, NAN, 0)),
        (None, (NAN, NAN, 0)),
    ],
)
def test_parse_reading_accepts_each_format(cell, expected):
    np.testing.assert_equal(tuple(parse_reading(cell, OUTPUTS[1])), expected)


@pytest.mark.parametrize(
    "cell", ["<", "<LOD", "<nan", "<>3", "1,5", "1_2", "10²", "pass", (1, 2, 3)]
)
def test_parse_reading_rejects_invalid_cell(cell):
    assert parse_reading(cell, OUTPUTS[0]) is None


def test_limits_round_trip_exactly_and_can_be_corrected(stored_client, lab):
    client, reopen = stored_client
    complete_trials(client, "<3.3e-12", ">95", "≥0.1234567890123", 1.0)
    fda.attach_measurements(client, lab.sample_points(2).assign(y=["<1e-13", 2]))
    client = reopen(client)
    expected = ["<3.3e-12", ">95.0", ">0.1234567890123", "1.0", "<1e-13", "2.0"]
    assert format_readings(client) == expected
    summary = client.summarize()
    assert summary["y"].dropna().tolist() == [1, 2] and summary.loc[1, "y >"] == 95

    client.attach_data(1, {"y": 95.0})
    client.attach_data(2, {"y": NAN})
    client = reopen(client)
    assert format_readings(client)[1:3] == ["95.0", "nan"]
    fda.attach_measurements(client, client.summarize().loc[[2], ["u", "v"]].assign(y="<7"))
    assert format_readings(reopen(client))[1:] == ["95.0", "<7.0", "1.0", "<1e-13", "2.0"]


def test_batch_is_concurrent_trials_or_one_table(stored_client, lab):
    client, reopen = stored_client
    first = [index for _ in range(3) for index in client.get_next_trials(1)]
    client.complete_trial(first[0], {"y": 1.0})
    client.get_next_trials(2)
    client = reopen(client)
    client.get_next_trials(1)
    for seed in (1, 2):
        fda.attach_measurements(client, lab.sample_points(2, seed).assign(y=[0.1, 0.2]))
    for u in (0.1, 0.2):
        client.complete_trial(client.attach_trial({"u": u, "v": 0.5}), {"y": u})
    for instance in (client, reopen(client)):
        batches = get_node(instance).get_snapshot().history.batches.tolist()
        assert batches == [0, 0, 0, 3, 3, 3, 6, 6, 8, 8, 10, 10]


def test_trials_without_metadata_are_batched_by_timestamp(lab):
    client = lab.create_client()
    for day in (0, 0, 1, 1, 2):
        trial = client._experiment.trials[client.attach_trial({"u": day / 2, "v": 0.5})]
        client.complete_trial(trial.index, {"y": 1.0})
        trial._time_created = pd.Timestamp(2020, 1, 1 + day, 9).to_pydatetime()
        trial._time_completed = pd.Timestamp(2020, 1, 1 + day, 17).to_pydatetime()
    assert get_node(client).get_snapshot().history.batches.tolist() == [0, 0, 2, 2, 4]


def test_batch_offsets_are_excluded_from_predictions(lab):
    sheet = lab.sample_table(48)
    sheet["y"] += np.repeat([0.2, -0.2, 0.1, -0.1], 12)
    batched, unbatched = lab.create_client("auto"), lab.create_client("auto")
    fda.attach_measurements(unbatched, sheet)
    for start in range(0, 48, 12):
        fda.attach_measurements(batched, sheet[start : start + 12])
    assert lab.compute_rmse(batched) < lab.compute_rmse(unbatched) / 2


@pytest.mark.parametrize("method", ["multi_point", "gp"])
def test_limit_is_modelled_as_censored(lab, method):
    sheet, errors = lab.sample_table(40), []
    for cell in (0.0, ">0"):
        client, cells = (
            lab.create_client(method),
            sheet["y"].astype(object).mask(sheet.index < 4, cell),
        )
        fda.attach_measurements(client, sheet.assign(y=cells))
        errors.append(lab.compute_rmse(client))
    assert errors[1] < errors[0] / 4


def test_censored_objective_does_not_affect_best_trial(lab):
    client = lab.create_client()
    client.configure_optimization("-y")
    complete_trials(client, 2.0, ">0.5", 1.0)
    assert client.get_best_parameterization(use_model_predictions=False)[2] == 2


def test_table_with_limits_and_binary_outcomes_can_be_reattached(lab):
    client = lab.create_client(outputs=OUTPUTS)
    sheet = lab.sample_points(6).assign(
        y=["<0.5", "> 9", 2, 3, 4, 5], ok=["pass", "No", True, 0, None, "1"]
    )
    fda.attach_measurements(client, sheet)
    assert fda.fitted_model(client).fit.data.Y[:, 1].nan_to_num(-1).tolist() == [1, 0, 1, 0, -1, 1]
    with pytest.warns(UserWarning, match="attached before"):
        assert fda.attach_measurements(client, sheet[::-1]) == []
    sheet.loc[0, "y"] = 0.5
    with pytest.warns(UserWarning, match="attached before"):
        assert fda.attach_measurements(client, sheet, new=False) == [0]
    assert fda.describe(client).corrections.iloc[0, :4].tolist() == [0, "y", "<0.5", 0.5]


def test_save_rejects_overwriting_a_different_limit(lab, tmp_path):
    client, path = lab.create_client(), tmp_path / "study.json"
    client.get_next_trials(1)
    fda.save(client, path)
    other = fda.load(path)
    fda.complete_trial(client, 0, {"y": "<5"})
    fda.complete_trial(other, 0, {"y": ">5"})
    fda.save(client, path)
    with pytest.raises(FileExistsError, match="trials 0"):
        fda.save(other, path)


@pytest.mark.parametrize(
    ("name", "cell"),
    [("y", 0), ("y", "<0"), ("y", math.inf), ("y", "low"), ("ok", 2), ("ok", ">0")],
)
def test_invalid_reading_raises_and_changes_nothing(lab, name, cell):
    client, result = lab.create_client(outputs=OUTPUTS), {"y": "<1", "ok": True, name: cell}
    before = lab.suggest_points(client)
    with pytest.raises(ValueError, match=f"Trial 0 is left running. '{name}'"):
        fda.complete_trial(client, 0, result)
    with pytest.raises(ValueError, match=f"Row 0, column '{name}'"):
        fda.attach_measurements(client, before.assign(**result))
    assert client._experiment.data.empty and "y <" not in client._experiment.metrics
    assert client.summarize()["trial_status"].tolist() == ["RUNNING"]


def test_completed_trial_is_not_overwritten(lab):
    client = lab.create_client()
    complete_trials(client, 1.0)
    for index, message in ((0, "COMPLETED, not running"), (5, "no trial 5")):
        with pytest.raises(ValueError, match=message):
            fda.complete_trial(client, index, {"y": 2.0})
    assert format_readings(client) == ["1.0"]


def test_invalid_reading_attached_through_ax_raises_at_next_suggestion(lab):
    client = lab.create_client(outputs=OUTPUTS)
    client.get_next_trials(2)
    client.complete_trial(1, {"y": 0.0, "ok": 1})
    with pytest.raises(ValueError, match=r"Trial 1 has y = 0.0: a log scale.*attach_data\(1"):
        client.get_next_trials(1)
    client.attach_data(1, {"y": 0.1})
    assert list(client.get_next_trials(1)) == [2]


def test_run_accepts_all_reading_types_and_reports_stop_blockers(lab):
    client, cells = (
        lab.create_client("min_entropy", outputs=OUTPUTS),
        iter(["<0.5", 0, *range(1, 9)]),
    )

    def measure(p):
        return {"y": next(cells), "ok": "pass" if p["u"] > 0.5 else "fail", "by": "Ann"}

    report = fda.run(client, measure, trials=3, until_rmse=1e-3)
    assert format_readings(client) == ["<0.5", "nan", "1.0"] and "log scale" in report.set_aside[1]
    assert client.summarize().loc[1, "y"] == 0
    assert "3 of its 8 points" in repr(report)

    report = fda.run(client, measure, trials=7, until_rmse=1e-3)
    assert report.why_not == fda.fitted_model(client).why_not(1e-3) != []
    rule = fda.RmseStoppingStrategy(client, 1e-3)
    assert report.why_not[0] in rule.should_stop_optimization(client._experiment)[1]


def test_last_fit_is_next_warm_start(lab):
    client = lab.create_client("min_entropy", measured=10)
    [(index, point)] = client.get_next_trials(1).items()
    fit = fda.fitted_model(client).fit
    client.get_next_trials(1)
    assert fda.fitted_model(client).fit is fit
    client.mark_trial_failed(index + 1)
    assert fda.fitted_model(client).success_probability(lab.sample_points(20)).min() < 0.99
    client.complete_trial(index, lab.measure(point))
    assert (
        get_node(client).get_snapshot().warm_start is fit and fda.fitted_model(client).points == 11
    )


@pytest.mark.parametrize("limits", [(True, None), (1, 1), (None, 0)])
def test_spec_requiring_certain_binary_outcome_raises(lab, limits):
    with pytest.raises(ValueError, match="pass probability"):
        lab.create_client(outputs=OUTPUTS, spec={"ok": limits})


def test_output_named_like_limit_metric_raises(lab):
    with pytest.raises(ValueError, match="Rename one"):
        lab.create_client(outputs=["y", "y <"])


def test_reading_far_outside_bounds_warns(lab):
    client = lab.create_client("passive", outputs=[fda.Output("y", bounds=(0, 1))])
    fda.attach_measurements(client, lab.sample_points(3).assign(y=[0.5, 1.2, 85]))
    with pytest.warns(UserWarning, match=r"Trials \[2\] read far outside .* \[85.0\]"):
        assert fda.describe(client).readings.y[2] == 85
