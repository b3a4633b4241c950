"""Run the cases of a benchmark that have no saved result."""

import logging
import os
import platform
import re
import resource
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.storage import append_record, read_records, write_records
from benchmarks.suites import Case, Row, load_benchmark

type Filters = Mapping[str, Sequence[object]]
"""The accepted values of some keys of a case."""


def select_source(source_directory: Path) -> None:
    """Import the library from this checkout, in this process and its children."""
    paths = [str(source_directory), str(source_directory / "integrations")]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def get_provenance(source_directory: Path) -> dict[str, str]:
    """Return the library's version and commit, and the CPU model."""

    def run_git(*arguments: str) -> str:
        command = ["git", "-C", source_directory, *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    project = tomllib.loads((source_directory / "pyproject.toml").read_text("utf-8"))["project"]
    commit = run_git("rev-parse", "--short", "HEAD") or "unknown"
    if run_git("status", "--porcelain", "fisher_design", "integrations"):
        commit += "-dirty"
    cpu_info = Path("/proc/cpuinfo")
    cpu = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    cpu_name = cpu[1] if cpu else platform.machine()
    return {"version": project["version"], "commit": commit, "cpu": cpu_name}


def matches_filters(case: Case, filters: Filters) -> bool:
    return all(key in case and case[key] in values for key, values in filters.items())


def select_cases(
    name: str, seeds: Iterable[int] | None, filters: Filters, overrides: Case
) -> list[Case]:
    """Return the cases in seed order, so that an interrupted run leaves complete seeds."""
    benchmark = load_benchmark(name)
    return [
        case | overrides | {"seed": seed}
        for seed in seeds or range(benchmark.SEED_COUNT)
        for case in benchmark.list_cases(seed)
        if matches_filters(case, filters)
    ]


def run_cases(
    name: str, cases: list[Case], path: Path, provenance: dict[str, str], *, refresh: bool = False
) -> None:
    """Append each missing case to `path`. With `refresh`, first delete those of other commits."""
    path.parent.mkdir(parents=True, exist_ok=True)
    records = read_records(path)
    if refresh:
        commit = provenance["commit"]
        records = [r for r in records if r["commit"] == commit or r["case"] not in cases]
        write_records(path, records)
    finished_cases = [record["case"] for record in records]
    for case in cases:
        if case not in finished_cases:
            start_time = time.perf_counter()
            append_record(path, case, provenance, _measure_case(name, case))
            finished_cases.append(case)
            print(name, *case.values(), f"({time.perf_counter() - start_time:.1f} s)", flush=True)


def _measure_case(name: str, case: Case) -> list[Row]:
    memory_limit = getattr(load_benchmark(name), "MEMORY_LIMIT_BYTES", None)
    if memory_limit is None:
        return _collect_rows(name, case)
    limit_arguments = (resource.RLIMIT_DATA, (memory_limit, memory_limit))
    with ProcessPoolExecutor(1, get_context("spawn"), resource.setrlimit, limit_arguments) as pool:
        return pool.submit(_collect_rows, name, case).result()


def _collect_rows(name: str, case: Case) -> list[Row]:
    logging.disable(logging.INFO)  # Ax logs every trial
    try:
        return list(load_benchmark(name).measure_case(**case))
    finally:
        logging.disable(logging.NOTSET)
