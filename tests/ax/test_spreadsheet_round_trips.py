"""A spreadsheet program's conversions of a file change no recorded value."""

import io
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import RangeParameterConfig as Range
from hypothesis import given, settings
from hypothesis import strategies as st

import fisher_design_ax as fda
from fisher_design.tables.escaping import escape_text, unescape_text

CONVERTED = ["2.1", "2.10", "1-2", "007", "1E5", "5%", "TRUE", "MARCH1", "1/2", "10:30", "=1+1"]
UNCONVERTED = ["12", "A1", "1,4-dioxane", "decane 2", "25 °C"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_choice_client(lab, levels):
    return lab.create_client("passive", parameters=[Choice("u", levels, "str", is_ordered=False)])


def edit_csv(path, **columns):
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    table.assign(**columns).to_csv(path, index=False)


def set_cell(path, coordinate, value, number_format="General"):
    workbook = openpyxl.load_workbook(path)
    workbook.active[coordinate] = value
    workbook.active[coordinate].number_format = number_format
    workbook.save(path)


def substitute_xml(path, pattern, replacement):
    source = zipfile.ZipFile(io.BytesIO(Path(path).read_bytes()))
    with source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(pattern, replacement, source.read(name)))


@pytest.mark.filterwarnings("ignore:.*with fewer digits")
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
@pytest.mark.parametrize(("written", "saved"), [("csv", "csv"), ("csv", "xlsx"), ("xlsx", "csv")])
def test_sheet_survives_libreoffice(lab, tmp_path, written, saved):
    levels = Choice("u", CONVERTED + UNCONVERTED, "str", is_ordered=False)
    client = lab.create_client(
        "passive", parameters=[levels, Range("c", (1e-9, 1e-4), "float", scaling="log")]
    )
    forced = pd.DataFrame({"u": levels.values, "c": np.geomspace(1.1e-9, 9e-5, 16)})
    points = fda.write_sheet(client, f"plate.{written}", 16, forced=forced)
    readings = np.pi * 10.0 ** np.arange(-14, 18, 2)
    if written == "csv":
        edit_csv("plate.csv", y=readings)
    for row, reading in enumerate(readings if written == "xlsx" else [], 2):
        set_cell("plate.xlsx", f"D{row}", reading)
    fda.read_sheet(client, f"plate.{written}")
    options = ["--headless", f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"]
    options += ["--infilter=CSV:44,34,76,1,,0,false,true"] * (written == "csv")  # detect dates too
    command = ["soffice", *options, "--convert-to", saved, "--outdir", "out", f"plate.{written}"]
    subprocess.run(command, check=True, capture_output=True)
    assert fda.read_sheet(client, f"out/plate.{saved}") == fda.SheetReport()
    assert fda.describe(client).points.equals(points)


def test_only_convertible_text_is_escaped():
    assert list(map(escape_text, CONVERTED)) == [f"'{text}" for text in CONVERTED]
    assert list(map(escape_text, UNCONVERTED)) == UNCONVERTED


@settings(derandomize=True, database=None)
@given(st.text("'=-+1 0.eE/%#aMARy\n"))
def test_unescape_undoes_escape(text):
    assert unescape_text(escape_text(text)) == text


def test_escaped_sheet_can_be_attached_through_pandas(lab):
    client = make_choice_client(lab, CONVERTED)
    fda.write_sheet(client, "plate.csv", 8)
    assert fda.attach_measurements(client, pd.read_csv("plate.csv").assign(y=1)) == [*range(8)]


def test_level_without_its_trailing_zero_is_rejected(lab):
    client = make_choice_client(lab, CONVERTED)
    fda.write_sheet(client, "plate.csv", 1, forced=pd.DataFrame({"u": ["2.10"]}))
    edit_csv("plate.csv", u="2.1", y=1)
    with pytest.raises(ValueError, match="apostrophe"):
        fda.read_sheet(client, "plate.csv")
    edit_csv("plate.csv", u="'2.1")
    assert fda.read_sheet(client, "plate.csv").corrected == [0]


@pytest.mark.filterwarnings("ignore:.*with fewer digits")
@pytest.mark.parametrize(
    ("recorded", "saved", "expected"),
    [
        ([1.23456789e-5, 0.0123456789012], ["1.23E-05", "0.012345679"], None),
        ([123456789012.5, 2], ["1.23457E+11", "2"], None),
        ([1.2345, 2.3456], ["1.23", "2.35"], None),
        ([1.54, 2.31], ["1.5", "2.31"], [1.5, 2.31]),
        ([1.54, 2.5], ["1.50", "2.50"], [1.5, 2.5]),
        ([10000000.001, 2], ["10000000.008", "2"], [10000000.008, 2]),
    ],
)
def test_displayed_digits_are_no_correction(lab, recorded, saved, expected):
    client = lab.create_client("passive")
    fda.write_sheet(client, "plate.csv", 2)
    for cells in (recorded, saved):
        edit_csv("plate.csv", y=cells, y_sem=cells)
        report = fda.read_sheet(client, "plate.csv")
    study = fda.describe(client)
    assert study.readings.y.tolist() == study.sems.y.tolist() == (expected or recorded)
    assert report.corrected == ([0] if expected else [])


def test_rounded_display_warns_and_changes_nothing(lab):
    client = lab.create_client("passive")
    points = fda.write_sheet(client, "plate.csv", 3)
    edit_csv("plate.csv", y=1.2345)
    fda.read_sheet(client, "plate.csv")
    edit_csv("plate.csv", y="1.23", u=[f"{u:.2f}" for u in points.u])
    with pytest.warns(UserWarning, match=r"Rows \[2, 3, 4\].*trailing zero"):
        assert fda.read_sheet(client, "plate.csv") == fda.SheetReport()


def test_small_inputs_have_no_exponent_and_survive_one(lab):
    client = lab.create_client(
        "passive", parameters=[Range("c", (1e-7, 1e-4), "float", scaling="log")]
    )
    points = fda.write_sheet(client, "plate.csv", 8)
    assert "e-" not in Path("plate.csv").read_text("utf-8")
    edit_csv("plate.csv", c=[f"{c:.2E}" for c in points.c], y=1)
    assert fda.read_sheet(client, "plate.csv").corrected == []


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (12.5, "0.0_%", 12.5),
        (12.5, '0.0"%"', 12.5),
        (12.5, "0.0;0%", 12.5),
        (0.125, "[Red]0%", 12.5),
    ],
)
def test_only_a_percent_format_scales_a_reading(lab, value, number_format, expected):
    client = lab.create_client("passive")
    fda.write_sheet(client, "plate.xlsx", 1)
    set_cell("plate.xlsx", "D2", value, number_format)
    fda.read_sheet(client, "plate.xlsx")
    assert fda.describe(client).readings.y.tolist() == [expected]


