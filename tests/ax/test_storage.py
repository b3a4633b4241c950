import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from ax.api.client import Client
from ax.storage.json_store.decoder import object_from_json
from ax.storage.json_store.encoder import object_to_json
from scipy import stats

import fisher_design as fd
import fisher_design_ax as fda

FORMAT_1_PATH = Path(__file__).with_name("format_1.json")
TINY_VALUE = 3.3e-12

RESUME_SCRIPT = """
import json, os, sys
from ax.api.client import Client
from ax.api.configs import StorageConfig
import fisher_design_ax as fda

results = {}
for name in sys.argv[1:]:
    from_file = Client.load_from_json_file(f"{name}.json")
    from_database = Client.load_from_database(name, StorageConfig(url="sqlite:///lab.db"))
    results[name] = [client.get_next_trials(1) for client in (from_file, from_database)]
from_database.complete_trial(11, {"y": 4.4e-12})
print(json.dumps(results), flush=True)

client, calls = fda.load("multi_point.json"), []
def measure(point):
    calls.append(point)
    if len(calls) == 3:  # exit after writing the temporary file, before its rename
        os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
    return {"y": 3.3e-12 * len(calls)}
fda.run(client, measure, trials=9, batch_size=4, checkpoint="killed.json")
"""


def list_means(client):
    return client._experiment.lookup_data().df["mean"].tolist()


def test_new_process_resumes_from_json_and_sqlite_and_after_sigkill(lab, storage, tmp_path):
    def measure(point):
        return {"y": TINY_VALUE * lab.measure(point)["y"]}

    tables = {"candidates": lab.sample_points(300, seed=4), "target": {"u": stats.beta(2, 5)}}
    expected = {}
    for name in ("auto", "multi_point", "parametric", "gp"):
        client = lab.create_client("passive", storage=storage, name=name, seed=None, **tables)
        fda.attach_measurements(client, lab.sample_table(9).eval("y = y * @TINY_VALUE"))
        fda.configure_design(client, ["y"], method=name)
        for index, point in client.get_next_trials(2).items():
            if index == 9:
                client.complete_trial(index, measure(point))
        client.save_to_json_file(tmp_path / f"{name}.json")
        client._db_settings = None
        expected[name] = [{str(k): v for k, v in client.get_next_trials(1).items()}] * 2

    command = [sys.executable, "-c", RESUME_SCRIPT, *expected]
    child = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert child.returncode == -9, child.stderr
    assert json.loads(child.stdout) == expected
    assert list_means(Client.load_from_database("gp", storage)) == [*list_means(client), 4.4e-12]

    resumed = fda.load(tmp_path / "killed.json")
    assert list_means(resumed)[-2:] == [TINY_VALUE, 2 * TINY_VALUE]
    assert list(tmp_path.glob(".killed*"))
    report = fda.run(resumed, measure, trials=3, checkpoint=tmp_path / "killed.json")
    assert not list(tmp_path.glob(".*")), "no temporary or lock file remains"
    assert report.completed == [13, 14, 15], "the run's unfinished trials come first"
    assert resumed._experiment.trials[10].status.is_running


def test_loaded_client_predicts_and_suggests_identically(lab, method, tmp_path):
    client = lab.create_client(method, measured=9)
    lab.suggest_points(client)
    fda.save(client, tmp_path / "run.json")
    loaded, point = fda.load(tmp_path / "run.json"), {"u": 0.3, "v": 0.6}
    assert loaded.predict([point]) == client.predict([point])
    assert loaded.get_next_trials(1) == client.get_next_trials(1)


def test_readings_round_trip_at_full_precision(lab, tmp_path):
    client, path = lab.create_client(), tmp_path / "run.json"
    values = [TINY_VALUE, 1 / 3, -1e-300, 123456789.123456789, 1.2345678901234567e20]
    for index, value in zip(client.get_next_trials(5), values, strict=True):
        client.complete_trial(index, {"y": (value, abs(value) / 7), "runtime": 1 / 7})
    original = client._experiment.lookup_data().df
    fda.save(client, path)
    Client.load_from_json_file(path).save_to_json_file(path)
    pd.testing.assert_frame_equal(
        fda.load(path)._experiment.lookup_data().df, original, check_exact=True
    )

    corrected = Client.load_from_json_file(path)
    corrected.attach_data(0, {"y": (5e-12, 1e-12)})
    fda.save(corrected, path)
    assert fda.load(path).summarize().y.tolist() == [5e-12, *values[1:]]


