"""Bounded, log-scale and binary outputs through Ax."""

import numpy as np
import pandas as pd
import pytest
import torch
from ax.adapter.cross_validation import cross_validate

import fisher_design_ax as fda
from fisher_design import Method, ModuleStudent
from fisher_design_ax.private.client import get_node

OUTPUTS = [
    fda.Output("share", bounds=(0, 100)),
    fda.Output("size", scale="log"),
    fda.BinaryOutput("passed"),
]


def compute_truth(p):
    share = np.clip(160 * p["u"] - 30, 0, 100)
    return pd.DataFrame({"share": share, "size": np.exp(8 * p["v"] - 4), "passed": p["u"] > 0.5})


def create_measured_client(lab, method, n=40):
    client, points = lab.create_client(method, outputs=OUTPUTS), lab.sample_points(n)
    table = compute_truth(points).astype(float)
    table["size"] *= np.exp(0.05 * lab.rng.normal(size=n))
    fda.attach_measurements(client, points.join(table))
    return client


def test_declarations_survive_saving_and_bare_names(lab, tmp_path):
    client = lab.create_client(outputs=OUTPUTS, spec={"share": (80, None)}, shared=["u"])
    fda.save(client, tmp_path / "study.json")
    client = fda.load(tmp_path / "study.json")
    fda.configure_design(client, ["passed", "share", fda.Output("size"), "y"])
    settings = get_node(client).settings
    assert settings.outputs == [OUTPUTS[2], OUTPUTS[0], fda.Output("size"), fda.Output("y")]
    assert (settings.spec, settings.shared) == ({"share": (80, None)}, ("u",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["size", OUTPUTS[1]]}, "twice"),
        ({"spec": {"colour": (0, 1)}}, "the outputs are"),
        ({"spec": {"share": 80}}, "pair of numbers"),
        ({"spec": {"share": (None, None)}}, "at least one"),
        ({"spec": {"share": (90, 80)}}, "lower first"),
        ({"spec": {"share": (101, None)}}, "No value"),
        ({"spec": {"size": (None, 0)}}, "No value"),
        ({"shared": ["oven"]}, "tunable parameters"),
        ({"method": Method(student=ModuleStudent(torch.nn.Linear(2, 3)))}, "cannot learn"),
    ],
)
def test_invalid_declaration_raises(lab, options, message):
    with pytest.raises(ValueError, match=message):
        lab.create_client(**{"outputs": OUTPUTS} | options)


@pytest.mark.parametrize("method", ["multi_point", "gp"])
def test_predictions_and_intervals_respect_output_types(lab, method):
    client, test = create_measured_client(lab, method), lab.sample_points(200, seed=9)
    model, expected = fda.fitted_model(client), compute_truth(test)
    mean, (low, high) = model.predict(test), model.predict_interval(test)
    assert (low <= high).all(axis=None) and (low >= 0).all(axis=None)
    assert high["share"].max() == 100 and high["passed"].max() <= 1
    assert np.log(mean["size"] / expected["size"]).abs().mean() < 0.1
    assert ((mean["passed"] > 0.5) == expected["passed"]).mean() > 0.9
    assert expected["size"].between(low["size"], high["size"]).mean() > 0.7
    assert (model.noise_std(test)["size"] / mean["size"]).between(0.02, 0.12).all()
    assert (model.success_probability(test) == 1).all()

    point = test.iloc[0].to_dict()
    pd.testing.assert_frame_equal(model.predict(point), mean[:1])
    ax_means = {name: value for name, (value, _) in client.predict([point])[0].items()}
    assert ax_means == pytest.approx(mean.iloc[0].to_dict())
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(point, 95)


def test_cross_validation_respects_output_types(lab):
    client = create_measured_client(lab, "gp", n=24)
    results = cross_validate(client._generation_strategy.adapter, untransform=True)
    observed = pd.DataFrame([result.observed.data.means_dict for result in results])
    predicted = pd.DataFrame([result.predicted.means_dict for result in results])
    assert predicted["share"].between(0, 100).all() and predicted["passed"].between(0, 1).all()
    assert np.log(predicted["size"] / observed["size"]).abs().median() < 0.1


def test_output_can_be_redeclared_mid_experiment(lab):
    client = lab.create_client("min_entropy", measured=10)
    client.get_next_trials(1)
    client.complete_trial(10, {"y": -1.0})
    assert fda.fitted_model(client).learning_curve().index.tolist() == [10, 11]
    with pytest.raises(ValueError, match=r"Trial 10 has y = -1\.0: a log scale"):
        fda.configure_design(client, [fda.Output("y", scale="log")])
    assert get_node(client).settings.outputs == [fda.Output("y")]

    client.attach_data(10, {"y": 1.0})
    fda.configure_design(client, [fda.Output("y", scale="log")])
    curve = fda.fitted_model(client).learning_curve()
    assert curve.index.tolist() == [11], "earlier errors were in other units"
