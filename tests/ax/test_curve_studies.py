"""Curves through Ax: trials, tables, saving, stopping and the fitted model."""

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client

import fisher_design as fd
import fisher_design_ax as fda
from fisher_design.students.base import PerOutput
from fisher_design.students.kernel import KernelStudent

WAVELENGTHS = np.arange(400, 700, 10)
SPECTRUM = fda.CurveOutput("s", axis=WAVELENGTHS)
KERNEL = fd.Method(student=PerOutput(KernelStudent()), search=fd.Optimum(candidates=64))


def compute_spectrum(p, nm=WAVELENGTHS):
    return np.exp(-(1 + 2 * p["u"]) * (nm - 400) / 300) * (1 + p["v"])


def measure(p):
    return {"s": compute_spectrum(p), "y": p["u"] - p["v"]}


def build_table(lab, n, curve=SPECTRUM):
    points = lab.sample_points(n)
    values = [compute_spectrum(p, np.array(curve.axis)) for _, p in points.iterrows()]
    return points.join(pd.DataFrame(values, columns=curve.columns)).assign(y=points.u - points.v)


@pytest.fixture
def client(lab):
    return lab.create_client(KERNEL, outputs=[SPECTRUM, "y"])


@pytest.fixture
def measured_client(client, lab):
    fda.attach_measurements(client, build_table(lab, 20))
    return client


def test_run_with_curve_and_scalar_reaches_requested_rmse(client, lab):
    report = fda.run(client, measure, until_rmse={"s": 0.005}, trials=60, batch_size=4)
    model, truth = fda.fitted_model(client), build_table(lab, 50)
    assert report.reason == "until_rmse"
    assert list(model.predict(truth)) == [*SPECTRUM.columns, "y"]
    assert (model.predict(truth) - truth)[SPECTRUM.columns].pow(2).mean(axis=None) < 0.005**2
    assert set(client._experiment.metrics) == {"s", "y"}
    for summary in (model.learning_curve(), model.input_importance(), model.forecast([99])):
        assert list(summary) == ["s", "y"]
    assert list(model.expected_rmse().index) == list(model.noise_std().index) == ["s", "y"]
    assert list(model.members()) == ["hidden_units", "s", "y"]
    low, high = model.predict_interval(truth)
    assert ((low <= truth[list(low)]) & (truth[list(low)] <= high)).mean(axis=None) > 0.8


@pytest.mark.filterwarnings("ignore:A not p.d., added jitter")  # the readings have no noise
def test_ax_predicts_curve_mean(measured_client):
    point = {"u": 0.3, "v": 0.6}
    predicted = measured_client.predict([point])[0]
    assert predicted["s"][0] == pytest.approx(compute_spectrum(point).mean(), abs=1e-3)
    assert predicted["y"][0] == pytest.approx(-0.3, abs=1e-3)
    measured_client.configure_optimization("y")
    fda.optimize_with_model(measured_client)
    (best,) = measured_client.get_next_trials(1).values()
    assert best["u"] - best["v"] > 0.9


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        (np.ones(29), r"takes 30 numbers.*shape \(29,\)"),
        (np.ones((30, 1)), "takes 30 numbers"),
        (0.5, "takes 30 numbers"),
        (["<1"] * 30, "takes 30 numbers"),
        (np.ones(30) * 1j, "takes 30 numbers"),
        (np.r_[np.ones(29), np.inf], r"'s\[690\]' has an infinite value"),
    ],
)
def test_invalid_curve_leaves_trial_running(client, reading, message):
    (index,) = client.get_next_trials(1)
    with pytest.raises(ValueError, match=message):
        fda.complete_trial(client, index, {"s": reading, "y": 1.0})
    trial = client._experiment.trials[index]
    assert trial.status.is_running
    assert not trial.run_metadata
    assert client._experiment.data.empty


def test_curve_accepts_arrays_lists_series_and_columns(lab):
    client, values = lab.create_client(KERNEL, outputs=[SPECTRUM]), np.r_[np.nan, np.arange(29.0)]
    formats = [
        values,
        {"s": [None, *range(29)]},
        {"s": np.ma.masked_less(np.arange(-1, 29), 0)},
        {"s": pd.Series(values, WAVELENGTHS)[::-1]},
        dict(zip(SPECTRUM.columns, values, strict=True)),
    ]
    for index, result in zip(client.get_next_trials(5), formats, strict=True):
        assert fda.complete_trial(client, index, result).is_completed
    np.testing.assert_array_equal(fda.measured_curves(client), [values] * 5)


