import random

import numpy as np
import pandas as pd
import pytest
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig as Range
from scipy import stats

import fisher_design_ax as fda

ROWS = pd.DataFrame({"u": [0.1, 0.2], "v": [0.3, 0.4]})


def create_bare_client(count=2, **options):
    client = Client(**options)
    names = ["u", "v", *(f"x{i}" for i in range(count - 2))]
    client.configure_experiment([Range(name, (0, 1), "float") for name in names])
    return client


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "Unknown method 'best'.*multi_point"),
        ({"metod": "gp"}, "Unknown option.*metod"),
        ({"outputs": []}, "one or more names"),
        ({"outputs": ["y", "y"]}, "twice"),
        ({"outputs": ["u"]}, "both a parameter and an output"),
        ({"outputs": [f"y{i}" for i in range(33)]}, "limit of 32"),
        ({"seed": -1}, "seed must be"),
        ({"initial_trials": 2.5}, "initial_trials must be"),
        ({"repeats": "no"}, "repeats must be"),
        ({"output_weights": {"z": 1}}, r"names \['z'\]"),
        ({"output_weights": {"y": -1}}, "positive number"),
        ({"output_weights": {"y": 0}}, "at least one output"),
        ({"cost": "price"}, "no such table"),
        ({"cost": 3}, "cost must"),
        ({"cost": "price", "candidates": ROWS}, r"no column \['price'\]"),
        ({"cost": "price", "candidates": ROWS.assign(price=[1, 0])}, "Row 1, column 'price'"),
        ({"candidates": ROWS * 100}, "None of the 2 candidates"),
        ({"candidates": ROWS.assign(v=[0.1, None])}, "Row 1, column 'v' of the candidates"),
        ({"candidates": ROWS.to_numpy()}, "must be a pandas DataFrame"),
        ({"candidates": pd.DataFrame(index=range(5_000_001))}, "limit of 5,000,000"),
        ({"target": ROWS[["u"]]}, r"no column \['v'\]"),
        ({"target": ROWS * 100}, "their units"),
        ({"target": ROWS[:0]}, "no rows"),
        ({"target": ROWS, "target_weights": [1]}, "one weight for each"),
        ({"target": ROWS, "target_weights": [1, -1]}, "negative weight"),
        ({"target_weights": [1, 1]}, "give a DataFrame"),
        ({"target": {"w": stats.norm()}}, "names 'w'"),
        ({"target": {"u": stats.norm}}, "frozen"),
        ({"target": {"u": stats.norm(400, 10)}}, "next to no mass"),
    ],
)
def test_invalid_option_raises_and_leaves_client_unchanged(options, message):
    client = create_bare_client()
    with pytest.raises((ValueError, TypeError), match=message):
        fda.configure_design(client, **{"outputs": ["y"]} | options)
    assert not client._experiment.metrics and client._maybe_generation_strategy is None


def test_out_of_order_call_names_prerequisite(lab):
    with pytest.raises(ValueError, match="configure_experiment first"):
        fda.configure_design(Client(), ["y"])
    with pytest.raises(ValueError, match="configure_design"):
        fda.fitted_model(create_bare_client())
    with pytest.raises(ValueError, match="no measurements yet"):
        fda.fitted_model(lab.create_client())


def test_sizes_over_limits_raise(lab):
    with pytest.raises(ValueError, match="65 input columns"):
        fda.configure_design(create_bare_client(65), ["y"])
    with pytest.raises(ValueError, match="limit of 50,000"):
        fda.attach_measurements(lab.create_client(), lab.sample_table(50_001))
    with pytest.raises(ValueError, match="limit of 50,000"):
        fda.run(lab.create_client(), lab.measure, trials=50_001)


def test_seed_determines_design_and_global_rng_is_unchanged(lab, method):
    def suggest(global_seed):
        random.seed(global_seed), np.random.seed(global_seed), torch.manual_seed(global_seed)
        before = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        suggestions = lab.suggest_points(
            lab.create_client(method, measured=6, constraints=["u + v <= 0.2"]), 3
        )
        after = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        assert before == after
        return suggestions

    pd.testing.assert_frame_equal(suggest(1), suggest(2), check_exact=True)


def test_seeded_client_is_reproducible_without_duplicates(lab):
    def suggest(**options):
        client = create_bare_client(**options)
        fda.configure_design(client, ["y"], method="passive")
        return pd.concat(lab.suggest_points(client) for _ in range(12))

    assert len(suggest(random_seed=3).drop_duplicates()) == 12
    assert suggest(random_seed=3).equals(suggest(random_seed=3))
    assert not suggest().equals(suggest())


def test_non_identifier_output_names_round_trip(lab, tmp_path):
    names = ["L*", "E", "a-b", "yield %", "lambda", "größe", "print('text')"]
    client = lab.create_client("min_entropy", outputs=names)

    def measure(p):
        return {name: k + p["u"] for k, name in enumerate(names)} | {"runtime": 12.0}

    fda.run(client, measure, trials=9, batch_size=8)
    client.save_to_json_file(tmp_path / "names.json")
    loaded = Client.load_from_json_file(tmp_path / "names.json")
    expected = {name: k + 0.5 for k, name in enumerate(names)}
    predicted = loaded.predict([{"u": 0.5, "v": 0.5}])[0]
    assert {name: mean for name, (mean, _) in predicted.items()} == pytest.approx(
        expected, abs=1e-3
    )
    assert fda.fitted_model(loaded).outputs == names
    assert len(loaded.get_next_trials(1)) == 1


def test_misspelled_output_raises_and_keeps_data(lab):
    client = lab.create_client(outputs=["Y"])
    for index, point in client.get_next_trials(8).items():
        client.complete_trial(index, lab.measure(point))
    with pytest.raises(ValueError, match=r"no measurements of \['Y'\].*report \['y'\]"):
        client.get_next_trials(1)
    fda.configure_design(client, ["y"])
    assert fda.fitted_model(client).points == 8


def test_switching_method_keeps_data_and_other_options(lab):
    pool = lab.sample_points(40, seed=5)
    client = lab.create_client("multi_point", measured=10, candidates=pool)
    fda.run(client, lab.measure, trials=1)
    for name in ("gp", "parametric", "auto"):
        fda.configure_design(client, ["y"], method=name)
        fda.run(client, lab.measure, trials=1)
    assert lab.list_generator_keys(client)[10:] == ["multi_point", "gp", "parametric", "auto"]
    assert fda.candidate_rows(client).index.tolist() == [10, 11, 12, 13]
    fda.configure_design(client, ["y"], method="passive", candidates=None)
    assert not lab.suggest_points(client).u.isin(pool.u).any()
    assert fda.fitted_model(client).points == 14
