import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import RangeParameterConfig as Range

import fisher_design_ax as fda

NAMES = {
    "output": "</script><img id=hit src=x>",
    "parameter": "<u id=hit>{{ 7 * 7 }}$x$",
    "level": "<a id=hit href='https://example.com'>é</a>",
    "study": "</title><i id=hit>",
}


def write_findings(client, tmp_path, **options):
    lines = fda.report(client, tmp_path / "report.html", **options)
    return dict(line.split(": ", 1) for line in lines)


@pytest.fixture
def report_with_markup(lab, tmp_path):
    """The report of a study whose every name is markup."""
    levels = [NAMES["level"], "b", "c"]
    kind = Choice(NAMES["parameter"], levels, "str", is_ordered=False)
    parameters = [Range("u", (0, 1), "float"), kind]
    client = lab.create_client(
        parameters=parameters, outputs=["y", NAMES["output"]], name=NAMES["study"]
    )
    sheet = lab.sample_table(18).assign(**{kind.name: levels * 6, NAMES["output"]: lambda t: t.u})
    fda.attach_measurements(client, sheet.drop(columns="v"))
    fda.report(client, tmp_path / "report.html")
    return tmp_path / "report.html"


def test_page_is_self_contained_and_escapes_names(report_with_markup):
    page = report_with_markup.read_text("utf-8")
    body = page[: page.index("<script>")]
    assert "Plotly.newPlot" in page and len(page) > 1_000_000
    assert not re.search(r"<[^>]*(id=hit|src=|href=\"[^#])", body)
    assert "&lt;/script&gt;&lt;img id=hit src=x&gt;" in body and "{{ 7 * 7 }}" in body
    for title in ("Predicted against measured", "Which parameters", "Effects", "Estimated error"):
        assert body.count(f"<h3>{title}") == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_renders_all_plots_with_escaped_names(report_with_markup, tmp_path):
    flags = ["--headless", "--dump-dom", "--no-first-run"]
    unused = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags += [f"--disable-{part}" for part in unused]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags += [f"--user-data-dir={tmp_path / 'browser'}"]
    command = ["chromium", *flags, report_with_markup.as_uri()]
    page = subprocess.run(command, capture_output=True, check=True, timeout=300).stdout.decode()
    page = page[: page.index("<script>")]
    assert page.count('class="plot js-plotly-plot"') == page.count("<h3>") == 9
    assert 'id="hit"' not in page
    for name in (NAMES["parameter"], NAMES["level"]):
        assert f">{name.replace('<', '&lt;').replace('>', '&gt;')}</text>" in page


def test_only_previous_report_is_overwritten(lab, tmp_path):
    client, path = lab.create_client(measured=2), tmp_path / "report.html"
    fda.save(client, tmp_path / "study.json")
    (tmp_path / "index.html").write_text("<!DOCTYPE html>\n<p>Mine</p>")
    (tmp_path / "link.html").symlink_to(tmp_path / "study.json")
    (tmp_path / "folder").mkdir()
    before = {file: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()}
    for other in before:
        with pytest.raises(FileExistsError, match="not an earlier report"):
            fda.report(client, other)
    with pytest.raises(FileNotFoundError, match="create the directory"):
        fda.report(client, tmp_path / "absent" / "report.html")
    with pytest.raises(ValueError, match="z"):
        fda.report(client, path, until_rmse={"z": 1})
    with pytest.raises(ValueError, match="no measurements"):
        fda.report(lab.create_client(), path)
    assert before == {file: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()}

    assert "too few readings" in write_findings(client, tmp_path)["y"]
    fda.attach_measurements(client, pd.DataFrame({"u": [0.5], "v": [0.5], "y": [1.0]}))
    fda.report(client, path)
    assert "3 measured trials" in path.read_text("utf-8")
    assert "<h1>Study report</h1>" in path.read_text("utf-8")


