"""Every configuration survives a round trip through a file, and loading executes no code."""

import ast
import datetime as dt
import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import ax
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import DerivedParameterConfig, RangeParameterConfig
from ax.core import Data, Metric, ParameterType, RangeParameter
from ax.core.map_metric import MapMetric
from ax.storage.registry_bundle import RegistryBundle
from ax.utils.common.result import Ok

import fisher_design_ax as fda
from fisher_design_ax.private.client import get_node

DAYS = pd.date_range("2026-03-27", periods=4)
INDEXES = {
    "zone": DAYS.tz_localize("Europe/Berlin"),
    "offset": DAYS.tz_localize(dt.timezone(dt.timedelta(hours=5.5))) + pd.Timedelta(1, "ns"),
    "levels": pd.MultiIndex.from_product([["A", "B"], DAYS[:2].tz_localize("UTC")]),
    "mixed": pd.Index([1, "1", (2, "b"), Decimal("2.50")]),
    "dates": pd.Index(DAYS.date),
    "periods": DAYS.to_period("D"),
    "durations": DAYS - DAYS[0],
    "intervals": pd.interval_range(0, 4),
    "categories": pd.CategoricalIndex([3, 1, 2, 7]),
    "huge": pd.Index([2**70, 1, 2, 3]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_pool_index_round_trips(lab, tmp_path, index):
    pool = lab.sample_points(4).set_axis(index)
    client = lab.create_client("passive", candidates=pool)
    points = lab.suggest_points(client, 4)
    for _ in range(2):
        fda.save(client, tmp_path / "run.json")
        client = fda.load(tmp_path / "run.json")
    assert pool.loc[list(fda.candidate_rows(client))].u.tolist() == points.u.tolist()


@pytest.mark.parametrize("table", ["target", "candidates"])
@pytest.mark.parametrize("backfill", [0.5, None])
@pytest.mark.filterwarnings("ignore:The candidates have no column", "ignore:Trials .* are left out")
def test_table_is_saved_after_a_parameter_is_added(lab, tmp_path, table, backfill):
    client = lab.create_client("passive", measured=3, **{table: lab.sample_points(9)})
    parameter = RangeParameter("w", ParameterType.FLOAT, 0, 1, backfill_value=backfill)
    client._experiment.search_space.add_parameter(parameter)
    for _ in range(2):
        fda.save(client, tmp_path / "run.json")
        client = fda.load(tmp_path / "run.json")
    assert client.summarize().y.tolist() == lab.sample_table(3).y.tolist()
    fda.configure_design(client, ["y"], **{table: lab.sample_points(9).assign(w=0.25)})
    assert len(client.get_next_trials(1)) == 1


class Gauge(Metric):
    def fetch_trial_data(self, trial, **options):
        row = {"trial_index": trial.index, "arm_name": trial.arm.name, "mean": 7e-13, "sem": 0.0}
        names = {"metric_name": self.name, "metric_signature": self.name}
        return Ok(Data(df=pd.DataFrame([row | names])))


@pytest.fixture
def storage(storage):
    return replace(storage, registry_bundle=RegistryBundle({Gauge: 901, MapMetric: 902}, {}))


def test_registry_bundle_round_trips(lab, tmp_path, storage):
    client = lab.create_client("passive", storage=storage, name="bundled", measured=2)
    client._experiment.add_metric(Gauge("pressure"))
    fda.save(client, tmp_path / "run.json")
    with pytest.raises(ValueError, match="registry_bundle="):
        fda.load(tmp_path / "run.json")
    loaded = fda.load(tmp_path / "run.json", registry_bundle=storage.registry_bundle)
    fda.save(loaded, tmp_path / "run.json")
    assert isinstance(loaded._experiment.metrics["pressure"], Gauge)
    assert loaded.summarize().y.tolist() == lab.sample_table(2).y.tolist()


def test_database_keeps_full_precision_for_every_data_source(lab, storage):
    lab.create_client("passive", storage=storage, name="exact").get_next_trials(2)
    client = Client.load_from_database("exact", storage)
    client.attach_data(0, {"y": 1e-13})
    client._experiment.add_metric(Gauge("pressure"))
    client._experiment.trials[1].mark_completed().fetch_data(
        [client._experiment.metrics["pressure"]]
    )
    client._save_experiment_to_db_if_possible(client._experiment)
    client.attach_data(1, {"y": 2e-13})
    data = Client.load_from_database("exact", storage)._experiment.lookup_data().df
    assert sorted(data["mean"]) == [1e-13, 2e-13, 7e-13]


def test_ax_assigns_experiment_data_only_in_attach_data():
    """Full-precision readings in a database depend on this: see `track_attached_readings`."""
    writers = set()
    for path in Path(ax.__file__).parent.rglob("*.py"):
        source = path.read_text("utf-8")
        if ".data = " not in source or {"tests", "testing"} & set(path.parts):
            continue
        for function in ast.walk(ast.parse(source)):
            if isinstance(function, ast.FunctionDef) and any(
                isinstance(n, ast.Attribute) and n.attr == "data" and isinstance(n.ctx, ast.Store)
                for n in ast.walk(function)
            ):
                writers.add(f"{path.stem}.{function.name}")
    constructors = {"experiment.__init__", "experiment.clone_with", "observation.__init__"}
    loaders = {"decoder.experiment_from_sqa", "decoder._load_experiment_info"}
    assert writers - constructors - loaders == {"experiment.attach_data"}


CODE = "open(chr(88), chr(119))"
METRIC = {"__type": "Metric", "name": CODE}
LEQ = {"__type": "ComparisonOp", "name": "LEQ"}
BOUND = {"op": LEQ, "bound": 1.0, "relative": False}


@pytest.mark.parametrize(
    "payload",
    [
        {"__type": "Objective", "expression": CODE},
        {"__type": "Objective", "metric": METRIC, "minimize": True},
        {"__type": "ScalarizedObjective", "metrics": [METRIC], "weights": [1], "minimize": True},
        {"__type": "OutcomeConstraint", "metric": METRIC, **BOUND},
        {"__type": "ObjectiveThreshold", "metric": METRIC, **BOUND},
        {"__type": "ParameterConstraint", "inequality": f"u <= {CODE}"},
        {"__type": "ParameterConstraint", "equality": f"u == {CODE}"},
        {"__type": "ParameterConstraint", "constraint_dict": {CODE: 1}, "bound": 1},
        {"__type": "ParameterConstraint", "constraint_dict": {"u": 1}, "bound": CODE},
        {"__type": "ExpressionDerivedMetric", "name": "z", "expression_str": CODE},
        *(
            {"__type": "DerivedParameter", "name": "w", "expression_str": text}
            for text in (CODE, "exit(1)", "(u).real", "9**9**9", "u #\n", '"u"', "1e999999999")
        ),
        {"__type": "torch_dtype", "value": "torch.load"},
    ],
    ids=lambda payload: payload["__type"],
)
def test_only_arithmetic_reaches_sympy(lab, tmp_path, monkeypatch, payload):
    monkeypatch.chdir(tmp_path)
    fda.save(lab.create_client(), "run.json")
    saved = json.loads(Path("run.json").read_text())
    saved["experiment"]["properties"]["note"] = payload
    Path("run.json").write_text(json.dumps(saved))
    with pytest.raises(ValueError, match=r"not plain arithmetic|not a torch dtype"):
        fda.load("run.json")
    assert not Path("X").exists()


@pytest.mark.filterwarnings("ignore:Objective expression .* SymPy may misinterpret")
def test_valid_formulas_load(tmp_path):
    client = Client()
    parameters = [RangeParameterConfig(name, (0, 1), "float") for name in ("a.b", "v")]
    derived = DerivedParameterConfig("w", "1 - 1e-05 * a.b - v / 2", "float")
    client.configure_experiment([*parameters, derived], ["a.b + 2 * v <= 1.5"])
    client.configure_optimization("-2 * band gap + t(p50), cost", ["cost >= 3", "z + 2 * y >= 1"])
    fda.configure_design(client, ["cost", "open(1, 2)"])
    fda.save(client, tmp_path / "run.json")
    loaded = fda.load(tmp_path / "run.json")
    assert loaded.get_next_trials(1) == client.get_next_trials(1)


@pytest.mark.parametrize("name", ["yield", "Hardness (HV)", "I", "a-b", "L*", "it's [%]", CODE])
def test_output_name_is_not_parsed_as_a_formula(lab, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    client = lab.create_client("passive", outputs=[name])
    fda.run(client, lambda p: 1 / 3, trials=2, checkpoint="run.json")
    loaded = fda.load("run.json")
    assert fda.run(loaded, lambda p: 1 / 3, trials=1, checkpoint="run.json").completed == [2]
    assert get_node(loaded).get_snapshot().history.Y.tolist() == [[1 / 3]] * 3
    assert not Path("X").exists()
