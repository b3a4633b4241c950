"""Tables whose rows the experiment already has, as readings or as suggestions."""

import io

import numpy as np
import pandas as pd
import pytest
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import RangeParameterConfig as Range
from ax.core import Arm

import fisher_design_ax as fda

LEVELS = [Range("u", (1, 8), "int"), Choice("v", ["a", "b", "c"], "str", is_ordered=False)]


def attach_repeated(client, sheet, **options):
    with pytest.warns(UserWarning, match="were attached before"):
        return fda.attach_measurements(client, sheet, **options)


def list_statuses(client):
    return [trial.status.name for trial in client._experiment.trials.values()]


def get_readings(client, name="y"):
    data = client._experiment.lookup_data().df
    return data[data.metric_name == name].set_index("trial_index")["mean"].to_dict()


def round_trip_csv(sheet, **options):
    return pd.read_csv(io.StringIO(sheet.to_csv(index=False, **options)))


@pytest.mark.filterwarnings("ignore:.*have rounded inputs")
@pytest.mark.parametrize("digits", [None, "%.2f", "%.3g"])
def test_filled_in_suggestions_complete_their_trials_once(lab, digits):
    client = lab.create_client()
    suggested = lab.suggest_points(client, 5)
    sheet = round_trip_csv(suggested[::-1].assign(y=[5, 4, None, 2, 1]), float_format=digits)
    assert fda.attach_measurements(client, sheet) == [4, 3, 1, 0]
    assert list_statuses(client).count("RUNNING") == 1
    assert attach_repeated(client, sheet.fillna(3)) == [2]
    assert get_readings(client) == {0: 1, 1: 2, 2: 3, 3: 4, 4: 5}
    assert list_statuses(client) == ["COMPLETED"] * 5
    assert client.summarize().u.tolist() == suggested.u.tolist()


def test_row_near_a_suggestion_becomes_a_new_trial(lab):
    client = lab.create_client()
    suggested = lab.suggest_points(client)
    assert fda.attach_measurements(client, (suggested + 0.001).assign(y=1.0)) == [1]
    with pytest.warns(UserWarning, match="coarsely rounded"):
        assert fda.attach_measurements(client, suggested.round(1).assign(y=1.0)) == [2]
    assert list_statuses(client) == ["RUNNING", "COMPLETED", "COMPLETED"]


@pytest.mark.parametrize("digits", [None, "%.4f"])
def test_resubmitted_table_adds_only_its_new_rows(lab, digits):
    client, workbook = lab.create_client(), lab.sample_table(30)
    fda.attach_measurements(client, workbook[:20])
    shuffled = round_trip_csv(workbook.sample(frac=1, random_state=0), float_format=digits)
    assert attach_repeated(client, shuffled) == list(range(20, 30))
    assert attach_repeated(client, shuffled[::-1]) == []
    assert sorted(get_readings(client).values()) == pytest.approx(sorted(workbook.y), abs=1e-4)


def test_replicates_become_separate_trials(lab):
    client = lab.create_client(parameters=LEVELS)
    duplicates = pd.DataFrame({"u": 1, "v": "a", "y": [7.0, 7.0]})
    assert fda.attach_measurements(client, duplicates) == [0, 1]
    assert attach_repeated(client, pd.concat([duplicates, duplicates[:1]])) == [2]
    assert fda.attach_measurements(client, duplicates[:1].assign(y=7.001)) == [3]
    assert fda.attach_measurements(client, duplicates, new=True) == [4, 5]


def assert_ambiguous(client, table):
    before = fda.describe(client).readings
    with pytest.raises(ValueError, match=r"new=True.*new=False"):
        fda.attach_measurements(client, table)
    assert fda.describe(client).readings.equals(before)


