import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import DerivedParameterConfig as Derived
from ax.api.configs import RangeParameterConfig as Range
from ax.core import Experiment, ParameterConstraint, ParameterType, RangeParameter, SearchSpace

import fisher_design_ax as fda
from fisher_design.method import METHODS

MIXED = [
    Range("x", (0, 1), "float"),
    Range("rate", (1e-4, 1), "float", scaling="log"),
    Range("n", (1, 6), "int"),
    Range("step", (0, 1), "float", step_size=0.1),
    Choice("size", ["small", "medium", "large"], "str", is_ordered=True),
    Choice("solvent", ["water", "ethanol", "acetone"], "str", is_ordered=False),
    Choice("stir", [True, False], "bool", is_ordered=False),
    Choice("pressure", [2.5], "float"),
    Derived("rest", "1 - x", "float"),
]


def list_points(client):
    return [trial.arm.parameters for trial in client._experiment.trials.values()]


def assert_feasible(client):
    for point in list_points(client):
        client._experiment.search_space.validate_membership(point)


def test_mixed_constrained_space(lab, method):
    def measure(p):
        return {"y": p["x"] + 0.1 * p["n"] + (p["solvent"] == "water") + 0.1 * np.log(p["rate"])}

    client = lab.create_client(method, 0, "y", MIXED, ["4 * x + n + step <= 6"], initial_trials=24)
    fda.run(client, measure, trials=26, batch_size=24)
    fixed = {"solvent": "acetone", "n": 5, "rate": 0.003, "pressure": 2.5}
    for point in client.get_next_trials(2, fixed_parameters=fixed).values():
        assert point.items() >= fixed.items()
    assert_feasible(client)
    assert lab.list_generator_keys(client) == ["initial"] * 24 + [method] * 4
    points = pd.DataFrame(list_points(client))
    assert (points.rate < 1e-2).mean() > 0.25 and points.solvent.nunique() == 3
    point = list_points(client)[0]
    assert client.predict([point])[0]["y"][0] == pytest.approx(measure(point)["y"], abs=0.1)


def test_mixture_in_thin_region(lab, method):
    ranges = [Range(name, (0, 1), "float") for name in "abc"] + [Derived("d", "1-a-b-c", "float")]
    client = lab.create_client(
        method, 0, "y", ranges, ["a + b + c <= 1", "a - b <= 0.0001", "a >= b"]
    )
    fda.run(client, lambda p: {"y": p["a"] + p["d"] ** 0.5 * p["c"]}, trials=12, batch_size=8)
    assert_feasible(client)
    points = pd.DataFrame(list_points(client))
    assert len(points) == 12 and (points >= 0).all(axis=None) and np.allclose(points.sum(axis=1), 1)
    assert np.ptp(points.a) > 0.2
    resolved_design = client._generation_strategy.current_node.get_design()
    assert resolved_design.encoding.is_feasible(resolved_design.target.points).all()


def test_purely_categorical_space(lab, method):
    levels = {"p": 0.0, "q": 2.0, "r": 1.0}
    choices = [Choice(name, list(levels), "str", is_ordered=False) for name in "ab"]
    client = lab.create_client(method, 0, "y", choices, repeats=False, initial_trials=6)
    report = fda.run(
        client, lambda p: {"y": levels[p["a"]] - levels[p["b"]]}, trials=20, batch_size=6
    )
    assert report.reason == "exhausted"
    assert len(report.completed) == len({tuple(p.values()) for p in list_points(client)}) == 9
    with pytest.raises(ValueError, match="exhausted"):
        client.get_next_trials(1)


def test_design_is_invariant_to_units_and_scales(lab, method):
    def run_design(parameters, to_unit, factor):
        def measure(point):
            p = to_unit(point)
            return {"y": lab.compute_truth(p), "z": factor * np.cos(3 * p["v"])}

        client = lab.create_client(method, 0, ["y", "z"], parameters)
        fda.run(client, measure, trials=10, batch_size=8)
        return pd.DataFrame(map(to_unit, list_points(client)))

    rescaled = [Range("u", (300, 500), "float"), Range("v", (1e-4, 1), "float", scaling="log")]
    scaled = run_design(
        rescaled, lambda p: {"u": p["u"] / 200 - 1.5, "v": np.log10(p["v"]) / 4 + 1}, 1e6
    )
    pd.testing.assert_frame_equal(scaled, run_design(None, dict, 1.0), atol=1e-5)


