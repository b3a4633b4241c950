"""The commands `run`, `report` and `docs`."""

import json
import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from benchmarks import DATA_VARIABLE, ROOT
from benchmarks.markdown import format_caption, format_table, render_pages
from benchmarks.runner import (
    get_provenance,
    matches_filters,
    run_cases,
    select_cases,
    select_source,
)
from benchmarks.storage import build_frame, get_results_path, read_records
from benchmarks.suites import list_benchmarks, load_benchmark

RESULTS_DIRECTORY = ROOT / "benchmarks" / "results"

BenchmarkName = StrEnum("BenchmarkName", list_benchmarks())
Names = Annotated[list[BenchmarkName], Argument(metavar="NAME...", help=", ".join(BenchmarkName))]
Results = Annotated[Path, Option(file_okay=False, help="The directory of saved results.")]
Seeds = Annotated[str | None, Option(help="One seed or an inclusive range, such as 3 or 0-7.")]
Where = Annotated[
    list[str] | None, Option(metavar="KEY=A,B", help="Select cases by a key. Repeatable.")
]

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def parse_seeds(text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not match or not (seeds := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise BadParameter(f"--seeds must be like 3 or 0-7, not {text!r}.")
    return seeds


def parse_assignments(assignments: list[str] | None) -> dict[str, list[object]]:
    """Parse `KEY=A,B` strings. A value is JSON if possible, and otherwise a string."""

    def parse_value(text: str) -> object:
        try:
            return json.loads(text)
        except ValueError:
            return text

    values_by_key = {}
    for assignment in assignments or []:
        key, _, values = assignment.partition("=")
        if not values:
            raise BadParameter(f"Expected KEY=VALUE, not {assignment!r}.")
        values_by_key[key] = [parse_value(value) for value in values.split(",")]
    return values_by_key


@app.command("run")
def run_benchmarks(
    names: Names,
    where: Where = None,
    seeds: Seeds = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a key of the selected cases."),
    ] = None,
    results: Results = RESULTS_DIRECTORY,
    source: Annotated[
        Path, Option(exists=True, resolve_path=True, help="The checkout of the library to measure.")
    ] = ROOT,
    data: Annotated[
        Path | None,
        Option(exists=True, resolve_path=True, help="The directory with pools/ and cgats/."),
    ] = None,
    refresh: Annotated[bool, Option(help="Rerun cases that were saved at another commit.")] = False,
) -> None:
    """Run the selected cases that have no saved result."""
    overrides = {}
    for key, (value, *extra_values) in parse_assignments(assignments).items():
        if extra_values:
            raise BadParameter(f"--set takes one value for {key!r}.")
        overrides[key] = value
    if not (source / "fisher_design").is_dir():
        raise BadParameter(f"--source {source} has no fisher_design directory.")
    if source != ROOT:
        select_source(source)
    if data:
        os.environ[DATA_VARIABLE] = str(data)
    provenance = get_provenance(source)
    for name in names:
        cases = select_cases(name, parse_seeds(seeds), parse_assignments(where), overrides)
        if not cases:
            example = next(iter(load_benchmark(name).list_cases(0)))
            raise BadParameter(f"No case of {name} is selected. Its first case is {example}.")
        path = get_results_path(results.resolve(), name)
        run_cases(name, cases, path, provenance, refresh=refresh)


@app.command("report")
def print_reports(
    names: Names,
    where: Where = None,
    seeds: Seeds = None,
    results: Results = RESULTS_DIRECTORY,
    raw: Annotated[bool, Option(help="Print the saved rows as CSV, and no tables.")] = False,
) -> None:
    """Print every table of the selected results."""
    filters = parse_assignments(where) | ({"seed": parse_seeds(seeds)} if seeds else {})
    for name in names:
        path = get_results_path(results, name)
        records = [each for each in read_records(path) if matches_filters(each["case"], filters)]
        if not records:
            raise BadParameter(f"{path} has no selected result.")
        if raw:
            print(build_frame(records).to_csv(index=False))
            continue
        try:
            tables = load_benchmark(name).build_tables(build_frame(records))
        except KeyError as error:
            message = f"The tables of {name} need results for {error}; run them, or pass --raw."
            raise BadParameter(message) from error
        for table_name, table in tables.items():
            print(f"## {name}.{table_name}\n\n{format_table(table)}\n")
        print(format_caption(name, records))


@app.command("docs")
def write_docs(results: Results = RESULTS_DIRECTORY) -> None:
    """Write the tables of README.md and docs/, and the figures, from the saved results."""
    for path, text in render_pages(ROOT, results).items():
        path.write_text(text, "utf-8")
    for name in list_benchmarks():
        draw_figures = getattr(load_benchmark(name), "draw_figures", None)
        if draw_figures and (records := read_records(get_results_path(results, name))):
            for stem, figure in draw_figures(build_frame(records)).items():
                figure.savefig(ROOT / "docs" / "figures" / f"{stem}.png", dpi=80)
