import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from torch.nn.functional import gelu

from fisher_design import Method, ModuleStudent, Output
from fisher_design.families.network import Network
from fisher_design.families.units import UNITS
from fisher_design.measurements import Measurements
from fisher_design.method import METHODS
from fisher_design.model.onnx.graph import Graph, Symbol
from fisher_design.model.onnx.tracing import trace_function
from fisher_design.space.parameters import Choice, Range
from fisher_design.space.target import Target
from fisher_design.students.base import Task
from fisher_design.students.cascade import CascadeNetwork
from fisher_design.students.kernel import KernelStudent

SQUARE = [Range("u", 0, 1), Range("v", 0, 1)]
METHOD_PER_STUDENT = list({m.student: name for name, m in reversed(METHODS.items())}.values())


def run_onnx(path, rows):
    session = onnxruntime.InferenceSession(path)
    types = {"tensor(double)": float, "tensor(string)": object, "tensor(bool)": bool}
    feed = {x.name: rows[x.name].to_numpy(types[x.type]) for x in session.get_inputs()}
    names = [y.name for y in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, feed), strict=True)))


def assert_export_matches(model, rows, path):
    model.export(path)
    onnx.checker.check_model(path)
    expected = model.predict(rows).join(model.predict_std(rows).add_suffix("_std"))
    actual, std = run_onnx(path, rows), model.predict(rows).std().to_numpy()
    assert list(actual) == list(expected)
    assert ((actual - expected).abs() <= 1e-6 * np.tile(std, 2)).all(axis=None)


@pytest.mark.parametrize("method", METHOD_PER_STUDENT)
def test_export_matches_for_every_student_and_column_type(
    method, make_study, mixed_study, get_mixed_model, tmp_path
):
    if method.startswith("gp"):  # BoTorch's GP is slow with many inputs and outputs
        mixed_study = make_study(SQUARE, {Output("y"): lambda p: np.sin(3 * p.u) + p.v})
    model = (
        mixed_study.fit_model(method, 12) if method.startswith("gp") else get_mixed_model(method)
    )
    assert_export_matches(model, mixed_study.sample_points(70), tmp_path / "m.onnx")


@pytest.mark.parametrize("anomaly", ["no noise", "outlier", "uneven noise"])
def test_committee_export_matches_on_anomalous_data(anomaly, make_study, tmp_path):
    square = make_study(SQUARE, {Output("y"): lambda p: np.sin(4 * p.u) * np.exp(p.v)}, noise=0)
    noise = np.random.default_rng(0).normal(size=50)
    offset = {
        "no noise": lambda rows: 0,
        "outlier": lambda rows: 0.01 * noise + 30 * (rows.index == 7),
        "uneven noise": lambda rows: 0.3 * noise * rows.u**3,
    }[anomaly]
    model = square.fit_model("auto", 50, perturb=lambda rows, Y: Y.add(offset(rows), axis=0))
    rows = pd.concat(
        [square.sample_points(50, seed=0), 1.4 * square.sample_points(20) - 0.2], ignore_index=True
    )
    assert_export_matches(model, rows, tmp_path / "m.onnx")


def test_export_matches_on_a_categorical_space(make_study, tmp_path):
    factors = [Choice("base", tuple("abcd")), Choice("mol", (1, 5, 9)), Choice("gas", ("N", "Ar"))]
    screen = make_study(
        factors, {Output("y", bounds=(0, 9)): lambda p: (p.base < "c") * p.mol + 0.5}
    )
    assert_export_matches(
        screen.fit_model("auto", 24), screen.sample_points(24), tmp_path / "m.onnx"
    )


class FormulaModule(torch.nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.k, self.formula = torch.nn.Parameter(torch.tensor([1.0, 2.0])), formula

    def forward(self, X):
        return self.formula(self.k, *X.T)


def fit_formula(make_study, formula):
    square = make_study(SQUARE, {Output("y"): lambda p: 1.5 * p.u / (1 + p.v)})
    return square.fit_model(
        Method(student=ModuleStudent(FormulaModule(formula))), 10
    ), square.sample_points(40)


def test_export_matches_a_custom_module(make_study, tmp_path):
    def formula(k, u, v):
        correction = torch.stack([k[0] * u, (k[1] * v).cos()], 1).amax(1) + torch.where(u > v, u, v)
        return k[0] * u * (1 + v) ** -k[1] + correction / 99

    model, rows = fit_formula(make_study, formula)
    assert_export_matches(model, rows, tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda k, u, v: k[0] * u + k[1] * torch.tensor(v.tolist()), "would differ"),
        (lambda k, u, v: k[0] * u + k[1] * (1 + v).lgamma(), "lgamma"),
    ],
)
def test_failed_export_preserves_the_existing_file(formula, message, make_study, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(b"earlier")
    with pytest.raises(ValueError, match=message):
        fit_formula(make_study, formula)[0].export(path)
    assert path.read_bytes() == b"earlier"


def evaluate_with_onnx(function, example, X):
    graph, x = Graph("/"), Symbol("x")
    y = trace_function(function, example, graph, x)
    signature = (
        [graph.declare_value(x, float, X.shape)],
        [graph.declare_value(y, float, function(X).shape)],
    )
    opsets = [onnx.helper.make_opsetid("", 19)]
    model = onnx.helper.make_model(
        graph.build_proto("f", *signature), opset_imports=opsets, ir_version=9
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X.numpy()})[0]


