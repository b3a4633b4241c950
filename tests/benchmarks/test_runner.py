"""The benchmarks' command, its saved results, and the tables that it writes in the docs."""

import shutil
import subprocess
import sys
from difflib import unified_diff

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks import ROOT
from benchmarks.cli import RESULTS_DIRECTORY, app
from benchmarks.markdown import format_value, render_pages
from benchmarks.runner import select_cases
from benchmarks.storage import append_record, get_results_path, read_records, write_records
from benchmarks.suites import list_benchmarks

PROVENANCE = {"version": "1.0", "commit": "abc", "cpu": "test CPU"}
CHAOS_CASE = "accuracy --where suite=early --where problem=franke --where method=chaos --seeds 0"


def invoke_command(line, results_directory):
    return CliRunner().invoke(app, [*line.split(), "--results", str(results_directory)])


def test_the_pages_match_the_saved_results():
    """If this fails, run `python -m benchmarks docs`."""
    for path, expected in render_pages(ROOT, RESULTS_DIRECTORY).items():
        actual = path.read_text("utf-8")
        assert actual == expected, "".join(
            unified_diff(actual.splitlines(True), expected.splitlines(True), str(path))
        )


@pytest.mark.parametrize("name", list_benchmarks())
def test_every_saved_case_is_a_case_of_its_benchmark_and_is_saved_once(name):
    saved_cases = [each["case"] for each in read_records(get_results_path(RESULTS_DIRECTORY, name))]
    seeds = {0, *(case["seed"] for case in saved_cases)}
    known_cases = select_cases(name, seeds, {}, {})
    assert known_cases
    assert [case for case in saved_cases if case not in known_cases] == []
    assert len({tuple(sorted(case.items())) for case in saved_cases}) == len(saved_cases)


def test_a_run_resumes_refreshes_and_reports(tmp_path):
    path = tmp_path / "accuracy.jsonl"
    assert "franke" in invoke_command(f"run {CHAOS_CASE}", tmp_path).output
    (record,) = read_records(path)
    assert record["scores"]["points"] == [40]
    assert invoke_command(f"run {CHAOS_CASE} --refresh", tmp_path).output == ""

    other_record = record | {"case": record["case"] | {"seed": 1}, "commit": "older"}
    write_records(path, [record | {"commit": "older"}, other_record])
    assert invoke_command(f"run {CHAOS_CASE}", tmp_path).output == ""
    invoke_command(f"run {CHAOS_CASE} --refresh", tmp_path)
    assert [each["commit"] for each in read_records(path)] == ["older", record["commit"]]

    report = invoke_command("report accuracy --seeds 0", tmp_path).output
    assert f"| franke | 40 | {format_value(record['scores']['error'][0])} |" in report


def test_source_selects_the_library_of_another_checkout(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "fisher_design").mkdir()
    (tmp_path / "fisher_design/__init__.py").write_text("raise SystemExit('the other checkout')")
    options = ["--source", tmp_path, "--results", tmp_path]
    command = [sys.executable, "-m", "benchmarks", "run", "sollich", *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "the other checkout" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run sollich --seeds 3-1", "--seeds must be"),
        ("run sollich --where input_count", "KEY=VALUE"),
        ("run sollich --where input_count=7", "No case of sollich"),
        ("run sollich --set input_count=7,8", "one value"),
        ("report sollich", "result"),
    ],
)
def test_bad_arguments_are_rejected(line, message, tmp_path):
    result = invoke_command(line, tmp_path)
    assert result.exit_code == 2
    assert message in result.output


def test_scores_are_rounded_and_stored_by_column(tmp_path):
    rows = [{"error": np.float64(1 / 3), "ratio": np.array([2 / 3])}, {"error": 123456.0}]
    append_record(tmp_path / "results.jsonl", {"seed": 0}, PROVENANCE, rows)
    (record,) = read_records(tmp_path / "results.jsonl")
    assert record["scores"] == {"error": [0.3333, 123500], "ratio": [[0.6667], None]}


def test_a_block_is_replaced_and_the_prose_is_kept(tmp_path):
    page = tmp_path / "README.md"
    page.write_text("Before\n<!-- table: throughput.rates -->\nstale\n<!-- end table -->\nAfter\n")
    assert "no saved results" in render_pages(tmp_path, tmp_path)[page]

    case = {"workers": 8, "points": 1000, "checkpoint": False, "seed": 0}
    append_record(tmp_path / "throughput.jsonl", case, PROVENANCE, [{"rate": 32.0}])
    text = render_pages(tmp_path, tmp_path)[page]
    assert text.startswith("Before\n") and text.endswith("\nAfter\n") and "stale" not in text
    assert "| 8 | 1,000 | False | 32 | 0.25 |" in text
    assert "seed 0; version 1.0 (abc); one thread of test CPU." in text
