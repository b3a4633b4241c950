"""A run stops only at an error that has been verified."""

import numpy as np
import pytest
import torch

import fisher_design as fd
import fisher_design_ax as fda


def test_constant_input_blocks_stopping(lab, method):
    client, sheet = lab.create_client(method), lab.sample_points(30).assign(v=0.5)
    fda.attach_measurements(client, sheet.assign(y=lab.compute_truth(sheet)))
    assert "do not yet cover" in " ".join(fda.fitted_model(client).why_not(10.0))


def test_constant_readings_allow_stopping_only_when_numerous(lab):
    client = lab.create_client("min_entropy")
    fda.attach_measurements(client, lab.sample_points(30).assign(y=0.0))
    assert "readings are equal" in " ".join(fda.fitted_model(client).why_not(0.1))
    fda.attach_measurements(client, lab.sample_points(40, seed=5).assign(y=0.0))
    assert fda.fitted_model(client).reaches(0.1)


def test_outlier_is_remeasured_before_stopping(lab):
    client, sheet = lab.create_client("auto"), lab.sample_table(40)
    sheet.loc[7, "y"] += 1
    fda.attach_measurements(client, sheet)
    assert "outlier" in " ".join(fda.fitted_model(client).why_not(0.5))
    suggestions = lab.suggest_points(client, 3)
    assert (suggestions == sheet.loc[7, ["u", "v"]]).all(axis=1).sum() == 1
    for index, point in suggestions.iterrows():
        client.complete_trial(index, lab.measure(point))
    model = fda.fitted_model(client)
    assert model.reaches(0.5) and model.wild_readings().index.tolist() == [7]


@pytest.mark.parametrize("repeats", [True, False])
def test_misspecified_module_does_not_stop_below_true_error(lab, repeats):
    plane = torch.nn.Linear(2, 1)
    torch.nn.init.ones_(plane.weight), torch.nn.init.ones_(plane.bias)
    client = lab.create_client(fd.Method(student=plane), measured=150, repeats=repeats)
    model, error = fda.fitted_model(client), lab.compute_rmse(client)
    assert model.expected_rmse().y < error / 3
    assert not model.reaches(0.8 * error) and model.reaches(1.5 * error)


def test_readings_that_contradict_forecasts_delay_stopping(lab):
    client = lab.create_client("auto", measured=30)
    fda.run(client, lab.measure, trials=12, batch_size=4)
    assert fda.fitted_model(client).reaches(0.02)
    fda.run(
        client, lambda p: lab.compute_truth(p) + 0.2 * np.sin(9 * p["v"]), trials=8, batch_size=8
    )
    assert not fda.fitted_model(client).reaches(0.02)