def test_output_weights_steer_suggestions(lab):
    def suggest_u(weights):
        client = lab.create_client("gp", 0, ["y", "z"], output_weights=weights)
        sheet = lab.sample_points(24).assign(y=lab.compute_truth, z=lab.compute_truth)
        fda.attach_measurements(
            client, sheet.assign(y=sheet.y[sheet.u < 0.5], z=sheet.z[sheet.u > 0.5])
        )
        return lab.suggest_points(client, 2).u

    assert (suggest_u({"z": 0}) > 0.5).all() and (suggest_u({"y": 0}) < 0.5).all()


@pytest.mark.parametrize("name", sorted(set(METHODS) - {"auto", "multi_point", "parametric", "gp"}))
def test_every_other_method_runs_and_predicts(lab, name):
    client = lab.create_client(name, measured=10)
    assert fda.run(client, lab.measure, trials=1).completed == [10]
    assert lab.list_generator_keys(client)[-1] == name
    assert lab.compute_rmse(client) < 0.3


def test_wide_and_log_scaled_integers(lab):
    integers = [Range("a", (1, 10**9), "int"), Range("b", (1, 10_000), "int", scaling="log")]
    client = lab.create_client("gp_sobol", 0, "y", integers)
    points = lab.suggest_points(client, 32)
    assert_feasible(client)
    assert 0.4 < (points.a < 5e8).mean() < 0.6 and 0.4 < (points.b < 100).mean() < 0.7


def test_custom_experiment_with_equality_and_logit_scale(lab):
    ranges = [RangeParameter(name, ParameterType.FLOAT, 0, 1) for name in "uvw"]
    share = RangeParameter("p", ParameterType.FLOAT, 0.001, 0.999, logit_scale=True)
    client = Client()
    client.set_experiment(
        Experiment(SearchSpace([*ranges, share], [ParameterConstraint(equality="u + v + w == 1")]))
    )
    client.configure_optimization("y")
    client.set_generation_strategy(
        fda.generation_strategy(["y"], method="deterministic", seed=0, initial_trials=8)
    )
    assert len(fda.run(client, lab.measure, trials=10, batch_size=8).completed) == 10
    assert_feasible(client)


def test_hierarchical_space_raises(lab):
    parent = Choice("kind", ["a", "b"], "str", is_ordered=False, dependent_parameters={"a": ["u"]})
    with pytest.raises(ValueError, match=r"Hierarchical.*\['kind'\]"):
        lab.create_client(parameters=[parent, Range("u", (0, 1), "float")])


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"typo": 1}, "'typo' cannot be fixed"),
        ({"rest": 0.5}, "'rest' cannot be fixed"),
        ({"x": 2.0}, "'x' cannot be fixed at 2.0"),
        ({"n": 2.5}, "'n' cannot be fixed at 2.5"),
        ({"pressure": 1.0}, "'pressure' cannot be fixed at 1.0"),
        ({"x": 1.0, "n": 6}, "No point satisfies"),
    ],
)
def test_invalid_fixed_parameters_raise(lab, fixed, message):
    client = lab.create_client(parameters=MIXED, constraints=["4 * x + n <= 6"])
    with pytest.raises(ValueError, match=message):
        client.get_next_trials(1, fixed_parameters=fixed)
    assert not list_points(client)


@pytest.mark.parametrize(
    ("has_pool", "expected_factors", "expected_numeric"),
    [(False, [[0], [1], [2], [3, 4, 5]], [0, 1, 2]), (True, [[0, 1], [2], [3, 4, 5]], [2])],
)
def test_schema_follows_search_space(lab, has_pool, expected_factors, expected_numeric):
    """Exactly one of u and v is set in each row. That makes them a choice only in a pool."""
    solvent = Choice("solvent", ["a", "b", "c"], "str", is_ordered=False)
    ranges = [Range(name, (0, 1), "float") for name in "uvw"]
    rows = pd.DataFrame({"u": [0, 1] * 3, "v": [1, 0] * 3, "w": np.linspace(0, 1, 6)})
    rows["solvent"] = list("abcabc")
    pool = rows if has_pool else None
    client = lab.create_client("min_entropy", parameters=[*ranges, solvent], candidates=pool)
    fda.attach_measurements(client, rows.assign(y=range(6)))
    schema = fda.fitted_model(client).fit.task.schema
    assert schema.list_factors(6) == expected_factors
    assert schema.list_numeric_columns(6) == expected_numeric