@pytest.mark.parametrize("unit", UNITS)
def test_tracing_supports_every_unit_type(unit):
    net = Network(3, 2, 2, unit, degree=1 if unit == "bump" else 3, skip=True, bent=True)
    rng = torch.Generator().manual_seed(0)
    theta = (
        torch.randn(2 * (net.row_size + 2) + 2 * (3 * net.degree + 2), generator=rng).double() / 3
    )
    example, X = torch.randn(2, 5, 3, generator=rng).double() / 2

    def function(X):
        values, G = net.linearise(theta, net.compute_features(X))
        return G + (values + net.values(theta, net.compute_features(X)))[..., None]

    assert evaluate_with_onnx(function, example, X) == pytest.approx(function(X).numpy(), abs=1e-10)


@pytest.mark.parametrize("student", [CascadeNetwork(), KernelStudent(rank=2, bent=True)])
def test_tracing_supports_cascade_and_warped_members(student):
    rng = torch.Generator().manual_seed(0)
    X, example, new = torch.randn(3, 30, 3, generator=rng).double() / 2
    task = Task(Measurements(X.tanh(), X.sum(1, keepdim=True).exp()), X[:2], Target(X), 0)
    belief = student.fit(task, None).belief

    def function(X):
        return torch.cat([belief.mean(X), belief.variance(X)], 1)

    assert evaluate_with_onnx(function, example, new) == pytest.approx(
        function(new).numpy(), abs=1e-7
    )


def test_decompositions_keep_double_precision():
    def function(x):
        rest = x.clone()
        rest[::2] = x[::2].relu()
        values = [(9 * x).erf(), x.asin(), x.cos(), (30 * x).sigmoid(), rest, x.cumprod(0)]
        values += [(9 * x).atan(), x.tan(), x.sinh(), x.cosh(), x.cumsum(0), gelu(x), x.softmax(0)]
        values += [x.exp2(), (x + 2).rsqrt(), x.gather(0, (99 * x.abs()).floor().long())]
        tiny = 1e-12 * x
        return torch.stack([*values, 1e12 * tiny.expm1(), 1e12 * tiny.log1p(), (x + 2).log10()])

    x = torch.linspace(-1, 1, 201).double()
    assert evaluate_with_onnx(function, x.flip(0), x) == pytest.approx(
        function(x).numpy(), abs=1e-12
    )


def test_any_row_count_is_accepted_and_invalid_rows_give_nan(
    mixed_study, get_mixed_model, tmp_path
):
    model, rows, path = get_mixed_model(), mixed_study.sample_points(64), tmp_path / "m.onnx"
    model.export(path)
    for n in (0, 1, 32, 64):
        assert run_onnx(path, rows[:n]).y.tolist() == pytest.approx(
            model.predict(rows).y[:n].tolist()
        )
    rows.loc[0, "metal"], rows.loc[1, "dose"], rows.loc[2, "a"] = "lead", 0, np.nan
    actual = run_onnx(path, rows)
    assert actual[:3].isna().all(axis=None) and actual[3:].notna().all(axis=None)


def test_metadata_contain_ranges_levels_and_rmse(get_mixed_model, tmp_path):
    (model := get_mixed_model()).export(tmp_path / "m.onnx")
    stored = {p.key: json.loads(p.value) for p in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert stored["parameters"]["dose"] == {"type": "float", "scale": "log", "range": [0.1, 10]}
    assert stored["parameters"]["metal"]["levels"] == ["tin", "zinc", "Fe³⁺"]
    assert stored["constraints"] == [{"weights": {"a": 1, "b": 1}, "bound": 1.2, "equality": False}]
    assert stored["expected_rmse"] == model.expected_rmse().to_dict()


STANDALONE_SCRIPT = """
import importlib.util, json, sys
sys.path.append(".")
assert not any(map(importlib.util.find_spec, ["torch", "ax", "fisher_design", "onnx"]))
import numpy, onnxruntime
feed = {name: numpy.array(values) for name, values in json.loads(sys.argv[1]).items()}
print(onnxruntime.InferenceSession("m.onnx").run(["rate"], feed)[0].tolist())
"""


def test_file_runs_with_only_onnxruntime_and_numpy(mixed_study, get_mixed_model, tmp_path):
    model, rows = (
        get_mixed_model(),
        mixed_study.sample_points(3)[list(mixed_study.encoding.axes)].astype({"coats": float}),
    )
    model.export(tmp_path / "m.onnx")
    for package in (np, onnxruntime):
        package_directory = Path(package.__file__).parent
        for directory in (package_directory, package_directory.with_suffix(".libs")):
            (tmp_path / directory.name).symlink_to(directory)
    command = [
        sys.executable,
        "-I",
        "-S",
        "-c",
        STANDALONE_SCRIPT,
        json.dumps(rows.to_dict("list")),
    ]
    stdout = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(stdout) == pytest.approx(model.predict(rows).rate.tolist())


def test_export_rejects_wrong_suffix_duplicate_names_and_missing_extra(
    make_study, get_mixed_model, tmp_path, monkeypatch
):
    (saved := tmp_path / "study.json").write_text("{}")
    with pytest.raises(FileExistsError, match="another name"):
        get_mixed_model().export(saved)
    study = make_study(SQUARE, {Output("y"): lambda p: p.u, Output("y_std"): lambda p: p.v})
    with pytest.raises(ValueError, match="y_std"):
        study.fit_model(n=8).export(tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"fisher-design\[onnx\]"):
        get_mixed_model().export(tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == [saved] and saved.read_text() == "{}"
