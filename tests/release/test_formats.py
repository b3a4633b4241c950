"""Studies saved by earlier releases load without loss."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.storage.sqa_store import db

import fisher_design as fd
import fisher_design_argyll as argyll
import fisher_design_ax as fda
from fisher_design_ax.private.client import get_node

STUDY_NAMES = ["pool", "target", "parts", "auto", "printer", "sqlite"]


@pytest.fixture(autouse=True, params=["format_1", "format_2"])
def saved(request, tmp_path, monkeypatch):
    """Unpack the studies into the working directory, and return their expected contents."""
    monkeypatch.chdir(tmp_path)
    for path in Path(__file__).with_name(request.param).glob("*.gz"):
        Path(path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return json.loads(Path("expected.json").read_text())


def load_study(name):
    if name != "sqlite":
        return fda.load(f"{name}.json")
    storage = StorageConfig(url=f"sqlite:///{Path('sqlite.db').resolve()}")
    db.init_engine_and_session_factory(url=storage.url, force_init=True)
    return Client.load_from_database("sqlite", storage)


def compute_drift(client, expected):
    """Return the largest change in a predicted mean, in standard deviations of the output."""
    saved_means = pd.DataFrame(expected["means"])
    means = fda.fitted_model(client).predict(pd.DataFrame(expected["probes"]))
    return ((means - saved_means).abs() / saved_means.std()).to_numpy().max()


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_study_loads_completely_and_resumes(name, saved):
    client, expected = load_study(name), saved[name]
    summary, data = client.summarize(), client._experiment.lookup_data().df
    assert summary[list(expected["points"])].to_dict("list") == expected["points"]
    assert summary.trial_status.tolist() == expected["statuses"]
    assert data[["trial_index", "metric_name", "mean"]].to_numpy().tolist() == expected["readings"]

    fda.save(client, f"{name}.json")
    reloaded = fda.load(f"{name}.json")
    drift = compute_drift(client, expected)
    assert compute_drift(reloaded, expected) == pytest.approx(drift, abs=1e-9)
    assert len(reloaded.get_next_trials(1)) == 1


@pytest.mark.parametrize("name", [name for name in STUDY_NAMES if name != "auto"])
def test_unchanged_student_reproduces_its_predictions(name, saved):
    assert compute_drift(load_study(name), saved[name]) < 1e-5
    cold_client = load_study(name)
    get_node(cold_client).clear_warm_start()
    fda.configure_design(cold_client, get_node(cold_client).settings.outputs)
    assert compute_drift(cold_client, saved[name]) > 2e-5, "the saved weights must matter"


def test_old_committee_is_refitted_and_agrees_within_its_error(saved):
    model, probes = fda.fitted_model(load_study("auto")), pd.DataFrame(saved["auto"]["probes"])
    change = model.predict(probes) - pd.DataFrame(saved["auto"]["means"])
    assert (change.abs() < model.predict_std(probes)).all(axis=None)
    assert model.learning_curve().index.min() < 20, "the earlier fits' estimates are kept"


def test_options_are_restored(saved):
    assert fda.candidate_rows(load_study("pool")).tolist() == saved["pool"]["rows"]
    assert get_node(load_study("target")).settings.target.shape == (30, 2)
    student = fd.Perceptron(hidden=4, unit="tanh", trainer=fd.LevenbergMarquardt(tolerance=0.1))
    parts = fd.Method(student=student, criterion=fd.Entropy(), search=fd.MultiPoint(rate=3.0))
    assert get_node(load_study("parts")).settings.method == parts


def test_pending_sheet_can_be_read():
    lines = Path("sheet.ti1").read_text().split("BEGIN_DATA\n")[1].split("END_DATA")[0].splitlines()
    rows = [f"{' '.join(line.split()[:4])} {40 + k} 1 2\n" for k, line in enumerate(lines)]
    fields = "SAMPLE_ID RGB_R RGB_G RGB_B LAB_L LAB_A LAB_B"
    Path("sheet.ti3").write_text(
        f"CTI3\nBEGIN_DATA_FORMAT\n{fields}\nEND_DATA_FORMAT\nBEGIN_DATA\n{''.join(rows)}END_DATA\n"
    )
    recorded = argyll.read_sheet(load_study("printer"), "sheet.ti3")
    assert recorded.index.tolist() == [20, 21, 22, 23]
    np.testing.assert_allclose(recorded["L"], [40, 41, 42, 43])
