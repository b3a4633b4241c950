"""Rows that another sheet of the same trials may have recorded, and workbooks of several rounds."""

from pathlib import Path

import pandas as pd
import pytest

import fisher_design_ax as fda

UNCHANGED = "0 completed, 0 corrected, 0 failed, 0 new"


@pytest.fixture
def client(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lab.create_client("passive")


def write_plate(client, path, y=None, control=None, n=2):
    fda.write_sheet(client, path, n)
    table = pd.read_csv(path).assign(y=y)
    if control is not None:
        table = pd.concat([table, pd.DataFrame({"u": [0.5], "v": [0.5], "y": [control]})])
    return table


def read_table(client, table, path, **options):
    table.to_csv(path, index=False)
    return fda.read_sheet(client, path, **options)


def read_workbook(client, worksheets):
    with pd.ExcelWriter("rounds.xlsx") as writer:
        for name, table in worksheets.items():
            table.to_excel(writer, sheet_name=name, index=False)
    return fda.read_sheet(client, "rounds.xlsx")


def list_readings(client):
    return sorted(fda.describe(client).readings.y.dropna())


@pytest.mark.parametrize("second_control", [1.6, 1.7])
@pytest.mark.parametrize("second_path", ["1.csv", "2.csv"])
def test_control_on_a_reprinted_sheet_is_a_replicate(client, second_path, second_control):
    read_table(client, write_plate(client, "1.csv", control=1.6), "1.csv")
    Path("1.csv").unlink()
    read_table(client, write_plate(client, second_path, control=second_control), second_path)
    assert str(fda.read_sheet(client, second_path)).startswith(UNCHANGED)
    assert list_readings(client) == [1.6, second_control]


@pytest.mark.parametrize(("new", "expected"), [(True, [1.6, 1.7]), (False, [1.7])])
def test_control_on_a_renamed_reprint_is_ambiguous(client, new, expected):
    read_table(client, write_plate(client, "1.csv", control=1.6), "monday.csv")
    second = write_plate(client, "2.csv", control=1.7)
    with pytest.raises(ValueError, match="new=True"):
        read_table(client, second, "tuesday.csv")
    assert list_readings(client) == [1.6]
    read_table(client, second, "tuesday.csv", new=new)
    assert list_readings(client) == expected


def test_control_of_a_pasted_later_plate_is_ambiguous(client):
    first = write_plate(client, "1.csv", [1, 2], control=1.6)
    read_table(client, first, "1.csv")
    second = write_plate(client, "2.csv", [3, 4], control=1.7)
    with pytest.raises(ValueError, match="new=True"):
        read_table(client, pd.concat([first[:2], second]), "all.csv")
    read_table(client, pd.concat([first[:2], second]), "all.csv", new=True)
    assert list_readings(client) == [1, 1.6, 1.7, 2, 3, 4]


def test_equal_low_precision_reading_does_not_correct_inputs(client):
    table = write_plate(client, "1.csv", [1, 0], control=1)
    read_table(client, table, "1.csv")
    table.iloc[2, 1] = 0.9
    with pytest.raises(ValueError, match="new=True"):
        read_table(client, table, "1.csv")


@pytest.mark.parametrize("second_readings", [[1, 2], [1, 3]])
def test_trials_measured_on_two_sheets_keep_both_readings(client, second_readings):
    first, second = (write_plate(client, path) for path in ("1.csv", "2.csv"))
    read_table(client, first.assign(y=[1, 2]), "1.csv")
    with pytest.raises(ValueError, match="another sheet"):
        read_table(client, second.assign(y=second_readings), "2.csv")
    assert fda.read_sheet(client, "2.csv", new=True).new == [2, 3]
    for path in ("1.csv", "2.csv"):
        assert str(fda.read_sheet(client, path)).startswith(UNCHANGED)
    assert list_readings(client) == sorted([1, 2, *second_readings])


def test_new_records_a_plate_that_was_measured_again(client):
    table = write_plate(client, "1.csv", [1, 2], control=5)
    read_table(client, table, "1.csv")
    assert read_table(client, table.assign(y=[1, 3, 6]), "1.csv", new=True).new == [3, 4, 5]
    assert str(fda.read_sheet(client, "1.csv")).startswith(UNCHANGED)
    assert list_readings(client) == [1, 1, 2, 3, 5, 6]


def test_new_keeps_the_inputs_of_a_rounded_control(client):
    table = write_plate(client, "1.csv", [1, 2], control=5)
    table.iloc[-1, 1] = 1 / 3
    read_table(client, table, "1.csv")
    read_table(client, table.assign(y=[3, 4, 6]).round(3), "1.csv", new=True)
    assert fda.describe(client).points.loc[5].tolist() == [0.333, 0.5]


def test_correction_goes_to_the_control_with_exactly_its_inputs(client):
    table = write_plate(client, "1.csv", [1, 2])
    controls = pd.DataFrame({"u": [0.5004, 0.5], "v": 0.5, "y": [5, 5]})
    read_table(client, pd.concat([table, controls]), "1.csv")
    corrected = pd.concat([table, controls[1:].assign(y=6)])
    assert read_table(client, corrected, "1.csv").corrected == [3]


def test_control_fails_and_is_measured_again_on_its_sheet(client):
    table = write_plate(client, "1.csv", [1, 2], control=5)
    read_table(client, table, "1.csv")
    assert read_table(client, table.assign(y=[1, 2, "failed"]), "1.csv").failed == [2]
    assert str(fda.read_sheet(client, "1.csv")).startswith(UNCHANGED)
    assert read_table(client, table.assign(y=[1, 2, 6]), "1.csv").completed == [2]


def test_earlier_table_pasted_below_a_plate_is_not_duplicated(lab, client):
    earlier = lab.sample_table(3).round(2)
    read_table(client, earlier, "earlier.csv")
    with pytest.warns(UserWarning, match="attached before"):
        read_table(client, pd.concat([write_plate(client, "1.csv", [8, 9]), earlier]), "1.csv")
    assert list_readings(client) == sorted([*earlier.y, 8, 9])


def test_workbook_grows_by_a_worksheet_for_each_round(lab, client):
    worksheets = {"legend": pd.DataFrame({"notes": ["by Lab 2"]})}
    worksheets["round 1"] = write_plate(client, "1.csv", [1, None], control=5)
    assert read_workbook(client, worksheets).completed == [0]
    worksheets["round 2"] = write_plate(client, "2.csv", [2, 3], control=5).drop(columns="notes")
    assert read_workbook(client, worksheets) == fda.SheetReport(completed=[1, 3], new=[4])
    assert str(read_workbook(client, worksheets)).startswith(UNCHANGED)
    with pytest.raises(ValueError, match=r"Trial 0 .* round 1!2 and round 3!2"):
        read_workbook(client, worksheets | {"round 3": worksheets["round 1"]})
    with pytest.raises(ValueError, match="Row 2, column 'y' of the worksheet 'round 3'"):
        read_workbook(client, worksheets | {"round 3": lab.sample_points(1).assign(y="lost")})
    assert list_readings(client) == [1, 2, 3, 5, 5]


def test_worksheets_without_ids_are_batches_and_a_copy_is_rejected(lab, client):
    table = lab.sample_table(6)
    with pytest.raises(ValueError, match="If it is a copy"):
        read_workbook(client, {"Monday": table[:3], "Tuesday": table[3:], "all": table})
    assert len(read_workbook(client, {"Monday": table[:3], "Tuesday": table[3:]}).new) == 6
    assert fda.fitted_model(client).fit.data.batches.unique().numel() == 2


def test_rounded_summary_of_a_plate_is_rejected(client):
    plate = write_plate(client, "1.csv", [1.23456, 2.34567])
    with pytest.raises(ValueError, match="'summary' is on another worksheet"):
        read_workbook(client, {"plate": plate, "summary": plate.drop(columns="trial").round(3)})


def test_control_of_a_second_run_is_corrected_on_its_own_file(client):
    table = write_plate(client, "1.csv", [1, 2], control=1.6)
    read_table(client, table, "1.csv")
    read_table(client, table.assign(y=[3, 4, 17]), "again.csv", new=True)
    read_table(client, table.assign(y=[3, 4, 1.7]), "again.csv")
    assert list_readings(client) == [1, 1.6, 1.7, 2, 3, 4]


def test_sheets_of_one_name_in_two_directories_differ(client):
    paths = [Path(directory, "plate.csv") for directory in ("monday", "tuesday")]
    tables = [path.parent.mkdir() or write_plate(client, path) for path in paths]
    read_table(client, tables[0].assign(y=[1, 2]), paths[0])
    with pytest.raises(ValueError, match="another sheet"):
        read_table(client, tables[1].assign(y=[3, 4]), paths[1])


def test_reprint_saved_over_the_first_results_is_ambiguous(client):
    read_table(client, write_plate(client, "1.csv", control=1.6), "results.csv")
    with pytest.raises(ValueError, match="another sheet"):
        read_table(client, write_plate(client, "2.csv", control=1.7), "results.csv")


@pytest.mark.filterwarnings("ignore:.*with fewer digits")
def test_control_survives_filtering_and_display_rounding(client):
    table = write_plate(client, "1.csv", range(12), control=1.6789, n=12)
    table.iloc[-1, 1] = 1 / 3
    read_table(client, table, "1.csv")
    assert str(read_table(client, table[-3:], "part.csv")).startswith(UNCHANGED)
    assert str(read_table(client, table.round(3), "1.csv")).startswith(UNCHANGED)


@pytest.mark.filterwarnings("ignore:.*attached before")
def test_failure_without_an_id_goes_to_its_trial(client):
    table = write_plate(client, "1.csv", n=3).drop(columns="trial").round(3)
    assert read_table(client, table.assign(y=[1, "failed", 3]), "a.csv").failed == [1]
    table = table.assign(y=[1, "failed", "failed"])
    assert read_table(client, table, "a.csv", new=False).failed == [2]
    assert fda.describe(client).status.tolist() == ["completed", "failed", "failed"]
