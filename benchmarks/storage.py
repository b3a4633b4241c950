"""Saved results: one JSON Lines file per benchmark, with one record per finished case.

A record has the keys `case`, `version`, `commit`, `cpu` and `scores`, a list of values by column.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.suites import Case, Row

SIGNIFICANT_DIGITS = 4

type Record = dict[str, Any]


def get_results_path(results_directory: Path, name: str) -> Path:
    return results_directory / f"{name}.jsonl"


def read_records(path: Path) -> list[Record]:
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines]


def write_records(path: Path, records: Iterable[Record]) -> None:
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text("".join(map(_encode_record, records)), "utf-8")
    temporary_path.replace(path)


def append_record(path: Path, case: Case, provenance: dict[str, str], rows: list[Row]) -> None:
    """Append in a single write, so that several processes can share `path`."""
    columns = dict.fromkeys(column for row in rows for column in row)
    scores = {column: [_round_value(row.get(column)) for row in rows] for column in columns}
    with path.open("ab", buffering=0) as file:
        file.write(_encode_record({"case": case, **provenance, "scores": scores}).encode())


def build_frame(records: Iterable[Record]) -> pd.DataFrame:
    """Return one row for each saved row of scores, with the keys of its case."""
    return pd.DataFrame(
        record["case"] | dict(zip(record["scores"], values, strict=True))
        for record in records
        for values in zip(*record["scores"].values(), strict=True)
    )


def _encode_record(record: Record) -> str:
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False) + "\n"


def _round_value(value: object) -> object:
    match value:
        case float():
            return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
        case np.generic() | np.ndarray():
            return _round_value(value.tolist())
        case list():
            return [_round_value(item) for item in value]
    return value
