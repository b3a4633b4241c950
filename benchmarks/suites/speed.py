"""The CPU time of `auto` and of a GP through Ax's `Client`. Each case times both."""

from functools import cache

import pandas as pd
from scipy.stats import gmean

import fisher_design_ax as fda
from benchmarks.markdown import create_headline
from benchmarks.problems.simulators_held_out import SIMULATORS_HELD_OUT
from benchmarks.studies import (
    INITIAL_TRIALS,
    Timer,
    create_client,
    grow_client,
    list_batch_sizes,
    run_batch,
    sample_readings,
)
from benchmarks.suites import Case, Row, Tables
from fisher_design.problems import COLOUR, SMOOTH, FunctionProblem

SEED_COUNT = 1
PROBLEMS = {problem.name: problem for problem in (*SMOOTH, *SIMULATORS_HELD_OUT)}
PROBLEM_NAMES = ("colour", "franke", "borehole", "double_well", "duffing", "thermal_block")
"""Three with noise, and three without."""


def time_suggestion(problem: FunctionProblem, method: str, point_count: int, seed: int) -> float:
    """Return the mean over a run centred on `point_count` that includes the periodic restarts."""
    count, timer = max(20, point_count // 5), Timer()
    if method.startswith("gp"):  # every fit is a cold start, so few suggestions suffice
        count = 10 if point_count * len(problem.outputs) <= 500 else 2
    client = grow_client(problem, method, max(INITIAL_TRIALS, point_count - count // 2), seed)
    with timer("task"):
        for _ in range(count):
            run_batch(client, problem, seed)
    return timer.seconds["task"] / count


def time_whole_run(problem: FunctionProblem, method: str, point_count: int, seed: int) -> float:
    client, timer = create_client(problem, seed, method=method), Timer()
    with timer("task"):
        for size in list_batch_sizes(INITIAL_TRIALS, point_count):
            run_batch(client, problem, seed, size)
    return timer.seconds["task"]


def time_plate(problem: FunctionProblem, method: str, point_count: int, seed: int) -> float:
    client, timer = grow_client(problem, method, point_count, seed), Timer()
    with timer("task"):
        run_batch(client, problem, seed, 96)
    return timer.seconds["task"]


def time_first_fit(problem: FunctionProblem, method: str, point_count: int, seed: int) -> float:
    client, timer = create_client(problem, seed, method=method), Timer()
    fda.attach_measurements(client, sample_readings(problem, point_count, seed))
    with timer("task"):
        fda.fitted_model(client)
    return timer.seconds["task"]


TASKS = {
    "suggestion": (time_suggestion, "gp", "one suggestion at {:,} points"),
    "whole_run": (time_whole_run, "gp_tuned", "a run to {:,} points, in batches of five"),
    "plate": (time_plate, "gp_tuned", "a batch of 96 at {:,} points"),
    "first_fit": (time_first_fit, "gp_tuned", "a first fit to {:,} attached rows"),
}
"""Each task's function, peer and label."""


@cache
def warm_up(method: str) -> None:
    """Trigger lazy imports and other first-call costs before timing."""
    run_batch(grow_client(COLOUR, method, INITIAL_TRIALS, 0), COLOUR, 0)


def list_cases(seed: int) -> list[Case]:
    """The GP is slow at large sizes, so those use the colour problem alone."""
    small_tasks = [("suggestion", 50), ("suggestion", 150), ("whole_run", 150)]
    large_tasks = [("suggestion", 1000), ("plate", 150), ("first_fit", 1000)]
    return [
        {"task": task, "points": points, "problem": problem}
        for tasks, problems in ((small_tasks, PROBLEM_NAMES), (large_tasks, ["colour"]))
        for task, points in tasks
        for problem in problems
    ]


def measure_case(seed: int, task: str, points: int, problem: str) -> list[Row]:
    time_task, peer, _ = TASKS[task]
    row = {}
    for column, method in {"seconds": "auto", "peer_seconds": peer}.items():
        warm_up(method)
        row[column] = time_task(PROBLEMS[problem], method, points, seed)
    return [row]


def build_tables(results: pd.DataFrame) -> Tables:
    results = results.assign(speedup=results["peer_seconds"] / results["seconds"])
    rows, speedups = [], {}
    for (task, points), group in results.groupby(["task", "points"], sort=False):
        _, peer, label = TASKS[task]
        by_problem = group.groupby("problem")["speedup"].agg(gmean)
        speedups[task, points] = gmean(by_problem)
        rows.append(
            {
                "Task": label.format(points),
                "Problems": len(by_problem),
                "Peer": f"`{peer}`",
                "`auto`, s": gmean(group["seconds"]),
                "Peer, s": gmean(group["peer_seconds"]),
                "Speed-up": f"**{gmean(by_problem):.1f}×**",
                "Lowest": f"{by_problem.min():.1f}× on `{by_problem.idxmin()}`",
            }
        )
    result = ", ".join(
        f"**{speedup:.1f}×** at {points:,} points"
        for (task, points), speedup in speedups.items()
        if task == "suggestion"
    )
    slowest = results.loc[results["speedup"].idxmin()]
    label = TASKS[slowest["task"]][2].format(slowest["points"])
    weakness = f"{slowest['speedup']:.1f}× for {label}, on `{slowest['problem']}`"
    subject = "time per suggestion, against `gp`"
    headline = create_headline(subject, "speed.md", f"speed-up {result}", weakness)
    return {"tasks": pd.DataFrame(rows), "problems": results, "headline": headline}