def test_findings_match_held_out_accuracy(lab, tmp_path):
    client = lab.create_client("min_entropy", outputs=["y", "noise", "flat", "once", "later"])
    sheet = lab.sample_table(40).assign(
        noise=lab.rng.normal(size=40), flat=3.0, once=[1] + [None] * 39
    )
    sheet = sheet.assign(y=sheet.y + lab.rng.normal(0, 0.1, 40), later=np.nan)
    fda.attach_measurements(client, sheet)
    findings = write_findings(client, tmp_path, until_rmse={"y": 1e-12})
    rmse, baseline_rmse = map(float, re.findall(r" is (\d+(?:\.\d+)?)", findings["y"]))
    assert rmse == pytest.approx(np.hypot(lab.compute_rmse(client), 0.1), rel=0.4)
    assert baseline_rmse == pytest.approx(sheet.y.std(), rel=0.05)
    assert "depends most on u" in findings["y"] and "Do not rely" not in findings["y"]
    assert findings["noise"].startswith("Do not rely") and "depends" not in findings["noise"]
    assert "the same" in findings["flat"] and "too few" in findings["once"]
    assert "no readings" in findings["later"]
    assert "not reached, and may need over 100 times" in findings["Requested accuracy"]


def test_constant_input_restricts_accuracy_claim(lab, tmp_path):
    client = lab.create_client()
    fda.attach_measurements(client, lab.sample_points(16).assign(v=0.0, y=lab.compute_truth))
    finding = write_findings(client, tmp_path)["y"]
    assert "only near the settings tried" in finding and "depends" not in finding


def test_outlier_is_listed_and_excluded_from_residuals(lab, tmp_path):
    client, sheet = lab.create_client("auto"), lab.sample_table(24)
    sheet.loc[7, "y"] = -999
    fda.attach_measurements(client, sheet)
    client.mark_trial_failed(client.attach_trial({"u": 1.0, "v": 1.0}))
    findings = write_findings(client, tmp_path)
    assert re.search(r"residual is 0\.0\d+, outliers excluded", findings["y"])
    assert "1 reading, in trial 7." in findings["Outliers"]
    assert "Another 1 failed" in findings["Trials"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<td>7</td><td>y</td><td>-999</td>" in page and "<h3>Where trials fail" in page


def test_report_does_not_change_suggestions(lab, tmp_path):
    one, other = lab.create_client(measured=10), lab.create_client(measured=10)
    fda.report(one, tmp_path / "report.html")
    assert one.get_next_trials(2) == other.get_next_trials(2)


def test_spec_share_requires_reliable_model(lab, tmp_path):
    client = lab.create_client(measured=25, spec={"y": (1, None)})
    finding = write_findings(client, tmp_path)["Spec"]
    share, low, high = map(float, re.findall(r"([\d.]+)%", finding))
    expected = 100 * (lab.compute_truth(lab.sample_points(10_000)) >= 1).mean()
    assert low <= expected <= high and share == pytest.approx(expected, abs=3)
    assert "<h3>Where the spec is met" in (tmp_path / "report.html").read_text("utf-8")

    client = lab.create_client(measured=5, spec={"y": (1, None)})
    assert "not yet good enough" in write_findings(client, tmp_path)["Spec"]


def test_curve_is_reported_as_one_output(lab, tmp_path):
    curve = fda.CurveOutput("decay", axis=np.linspace(0, 2, 30))
    client, sheet = lab.create_client(outputs=[curve, "y"]), lab.sample_table(24)
    values = np.exp(-np.outer(1 + sheet.u, curve.axis)) + lab.rng.normal(0, 0.005, (24, 30))
    values[3, 10:20] = np.nan
    fda.attach_measurements(client, sheet.join(pd.DataFrame(values, columns=curve.columns)))
    findings = write_findings(client, tmp_path, until_rmse={"decay": 0.1})
    assert list(findings) == ["Trials", "decay", "y", "Requested accuracy"]
    assert 0.004 < float(re.search(r"residual is ([\d.]+)", findings["decay"])[1]) < 0.012
    assert "depends most on u." in findings["decay"]

    (effects,) = client.compute_analyses([fda.EffectsPlot("decay")], display=False)
    effect = effects.df.query("parameter == 'u'")
    assert effect.value.unique().tolist() == [0, 0.5, 1]
    expected = np.exp(-(1 + effect.value.astype(float)) * effect["axis"])
    assert (effect.predicted - expected).abs().max() < 0.03
