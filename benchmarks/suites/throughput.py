"""The rate of `fda.run` on a local Dask cluster of threads, with an instantaneous measurement."""

import secrets
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from distributed import Client as DaskClient

import fisher_design_ax as fda
from benchmarks.studies import Timer, grow_client, measure_point
from benchmarks.suites import Case, Row, Tables
from fisher_design.problems import COLOUR

SEED_COUNT = 1
KEYS = ["workers", "points", "checkpoint"]


def list_cases(seed: int) -> list[Case]:
    cases = [
        (1, 150, False),
        (8, 150, False),
        (32, 150, False),
        (32, 1000, False),
        (32, 1000, True),
    ]
    return [dict(zip(KEYS, case, strict=True)) for case in cases]


def measure_colour(parameters: dict[str, float]) -> dict[str, float]:
    """Workers share no counter, so each reading draws a random noise index."""
    return measure_point(COLOUR, parameters, secrets.randbelow(10_000))


def measure_case(seed: int, workers: int, points: int, checkpoint: bool) -> list[Row]:
    client, timer = grow_client(COLOUR, "auto", points, seed), Timer()
    trial_count = max(30, 3 * workers)
    options = {"n_workers": 1, "threads_per_worker": workers, "dashboard_address": None}
    with (
        DaskClient(processes=False, **options) as cluster,
        TemporaryDirectory() as directory,
        timer("run"),
    ):
        fda.run(
            client,
            measure_colour,
            trials=trial_count,
            batch_size=workers,
            executor=cluster.get_executor(),
            checkpoint=Path(directory, "study.json") if checkpoint else None,
        )
    return [{"rate": trial_count / timer.seconds["run"]}]


def build_tables(results: pd.DataFrame) -> Tables:
    table = results.groupby(KEYS, as_index=False)["rate"].mean()
    table["break_even"] = table["workers"] / table["rate"]
    titles = ["Workers", "Initial points", "Checkpoint", "Trials per second", "Break-even, s"]
    return {"rates": table.set_axis(titles, axis=1)}
