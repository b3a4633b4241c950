"""The CLI. The first plate runs in subprocesses, and the rest in this process."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import DerivedParameterConfig as Derived
from ax.api.configs import RangeParameterConfig as Range
from typer.testing import CliRunner

import fisher_design_ax as fda
from fisher_design_cli import description
from fisher_design_cli.app import app

MIXTURE = """
constraints = ["water + ethanol <= 1"]
[parameters]
water = { range = [0, 1] }
ethanol = { range = [0, 1] }
glycol = { formula = "1 - water - ethanol" }
surface = { levels = ["glass", "steel"] }
[outputs]
thickness = {}
[options]
seed = 3
initial_trials = 8
method = "min_entropy"
"""


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(MIXTURE)
    monkeypatch.setattr("ax.utils.common.logger.ROOT_LOGGER.handlers", [])


def run_subprocess(line):
    command = [sys.executable, "-m", "fisher_design_cli", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def run_command(line, exit_code=0):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == exit_code, result.output
    return result.stderr if exit_code else result.stdout


def compute_thickness(p):
    return round(1 + 2 * p["water"] * p["ethanol"] + p["glycol"] + len(p["surface"]) / 10, 3)


def read_and_measure(path):
    table = pd.read_excel(path)
    return table.assign(thickness=table.apply(compute_thickness, axis=1).astype(object))


def test_three_plates_match_the_python_api():
    run_command("init study.json study.toml")
    run_subprocess("next study.json 1.xlsx -n 8")
    first = read_and_measure("1.xlsx")
    first.loc[5, "thickness"] = "failed"
    first.assign(thickness=[10 * first.thickness[0], *first.thickness[1:]]).to_excel(
        "1.xlsx", index=False
    )
    assert "7 completed, 0 corrected, 1 failed" in run_subprocess("record study.json 1.xlsx")
    run_command("next study.json 2.xlsx -n 6")
    pd.concat([first, read_and_measure("2.xlsx")]).to_excel("2.xlsx", index=False)  # fixes the typo
    assert "6 completed, 1 corrected, 0 failed" in run_command("record study.json 2.xlsx")
    Path("study.toml").write_text(MIXTURE.replace('"steel"', '"steel", "foil"'))
    run_command("update study.json study.toml")
    run_command("next study.json 3.xlsx -n 6")
    read_and_measure("3.xlsx").to_excel("3.xlsx", index=False)
    run_command("record study.json 3.xlsx")

    client = Client()
    parts = [Range(name, (0, 1), "float") for name in ("water", "ethanol")]
    surface = Choice("surface", ["glass", "steel"], "str", is_ordered=True)
    parameters = [*parts, Derived("glycol", "1 - water - ethanol", "float"), surface]
    client.configure_experiment(parameters, ["water + ethanol <= 1"])
    fda.configure_design(client, ["thickness"], seed=3, initial_trials=8, method="min_entropy")
    for plate, size in enumerate([8, 6, 6]):
        if plate == 2:
            client.attach_data(0, {"thickness": first.thickness[0]})
            fda.update_space(client, [Choice("surface", ["glass", "steel", "foil"], "str", False)])
        for index, point in client.get_next_trials(size).items():
            if index == 5:
                client.mark_trial_failed(index)
            else:
                typo_factor = 1 if index else 10
                client.complete_trial(index, {"thickness": compute_thickness(point) * typo_factor})
    actual, expected = fda.describe(fda.load("study.json")), fda.describe(client)
    pd.testing.assert_frame_equal(actual.points, expected.points)
    pd.testing.assert_frame_equal(actual.readings, expected.readings)
    assert actual.status.equals(expected.status) and "foil" in set(actual.points.surface)


def test_help_and_the_example_import_neither_torch_nor_ax():
    for line in ("--help", "next --help", "init new.json"):
        command = [sys.executable, "-X", "importtime", "-m", "fisher_design_cli", *line.split()]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        imported = {row.split("|")[-1].strip() for row in result.stderr.splitlines()}
        assert "typer" in imported and not imported & {"torch", "ax", "pandas"}
    run_command("init new.json new.toml")
    assert "exists already" in run_command("init new.json", 1)


def test_every_line_of_the_example_works():
    run_command("init all.json")
    text = Path("all.toml").read_text().split("# For a printer")[0]
    lines = [line.removeprefix("# ") if " = " in line else line for line in text.splitlines()]
    Path("all.toml").write_text("\n".join(lines))
    rng = np.random.default_rng(0)
    stock = pd.DataFrame(rng.random((6, 3)) / 2 + 0.01, columns=["water", "ethanol", "catalyst"])
    stock = stock.assign(
        oven=80, surface="foil", passes=2, grit="fine", stirring=0, hours=1, count=2
    )
    stock.assign(vial=list("ABCDEF")).to_excel("stock.xlsx", index=False)
    stock.to_csv("usage.csv", sep=";", decimal=",", index=False)
    run_command("init all.json all.toml")
    run_command("next all.json plate.csv -n 3")
    table = pd.read_csv("plate.csv")
    assert list(table.columns[-3:]) == ["spectrum[600]", "spectrum[700]", "notes"]
    np.testing.assert_allclose(table.water, stock.water[table.row.map("ABCDEF".index)])
    table.assign(adheres="pass", viscosity="<0.1", **{"spectrum[400]": 1}).to_csv(
        "plate.csv", index=False
    )
    assert "3 completed" in run_command("record all.json plate.csv")
    options = fda.describe(fda.load("all.json")).options
    assert (options["spec"], options["shared"]) == ({"yield": (80, None)}, ("oven",))
    np.testing.assert_allclose(options["target"].water, stock.water)


def test_status_predict_report_and_export():
    Path("study.toml").write_text(
        "[parameters]\nx = {range = [0, 1]}\n[outputs]\ny = {}\n[options]\nseed = 0"
    )
    run_command("init study.json study.toml")
    assert "no trials yet" in run_command("status study.json")
    run_command("next study.json 1.csv -n 25")
    table = pd.read_csv("1.csv")
    table["y"] = 1 + table.x + np.random.default_rng(0).normal(0, 0.01, 25)
    table.loc[7, "y"] *= 10
    table[:-1].to_csv("1.csv", index=False)
    run_command("record study.json 1.csv")
    model = fda.fitted_model(fda.load("study.json"))
    output = run_command("status study.json --rmse y=0.005")
    assert f"{model.expected_rmse().y:.4g}" in output and "Still open: [24]" in output
    assert f"about {model.points_needed(0.005):,} more" in output
    assert output.splitlines()[-1].split()[:2] == ["7", "y"]

    Path("x.csv").write_text("x\n0,25\n")
    predicted = pd.read_csv(io.StringIO(run_command("predict study.json x.csv")))
    assert predicted.x[0] == 0.25 and predicted.y[0] == pytest.approx(1.25, abs=0.02)
    for _ in range(2):
        run_command("predict study.json x.csv out.xlsx")
    assert "prediction" in run_command("record study.json out.xlsx", 1)
    Path("link.csv").symlink_to("target.csv")
    run_command("predict study.json x.csv link.csv")
    assert Path("link.csv").is_symlink() and pd.read_csv("target.csv").x[0] == 0.25
    before = Path("1.csv").read_bytes(), Path("study.json").read_bytes()
    for line in ("predict {} x.csv", "report {}", "export {}", "next {}"):
        for path in ("1.csv", "study.json"):
            run_command(f"{line.format('study.json')} {path}", 1)
    run_command("preview study.json -n 1")
    assert before == (Path("1.csv").read_bytes(), Path("study.json").read_bytes())
    run_command("report study.json report.html")
    run_command("export study.json model.onnx")
    assert Path("report.html").stat().st_size and Path("model.onnx").stat().st_size


def test_printer_study_uses_the_same_commands():
    import fisher_design_argyll as argyll
    from fisher_design_argyll.charts import format_ti3
    from fisher_design_argyll.devices import Device

    Path("study.toml").write_text('[printer]\ndevice = "CMY"\n[options]\nmethod = "min_entropy"')
    run_command("init study.json study.toml")
    run_command("next study.json 1.ti1 -n 12")
    patches = fda.describe(fda.load("study.json")).points
    patches = patches.assign(L=95 - 25 * patches.sum(axis=1), a=0, b=20 * patches.CMY_Y)
    Path("1.ti3").write_text(format_ti3(Device("CMY"), patches, "readings"))
    assert "12 completed" in run_command("record study.json 1.ti3")
    run_command("export study.json dense.ti3")
    dense = argyll.read_cgats("dense.ti3")
    np.testing.assert_allclose(dense.b, 20 * dense.CMY_Y, atol=0.1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("water = { range = [0, 1] }", "water = { range = [1, 0] }", "lower first"),
        ("water = { range", "water = { stp = 1, range", "unknown field `stp`. It takes range"),
        ("water = { range = [0, 1] }", "water = { range = [0, 1], step = 0.3 }", "must divide"),
        ("water = { range = [0, 1] }", "water = [0, 1]", "needs one of"),
        ("water = { range = [0, 1] }", "water = { range = [0, 1]", "line 4"),
        ("seed = 3", 'repeats = "yes"', "got `str` - at `repeats`"),
        ("thickness = {}", "thickness = 1", "Expected a table in {braces}"),
        ('"glass"', "1", "all numbers, all text"),
        ("1 - water - ethanol", "open('made', 'w')", "not plain arithmetic"),
        ("water + ethanol <= 1", "open('made', 'w') <= 1", "not plain arithmetic"),
        ("water + ethanol <= 1", "water + oil <= 1", "oil"),
        ("water + ethanol <= 1", "water + ethanol == 1", "give the last one a formula"),
        ("seed = 3", 'candidates = "absent.csv"', "absent.csv: No such file"),
        ("water + ethanol <= 1", "water * ethanol <= 1", "not a linear inequality"),
        ("thickness = {}", "thickness = { bounds = [1] }", "numbers or inf"),
        ("seed = 3", 'shared = ["oven"]', "oven"),
    ],
)
def test_invalid_description_prints_one_error_line(old, new, message):
    Path("study.toml").write_text(MIXTURE.replace(old, new))
    (output,) = run_command("init study.json study.toml", 1).splitlines()
    assert output.startswith("Error: ") and message in output
    assert [path.name for path in Path().iterdir()] == ["study.toml"]


def test_stepped_mixture_component_has_round_feasible_values():
    stepped = MIXTURE.replace("range = [0, 1]", "range = [0.05, 0.9], step = 0.05")
    Path("study.toml").write_text(stepped)
    run_command("init study.json study.toml")
    points = pd.read_csv(io.StringIO(run_command("preview study.json")))
    assert points.water.astype(str).str.len().max() <= 4 and points.glycol.min() >= 0


def test_existing_study_is_not_overwritten():
    run_command("init study.json study.toml")
    before = Path("study.json").read_bytes()
    assert "fisher-design update" in run_command("init study.json study.toml", 1)
    Path("study.toml").write_text(MIXTURE.replace("surface =", "# surface ="))
    assert "lacks the parameters ['surface']" in run_command("update study.json study.toml", 1)
    assert Path("study.json").read_bytes() == before


def test_non_utf8_description_error_names_the_encoding():
    Path("study.toml").write_text(MIXTURE + "# 20 °C", "cp1252")
    assert "Save it with the encoding UTF-8" in run_command("init study.json study.toml", 1)


def start_measured_study(row_count=12):
    run_command("init study.json study.toml")
    run_command(f"next study.json 1.xlsx -n {row_count}")
    read_and_measure("1.xlsx").to_excel("1.xlsx", index=False)
    run_command("record study.json 1.xlsx")


def read_output(line):
    return pd.read_csv(io.StringIO(run_command(line)), dtype=str, keep_default_na=False)


def test_concurrent_next_commands_issue_distinct_trials():
    run_command("init study.json study.toml")
    command = [sys.executable, "-m", "fisher_design_cli", "next", "study.json", "--no-reprint"]
    jobs = [subprocess.Popen([*command, path]) for path in ("a.csv", "b.csv")]
    assert [job.wait() for job in jobs] == [0, 0]
    assert sorted(pd.concat(map(pd.read_csv, ["a.csv", "b.csv"])).trial) == list(range(16))


def test_predict_preserves_extra_columns_and_names_violations():
    start_measured_study()
    Path("x.csv").write_text(
        "sample,water,ethanol,glycol,surface,thickness,made\n"
        "007,0.2,0.2,0.6,glass,2.50,2027-01-05\n"
        "=B9,0.7,0.7,,steel,-1.5,\n"
        "C,1.5,-0.5,0.5,steel,,\n"
    )
    table = read_output("predict study.json x.csv")
    assert table[["sample", "thickness_", "made"]].to_numpy().tolist() == [
        ["007", "2.50", "2027-01-05"],
        ["'=B9", "-1.5", ""],
        ["C", "", ""],
    ]
    assert float(table.thickness[0]) == pytest.approx(2.18, abs=0.3)
    assert table.infeasible.tolist() == [
        "",
        "breaks the constraint water + ethanol <= 1",
        "water is outside its range, 0 to 1; ethanol is outside its range, 0 to 1; "
        "glycol is not 1 - water - ethanol",
    ]
    for _ in range(2):
        run_command("predict study.json x.csv out.xlsx")
    edited = pd.read_excel("out.xlsx", dtype=object).assign(thickness_=9)
    edited.to_excel("out.xlsx", index=False)
    assert "perhaps results" in run_command("predict study.json x.csv out.xlsx", 1)


def test_predict_has_unique_titles():
    Path("study.toml").write_text(MIXTURE.replace("[options]", "thickness_std = {}\n[options]"))
    start_measured_study()
    pd.read_excel("1.xlsx").assign(thickness_std=1).to_excel("1.xlsx", index=False)
    run_command("record study.json 1.xlsx")
    titles = run_command("predict study.json 1.xlsx").splitlines()[0].split(",")
    assert len(titles) == len(set(titles)) and "thickness_std_" in titles


def test_forecast_stops_at_the_limit_on_points():
    start_measured_study()
    assert "more than the limit of 50,000 trials" in run_command("status study.json --rmse 1e-9")


def test_abandoned_status_survives_recording_a_failure():
    run_command("init study.json study.toml")
    run_command("next study.json 1.csv -n 3")
    pd.read_csv("1.csv").assign(thickness=[1, "failed", None]).to_csv("1.csv", index=False)
    run_command("record study.json 1.csv")
    assert "[0] have readings" in run_command("abandon study.json 0 2", 1)
    assert "no trials [7]" in run_command("abandon study.json 7", 1)
    run_command("abandon study.json 1 2")
    run_command("record study.json 1.csv")
    assert read_output("data study.json").status.tolist() == ["completed", "abandoned", "abandoned"]


@pytest.mark.parametrize("path", ["all.csv", "all.xlsx"])
def test_data_has_every_trial_and_can_be_recorded(path):
    run_command("init study.json study.toml")
    run_command("data study.json")
    run_command("next study.json 1.csv -n 4")
    cells = {"thickness": [1 / 3, "<0.5", "failed", None], "thickness_sem": [0.1, *[None] * 3]}
    pd.read_csv("1.csv").assign(**cells, notes="1-2").to_csv("1.csv", index=False)
    run_command(f"data study.json {path}")
    run_command("record study.json 1.csv")
    table = read_output("data study.json")
    assert table.status.tolist() == ["completed", "completed", "failed", "open"]
    assert table.thickness[0] == repr(1 / 3) and table.thickness[1].endswith("<0.5")
    assert table.thickness_sem[0] == "0.1" and table.water.nunique() == 4
    run_command(f"data study.json {path}")
    assert "0 completed, 0 corrected, 0 failed, 0 new" in run_command(f"record study.json {path}")
    pd.DataFrame({"trial": [0], "thickness": 0.25}).to_csv("fix.csv", index=False)
    run_command("record study.json fix.csv")
    run_command(f"data study.json {path}")
    assert "perhaps results" in run_command("data study.json 1.csv", 1)
    Path("study.toml").write_text(MIXTURE.replace("thickness", "gloss"))
    run_command("update study.json study.toml")
    assert read_output("data study.json").thickness[0] == "0.25"


def test_messages_name_options_of_the_command():
    run_command("init study.json study.toml")
    table = pd.DataFrame({"water": [0.1, 0.2], "ethanol": 0.3, "surface": "glass", "thickness": 1})
    table.to_csv("old.csv", index=False)
    table.assign(thickness=[1, 2]).to_csv("changed.csv", index=False)
    table.assign(surface=None).to_csv("empty.csv", index=False)
    table.drop(columns="water").to_csv("short.csv", index=False)
    run_command("record study.json old.csv")
    lines = ["record study.json old.csv", "record study.json changed.csv"]
    lines += [
        f"{command} study.json {name}.csv"
        for command in ("record", "predict")
        for name in ("empty", "short")
    ]
    messages = [CliRunner().invoke(app, line.split()).stderr for line in lines]
    assert all(messages) and not re.search(r"\w=|fda\.|client\.|pandas", "".join(messages))
    assert "--new" in messages[0] and "--no-new" in messages[1]
    assert "1 corrected" in run_command("record study.json changed.csv --no-new")
    assert "2 new" in run_command("record study.json changed.csv --new")


def test_description_takes_every_option():
    assert set(description._Options.__struct_fields__) == {*fda.Options.__annotations__, "label"}