def test_second_run_with_some_equal_readings_needs_new(lab):
    client, plate = lab.create_client(parameters=LEVELS), pd.DataFrame({"u": range(1, 7), "v": "b"})
    fda.attach_measurements(client, plate.assign(y=[3, 4, 4, 6, 7, 9]))
    second = plate.assign(y=[3, 5, 4, 5, 7, 8])
    assert_ambiguous(client, second)
    assert len(fda.attach_measurements(client, second, new=True)) == 6
    assert attach_repeated(client, second) == []
    assert_ambiguous(client, plate.assign(y=[3, 4, 4, 5, 7, 8]))  # each row is in one of the two


@pytest.mark.parametrize("denominator", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_repeated_runs_of_low_precision_readings_drop_no_row(lab, seed, denominator):
    rng, client = np.random.default_rng(seed), lab.create_client()
    grid = pd.DataFrame([(u / 5, v / 4) for u in range(6) for v in range(5)], columns=["u", "v"])
    probability = ((grid.u + grid.v - 1) * 3 + 0.5).clip(0, 1)
    for day in range(5):
        table = grid.assign(y=rng.binomial(denominator, probability) / denominator, day=day)
        if day:
            assert_ambiguous(client, table)
        fda.attach_measurements(client, table, new=True if day else None)
    assert len(fda.describe(client).points) == 150


def test_equal_table_of_another_day_is_ambiguous(lab):
    client, table = (
        lab.create_client(),
        lab.sample_points(5).assign(y=1, operator="A", day="Monday"),
    )
    fda.attach_measurements(client, table)
    assert attach_repeated(client, table.assign(remark=list("abcde"))) == []
    assert_ambiguous(client, table.assign(day="Tuesday"))


def test_partial_table_is_skipped_only_with_high_precision_readings(lab):
    client, table = lab.create_client(), lab.sample_table(12)
    fda.attach_measurements(client, table[:8])
    assert attach_repeated(client, table[2:5]) == []
    assert attach_repeated(client, table[5:]) == [8, 9, 10, 11]
    client, table = lab.create_client(), table.round(1)
    fda.attach_measurements(client, table[:8])
    assert_ambiguous(client, table[2:5])
    assert_ambiguous(client, table[7:])  # as a control with an equal reading would be


def test_each_version_of_a_growing_table_is_recognized(lab):
    client, table = lab.create_client(), lab.sample_points(6).assign(y=[0, 1, 1, 0, 1, 0])
    fda.attach_measurements(client, table[:2])
    assert [attach_repeated(client, table[:k]) for k in (4, 6, 2, 4)] == [[2, 3], [4, 5], [], []]


def test_table_saved_with_fewer_digits_is_recognized(lab):
    client, table = lab.create_client(), lab.sample_table(12).round(4)
    fda.attach_measurements(client, table)
    assert attach_repeated(client, table.round(2)) == []
    assert list(get_readings(client).values()) == table.y.tolist()


@pytest.mark.parametrize("changed_count", [1, 4, 11])
@pytest.mark.parametrize("decimals", [2, 17])
def test_corrected_table_is_rejected_then_corrects(lab, changed_count, decimals):
    client, table = lab.create_client(), lab.sample_table(12).round(decimals)
    fda.attach_measurements(client, table)
    client.attach_trial(table.loc[0, ["u", "v"]].to_dict())  # must not take the corrected row
    corrected = table.assign(y=table.y + (table.index < changed_count))
    assert_ambiguous(client, corrected)
    assert attach_repeated(client, corrected, new=False) == [*range(changed_count)]
    assert list(get_readings(client).values()) == corrected.y.tolist()
    assert fda.describe(client).corrections.old.tolist() == table.y[:changed_count].tolist()
    assert attach_repeated(client, corrected) == []


def test_correction_in_a_table_that_grew_row_by_row_is_ambiguous(lab):
    client, table = lab.create_client(), lab.sample_table(3)
    fda.attach_measurements(client, table[:1])
    attach_repeated(client, table[:2]), attach_repeated(client, table)
    assert_ambiguous(client, table.assign(y=table.y + (table.index == 1)))


@pytest.mark.filterwarnings("ignore:.*added as replicates")
@pytest.mark.parametrize("new", [None, False])
def test_run_with_all_readings_different_adds_replicates(lab, new):
    client, table = lab.create_client(outputs=["y", "z"]), lab.sample_table(4).assign(z=1)
    fda.attach_measurements(client, table)
    assert fda.attach_measurements(client, table.eval("y = y + 1"), new=new) == [4, 5, 6, 7]


def test_suggested_replicate_may_give_the_same_reading(lab):
    client, old = (
        lab.create_client(parameters=LEVELS),
        pd.DataFrame({"u": [1, 2], "v": "a", "y": [7, 9]}),
    )
    fda.attach_measurements(client, old)
    replicate = client.attach_trial({"u": 1, "v": "a"})
    assert attach_repeated(client, old) == []
    assert_ambiguous(client, old[:1])
    assert fda.attach_measurements(client, old[:1].set_axis([replicate])) == [replicate]
    pending = [client.attach_trial({"u": u, "v": "a"}) for u in (2, 5)]
    assert fda.attach_measurements(client, old.assign(u=[2, 5], y=9)) == pending


def test_cells_that_are_filled_in_later_join_their_trial(lab):
    client, sheet = lab.create_client(outputs=["y", "z"]), lab.sample_table(4)
    fda.attach_measurements(client, sheet.assign(z=[1, None, None, None]))
    later = sheet.assign(z=[1, 2, None, None], y_sem=[None, None, 0.5, None])
    assert attach_repeated(client, later) == [1, 2]
    assert fda.attach_measurements(client, sheet[3:].assign(y=np.nan, z=4)) == [3]
    assert get_readings(client) == sheet.y.to_dict()
    assert get_readings(client, "z") == {0: 1, 1: 2, 3: 4}
    assert client._experiment.lookup_data().df["sem"].dropna().tolist() == [0.5]


@pytest.mark.parametrize("decimals", [2, 17])
def test_recomputed_column_is_rejected_then_corrects(lab, decimals):
    client, table = lab.create_client(outputs=["y", "z"]), lab.sample_table(4).round(decimals)
    fda.attach_measurements(client, table.assign(z=1.0))
    assert_ambiguous(client, table.assign(z=2.0)[::-1])
    assert fda.attach_measurements(client, table.assign(z=2.0), new=False) == [0, 1, 2, 3]
    assert fda.describe(client).readings.equals(table[["y"]].assign(z=2.0))


def test_results_of_a_failed_trial_make_a_new_one(lab):
    client = lab.create_client()
    sheet = lab.suggest_points(client).assign(y=1.0)
    client.mark_trial_failed(0)
    assert fda.attach_measurements(client, sheet) == [1]


def test_batch_trial_is_complete_once_all_its_arms_are(lab):
    client, sheet = lab.create_client(), lab.sample_table(2)
    arms = [Arm(point) for point in sheet[["u", "v"]].to_dict("records")]
    client._experiment.new_batch_trial().add_arms_and_weights(arms)
    assert fda.attach_measurements(client, sheet[:1]) == [0]
    assert list_statuses(client) == ["RUNNING"]
    assert attach_repeated(client, sheet) == [0] and list_statuses(client) == ["COMPLETED"]


@pytest.mark.filterwarnings("ignore:.*were attached before")
@pytest.mark.parametrize("seed", range(8))
def test_growing_table_of_counts_records_each_reading_once(lab, seed):
    """Few levels and few values, so that rows are often equal, with cells filled in late."""
    rng, client = (
        np.random.default_rng(seed),
        lab.create_client(outputs=["y", "z"], parameters=LEVELS),
    )
    final = pd.DataFrame(rng.integers(1, 3, (24, 3)), columns=["u", "y", "z"]).assign(v="a")
    known_from = rng.integers(0, 4, (24, 2))
    for day in range(4):
        cells = final[["y", "z"]].where(known_from <= day)
        sheet = final.assign(**cells).sample(frac=1, random_state=day).reset_index(drop=True)
        fda.attach_measurements(client, sheet)
    summary = client.summarize()
    for name in ("y", "z"):
        assert (
            summary.value_counts(["u", name]).to_dict() == final.value_counts(["u", name]).to_dict()
        )


def test_labels_distinguish_two_runs_after_growth_or_correction(lab):
    client, grid = lab.create_client(), lab.sample_points(6)
    second = grid.assign(y=[0, 0, 1, 1, 1, 1], day=2)
    fda.attach_measurements(client, grid.assign(y=[0, 0, 0, 1, 1, 1], day=1))
    fda.attach_measurements(client, second, new=True)
    corrected = second.assign(y=[0, 0, 0, 1, 1, 1])
    assert attach_repeated(client, corrected, new=False) == [8]
    grown = pd.concat([corrected, grid.assign(y=1, day=3)])
    assert attach_repeated(client, grown) == [*range(12, 18)]


def test_correction_goes_to_the_most_similar_table(lab):
    client, grid = lab.create_client(), lab.sample_points(6)
    fda.attach_measurements(client, grid.assign(y=[0, 0, 0, 0, 0, 1]))
    fda.attach_measurements(client, grid.assign(y=[1, 1, 1, 1, 1, 1]), new=True)
    assert attach_repeated(client, grid.assign(y=[0, 1, 1, 1, 1, 1]), new=False) == [6]


def test_complete_table_is_preferred_to_part_of_a_larger_one(lab):
    client, table = lab.create_client(), lab.sample_points(4).assign(y=[0, 1, 1, 0])
    fda.attach_measurements(client, table)
    fda.attach_measurements(client, table[:2], new=True)
    assert attach_repeated(client, table[:2]) == []


def test_corrected_input_is_rejected_then_updates_its_trial(lab):
    client, table = lab.create_client(), lab.sample_table(4)
    fda.attach_measurements(client, table)
    table.loc[2, "u"] = 0.05
    assert_ambiguous(client, table)
    assert attach_repeated(client, table, new=False) == [2]
    assert fda.describe(client).points.u.tolist() == table.u.tolist()


def test_only_label_columns_distinguish_tables(lab):
    client = lab.create_client()
    columns = {"sample": list("abc"), "date": pd.Timestamp("2027-01-05"), "files": [[1], [2], [3]]}
    table = lab.sample_points(3).assign(y=1, score=[0.1, 0.2, 0.3], **columns)
    fda.attach_measurements(client, table)
    assert attach_repeated(client, table.assign(date="05.01.2027", score=[0.4, 0.5, 0.6])) == []
    assert_ambiguous(client, table.assign(sample=list("def")))


def test_table_in_scientific_notation_is_recognized(lab):
    client, table = lab.create_client(), lab.sample_table(6).eval("y = 1e6 * y")
    fda.attach_measurements(client, table)
    assert attach_repeated(client, table.assign(y=[float(f"{y:.2E}") for y in table.y])) == []


def test_table_of_a_second_output_is_recognized(lab):
    client, table = lab.create_client(outputs=["y", "z"]), lab.sample_table(8).round(1)
    fda.attach_measurements(client, table.assign(z=np.nan))
    later = table[:5].assign(y=np.nan, z=[1, 2, 3, 4, 5])
    assert fda.attach_measurements(client, later) == [0, 1, 2, 3, 4]
    assert attach_repeated(client, later) == []


def test_batch_completed_without_a_table_is_recognized(lab):
    client, tables = lab.create_client("passive"), []
    for _ in range(2):
        tables.append(lab.suggest_points(client, 3).assign(y=[1, 0, 1]))
        for index, y in tables[-1].y.items():
            client.complete_trial(index, {"y": float(y)})
    assert [attach_repeated(client, table) for table in tables] == [[], []]
