"""Format tables, and write them between the marker comments of the documentation's pages.

A block starts with `<!-- table: BENCHMARK.TABLE -->` and ends with `<!-- end table -->`. A marker
with several names concatenates those tables, and omits the caption.
"""

import re
from functools import cache
from numbers import Integral, Real
from pathlib import Path

import pandas as pd

from benchmarks.storage import Record, build_frame, get_results_path, read_records
from benchmarks.suites import Tables, load_benchmark

BLOCK_PATTERN = re.compile(r"^(<!-- table: ([^>]+) -->\n).*?^(<!-- end table -->)", re.M | re.S)


def format_value(value: object, digits: int = 3) -> str:
    """Format a number with `digits` significant digits. A missing value is an empty string."""
    if pd.isna(value):
        return ""
    if not isinstance(value, Real) or isinstance(value, bool):
        return str(value)
    if isinstance(value, Integral) or 10**digits - 1 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def format_table(table: pd.DataFrame) -> str:
    """Return `table` as Markdown, without its index."""
    header, *rows = (
        "| " + " | ".join(map(format_value, row)) + " |"
        for row in [table.columns, *table.itertuples(index=False)]
    )
    return "\n".join([header, "|" + "---|" * table.shape[1], *rows])


def format_caption(name: str, records: list[Record]) -> str:
    """Return the command, seeds, versions, commits and CPUs of `records`."""
    seeds = sorted({record["case"]["seed"] for record in records})
    is_range = len(seeds) > 1 and seeds[-1] - seeds[0] == len(seeds) - 1
    seed_text = f"{seeds[0]}–{seeds[-1]}" if is_range else ", ".join(map(str, seeds))
    versions, commits, cpus = (
        ", ".join(dict.fromkeys(record[key] for record in records))
        for key in ("version", "commit", "cpu")
    )
    return (
        f"`python -m benchmarks run {name}`; seed{'s' * (len(seeds) > 1)} {seed_text}; "
        f"version {versions} ({commits}); one thread of {cpus}."
    )


def create_headline(subject: str, link: str, result: str, weakness: str) -> pd.DataFrame:
    """Return one row of the README's table. `link` is relative to docs/."""
    row = {"Measured on": f"[{subject}](docs/{link})", "Result": result, "Weakest case": weakness}
    return pd.DataFrame([row])


def render_pages(root: Path, results_directory: Path) -> dict[Path, str]:
    """Return the text of each page under `root`, with its blocks generated from saved results."""

    @cache
    def load_tables(name: str) -> tuple[Tables, str]:
        records = read_records(get_results_path(results_directory, name))
        if not records:
            return {}, f"There are no saved results. Run `python -m benchmarks run {name}`."
        tables = load_benchmark(name).build_tables(build_frame(records))
        return tables, format_caption(name, records)

    def render_block(match: re.Match[str]) -> str:
        tables, paragraphs = [], []
        references = [reference.split(".") for reference in match[2].split()]
        for name, table_name in references:
            available_tables, caption = load_tables(name)
            if available_tables:
                tables.append(available_tables[table_name])
        if tables:
            paragraphs.append(format_table(pd.concat(tables)))
        if len(references) == 1:
            paragraphs.append(caption)
        return "\n".join([match[1], *(f"{text}\n" for text in paragraphs), match[3]])

    paths = [root / "README.md", *sorted(root.glob("docs/**/*.md"))]
    return {path: BLOCK_PATTERN.sub(render_block, path.read_text("utf-8")) for path in paths}
