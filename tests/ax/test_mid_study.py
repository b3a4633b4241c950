"""Updates of the search space, previews, and factors shared by a batch."""

import numpy as np
import pandas as pd
import pytest
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import RangeParameterConfig as Range

import fisher_design_ax as fda

U, V = (Range(name, (0, 1), "float") for name in "uv")


def build_choice(*levels):
    return Choice("kind", list(levels), "str", is_ordered=len(levels) == 2)


def complete_batch(lab, client, batch):
    for index, point in batch.iterrows():
        client.complete_trial(index, lab.measure(point))


def test_updated_space_keeps_all_data(lab, tmp_path):
    client = lab.create_client("min_entropy", parameters=[U, V, build_choice("a", "b")])
    complete_batch(lab, client, lab.suggest_points(client, 10))
    original = fda.describe(client)
    parameters = [Range("u", (0.5, 2), "float"), build_choice(*"abc"), Range("t", (0, 9), "float")]
    fda.update_space(client, parameters, backfill={"t": 3}, constraints=["u + v <= 2.5"])
    fda.save(client, tmp_path / "study.json")
    client = fda.load(tmp_path / "study.json")
    assert fda.describe(client).points.equals(original.points.assign(t=3.0))
    assert fda.fitted_model(client).points == 10
    batch = lab.suggest_points(client, 6)
    assert batch.u.min() >= 0.5 and batch.u.max() > 1 and "c" in set(batch.kind)
    assert (batch.t != 3).any() and (batch.u + batch.v).max() <= 2.5 + 1e-9


@pytest.mark.parametrize(
    ("parameter", "backfill", "message"),
    [
        (Range("t", (0, 9), "int"), None, "as its backfill"),
        (Range("t", (0, 9), "int"), {"t": "three"}, "not of the type"),
        (Range("u", (0, 9), "int"), None, "of type float"),
        (U, {"u": 0.5}, "only for added"),
        (build_choice("a", "c", "d"), None, "would lose it"),
        (Range("t", (1, 9), "float", scaling="log"), {"t": 0}, "would lose it"),
        (Range("y", (0, 9), "float"), {"y": 1}, "both a parameter and an output"),
    ],
)
def test_rejected_update_leaves_the_space_unchanged(lab, parameter, backfill, message):
    client = lab.create_client("min_entropy", parameters=[U, V, build_choice("a", "b")])
    complete_batch(lab, client, lab.suggest_points(client, 6))
    original = repr(client._experiment.search_space)
    with pytest.raises(ValueError, match=message):
        fda.update_space(client, [Range("v", (0, 5), "float"), parameter], backfill)
    assert repr(client._experiment.search_space) == original


@pytest.mark.parametrize("measured", [0, 10])
def test_preview_equals_the_next_batch_without_side_effects(lab, measured, tmp_path):
    client = lab.create_client(measured=measured, shared=["u"])
    lab.suggest_points(client)
    fda.save(client, tmp_path / "before.json")
    preview = fda.preview(client, 3)
    fda.save(client, tmp_path / "after.json")
    assert (tmp_path / "before.json").read_bytes() == (tmp_path / "after.json").read_bytes()
    assert preview.equals(lab.suggest_points(client, 3).reset_index(drop=True))


@pytest.mark.parametrize(
    ("factor", "options"),
    [
        (Range("oven", (1e-3, 7), "float", scaling="log"), {}),
        (Range("oven", (0, 1), "float"), {"constraints": ["u + v + oven <= 1"]}),
        (Choice("oven", ["a", "b", "c"], "str", is_ordered=False), {}),
    ],
)
def test_shared_value_is_independent_of_request_size(lab, factor, options):
    batch_client, single_client = (
        lab.create_client("min_entropy", parameters=[U, V, factor], shared=["oven"], **options)
        for _ in "12"
    )
    values = []
    for _ in range(4):
        batch = lab.suggest_points(batch_client, 4)
        assert batch.equals(pd.concat([lab.suggest_points(single_client) for _ in range(4)]))
        values += batch.oven.unique().tolist()
        for client in (batch_client, single_client):
            for index, point in batch.iterrows():
                client.complete_trial(index, {"y": lab.compute_truth(point)})
    assert len(values) == 4 and len(set(values[:3])) == 3


def test_pool_batch_is_truncated_to_rows_with_the_shared_value(lab):
    pool = lab.sample_points(15).assign(u=np.repeat([0.1, 0.5, 0.9], 5))
    client = lab.create_client("min_entropy", candidates=pool, shared=["u"], initial_trials=4)
    for _ in range(3):
        batch = lab.suggest_points(client, 8)
        assert len(batch) == 5 and batch.u.nunique() == 1
        complete_batch(lab, client, batch)
    assert sorted(fda.candidate_rows(client)) == list(range(15))


def test_sheet_with_open_trials_keeps_their_shared_value(lab, tmp_path):
    client = lab.create_client("min_entropy", shared=["u"])
    first_sheet = fda.write_sheet(client, tmp_path / "1.csv", 4)
    complete_batch(lab, client, first_sheet[:3])
    assert fda.preview(client, 1).u[0] != first_sheet.u[0]
    assert fda.write_sheet(client, tmp_path / "2.csv", 4).u.tolist() == first_sheet.u.tolist()


def test_shared_value_targets_the_most_uncertain_region(lab):
    client = lab.create_client("gp", shared=["u"])
    table = lab.sample_points(24).assign(u=np.repeat([0.0, 0.1, 0.2], 8))
    fda.attach_measurements(client, table.assign(y=lab.compute_truth))
    assert lab.suggest_points(client, 2).u.min() > 0.6
