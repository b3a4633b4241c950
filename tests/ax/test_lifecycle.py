"""No sequence of operations by two writers loses, alters or duplicates a reading."""

import tempfile
import warnings
from pathlib import Path

import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import fisher_design_ax as fda
from fisher_design_ax.private.client import get_node

short_values = st.sampled_from([0.0, 1.0])
values = short_values | st.builds(
    lambda k, unit: k / 7 * unit, st.integers(-99, 99), st.sampled_from([1, 1e-12])
)
selectors = st.integers(0, 99)


def get_declarations(client):
    study, baseline = fda.describe(client), client._experiment.status_quo
    options = [study.options[name] for name in ("method", "seed", "spec")]
    constraints = [(sorted(c.weights.items()), c.bound) for c in study.encoding.constraints]
    return repr([options, constraints, study.encoding.parameters, baseline and baseline.name])


class Writer:
    """A client, its expected readings by trial index, and the tables that it has recorded."""

    def __init__(self, client, readings, version=0):
        self.client, self.readings, self.version = client, dict(readings), version
        # The file's readings and declarations, when this writer last read or wrote it.
        self.base_readings, self.base_declarations = set(readings.items()), get_declarations(client)
        self.sheet = self.table = None

    @property
    def running_indices(self):
        return sorted(self.client._experiment.running_trial_indices)

    def check_readings(self):
        data = self.client._experiment.lookup_data().df
        stored = zip(data["trial_index"], data["mean"], strict=True)
        assert sorted(stored) == sorted(self.readings.items())
        history = get_node(self.client).get_snapshot().history
        modelled = history.Y[history.measured, 0].tolist()
        assert modelled == [value for _, value in sorted(self.readings.items())]


class StudyMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.path, self.table_count = Path(self.directory.name, "study.json"), 0

    def teardown(self):
        self.directory.cleanup()

    @initialize()
    def create_study(self):
        client = Client()
        parameters = [
            RangeParameterConfig("u", (0, 1), "float"),
            RangeParameterConfig("n", (0, 9), "int"),
            RangeParameterConfig("c", (1e-3, 1), "float", scaling="log"),
        ]
        client.configure_experiment(parameters, ["9 * u + n <= 12"])
        fda.configure_design(client, ["y"], method="min_entropy", seed=0, initial_trials=4)
        client.get_next_trials(3)
        fda.save(client, self.path)
        self.saved_readings, self.version, self.declarations = {}, 0, get_declarations(client)
        self.writer, self.other_writer = Writer(client, {}), Writer(fda.load(self.path), {})

    @rule(count=st.integers(1, 3))
    def request_trials(self, count):
        points = self.writer.client.get_next_trials(count).values()
        space = self.writer.client._experiment.search_space
        assert len(points) == count and all(space.check_membership(p) for p in points)

    @precondition(lambda self: self.writer.running_indices)
    @rule(selector=selectors, value=values, action=st.sampled_from(["complete", "table", "fail"]))
    def finish_trial(self, selector, value, action):
        client, running = self.writer.client, self.writer.running_indices
        index = running[selector % len(running)]
        if action == "fail":
            return client.mark_trial_failed(index)
        if action == "complete":
            client.complete_trial(index, {"y": value})
        else:
            point = fda.describe(client).points.astype(object).loc[index].to_dict()
            running_before = set(self.writer.running_indices)
            fda.attach_measurements(client, pd.DataFrame([point | {"y": value}], [index]))
            assert running_before - set(self.writer.running_indices) == {index}
        self.writer.readings[index] = value

    @rule(value=values, is_repeated=st.booleans())
    def attach_row(self, value, is_repeated):
        self.table_count += 1
        table = pd.DataFrame([self.build_point(self.table_count / 1001) | {"y": value}])
        (index,) = fda.attach_measurements(self.writer.client, table)
        if is_repeated:
            with pytest.warns(UserWarning, match="attached before"):
                fda.attach_measurements(self.writer.client, table)
        self.writer.readings[index] = value

    def build_point(self, u):
        point = {"u": u, "n": 1, "c": 0.1, "w": 0.5}
        return {name: point[name] for name in self.writer.client._experiment.parameters}

    @rule(readings=st.lists(short_values, min_size=3, max_size=3))
    def attach_new_grid(self, readings):
        """Each run is new, and is either recorded completely or rejected."""
        self.table_count += 1
        client = self.writer.client
        points = pd.DataFrame(map(self.build_point, [0.6, 0.7, 0.8]))
        table = points.assign(y=readings, day=self.table_count)
        try:
            indices = fda.attach_measurements(client, table)
        except ValueError as error:
            assert "new=True" in str(error)
            self.writer.check_readings()
            indices = fda.attach_measurements(client, table, new=True)
        self.writer.readings |= dict(zip(indices, readings, strict=True))
        self.writer.table = table

    @precondition(lambda self: self.writer.table is not None)
    @rule()
    def reattach_grid(self):
        with warnings.catch_warnings(action="ignore"):
            assert fda.attach_measurements(self.writer.client, self.writer.table[::-1]) == []

    @rule(
        cells=st.lists(st.none() | values, min_size=3, max_size=3), control=st.none() | short_values
    )
    def measure_sheet(self, cells, control):
        self.table_count += 1
        writer, path = self.writer, self.path.with_name(f"plate {self.table_count}.csv")
        indices = fda.write_sheet(writer.client, path, 3).index
        table = pd.read_csv(path, dtype=object).assign(y=pd.Series(cells, dtype=object))
        if control is not None:
            table.loc[3] = self.build_point(0.55) | {"y": control}
        table.to_csv(path, index=False)
        new_indices = fda.read_sheet(writer.client, path).new
        results = [*zip(indices, cells, strict=True), *((k, control) for k in new_indices)]
        assert len(new_indices) == (control is not None)
        writer.readings |= {index: value for index, value in results if value is not None}
        writer.sheet = path

    @precondition(lambda self: self.writer.sheet)
    @rule()
    def reread_sheet(self):
        report = fda.read_sheet(self.writer.client, self.writer.sheet)
        assert not (report.completed or report.corrected or report.new)

    @precondition(lambda self: self.writer.client._experiment.status_quo is None)
    @rule()
    def attach_baseline(self):
        self.writer.client.attach_baseline(self.build_point(0.9))

    @rule(bound=st.integers(11, 13), adds_parameter=st.booleans())
    def update_space(self, bound, adds_parameter):
        added = [RangeParameterConfig("w", (0, 1), "float")] * adds_parameter
        backfill, constraints = {"w": 0.5} if added else {}, [f"9 * u + n <= {bound}"]
        fda.update_space(self.writer.client, added, backfill, constraints=constraints)
        self.writer.table = None

    @precondition(lambda self: self.writer.readings)
    @rule(selector=selectors, value=values)
    def correct_reading(self, selector, value):
        index = list(self.writer.readings)[selector % len(self.writer.readings)]
        self.writer.client.attach_data(index, {"y": value})
        self.writer.sheet = self.writer.table = None  # they may contain the old value
        self.writer.readings[index] = value

    @rule(
        method=st.sampled_from(["min_entropy", "passive"]),
        seed=st.integers(0, 99),
        spec=st.sampled_from([None, {"y": (0, 1)}]),
    )
    def reconfigure_design(self, method, seed, spec):
        fda.configure_design(self.writer.client, ["y"], method=method, seed=seed, spec=spec)

    @rule(swaps_writers=st.booleans())
    def save_study(self, swaps_writers):
        writer = self.writer
        try:
            fda.save(writer.client, self.path)
        except FileExistsError:
            assert writer.version < self.version, "only a stale writer is rejected"
        else:
            readings = set(writer.readings.items())
            assert set(self.saved_readings.items()) <= writer.base_readings | readings
            self.saved_readings, writer.base_readings = dict(writer.readings), readings
            assert self.declarations in (writer.base_declarations, get_declarations(writer.client))
            self.declarations = writer.base_declarations = get_declarations(writer.client)
            writer.version = self.version = self.version + 1
        reader = Writer(fda.load(self.path), self.saved_readings)
        reader.check_readings()
        assert reader.base_declarations == self.declarations
        if swaps_writers:
            self.writer, self.other_writer = self.other_writer, self.writer

    @rule()
    def load_study(self):
        self.writer = Writer(fda.load(self.path), self.saved_readings, self.version)

    @invariant()
    def check_readings(self):
        self.writer.check_readings()


TestStudy = StudyMachine.TestCase
TestStudy.settings = settings(
    max_examples=12,
    stateful_step_count=30,
    derandomize=True,
    phases=[Phase.generate],  # shrinking a failure takes minutes
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