def test_percent_cell_matches_percent_level(lab):
    client = make_choice_client(lab, ["5%", "7%", "20 %"])
    fda.write_sheet(client, "plate.xlsx", 1)
    set_cell("plate.xlsx", "B2", 0.07, "0%"), set_cell("plate.xlsx", "C2", 1.5)
    fda.read_sheet(client, "plate.xlsx")
    assert fda.describe(client).points.u.tolist() == ["7%"]


@pytest.mark.parametrize("number_format", ["General", "0%"])
def test_zero_is_a_formulas_result_only_once_it_is_calculated(lab, number_format):
    client = lab.create_client("passive")
    fda.write_sheet(client, "plate.xlsx", 1)
    set_cell("plate.xlsx", "D2", "=2*0", number_format)
    substitute_xml("plate.xlsx", rb"</f><v\s*(/>|></v>)", b"</f><v>0</v>")
    with pytest.raises(ValueError, match=r"Row 2, column 'y'.*not been calculated"):
        fda.read_sheet(client, "plate.xlsx")
    substitute_xml("plate.xlsx", rb'fullCalcOnLoad="1"', b"")
    fda.read_sheet(client, "plate.xlsx")
    assert fda.describe(client).readings.y.tolist() == [0]


def test_strict_open_xml_is_rejected_by_name(lab):
    client = lab.create_client("passive")
    fda.write_sheet(client, "plate.xlsx", 1)
    transitional = rb"schemas\.openxmlformats\.org/(spreadsheetml|officeDocument)/2006/"
    substitute_xml("plate.xlsx", transitional, rb"purl.oclc.org/ooxml/\1/")
    with pytest.raises(ValueError, match=r"plate\.xlsx.*Strict"):
        fda.read_sheet(client, "plate.xlsx")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_excels_encodings_are_read(lab, encoding):
    client = lab.create_client(parameters=[Range("T °C", (20, 80), "float")], outputs=["size µm"])
    Path("results.csv").write_text("T °C;size µm;notes\n25;1,5;trüb – 5 €\n", encoding)
    fda.read_sheet(client, "results.csv")
    study = fda.describe(client)
    assert (study.readings.iloc[0, 0], study.notes[0]) == (1.5, "trüb – 5 €")


@pytest.mark.parametrize("outcome", ["0", "fail", "no", "FALSE"])
def test_note_may_repeat_a_failing_outcome(lab, outcome):
    client = lab.create_client("auto", outputs=[fda.BinaryOutput("ok"), "y"])
    Path("results.csv").write_text(f"u,v,ok,y,notes\n0.2,0.1,{outcome},3,fail\n")
    fda.read_sheet(client, "results.csv")
    assert fda.describe(client).readings.to_numpy().tolist() == [[0, 3]]


def test_missing_input_column_is_named(lab):
    Path("results.csv").write_text("u,velocity,y\n0.2,0.4,1.5\n")
    with pytest.raises(ValueError, match=r"no column \['v'\].*velocity"):
        fda.read_sheet(lab.create_client(), "results.csv")