def test_attach_data_corrects_value_or_withdraws_curve(measured_client):
    measured_client.attach_data(3, {"s[410]": 7.0})
    measured_client.attach_data(4, {"s": float("nan")})
    curves = fda.measured_curves(measured_client)
    assert curves.loc[3, "s[410]"] == 7
    assert curves.loc[3].notna().all()
    assert 4 not in curves.index
    measured_client.attach_data(4, {"s": 1.0})
    assert 4 in fda.measured_curves(measured_client).index


def test_scalar_reading_for_curve_raises(client):
    (index,) = client.get_next_trials(1)
    client.complete_trial(index, {"s": 0.5, "y": 1.0})
    with pytest.raises(ValueError, match="no value on that curve's axis"):
        client.get_next_trials(1)


def test_table_accepts_arrays_and_later_fills_gaps(client, lab):
    complete = build_table(lab, 6)
    with_gaps = complete.assign(**{"s[500]": np.nan})
    arrays = with_gaps[["u", "v", "y"]].assign(s=list(with_gaps[SPECTRUM.columns].to_numpy()))
    assert fda.attach_measurements(client, arrays) == list(range(6))
    with pytest.warns(UserWarning, match="attached before"):
        fda.attach_measurements(client, complete)
    np.testing.assert_array_equal(fda.measured_curves(client), complete[SPECTRUM.columns])


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda t: t.drop(columns="s[690]"), r"no column \['s\[690\]'\]"),
        (lambda t: t.assign(**{"s[700]": 1.0}), "not on the axis"),
        (lambda t: t.assign(**{"s[400]": "<1"}), "without limits"),
        (lambda t: t[["u", "v", "y"]].assign(s=[[1, 2]] * 3), "Row 0 .* takes 30 numbers"),
    ],
)
def test_invalid_table_attaches_nothing(client, lab, modify, message):
    with pytest.raises(ValueError, match=message):
        fda.attach_measurements(client, modify(build_table(lab, 3)))
    assert not client._experiment.trials


def test_changed_axis_keeps_common_values(measured_client):
    before = fda.measured_curves(measured_client)
    fda.configure_design(measured_client, [fda.CurveOutput("s", axis=[710, 500, 400]), "y"])
    assert fda.measured_curves(measured_client).dropna(axis=1).equals(before[["s[500]", "s[400]"]])
    with pytest.raises(ValueError, match="no value on that curve's axis"):
        fda.configure_design(measured_client, [fda.CurveOutput("s", axis=[1, 2]), "y"])
    fda.configure_design(measured_client, [SPECTRUM, "y"])
    assert fda.measured_curves(measured_client).equals(before)


def test_unmeasured_curve_does_not_block_other_outputs(client, lab):
    fda.attach_measurements(
        client, build_table(lab, 6).assign(**dict.fromkeys(SPECTRUM.columns, np.nan))
    )
    predicted = fda.fitted_model(client).predict(lab.sample_points(2))
    assert predicted[SPECTRUM.columns].isna().all(axis=None)
    assert predicted["y"].notna().all()


def test_long_curve_round_trips_exactly(lab, tmp_path):
    long_curve = fda.CurveOutput("s", axis=np.linspace(400, 700, 5000), scale="log")
    client = lab.create_client(KERNEL, outputs=[long_curve, "y"], output_weights={"s": 2.0})
    readings = build_table(lab, 10, long_curve)
    readings[long_curve.columns] *= 1e-13
    readings.iloc[2, 100:200] = np.nan
    fda.attach_measurements(client, readings)
    client.get_next_trials(1)
    fda.save(client, tmp_path / "study.json")
    loaded = fda.load(tmp_path / "study.json")
    np.testing.assert_array_equal(fda.measured_curves(loaded), readings[long_curve.columns])
    assert len(loaded._experiment.data.df) == 20
    assert loaded.get_next_trials(1) == client.get_next_trials(1)


