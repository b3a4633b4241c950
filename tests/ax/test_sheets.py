"""Writing a batch to a spreadsheet, and reading it after typical edits."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import DerivedParameterConfig as Derived
from ax.api.configs import RangeParameterConfig as Range
from ax.api.configs import StorageConfig

import fisher_design_ax as fda

MIXTURE = [
    Range("u", (0, 1), "float"),
    Range("v", (0, 1), "float"),
    Derived("w", "1 - u - v", "float"),
]
UNCHANGED = "0 completed, 0 corrected, 0 failed, 0 new"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def client(lab):
    return lab.create_client("min_entropy", parameters=MIXTURE, constraints=["u + v <= 1"])


def load_table(path):
    return (pd.read_excel if path.endswith("xlsx") else pd.read_csv)(path, dtype=object)


def save_table(table, path="plate.csv"):
    (table.to_excel if path.endswith("xlsx") else table.to_csv)(path, index=False)
    return path


def write_plate(client, n, path="plate.csv"):
    fda.write_sheet(client, path, n)
    return load_table(path)


def dump_state(client):
    study = fda.describe(client)
    parts = [study.points, study.readings, study.sides, study.status, study.corrections]
    return [part.to_csv() for part in parts]


def read_idempotently(client, table, path="plate.csv"):
    """Return the report, and assert that a second read changes nothing, also after reloading."""
    report, after = fda.read_sheet(client, save_table(table, path)), dump_state(client)
    fda.save(client, "study.json")
    for candidate in (client, fda.load("study.json")):
        assert str(fda.read_sheet(candidate, path)).startswith(UNCHANGED)
        assert dump_state(candidate) == after
    return report


@pytest.mark.parametrize("path", ["plate.csv", "plate.xlsx"])
def test_sorted_partly_filled_and_extended_sheet_is_recorded(client, path):
    table = write_plate(client, 5, path)
    assert list(table) == ["trial", "u", "v", "w", "y", "notes"]
    table = table.assign(
        y=[1.5, "<0.5", "failed", "n/a", 4], notes=["cloudy", *[None] * 4], by="AB"
    )
    table.loc[9] = {"u": 0.2, "v": 0.3, "y": 7}
    report = read_idempotently(client, table[::-1], path)
    assert report == fda.SheetReport(completed=[4, 1, 0], failed=[2], new=[5], still_open=[3])
    study = fda.describe(client)
    assert study.readings.y.dropna().to_dict() == {0: 1.5, 1: 0.5, 4: 4, 5: 7}
    assert study.sides.y[1] == -1 and study.notes[0] == "cloudy" and study.points.w[5] == 0.5
    assert fda.write_sheet(client, "2.csv", 3).index.tolist() == [3, 6, 7]
    assert fda.write_sheet(client, "3.csv", 2, reprint=False).index.tolist() == [8, 9]


def test_corrections_replace_values_and_keep_the_old_ones(client):
    table = write_plate(client, 4).assign(y=[10, 2, 3, "failed"])
    read_idempotently(client, table)
    u = fda.describe(client).points.u[1]
    table = table.assign(y=[1, 2, "failed", 4])
    table.loc[1, "u"] = 0.01  # w is not updated
    assert read_idempotently(client, table).corrected == [0, 1, 2, 3]
    study = fda.describe(client)
    assert study.status.tolist() == ["completed", "completed", "failed", "completed"]
    assert study.corrections.query("column != 'w'").iloc[:, :4].to_numpy().tolist() == [
        [0, "y", 10, 1],
        [1, "u", u, 0.01],
        [2, "y", 3, "failed"],
        [3, "status", "failed", "completed"],
    ]
    data = fda.fitted_model(client).fit.data
    assert data.Y[:, 0].tolist() == [1, 2, 4] and data.X[1, 0] == 0.01
    assert study.points.loc[1].sum() == pytest.approx(1)
    assert client.summarize().set_index("trial_index").loc[1, ["u", "y"]].tolist() == [0.01, 2]


def test_input_correction_preserves_the_curve(lab):
    client = lab.create_client("auto", outputs=[fda.CurveOutput("s", axis=[1, 2, 3])])
    table = write_plate(client, 2).assign(**{"s[1]": [1, 4], "s[2]": [2, 5], "s[3]": [3, None]})
    assert read_idempotently(client, table).completed == [0, 1]
    table.loc[0, "u"], table.loc[1, ["s[1]", "s[3]"]] = 0.5, [40, 6]
    assert read_idempotently(client, table) == fda.SheetReport(completed=[1], corrected=[0, 1])
    assert fda.measured_curves(client).to_numpy().tolist() == [[1, 2, 3], [40, 5, 6]]


def test_older_sheet_reverts_nothing(client):
    first = write_plate(client, 2).assign(y=[1, None])
    read_idempotently(client, first)
    second = write_plate(client, 1, "2.csv").assign(u=0.05, w=None, y=2)
    read_idempotently(client, second, "2.csv")
    assert str(read_idempotently(client, first)).startswith(UNCHANGED)
    assert fda.describe(client).points.u[1] == 0.05
    fda.update_space(client, [Range("t", (0, 9), "int"), Derived("s", "2 * u", "float")], {"t": 3})
    assert str(read_idempotently(client, first)).startswith(UNCHANGED)


def test_added_rows_are_corrected_on_their_sheet_and_replicated_on_another(client):
    control = {"u": 0.2, "v": 0.2, "y": 5}
    first = write_plate(client, 1).assign(y=1)
    first.loc[1], first.loc[2] = control, control
    assert read_idempotently(client, first).new == [1, 2]
    first.loc[1, "y"] = 6
    assert read_idempotently(client, first, "renamed.csv").corrected == [2]
    first.loc[1, "u"] = 0.3
    assert read_idempotently(client, first).corrected == [2]
    second = write_plate(client, 1, "2.csv").assign(y=1)
    second.loc[1] = control
    assert read_idempotently(client, second, "2.csv").new == [4]
    assert fda.describe(client).readings.y.tolist() == [1, 5, 6, 1, 5]


def test_table_without_ids_is_matched_by_inputs(client):
    table = write_plate(client, 3).assign(y=[1.25, "failed", None]).drop(columns="trial")
    table.loc[3] = {"u": 0.2, "v": 0.2, "y": 5.5}
    fda.read_sheet(client, save_table(table))
    assert fda.describe(client).status.tolist() == ["completed", "failed", "open", "completed"]
    with pytest.warns(UserWarning, match="attached before"):
        assert str(fda.read_sheet(client, "plate.csv")).startswith(UNCHANGED)


def test_european_locale_csv_is_parsed(lab, tmp_path):
    outputs = [fda.Output("yield", bounds=(0, 100)), fda.Output("share", bounds=(0, 1)), "mass"]
    client = lab.create_client("auto", outputs=[*outputs, fda.BinaryOutput("ok")])
    points = fda.write_sheet(client, "plate.csv", 2)
    a, b = (f"{u:.8f};{v:.8f}".replace(".", ",") for u, v in points.to_numpy())
    (tmp_path / "plate.csv").write_text(
        f"Plate 1; Monday\r\n\r\n; Trial ;u;v;YIELD ;share;mass;mass_sem;ok\r\n;;;;\r\n"
        f";0;{a};85 %;12,5%;1.234,5;0,5;PASS\r\n;1;{b};< 0,5;0,125;−1,250;;fail\r\n",
        "utf-8-sig",
        newline="",
    )
    assert fda.read_sheet(client, "plate.csv") == fda.SheetReport(completed=[0, 1])
    study = fda.describe(client)
    assert study.readings.to_numpy().tolist() == [[85, 0.125, 1234.5, 1], [0.5, 0.125, -1.25, 0]]
    assert study.points.equals(points)


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("trial;y;z\n0;1,250;<0.5\n1;0,5;1.250", [[1.25, 0.5], [0.5, 1.25]]),
        ("trial\ty\tz\n0\t1 250,5\t1,250\n1\t2\t3", [[1250.5, 1.25], [2, 3]]),
        ('trial,y,z\n0,"1,250.5",1.250\n1,2,3', [[1250.5, 1.25], [2, 3]]),
        ("trial;y;z\n0;1.250;0,5\n1;2;3", "thousands"),
        ("trial;y;z\n0;1.250;5\n1;2;3", "thousands"),
        ("trial,y,z\n0,1,5,2,5", "more cells than the header"),
        ('trial,y,z,notes\n0,1,5,"a 5 inch\n1,2,3,', "stray quote"),
    ],
)
def test_decimal_mark_is_inferred_from_other_numbers(lab, tmp_path, text, readings):
    client = lab.create_client(outputs=["y", "z"])
    lab.suggest_points(client, 2)
    (tmp_path / "plate.csv").write_text(text)
    if isinstance(readings, str):
        with pytest.raises(ValueError, match=readings):
            fda.read_sheet(client, "plate.csv")
    else:
        fda.read_sheet(client, "plate.csv")
        assert fda.describe(client).readings.to_numpy().tolist() == readings


def test_percent_format_is_scaled_and_uncalculated_formula_is_rejected(lab):
    client = lab.create_client(outputs=[fda.Output("y", bounds=(0, 100))])
    fda.write_sheet(client, "plate.xlsx", 2)
    workbook = openpyxl.load_workbook("plate.xlsx")
    workbook.active["D2"], workbook.active["D3"], workbook.active["D2"].number_format = (
        0.85,
        "=1+1",
        "0%",
    )
    workbook.save("plate.xlsx")
    with pytest.raises(ValueError, match=r"Row 3, column 'y'.*'=1\+1'"):
        fda.read_sheet(client, "plate.xlsx")
    workbook.active["D3"] = 2
    workbook.save("plate.xlsx")
    fda.read_sheet(client, "plate.xlsx")
    assert fda.describe(client).readings.y.tolist() == [85, 2]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("y", "1,234", "thousands"),
        ("y", "about 3", "not a number"),
        ("y", "01.02.2024", "not a number"),
        ("y", "85 %", "look like fractions"),
        ("u", "0.5 %", "hundredth"),
        ("w", 5, "1 - u - v"),
        ("trial", 17, "no single trial"),
        ("trial", 0, "earlier row"),
        ("notes", "failed", "has readings"),
    ],
)
def test_invalid_cell_is_named_and_nothing_is_recorded(client, column, cell, message):
    table = write_plate(client, 3).assign(y=[0.1, 0.2, 0.3]).astype(object)
    before = dump_state(client)
    table.loc[2, column] = cell
    with pytest.raises(ValueError, match=f"Row 4, column '{column}'.*{message}"):
        fda.read_sheet(client, save_table(table))
    assert dump_state(client) == before


def test_another_studys_sheet_and_a_renamed_column_are_rejected(lab):
    client, other = (
        lab.create_client(outputs=["y", "z"]),
        lab.create_client(outputs=["y", "z"], seed=1),
    )
    table, before = write_plate(client, 8).assign(y=1, z=2), dump_state(client)
    with pytest.raises(ValueError, match="another study's"):
        fda.read_sheet(client, save_table(write_plate(other, 8, "other.csv").assign(y=1)))
    with pytest.raises(ValueError, match="'z \\(mm\\)' but no 'z'"):
        fda.read_sheet(client, save_table(table.rename(columns={"z": "z (mm)"})))
    assert dump_state(client) == before


def test_fail_is_a_binary_outcome_unless_the_row_failed(lab):
    client = lab.create_client("auto", outputs=["y", fda.BinaryOutput("ok")])
    table = write_plate(client, 5).assign(y=[1, "failed", "failed", None, None])
    table = table.assign(ok=["fail", "fail", "failed", None, "failed"])
    with pytest.raises(ValueError, match=r"Row 6.*outcome or a failed trial"):
        fda.read_sheet(client, save_table(table))
    table["notes"] = [None, None, None, "Failed: dropped", "failed"]
    assert read_idempotently(client, table) == fda.SheetReport(completed=[0, 1], failed=[2, 3, 4])


@pytest.mark.parametrize("path", ["plate.csv", "plate.xlsx"])
def test_formula_like_text_round_trips(lab, path):
    levels = ["=1+1", "+ve", "-", "@home", "'=x", "NA", "1,4-dioxane", "007"]
    pool = pd.DataFrame({"=kind": levels, "trial": 0.5}, index=[f"={k}" for k in range(8)])
    parameters = [Choice("=kind", levels, "str", is_ordered=False), Range("trial", (0, 1), "float")]
    client = lab.create_client(parameters=parameters, outputs=["y", "-z"], candidates=pool)
    points = fda.write_sheet(client, path, 9)
    if path.endswith("xlsx"):
        workbook = openpyxl.load_workbook(path)
        assert {cell.data_type for row in workbook.active for cell in row} == {"s", "n"}
        for row in range(2, 10):
            workbook.active.cell(row, 6, row)
        workbook.save(path)
    else:
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        assert not [c for c in [*table, *table.to_numpy().ravel()] if c.startswith(tuple("=+-@"))]
        assert table.row.tolist() == [f"'={levels.index(level)}" for level in points["=kind"]]
        save_table(table.assign(**{"'-z": range(2, 10)}))
    assert fda.read_sheet(client, path) == fda.SheetReport(completed=list(range(8)))
    assert fda.describe(client).readings["-z"].tolist() == list(range(2, 10))


@pytest.mark.parametrize("path", ["plate.csv", "plate.xlsx"])
def test_only_an_unedited_sheet_is_overwritten(client, path, tmp_path):
    write_plate(client, 2, path)
    table = write_plate(client, 3, path)
    assert len(table) == 3
    for edit in ({"y": 1}, {"notes": "x"}, {"by": "AB"}, {"u": 0.001}, {"trial": None}):
        content = (tmp_path / save_table(table.assign(**edit), path)).read_bytes()
        with pytest.raises(FileExistsError):
            fda.write_sheet(client, path, 5)
        assert (tmp_path / path).read_bytes() == content
    assert len(fda.describe(client).status) == 3


def test_no_sheet_is_written_if_its_trials_cannot_be_saved(client, tmp_path):
    with pytest.raises(FileNotFoundError):
        fda.write_sheet(client, "plate.csv", 2, checkpoint="nowhere/study.json")
    assert not (tmp_path / "plate.csv").exists()
    fda.write_sheet(client, "plate.csv", 2, checkpoint="study.json")
    assert fda.describe(fda.load("study.json")).status.tolist() == ["open"] * 2


def test_corrections_persist_in_a_database(lab, tmp_path):
    from ax.storage.sqa_store import db

    url = f"sqlite:///{tmp_path}/study.db"
    db.init_engine_and_session_factory(url=url, force_init=True)
    db.create_all_tables(db.get_engine())
    client = lab.create_client("min_entropy", storage=StorageConfig(url=url), name="sheets")
    table = write_plate(client, 3).assign(y=[1, 2, np.pi * 1e-12]).astype(object)
    fda.read_sheet(client, save_table(table))
    table.loc[2, "u"], table.loc[0, "y"] = 0.5, "failed"
    fda.read_sheet(client, save_table(table))
    loaded = Client.load_from_database("sheets", StorageConfig(url=url))
    assert fda.describe(loaded).readings.y[2] == pytest.approx(np.pi * 1e-12, rel=1e-14, abs=0)
    fda.update_space(client, [Range("t", (0, 9), "int")], backfill={"t": 3})
    client.get_next_trials(1)
    loaded = Client.load_from_database("sheets", StorageConfig(url=url))
    assert dump_state(loaded) == dump_state(client)
