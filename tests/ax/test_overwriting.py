"""A write never discards changes that the writer lacks."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig as Range

import fisher_design_ax as fda
from fisher_design_ax.storage import overwriting
from fisher_design_ax.storage.files import Checkpoint


@pytest.fixture
def path(lab, tmp_path):
    """Save a study in which trials 0 and 1 are complete, and 2 and 3 are running."""
    client = lab.create_client("passive")
    client.get_next_trials(4)
    for index in (0, 1):
        client.complete_trial(index, {"y": 3.3e-12 * (index + 1)})
    fda.save(client, tmp_path / "run.json")
    return tmp_path / "run.json"


CHANGES = {
    "a result": lambda client: client.complete_trial(2, {"y": 1.0}),
    "a tiny correction": lambda client: client.attach_data(0, {"y": 3.4e-12}),
    "a SEM": lambda client: client.attach_data(0, {"y": (3.3e-12, 0.1)}),
    "a reading withdrawn": lambda client: client.attach_data(0, {"y": float("nan")}),
    "another metric": lambda client: client.attach_data(3, {"runtime": 4.0}),
    "a step": lambda client: client.attach_data(3, {"y": 4.0}, progression=1),
    "a failure": lambda client: client.mark_trial_failed(2),
    "an abandonment": lambda client: client.mark_trial_abandoned(2),
    "an option": lambda client: fda.configure_design(client, ["y"], spec={"y": (0, 1)}),
    "an output": lambda client: fda.configure_design(client, ["y", "z"]),
    "a declaration": lambda client: fda.configure_design(client, [fda.Output("y", scale="log")]),
    "a constraint": lambda client: fda.update_space(client, [], constraints=["u + v <= 1"]),
    "a range": lambda client: fda.update_space(client, [Range("u", (0, 2), "float")]),
    "a parameter": lambda client: fda.update_space(client, [Range("n", (0, 2), "int")], {"n": 1}),
    "an objective": lambda client: client.configure_optimization("-y"),
    "optimization": lambda client: fda.optimize_with_model(client, maximize="y"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_stale_copy_is_rejected_until_it_has_the_same_change(path, change):
    stale, current = fda.load(path), fda.load(path)
    change(current)
    fda.save(current, path)
    content = path.read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fda.save(stale, path)
    assert path.read_bytes() == content
    change(stale)
    stale.attach_data(1, {"y": 5.0})  # a correction of a reading in the base version
    fda.save(stale, path)


def test_two_writers_cannot_suggest_the_same_trials(path, tmp_path):
    first, second, third = (fda.load(path) for _ in range(3))
    fda.write_sheet(first, tmp_path / "a.csv", 2, reprint=False, checkpoint=path)
    with pytest.raises(FileExistsError, match="trials 4, 5"):
        fda.write_sheet(second, tmp_path / "b.csv", 2, reprint=False, checkpoint=path)
    assert len(fda.describe(second).status) == 4 and not (tmp_path / "b.csv").exists()
    third.get_next_trials(2)
    with pytest.raises(FileExistsError):
        fda.save(third, path)


def test_removed_constraint_is_not_restored_by_a_stale_writer(path):
    stale = fda.load(path)
    fda.update_space(stale, [], constraints=["u + v <= 1"])
    fda.save(stale, path)
    current = fda.load(path)
    fda.update_space(current, [], constraints=[])
    fda.save(current, path)
    with pytest.raises(FileExistsError, match="its constraints"):
        fda.save(stale, path)


def test_later_state_replaces_its_backup_and_an_unchanged_resave(lab, path):
    backup = path.with_name("backup.json")
    backup.write_bytes(path.read_bytes())
    client = fda.load(path)
    Client.load_from_json_file(path).save_to_json_file(path)
    fda.configure_design(client, ["y"], method="auto", candidates=lab.sample_points(5))
    client.attach_data(0, {"y": 1.0})
    for target_path in (path, backup):
        fda.save(client, target_path)
    loaded_by_ax = Client.load_from_json_file(path)
    fda.update_space(loaded_by_ax, [Range("u", (0, 2), "float")])
    fda.save(loaded_by_ax, path)
    assert fda.describe(fda.load(path)).encoding.parameters["u"].upper == 2


def test_unloadable_study_is_not_written(path):
    client, content = fda.load(path), path.read_bytes()
    client._experiment._properties["note"] = {"__type": "Unknown"}
    with pytest.raises(ValueError, match="could not be loaded"):
        fda.save(client, path)
    assert path.read_bytes() == content


def test_unrelated_file_requires_overwrite(lab, path):
    other = lab.create_client("passive", seed=1)
    for index in other.get_next_trials(6):
        other.complete_trial(index, {"y": 3.3e-12 * (index + 1)})
    for content in (path.read_bytes(), b"u,v,y\n", b"[]", b'{"experiment": 1}', b"\xff\x00"):
        path.write_bytes(content + b" ")
        with pytest.raises(FileExistsError):
            fda.save(other, path)
    fda.save(other, path, overwrite=True)
    assert len(fda.load(path).summarize()) == 6


def test_file_without_a_design_is_checked_and_replaceable(lab, path):
    ax_client = lab.create_client()
    ax_client.configure_generation_strategy(method="random_search")
    ax_client.get_next_trials(1)
    ax_client.save_to_json_file(path)
    stale = Client.load_from_json_file(path)
    ax_client.complete_trial(0, {"y": 1 / 3})
    ax_client.save_to_json_file(path)
    stale.complete_trial(0, {"y": 0.5})
    for client in (stale, ax_client):
        fda.configure_design(client, ["y"])
    with pytest.raises(FileExistsError):
        fda.save(stale, path)
    fda.update_space(ax_client, [Range("u", (0, 2), "float")])
    fda.save(ax_client, path)


def test_exactly_one_concurrent_writer_succeeds(path, monkeypatch):
    clients, barrier, fsync = [fda.load(path) for _ in range(4)], threading.Barrier(4), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: time.sleep(0.1) or fsync(file))

    def complete_and_save(k):
        clients[k].complete_trial(2, {"y": float(k)})
        barrier.wait(60)
        fda.save(clients[k], path)
        return k

    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(complete_and_save, k) for k in range(4)]
    assert [f.result() for f in futures if not f.exception()] == [fda.load(path).summarize().y[2]]
    assert list(path.parent.iterdir()) == [path]


def test_conflict_during_a_run_saves_a_rescue_file(lab, path):
    def measure(p):
        if first_call_lock.acquire(blocking=False):
            other.complete_trial(2, {"y": 7.0})
            fda.save(other, path)
            written.set()
        else:
            written.wait(60)
            time.sleep(0.3)
        return 9.0

    other, first_call_lock, written = fda.load(path), threading.Lock(), threading.Event()
    with ThreadPoolExecutor(2) as executor, pytest.raises(FileExistsError) as error_info:
        fda.run(fda.load(path), measure, trials=9, executor=executor, checkpoint=path)
    (rescue_path,) = set(path.parent.iterdir()) - {path}
    assert str(rescue_path) in error_info.value.__notes__[0]
    assert fda.load(path).summarize().y[2] == 7
    assert fda.load(rescue_path).summarize().y[4:].tolist() == [9, 9]


def test_checkpoint_equals_a_full_save_without_parsing_the_file(lab, tmp_path, monkeypatch):
    monkeypatch.delattr(overwriting, "_list_all_records")
    client = lab.create_client("min_entropy", initial_trials=4)
    checkpoint = Checkpoint(client, tmp_path / "checkpoint.json")
    for _ in range(4):
        for index, point in client.get_next_trials(2).items():
            checkpoint.save()
            client.complete_trial(index, lab.measure(point))
            checkpoint.save()
    fda.save(client, tmp_path / "full.json")
    assert (tmp_path / "checkpoint.json").read_bytes() == (tmp_path / "full.json").read_bytes()


@pytest.mark.parametrize("row", ["0,2,1,", "0,1,2,cracked"], ids=["same mean", "note"])
def test_stale_copy_cannot_revert_a_curve_or_a_note(lab, tmp_path, row):
    path, sheet = tmp_path / "run.json", tmp_path / "plate.csv"
    client = lab.create_client("passive", outputs=[fda.CurveOutput("s", axis=[1, 2])])
    fda.complete_trial(client, *client.get_next_trials(1), {"s": [1, 2]})
    fda.save(client, path)
    current = fda.load(path)
    sheet.write_text(f"trial,s[1],s[2],notes\n{row}\n")
    fda.read_sheet(current, sheet)
    fda.save(current, path)
    with pytest.raises(FileExistsError):
        fda.save(client, path)
    fda.read_sheet(client, sheet)
    fda.save(client, path)
