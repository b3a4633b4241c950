"""Each method of the papers, run by a real Ax client."""

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

import fisher_design as fd
import fisher_design_ax as fda

PARAMETERS = [RangeParameterConfig(name, (-1, 1), "float") for name in "ab"]
POINTS = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (200, 2)), columns=["a", "b"])
BACKPROP_STUDENT = fd.Perceptron(hidden=2, restarts=False, trainer=fd.BackPropagation(cycles=40))


def evaluate_plane(point):
    return 2 * point["a"] - point["b"]


def evaluate_ridge(point):
    return np.tanh(evaluate_plane(point))


def create_client(method, function, parameters=PARAMETERS, constraints=None, **columns):
    client = Client()
    client.configure_experiment(parameters=parameters, parameter_constraints=constraints)
    fda.configure_design(client, outputs=["y"], method=method, seed=0, initial_trials=12)
    initial_points = POINTS[:12].assign(**columns)
    noise = np.random.default_rng(1).normal(0, 0.01, 12)
    fda.attach_measurements(client, initial_points.assign(y=function(initial_points) + noise))
    return client


def run_trials(client, function, trial_count):
    trials = client.get_next_trials(max_trials=trial_count)
    for index, parameters in trials.items():
        client.complete_trial(index, raw_data={"y": float(function(parameters))})
    return pd.DataFrame(trials.values())


@pytest.mark.parametrize(
    ("method", "function"),
    [
        pytest.param("parametric", evaluate_ridge, id="parametric"),
        pytest.param("deterministic", evaluate_ridge, id="deterministic"),
        pytest.param("reference_point", evaluate_ridge, id="reference_point"),
        pytest.param("max_variance", evaluate_ridge, id="max_variance"),
        pytest.param("min_entropy", evaluate_plane, id="min_entropy"),
        pytest.param(fd.Method(criterion=fd.Entropy()), evaluate_ridge, id="D-optimal MLP"),
        pytest.param(fd.Method(student=BACKPROP_STUDENT), evaluate_ridge, id="back-propagation"),
        pytest.param(
            fd.Method(student=fd.GibbsPerceptron(decay=0.01), criterion=fd.Entropy()),
            evaluate_plane,
            id="Gibbs",
        ),
    ],
)
def test_method_learns_and_resumes_from_a_file(method, function, tmp_path):
    client = create_client(method, function)
    points = run_trials(client, function, 3)
    assert points.abs().max(axis=None) <= 1 and len(points.drop_duplicates()) > 1
    predicted = fda.fitted_model(client).predict(POINTS)["y"]
    assert (predicted - function(POINTS)).std() < 0.1 * function(POINTS).std()
    fda.save(client, tmp_path / "run.json")
    assert fda.load(tmp_path / "run.json").get_next_trials(1) == client.get_next_trials(1)


def test_min_entropy_finds_the_factorial_design():
    points = run_trials(create_client("min_entropy", evaluate_plane), evaluate_plane, 8)
    assert (points.abs() == 1).all(axis=None)
    assert len(points.drop_duplicates()) == 4


@pytest.mark.parametrize("method", ["parametric", "max_variance", "min_entropy"])
def test_suggestions_are_feasible_in_a_mixed_constrained_space(method):
    parameters = [
        *PARAMETERS,
        RangeParameterConfig("pass_count", (1, 4), "int"),
        ChoiceParameterConfig("paper", ["matt", "gloss", "silk"], "str", is_ordered=False),
    ]
    columns = {"pass_count": [1, 2, 3, 4] * 3, "paper": ["matt", "gloss", "silk"] * 4}
    client = create_client(method, evaluate_ridge, parameters, ["a + b <= 0"], **columns)
    points = run_trials(client, evaluate_ridge, 3)
    assert (points["a"] + points["b"]).max() <= 1e-9
    assert set(points["pass_count"]) <= {1, 2, 3, 4}
    assert set(points["paper"]) <= set(columns["paper"])
