"""Concurrent clients of one SQLite file lose no changes."""

import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig as Range
from ax.storage.sqa_store import db
from sqlalchemy import text

import fisher_design_ax as fda


@pytest.fixture
def load_client(lab, storage):
    """Return a loader of a study in which trial 0 is complete, and trials 1 and 2 are running."""
    client = lab.create_client("passive", storage=storage, name="lab")
    client.get_next_trials(3)
    client.complete_trial(0, {"y": 3.3e-17})
    return lambda: Client.load_from_database("lab", storage)


def dump_study(client):
    study = fda.describe(client)
    tables = [study.points, study.readings, study.status]
    return [table.to_csv() for table in tables], study.options["seed"], study.encoding.constraints


WRITES = {
    "ask": lambda client, lab: client.get_next_trials(2),
    "attach": lambda client, lab: fda.attach_measurements(client, lab.sample_table(3)),
    "complete": lambda client, lab: client.complete_trial(1, {"y": lab.rng.random()}),
    "correct": lambda client, lab: client.attach_data(0, {"y": lab.rng.random()}),
    "fail": lambda client, lab: client.mark_trial_failed(1),
    "abandon": lambda client, lab: client.mark_trial_abandoned(1),
    "objective": lambda client, lab: client.configure_optimization("-y"),
    "option": lambda client, lab: fda.configure_design(client, ["y"], seed=lab.rng.integers(1, 99)),
    "constraint": lambda client, lab: fda.update_space(client, [], constraints=["u + v <= 1.9"]),
}
CONFLICTS = [
    *((first, second) for first in ("ask", "attach") for second in ("ask", "attach")),
    *((first, "option") for first in WRITES),
    ("complete", "complete"),
    ("complete", "fail"),
    ("fail", "complete"),
    ("correct", "correct"),
    ("option", "ask"),
    ("constraint", "ask"),
    ("option", "constraint"),
]


@pytest.mark.parametrize(("first", "second"), CONFLICTS)
def test_conflicting_write_is_rejected(lab, load_client, first, second):
    current, stale = load_client(), load_client()
    WRITES[first](current, lab)
    with pytest.raises(FileExistsError, match="load_from_database"):
        WRITES[second](stale, lab)
    assert dump_study(load_client()) == dump_study(current)
    current.get_next_trials(1)
    assert dump_study(load_client()) == dump_study(current)


def test_load_writes_nothing(load_client, tmp_path):
    content = (tmp_path / "lab.db").read_bytes()
    load_client()
    assert (tmp_path / "lab.db").read_bytes() == content


def test_loaded_client_replaces_its_json_backup(lab, storage, tmp_path):
    client = lab.create_client("passive", storage=storage, name="lab")
    client.get_next_trials(2)
    fda.save(client, tmp_path / "backup.json")
    loaded = Client.load_from_database("lab", storage)
    loaded.complete_trial(0, {"y": 1.0})
    fda.save(loaded, tmp_path / "backup.json")
    assert fda.describe(fda.load(tmp_path / "backup.json")).readings.y[0] == 1


def test_clients_complete_different_trials(load_client):
    for index, client in enumerate([load_client(), load_client()], 1):
        client.complete_trial(index, {"y": float(index)})
    assert fda.describe(load_client()).readings.y.tolist() == [3.3e-17, 1, 2]


def test_reading_survives_a_crash_between_two_transactions(load_client):
    with db.get_engine().begin() as connection:
        connection.execute(text("DELETE FROM data_v2"))
    assert fda.describe(load_client()).readings.y[0] == 3.3e-17


def test_experiment_without_a_design_is_not_checked(storage):
    client = Client(storage_config=storage)
    client.configure_experiment([Range("u", (0, 1), "float")], name="plain")
    client.configure_optimization("y")
    client.get_next_trials(1)
    stale = Client.load_from_database("plain", storage)
    client.complete_trial(0, {"y": 1.0})
    stale.mark_trial_failed(0)
    assert Client.load_from_database("plain", storage).summarize().trial_status[0] == "FAILED"
