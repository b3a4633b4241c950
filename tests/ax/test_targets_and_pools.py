import numpy as np
import pandas as pd
import pytest
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import RangeParameterConfig as Range
from scipy import stats

import fisher_design_ax as fda


def get_target_sample(client):
    settings = client._generation_strategy.current_node.settings
    return settings.target, settings.target_weights


def test_target_weights_steer_suggestions(lab, method):
    rows = lab.sample_points(300, seed=3)
    weights = np.where((rows < 0.3).all(axis=1), 1.0, 1e-4)
    client = lab.create_client(method, target=rows, target_weights=weights)
    fda.attach_measurements(client, lab.sample_table(30).query("u > 0.4 or v > 0.4"))
    assert (lab.suggest_points(client, 3).median() < 0.35).all()


def test_target_weights_accept_column_series_or_list(lab):
    rows = lab.sample_points(5).assign(share=[1.0, 2, 3, 4, 5])
    rows.loc[5] = np.nan
    for weights in ("share", rows.share[::-1], rows.share.tolist()):
        _, row_weights = get_target_sample(lab.create_client(target=rows, target_weights=weights))
        assert row_weights.tolist() == [1, 2, 3, 4, 5]


def test_distributions_use_raw_units_and_are_truncated(lab):
    parameters = [
        Range("T", (300, 500), "float"),
        Range("c", (1e-4, 1), "float", scaling="log"),
        Range("n", (0, 10), "int"),
        Range("free", (0, 1), "float"),
    ]
    distributions = {
        "T": stats.norm(480, 20),
        "c": stats.lognorm(0.5, scale=0.01),
        "n": stats.binom(10, 0.2),
    }
    client = lab.create_client("gp", parameters=parameters, target=distributions)
    rows, _ = get_target_sample(client)
    assert rows["T"].mean() == pytest.approx(stats.truncnorm(-9, 1, 480, 20).mean(), abs=0.2)
    assert rows.c.median() == pytest.approx(0.01, rel=0.02)
    assert (rows.n == 0).mean() == pytest.approx(0.8**10, abs=0.01)
    assert rows.free.mean() == pytest.approx(0.5, abs=0.01)
    assert lab.suggest_points(client, 8).c.between(0.001, 0.1).all()


@pytest.mark.parametrize("width", [0.2, 1e-5])
def test_distribution_is_restricted_to_constraints(lab, width):
    client = lab.create_client(
        constraints=[f"u - v <= {width}", "u >= v"], target={"u": stats.norm(0.5, 0.05)}
    )
    rows, row_weights = get_target_sample(client)
    assert (rows.u - rows.v).between(-1e-12, width + 1e-12).all()
    variance = np.average((rows.u - 0.5) ** 2, weights=row_weights)
    assert variance**0.5 == pytest.approx(0.05, rel=0.1)


def test_suggestions_are_feasible_when_target_is_not(lab):
    client = lab.create_client(
        measured=6, constraints=["u + v <= 0.5"], target=lab.sample_points(50)
    )
    assert (lab.suggest_points(client, 8).sum(axis=1) <= 0.5 + 1e-12).all()


def test_pool_suggests_each_row_once_then_raises(lab, method):
    parameters = [
        Range("u", (1e-3, 1), "float", scaling="log"),
        Range("v", (0, 1), "float"),
        Choice("kind", ["a", "b", "c"], "str", is_ordered=False),
    ]
    pool = (
        lab.sample_points(15)
        .assign(kind=list("abc") * 5, note="x")
        .rename(index="sample {}".format)
    )
    pool.loc["sample 13"] = pool.loc["sample 1"]
    pool.loc["sample 14", "v"] = 7.0
    client = lab.create_client(method, parameters=parameters, candidates=pool)
    fda.attach_measurements(client, pool[:1].assign(y=lab.compute_truth))
    fda.run(client, lab.measure, trials=8, batch_size=8)
    client.mark_trial_failed(lab.suggest_points(client).index[0])
    last = lab.suggest_points(client, 5)
    assert len(last) == 3
    rows = fda.candidate_rows(client)
    assert sorted(rows) == sorted(pool.index[:13])
    assert last.to_numpy().tolist() == pool.loc[rows[last.index], last.columns].to_numpy().tolist()
    with pytest.raises(ValueError, match="pool is exhausted"):
        client.get_next_trials(1)


def test_pool_with_repeats_and_fixed_parameters(lab):
    pool = pd.DataFrame({"u": [0.0, 0.0, 1.0], "v": [0.0, 1.0, 1.0]})
    client = lab.create_client(candidates=pool, repeats=True)
    assert len(fda.run(client, lab.measure, trials=10, batch_size=8).completed) == 10
    assert lab.suggest_points(client, 2, fixed_parameters={"u": 1.0}).to_numpy().tolist() == [
        [1, 1],
        [1, 1],
    ]
    with pytest.raises(ValueError, match="with these fixed_parameters"):
        client.get_next_trials(1, fixed_parameters={"u": 0.5})


def test_large_pool_gives_distinct_rows(lab, method):
    client = lab.create_client(method, measured=7, candidates=lab.sample_points(50_000, seed=4))
    lab.suggest_points(client, 4)
    assert fda.candidate_rows(client).nunique() == 4


def test_cost_steers_suggestions_to_cheap_points(lab, method):
    pool = lab.sample_points(200, seed=4).eval("price = 1 + 10_000 * (u > 0.5)")
    client = lab.create_client(method, measured=12, candidates=pool, cost="price")
    fda.configure_design(client, ["y"], initial_trials=1)
    assert lab.suggest_points(client, 4).u.median() < 0.5
    client.mark_trial_abandoned(12)
    fda.configure_design(client, ["y"], candidates=None, cost=lambda p: 1 + 10_000 * (p["u"] < 0.5))
    assert (lab.suggest_points(client, 4).u > 0.45).all()


def test_non_positive_cost_raises(lab):
    client = lab.create_client(measured=8, cost=lambda p: p["u"] - 2)
    with pytest.raises(ValueError, match="must be positive"):
        client.get_next_trials(1)