def test_database_stores_curves_exactly(lab, storage):
    client = lab.create_client(KERNEL, outputs=[SPECTRUM, "y"], storage=storage, name="study")
    fda.attach_measurements(client, build_table(lab, 6))
    fda.run(client, measure, trials=3)
    ((index, point),) = client.get_next_trials(1).items()
    fda.complete_trial(client, index, measure(point))
    loaded = Client.load_from_database("study", storage)
    assert len(fda.measured_curves(client)) == 10
    assert fda.measured_curves(loaded).equals(fda.measured_curves(client))


def test_curve_supports_calibrate_solve_and_spec(measured_client):
    model, point = fda.fitted_model(measured_client), {"u": 0.3, "v": 0.6}
    draws = model.calibrate({"s": compute_spectrum(point)}, std=0.01, samples=200)
    assert draws.mean().to_dict() == pytest.approx(point, abs=0.01)
    solutions = model.solve({"s": compute_spectrum(point)})
    assert solutions.loc[0, ["u", "v"]].to_dict() == pytest.approx(point, abs=0.01)
    assert model.gradient(point)["s[400]", "v"].item() == pytest.approx(1, abs=0.02)
    assert model.probability(point, {"s": (None, 1.7)}).item() > 0.99
    fda.configure_design(measured_client, ["s", "y"], spec={"s[400]": (1.5, None)})
    (suggestion,) = measured_client.get_next_trials(1).values()
    assert suggestion["v"] == pytest.approx(0.5, abs=0.25)


def test_aligned_curve_exports_as_one_tensor(lab, tmp_path):
    onnxruntime, nm = pytest.importorskip("onnxruntime"), np.arange(400, 700, 2)
    client = lab.create_client(KERNEL, outputs=[fda.CurveOutput("s", axis=nm, bounds=(0, None))])
    points = lab.sample_points(24)
    peaks = [(1 + v) * np.exp(-(((nm - 460 - 180 * u) / 20) ** 2)) for u, v in points.to_numpy()]
    fda.attach_measurements(client, points.assign(s=peaks))
    model, test = fda.fitted_model(client), lab.sample_points(7, seed=5)
    assert model.fit.layout.blocks[0].reduction.basis.alignment
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    mean, std = session.run(["s", "s_std"], {name: test[name].to_numpy() for name in "uv"})
    np.testing.assert_allclose(mean, model.predict(test), atol=1e-6)
    np.testing.assert_allclose(std, model.predict_std(test), atol=1e-6)


def test_sheet_records_and_corrects_curve(client, tmp_path):
    path = tmp_path / "sheet.csv"
    fda.write_sheet(client, path, 3)
    sheet = pd.read_csv(path).astype(object)
    sheet[SPECTRUM.columns] = [compute_spectrum(p) for _, p in sheet.iterrows()]
    sheet.assign(y=1.0).to_csv(path, index=False)
    fda.read_sheet(client, path)
    before = fda.measured_curves(client)
    np.testing.assert_array_equal(before, sheet[SPECTRUM.columns].astype(float))
    sheet.loc[1, "s[500]"] = before.loc[1, "s[500]"] = 9.0
    sheet.assign(y=1.0).to_csv(path, index=False)
    fda.read_sheet(client, path)
    assert fda.measured_curves(client).equals(before)


def test_curve_labels_are_matched_or_rejected(lab):
    client = lab.create_client("passive", outputs=[fda.CurveOutput("s", axis=[0.1, 0.2, 0.3]), "y"])
    (index,) = client.get_next_trials(1)
    for result, message in [
        ({"s": pd.Series([1, 2, 3], [0.2, 0.3, 0.4])}, "not on the axis"),
        ({"s[0.1]": 1, "s[0.20]": 2}, "not on the axis"),
        ({"y": np.complex128(1 + 2j)}, "not a value"),
    ]:
        with pytest.raises(ValueError, match=message):
            fda.complete_trial(client, index, result)
    fda.complete_trial(client, index, {"s": pd.Series([3, 2, 1], 0.1 * np.arange(3, 0, -1))})
    assert fda.measured_curves(client).loc[index].tolist() == [1, 2, 3]
