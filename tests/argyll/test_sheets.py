"""Chart writing, measurement import and profile export, through Ax and the Argyll programs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

import fisher_design_argyll as argyll
import fisher_design_ax as fda
from fisher_design_argyll.cgats import PREDICTION_DESCRIPTOR, read_tables
from fisher_design_argyll.charts import format_ti1, format_ti3
from fisher_design_argyll.colorimetry import LAB
from fisher_design_argyll.devices import CHANNELS, Device, convert_to_ink, detect_colour_space
from fisher_design_ax.private.client import get_experiment, get_node

requires_argyll = pytest.mark.skipif(
    not shutil.which("printtarg"), reason="ArgyllCMS is absent (Debian package argyll)"
)
CMYK = CHANNELS["CMYK"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command):
    process = subprocess.run(command.split(), capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def simulate_printer(patches):
    """Add the Lab values of a smooth synthetic printer to `patches`."""
    colour_space = detect_colour_space(patches.columns)
    ink = convert_to_ink(colour_space, patches[CHANNELS[colour_space]].to_numpy())
    c, m, y, k = np.pad(ink, [(0, 0), (0, 4 - ink.shape[1])]).T
    lightness = 8 + 87 * (1 - 0.45 * c) * (1 - 0.5 * m) * (1 - 0.1 * y) * (1 - 0.9 * k)
    a, b = (1 - k) * (60 * m - 40 * c - 10 * y), (1 - k) * (70 * y - 45 * c - 10 * m)
    return patches.assign(L=lightness, a=a, b=b)


def save_readings(patches, path="sheet.ti3"):
    with open(path, "w") as file:
        device = Device(detect_colour_space(patches.columns))
        file.write(format_ti3(device, patches.set_axis(patches.index + 1), "readings"))
    return path


def get_statuses(client):
    return [trial.status.name for trial in get_experiment(client).trials.values()]


@pytest.fixture
def client():
    return argyll.printer_experiment("CMYK", ink_limit=240, seed=0)


def test_patches_are_8_bit_within_ink_limit_and_equal_trials(client, tmp_path):
    first = argyll.write_sheet(client, "1.ti1", 20)
    argyll.read_sheet(client, save_readings(simulate_printer(first)))
    second = argyll.write_sheet(client, "2.ti1", 6)
    patches = pd.concat([first, second])
    np.testing.assert_array_equal(first[:5], np.eye(5, 4, k=-1))
    np.testing.assert_allclose(255 * patches, (255 * patches).round(), atol=1e-9)
    assert patches.sum(axis=1).max() <= 2.4 + 1e-9
    assert not patches.duplicated().any()
    for index, trial in get_experiment(client).trials.items():
        assert trial.arm.parameters == patches.loc[index].to_dict()
    chart, *spacers = read_tables(tmp_path / "2.ti1")
    np.testing.assert_allclose(chart.parse_numbers(CMYK), 100 * second, atol=1e-6)
    assert list(chart.cells["SAMPLE_ID"]) == [str(n) for n in range(21, 27)]
    assert max(table.parse_numbers(CMYK).sum(axis=1).max() for table in spacers) <= 240.001


def test_quantization_respects_ink_limit():
    rows = np.random.default_rng(0).dirichlet(np.ones(4), 500).clip(max=0.3) * 3.3
    printed = Device("CMYK", 233).quantize_values(rows).to_numpy()
    assert printed.sum(axis=1).max() <= 2.33
    assert abs(printed - rows)[rows.sum(axis=1) <= 2.33].max() < 1 / 255


def test_ink_limit_filters_target(client):
    assert get_node(client).get_design().target.points.sum(1).max() <= 2.4 + 1e-9
    target = pd.DataFrame([[1, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1]], columns=CMYK)
    custom_client = argyll.printer_experiment(
        ink_limit=240, target=target, target_weights=[4, 3, 1]
    )
    assert (
        get_node(custom_client).get_design().target.points.tolist()
        == target[1:].to_numpy().tolist()
    )
    assert get_node(custom_client).get_design().target.weights.tolist() == [0.75, 0.25]


def test_pool_is_quantized_filtered_and_not_repeated():
    pool = pd.DataFrame(np.random.default_rng(0).random((12, 4)), columns=CMYK)
    allowed = pool[pool.sum(axis=1) <= 2]
    client = argyll.printer_experiment(ink_limit=200, candidates=pool, seed=0)
    sheet = argyll.write_sheet(client, "1.ti1", 12, forced=pool[:0])
    rows = fda.candidate_rows(client)
    assert sorted(rows) == list(allowed.index) != list(pool.index)
    np.testing.assert_allclose(sheet, pool.loc[rows], atol=1 / 255)


def test_sheet_is_matched_in_new_process(client):
    readings = simulate_printer(argyll.write_sheet(client, "1.ti1", 8))
    fda.save(client, "press.json")
    save_readings(readings[::-1].reset_index(drop=True))  # reordered and renumbered
    script = (
        "import fisher_design_argyll as argyll, fisher_design_ax as fda;"
        "client = fda.load('press.json'); argyll.read_sheet(client, 'sheet.ti3');"
        "fda.save(client, 'press.json')"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    client = fda.load("press.json")
    assert get_statuses(client) == ["COMPLETED"] * 8
    np.testing.assert_allclose(get_node(client).get_snapshot().history.Y, readings[LAB], atol=1e-6)
    assert argyll.read_sheet(client, "sheet.ti3").empty  # reading it again changes nothing


def test_replicates_match_by_sample_id(client):
    paper = pd.DataFrame(np.zeros((3, 4)), columns=CMYK)
    readings = simulate_printer(argyll.write_sheet(client, "1.ti1", 3, forced=paper)).assign(
        L=[93, 94, 95]
    )
    recorded = argyll.read_sheet(client, save_readings(readings[::-1]))
    assert recorded["L"].to_dict() == {0: 93, 1: 94, 2: 95}


@pytest.mark.parametrize(
    "round_values",
    [lambda x: (x - 1 / 255).clip(lower=0), lambda x: x.round(2)],
    ids=["a step lower", "whole percent"],
)
def test_rounded_values_match_their_trials(client, round_values):
    ramp = pd.DataFrame(np.outer(np.arange(100, 108) / 255, [1, 0, 0, 0]), columns=CMYK)
    readings = simulate_printer(argyll.write_sheet(client, "1.ti1", 12, forced=ramp))
    path = save_readings(readings.assign(**round_values(readings[CMYK]))[::-1])
    recorded = argyll.read_sheet(client, path).sort_index()
    np.testing.assert_allclose(recorded[LAB], readings[LAB], atol=1e-6)
    assert argyll.read_sheet(client, path).empty


def test_shifted_neighbours_match_without_sample_ids(client):
    ramp = pd.DataFrame(np.outer(np.arange(100, 104) / 255, [1, 0, 0, 0]), columns=CMYK)
    readings = simulate_printer(argyll.write_sheet(client, "1.ti1", 4, forced=ramp))
    lowered = readings.assign(CMYK_C=readings["CMYK_C"] - 1 / 255).set_axis([70, 60, 80, 50])
    assert list(argyll.read_sheet(client, save_readings(lowered)).index) == [0, 1, 2, 3]


def test_chart_values_are_exact_after_8_bit_truncation():
    steps = np.arange(256)
    ramp = pd.DataFrame(np.outer(steps / 255, [1, 0, 0, 0]), columns=CMYK)
    Path("1.ti1").write_text(format_ti1(Device("CMYK"), ramp))
    percent = read_tables(Path("1.ti1"))[0].parse_numbers(CMYK)[:, 0]
    np.testing.assert_array_equal(np.floor(percent * 255 / 100), steps)


def test_measurement_files_are_never_overwritten(client):
    readings = simulate_printer(argyll.write_sheet(client, "1.ti1", 6))
    measured = Path(save_readings(readings)).read_text()
    predicted = format_ti3(Device("CMYK"), readings, PREDICTION_DESCRIPTOR)
    for text in (
        measured.replace("\n", f"\n# from the CTI1 chart; {PREDICTION_DESCRIPTOR}\n", 1),
        measured.replace("readings", f"CTI1, to check: {PREDICTION_DESCRIPTOR}"),
        Path("1.ti1").read_text() + measured,
        predicted + measured,
        "CTI1 was printed on Monday: 95, 0, -2",
    ):
        Path("kept").write_text(text)
        with pytest.raises(FileExistsError):
            argyll.write_sheet(client, "kept", 6)
        with pytest.raises(FileExistsError):
            argyll.export_ti3(client, "kept")
        assert Path("kept").read_text() == text
    assert len(argyll.write_sheet(client, "1.ti1", 2, reprint=False)) == 2


def test_unmeasured_patches_stay_pending_and_are_reprinted(client):
    first = argyll.write_sheet(client, "1.ti1", 8)
    argyll.read_sheet(client, save_readings(simulate_printer(first[:6])))
    assert get_statuses(client) == ["COMPLETED"] * 6 + ["RUNNING"] * 2
    with pytest.warns(UserWarning, match="2 unmeasured"):
        assert list(argyll.write_sheet(client, "2.ti1", 3).index) == [6, 7, 8]
    assert list(argyll.write_sheet(client, "3.ti1", 2, reprint=False).index) == [9, 10]
    assert list(argyll.read_sheet(client, save_readings(simulate_printer(first))).index) == [6, 7]


def test_mismatched_sheet_records_nothing(client):
    readings = simulate_printer(argyll.write_sheet(client, "1.ti1", 7))
    argyll.read_sheet(client, save_readings(readings[:1]))
    invalid_sheets = {
        "no pending trial .1 of 7": readings.assign(CMYK_K=[0, 0.5, *readings["CMYK_K"][2:]]),
        "no pending trial .1 of 2": readings[:2].assign(L=90.0),  # another reading of trial 0
        "not from a CMYK device": simulate_printer(
            pd.DataFrame(np.eye(3), columns=CHANNELS["CMY"])
        ),
    }
    for message, patches in invalid_sheets.items():
        with pytest.raises(ValueError, match=message):
            argyll.read_sheet(client, save_readings(patches))
    assert get_statuses(client) == ["COMPLETED"] + ["RUNNING"] * 6


def test_invalid_calls_start_no_trial_and_overwrite_nothing(client, tmp_path):
    over_limit = pd.DataFrame([[1, 1, 1, 0]], columns=CMYK)
    readings = tmp_path / save_readings(simulate_printer(over_limit))
    before = readings.read_text()
    for message, request in {
        "cannot hold 5 forced": lambda: argyll.write_sheet(client, "1.ti1", 4),
        "must be an integer": lambda: argyll.write_sheet(client, "1.ti1", 7.5),
        "more than the limit": lambda: argyll.write_sheet(client, "1.ti1", 10**6),
        "over the ink limit": lambda: argyll.write_sheet(client, "1.ti1", 9, forced=over_limit),
        "on 0–1": lambda: argyll.write_sheet(client, "1.ti1", 9, forced=50 * over_limit),
        "create the directory": lambda: argyll.write_sheet(client, "nowhere/1.ti1", 9),
        "may hold measurements": lambda: argyll.write_sheet(client, readings, 9),
        "Use a new name": lambda: argyll.export_ti3(client, readings),
        "no measurements yet": lambda: argyll.export_ti3(client, "dense.ti3"),
        "Use fewer": lambda: argyll.export_ti3(client, "dense.ti3", levels=100),
    }.items():
        with pytest.raises((ValueError, OSError), match=message):
            request()
    assert get_statuses(client) == []
    assert list(tmp_path.iterdir()) == [readings]
    assert readings.read_text() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "CMYKOG"}, "Unknown device"),
        ({"ink_limit": 3.0}, "in percent"),
        ({"device": "RGB", "ink_limit": 250}, "limits the ink itself"),
        ({"target": pd.DataFrame([[0] * 4, [50] * 4], columns=CMYK)}, "on 0–1"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        argyll.printer_experiment(**options)


def test_non_printer_experiment_is_rejected():
    client = Client()
    client.configure_experiment([RangeParameterConfig(name, (0, 100), "float") for name in CMYK])
    fda.configure_design(client, LAB)
    with pytest.raises(ValueError, match="not a printer's experiment"):
        argyll.write_sheet(client, "1.ti1", 9)


def test_export_matches_model_and_cannot_be_recorded(client):
    fda.attach_measurements(client, simulate_printer(Device("CMYK", 240).sample_job_values()[:40]))
    argyll.export_ti3(client, "dense.ti3", levels=2)
    exported = argyll.export_ti3(client, "dense.ti3", levels=4)
    dense = argyll.read_cgats("dense.ti3")
    assert len(dense) > 200
    assert dense[CMYK].sum(axis=1).max() <= 2.4 + 1e-6
    np.testing.assert_allclose(dense[LAB], fda.fitted_model(client).predict(dense), atol=1e-4)
    with pytest.raises(ValueError, match="predictions, not measurements"):
        argyll.read_sheet(client, "dense.ti3")
    for table in (
        exported,
        dense,
        pd.concat([simulate_printer(dense[CMYK][:3]), dense], ignore_index=True),
    ):
        with pytest.raises(ValueError, match="prediction"):
            fda.attach_measurements(client, table)
    assert len(get_statuses(client)) == 40


@requires_argyll
@pytest.mark.parametrize(("colour_space", "limit"), [("CMYK", 260), ("CMY", 250), ("RGB", None)])
def test_argyll_builds_accurate_profile_from_export(colour_space, limit, tmp_path):
    client = argyll.printer_experiment(colour_space, ink_limit=limit, seed=0)
    sheet = argyll.write_sheet(client, "1.ti1", 40)
    run_command("printtarg -ii1 -pA4 -t40 1")
    layout = read_tables(tmp_path / "1.ti2")[0]  # with printtarg's own 8-bit rounding
    np.testing.assert_allclose(
        layout.parse_numbers(CHANNELS[colour_space])[:40], 100 * sheet, atol=1e-3
    )

    argyll.read_sheet(client, save_readings(simulate_printer(sheet)))
    argyll.export_ti3(client, "dense.ti3", levels=4)
    run_command("colprof -ql -bn dense")
    test_sheet = argyll.write_sheet(client, "2.ti1", 5)
    run_command("fakeread -l dense.icc 2")
    profiled = argyll.read_sheet(client, "2.ti3")
    assert list(profiled.index) == list(test_sheet.index)
    assert argyll.delta_e(profiled[LAB], simulate_printer(test_sheet)[LAB]).mean() < 2


@requires_argyll
def test_sheet_calibration_is_embedded_in_profile(client):
    sheet = argyll.write_sheet(client, "1.ti1", 30)
    run_command("synthcal -t o -d4 -p1.5,1.5,1.5,1.5 press")
    run_command("printtarg -ii1 -pA4 -t40 -K press.cal 1")
    layout, *_, curves = read_tables(Path("1.ti2"))
    np.testing.assert_allclose(layout.parse_numbers(CMYK)[:30], 100 * sheet, atol=0.2)
    path = Path(save_readings(simulate_printer(sheet)))
    path.write_text(path.read_text() + curves.text)  # as chartread passes it on
    argyll.read_sheet(client, path)
    fda.save(client, "press.json")
    client = fda.load("press.json")

    argyll.export_ti3(client, "dense.ti3", levels=3)
    assert read_tables(Path("dense.ti3"))[1].cells.values.tolist() == curves.cells.values.tolist()
    run_command("colprof -ql -bn dense")
    run_command("extractttag -c dense.icc kept.cal")
    embedded = read_tables(Path("kept.cal"))[0].parse_numbers(CMYK)
    np.testing.assert_allclose(embedded[:, 0], np.linspace(0, 1, 256) ** 1.5, atol=1e-4)

    run_command("synthcal -t o -d4 linear")
    argyll.export_ti3(client, "dense.ti3", levels=2, calibration="linear.cal")
    linear = read_tables(Path("dense.ti3"))[1].parse_numbers(CMYK)
    np.testing.assert_allclose(linear[:, 0], np.linspace(0, 1, 256), atol=1e-4)
    with pytest.raises(ValueError, match="no calibration of a CMYK printer"):
        argyll.export_ti3(client, "dense.ti3", calibration="1.ti1")


def test_chart_format_is_registered_for_its_suffixes(client):
    sheet = fda.write_sheet(client, "1.ti1", 7)
    assert fda.read_sheet(client, save_readings(simulate_printer(sheet[:6]))) == fda.SheetReport(
        completed=list(range(6)), still_open=[6]
    )


def test_package_uses_only_public_plugin_names():
    for path in Path(argyll.__file__).parent.glob("*.py"):
        source = path.read_text("utf-8")
        assert "fisher_design_ax" not in source.replace("import fisher_design_ax as fda\n", "")
        assert set(re.findall(r"\bfda\.(\w+)", source)) <= set(fda.__all__)
        assert not re.search(r"\w\._[a-z]", source)
