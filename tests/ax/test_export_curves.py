import numpy as np
import onnxruntime
import pytest

import fisher_design_ax as fda

T = np.linspace(0, 1, 60)
CURVES = {
    "travelling peak": (
        {},
        lambda p: (1 + p["v"]) * np.exp(-(((T - 0.25 - p["u"] / 2) / 0.06) ** 2)),
    ),
    "warped decay": ({}, lambda p: np.exp(3 * p["v"] - (1 + 5 * p["u"]) * T)),
    "log scale": ({"scale": "log"}, lambda p: np.exp(p["v"] - p["u"] * T)),
    "bounded": ({"bounds": (0, 1)}, lambda p: np.clip(p["v"] + p["u"] * T - 0.2, 0, 1)),
}


@pytest.mark.parametrize("shape", CURVES)
def test_exported_curve_matches_predictions(shape, lab, tmp_path):
    options, function = CURVES[shape]
    curve, table = fda.CurveOutput("s", axis=T, **options), lab.sample_table(24)
    client = lab.create_client("min_entropy", outputs=[curve, "y"])
    values = table.apply(function, axis=1, result_type="expand").set_axis(curve.columns, axis=1)
    fda.attach_measurements(client, table.join(values))
    model, rows = fda.fitted_model(client), lab.sample_points(40, seed=5)
    model.export(tmp_path / "m.onnx")
    inputs = {"u": np.append(rows.u, np.nan), "v": np.append(rows.v, 0)}
    s, y, s_std, y_std = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    assert s.shape == (41, 60) and np.isnan(s[-1]).all()
    assert np.c_[s, y][:-1] == pytest.approx(model.predict(rows).to_numpy(), abs=1e-7)
    assert np.c_[s_std, y_std][:-1] == pytest.approx(model.predict_std(rows).to_numpy(), abs=1e-7)
