"""CPU time and peak memory at large sizes. Each case runs in a new process, with a memory limit."""

import resource
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

import fisher_design_ax as fda
from benchmarks.problems.factories import create_ranges
from benchmarks.studies import (
    Timer,
    compute_residuals,
    create_client,
    measure_point,
    run_batch,
    sample_readings,
)
from benchmarks.suites import Case, Row, Tables
from fisher_design import Committee
from fisher_design.problems import COLOUR, PROBLEMS, FunctionProblem

SEED_COUNT = 1
MEMORY_LIMIT_BYTES = 4 * 2**30
SYSTEMS = {"colour": COLOUR, "kink": replace(PROBLEMS["kink"], noise=0.0)}
"""`kink` without noise needs the most inducing points."""


def create_ridge_problem(input_count: int, output_count: int) -> FunctionProblem:
    """Return a random smooth function of all its inputs."""
    rng = np.random.default_rng(0)
    input_weights = torch.tensor(rng.normal(0, 3 / input_count**0.5, (input_count, 6)))
    output_weights = torch.tensor(rng.normal(0, 0.5, (6, output_count)))
    return FunctionProblem(
        "ridges",
        lambda X: torch.sin(X @ input_weights) @ output_weights,
        create_ranges("x", input_count, 0, 1),
        [f"y{index}" for index in range(output_count)],
        noise=0.01,
    )


def measure_study(problem: FunctionProblem, point_count: int, seed: int) -> Row:
    """Attach rows, fit them, then make three suggestions, of which the last two refit."""
    client, timer = create_client(problem, seed), Timer()
    readings = sample_readings(problem, point_count - 3, seed)
    with timer("Attach, s"):
        fda.attach_measurements(client, readings)
    with timer("First fit, s"):
        fda.fitted_model(client)
    rmse = np.sqrt(np.square(compute_residuals(client, problem)).mean())
    run_batch(client, problem, seed)
    with timer("Suggestion, s"):
        for _ in range(2):
            run_batch(client, problem, seed)
    timer.seconds["Suggestion, s"] /= 2
    return timer.seconds | {"True RMSE": rmse}


def measure_committee(problem: FunctionProblem, point_count: int, seed: int) -> Row:
    X, timer = problem.sample(point_count, seed), Timer()
    with timer("First fit, s"):
        Committee(X, problem.measure(X))
    return timer.seconds


def measure_pool(problem: FunctionProblem, point_count: int, seed: int) -> Row:
    """Select 100 rows of a pool of `point_count`, in batches of 5."""
    rows = np.random.default_rng(seed).random((point_count, len(problem.inputs)))
    pool, indices, timer = pd.DataFrame(rows, columns=list(problem.inputs)), count(), Timer()
    with timer("Whole run, s"):
        client = create_client(problem, seed, candidates=pool)
        fda.run(
            client, lambda x: measure_point(problem, x, next(indices)), trials=100, batch_size=5
        )
    return timer.seconds | {"Distinct rows selected": fda.candidate_rows(client).nunique()}


def measure_file(problem: FunctionProblem, point_count: int, seed: int) -> Row:
    client = create_client(problem, seed)
    fda.attach_measurements(client, sample_readings(problem, point_count - 1, seed))
    run_batch(client, problem, seed)
    with TemporaryDirectory() as directory:
        fda.save(client, path := Path(directory, "study.json"))
        return {"File, MB": path.stat().st_size / 1e6}


TASKS = {
    "study": measure_study,
    "committee": measure_committee,
    "pool": measure_pool,
    "file": measure_file,
}


def list_cases(seed: int) -> list[Case]:
    cases = [
        *(("study", "colour", points, 3, 3) for points in (150, 2000, 20_000, 50_000)),
        *(("study", "kink", points, len(SYSTEMS["kink"].inputs), 1) for points in (2000, 20_000)),
        ("study", "ridges", 300, 64, 1),
        ("study", "ridges", 150, 3, 32),
        ("committee", "ridges", 300, 256, 1),
        ("committee", "ridges", 150, 3, 50),
        ("pool", "ridges", 5_000_000, 6, 1),
        ("file", "colour", 1000, 3, 3),
    ]
    keys = ("task", "problem", "points", "inputs", "outputs")
    return [dict(zip(keys, case, strict=True)) for case in cases]


def measure_case(
    seed: int, task: str, problem: str, points: int, inputs: int, outputs: int
) -> list[Row]:
    system = SYSTEMS.get(problem) or create_ridge_problem(inputs, outputs)
    row = TASKS[task](system, points, seed)
    peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # the unit on Linux
    return [row | {"Peak GB": peak_kilobytes / 2**20}]


def build_tables(results: pd.DataFrame) -> Tables:
    keys = ["problem", "points", "inputs", "outputs"]
    tables = {}
    for task, rows in results.drop(columns="seed").groupby("task"):
        table = rows.groupby(keys).mean(numeric_only=True).dropna(axis=1, how="all")
        tables[task] = table.reset_index(names=[key.title() for key in keys])
    return tables
