"""Write the studies for test_formats.py to the directory in argv[1], such as format_2.

Run it with that format's commit on the path: 4e1d144 for format 1, and 706f02f for format 2.
"""

import gzip
import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig, StorageConfig
from ax.storage.sqa_store import db

import fisher_design as fd
import fisher_design_argyll as argyll
import fisher_design_ax as fda

OUTPUT_DIRECTORY = Path(sys.argv[1]).resolve()
rng = np.random.default_rng(0)


def sample_square(row_count):
    return pd.DataFrame(rng.random((row_count, 2)), columns=["u", "v"])


def measure(p):
    y = np.sin(5 * p["u"]) * np.exp(p["v"]) + 0.03 * rng.normal()
    return {"y": y, "trace": 3.3e-12 * (1 + p["u"])}


def run_study(name, storage=None, **options):
    client = Client(storage_config=storage)
    parameters = [RangeParameterConfig(x, (0, 1), "float") for x in "uv"]
    client.configure_experiment(parameters, name=name)
    fda.configure_design(client, ["y"], seed=0, initial_trials=12, **options)
    fda.run(client, measure, trials=20, batch_size=4)
    client.get_next_trials(1)
    return client


def run_printer_study():
    client = argyll.printer_experiment("RGB", seed=0, method="multi_point", initial_trials=12)
    trials = (trial for _ in range(5) for trial in client.get_next_trials(4).items())
    for index, p in trials:
        r, g, b = (value / 100 for value in p.values())
        lab = [5 + 30 * (r + g + b) ** 0.9, 60 * np.sin(r - g), 50 * np.sin(g - b)]
        outputs = ["L", "a", "b"]
        client.complete_trial(index, dict(zip(outputs, lab + rng.normal(0, 0.2, 3), strict=True)))
    argyll.write_sheet(client, "sheet.ti1", 4, forced=pd.DataFrame(columns=list(p)))
    return client


def describe_contents(client):
    points = client.summarize()[list(client._experiment.parameters)]
    probes = (points[:6] + points[6:12].to_numpy()) / 2
    data = client._experiment.lookup_data().df
    return {
        "points": points.to_dict("list"),
        "statuses": client.summarize().trial_status.tolist(),
        "readings": data[["trial_index", "metric_name", "mean"]].to_numpy().tolist(),
        "probes": probes.to_dict("list"),
        "means": fda.fitted_model(client).predict(probes).to_dict("list"),
    }


def main():
    storage = StorageConfig(url="sqlite:///sqlite.db")
    db.init_engine_and_session_factory(url=storage.url)
    db.create_all_tables(db.get_engine())
    student = fd.Perceptron(hidden=4, unit="tanh", trainer=fd.LevenbergMarquardt(tolerance=0.1))
    parts = fd.Method(student=student, criterion=fd.Entropy(), search=fd.MultiPoint(rate=3.0))
    pool = sample_square(40).rename("s{}".format)
    clients = {
        "pool": run_study("pool", method="multi_point", candidates=pool),
        "target": run_study("target", method="multi_point", target=sample_square(30)),
        "parts": run_study("parts", method=parts),
        "auto": run_study("auto"),
        "printer": run_printer_study(),
        "sqlite": run_study("sqlite", storage, method="multi_point"),
    }
    expected = {name: describe_contents(client) for name, client in clients.items()}
    expected["pool"]["rows"] = fda.candidate_rows(clients["pool"]).tolist()
    Path("expected.json").write_text(json.dumps(expected))
    for name in clients.keys() - {"sqlite"}:
        fda.save(clients[name], f"{name}.json")
    for path in Path().iterdir():
        compressed = gzip.compress(path.read_bytes(), mtime=0)
        (OUTPUT_DIRECTORY / f"{path.name}.gz").write_bytes(compressed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        main()