def test_only_the_latest_state_is_stored_and_the_file_is_small(lab, tmp_path):
    client, path = lab.create_client(), tmp_path / "run.json"
    fda.run(client, lab.measure, trials=12, batch_size=4, checkpoint=path)
    client = fda.load(path)
    fda.run(client, lab.measure, trials=8, batch_size=4)
    client.save_to_json_file(path)
    assert path.read_text().count('"theta"') == 3  # Ax writes each run three times
    design_size = path.stat().st_size

    sobol = lab.create_client()
    sobol.configure_generation_strategy(method="random_search")
    for index, point in sobol.get_next_trials(20).items():
        sobol.complete_trial(index, lab.measure(point))
    sobol.save_to_json_file(path)
    assert design_size < path.stat().st_size


def test_format_1_file_loads_and_resumes(lab):
    client = fda.load(FORMAT_1_PATH)
    assert fda.candidate_rows(client).str.startswith("sample").sum() == 14
    assert client.summarize().trace[0] == TINY_VALUE
    assert lab.compute_rmse(client) < 0.1
    assert fda.fitted_model(client).learning_curve().index.tolist() == [8, 10, 12, 14]
    assert fda.run(client, lab.measure, trials=1).completed == [14]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[1, 2]", "is damaged"),
        (lambda text: text.replace('"npz": "', '"npz": "AAAA'), "is damaged"),
        (lambda text: text.replace('"Method"', '"os.system"'), "not a part"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "format 3.*Upgrade"),
        (
            lambda text: json.dumps(json.loads(text) | {"generation_strategy": None}),
            "without a design",
        ),
    ],
)
def test_corrupt_or_newer_file_raises_a_clear_error(lab, tmp_path, corrupt, message):
    path = tmp_path / "run.json"
    fda.save(lab.create_client(fd.Method(), candidates=lab.sample_points(5)), path)
    path.write_text(corrupt(path.read_text()))
    with pytest.raises(ValueError, match=message):
        fda.load(path)


def test_checkpoint_never_overwrites_other_measurements(lab, tmp_path):
    path = tmp_path / "run.json"
    first = lab.create_client()
    fda.run(first, lab.measure, trials=1, checkpoint=path)
    stale = fda.load(path)
    fda.run(first, lab.measure, trials=1, checkpoint=path)
    for other in (lab.create_client(measured=3), stale):
        with pytest.raises(FileExistsError, match=r"fda\.load"):
            fda.run(other, lab.measure, trials=1, checkpoint=path)
    assert list_means(fda.load(path)) == list_means(first)
    assert list(tmp_path.iterdir()) == [path]


def test_method_of_library_parts_round_trips(lab, tmp_path):
    student = fd.Perceptron(hidden=3, unit="tanh", trainer=fd.LevenbergMarquardt(tolerance=0.1))
    method = fd.Method(student=student, criterion=fd.Entropy(), search=fd.MultiPoint(rate=3.0))
    client = lab.create_client(method, measured=9)
    lab.suggest_points(client)
    fda.save(client, tmp_path / "run.json")
    loaded = fda.load(tmp_path / "run.json")
    assert loaded._generation_strategy.current_node.settings.method == method
    assert loaded.get_next_trials(1) == client.get_next_trials(1)


def test_user_code_must_be_supplied_after_loading(lab, tmp_path):
    @dataclass(frozen=True)
    class CenterSearch:
        def __call__(self, request):
            return request.space.bounds.mean(0)

    code = {"method": fd.Method(search=CenterSearch()), "cost": lambda p: 1.0}
    path = tmp_path / "run.json"
    fda.save(lab.create_client(measured=9, **code), path)
    with pytest.raises(ValueError, match=r"fda.load\(path, method=..., cost=...\)"):
        fda.load(path)
    ax_client = Client.load_from_json_file(path)
    with pytest.raises(ValueError, match="supply_code"):
        ax_client.get_next_trials(1)
    ax_client.save_to_json_file(path)
    fda.supply_code(ax_client, **code)
    for client in (ax_client, fda.load(path, **code)):
        assert client.get_next_trials(1) == {9: {"u": 0.5, "v": 0.5}}
    with pytest.raises(ValueError, match="not missing its cost"):
        fda.supply_code(ax_client, cost=code["cost"])


def test_strategy_can_be_cloned_and_saved_separately(lab):
    strategy = fda.generation_strategy(["y"], method="passive")
    assert object_from_json(object_to_json(strategy)).current_node == strategy.current_node
    used, fresh = lab.create_client(target=lab.sample_points(9)), lab.create_client()
    first = used.get_next_trials(2)
    fresh.set_generation_strategy(used._generation_strategy.clone_reset())
    assert fresh.get_next_trials(2) == first
