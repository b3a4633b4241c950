"""The true RMSE and the number of points when the stopping rule accepts a requested RMSE."""

import numpy as np
import pandas as pd

import fisher_design_ax as fda
from benchmarks.markdown import create_headline
from benchmarks.problems.catalog import list_problems, load_problem
from benchmarks.studies import compute_residuals, create_client, list_batch_sizes, run_batch
from benchmarks.suites import Case, Row, Tables
from fisher_design.design import compute_initial_count

SEED_COUNT = 2
REQUESTS = (0.3, 0.1, 0.03, 0.01)
"""The requested RMSEs, as fractions of the output's standard deviation."""
MAX_POINTS = 200
TOLERANCE = 1.25
"""A stop is premature if the true RMSE exceeds this multiple of the request."""


def list_cases(seed: int) -> list[Case]:
    return list_problems("stopping")


def measure_case(seed: int, **problem_key: str) -> list[Row]:
    """One run serves all requests, because the stopping rule never changes a suggestion."""
    problem = load_problem(**problem_key)
    output_std = float(problem.truth(problem.sample()).std())
    columns = ("minimum_points", "stop_points", "rmse_ratio")
    rows = [{"request": request} | dict.fromkeys(columns) for request in REQUESTS]
    client = create_client(problem, seed, initial_trials=None)
    for size in list_batch_sizes(compute_initial_count(len(problem.inputs)), MAX_POINTS):
        run_batch(client, problem, seed, size)
        model = fda.fitted_model(client)
        rmse = np.sqrt(np.square(compute_residuals(client, problem)).mean())
        for row in rows:
            requested_rmse = row["request"] * output_std
            if row["minimum_points"] is None and rmse <= requested_rmse:
                row["minimum_points"] = model.points
            if row["stop_points"] is None and model.reaches(requested_rmse):
                row |= {"stop_points": model.points, "rmse_ratio": rmse / requested_rmse}
        if all(row["stop_points"] for row in rows):
            break
    return rows


def build_tables(results: pd.DataFrame) -> Tables:
    rows, tables = [], {}
    for split, requests in results.groupby("split"):
        stops = requests.dropna(subset="stop_points")
        premature_count = (stops["rmse_ratio"] > TOLERANCE).sum()
        worst = stops.loc[stops["rmse_ratio"].idxmax()]
        overhead = (stops["stop_points"] / stops["minimum_points"]).fillna(1).median()
        is_unverified = requests["stop_points"].isna() & requests["minimum_points"].notna()
        rows.append(
            {
                "Split": f"`{split}`",
                "Requests": len(requests),
                "Stops": len(stops),
                f"Stops above {TOLERANCE}× the request": premature_count,
                "Worst RMSE ÷ request": f"{worst['rmse_ratio']:.2f} on `{worst['problem']}`",
                "Median points ÷ fewest sufficient": f"{overhead:.2f}",
                "Met but not verified": is_unverified.sum(),
            }
        )
        if split == "held_out":
            tables["headline"] = create_headline(
                "stopping at a requested error",
                "benchmarks.md#stopping",
                f"{premature_count} of {len(stops)} stops above {TOLERANCE}× the request",
                f"{worst['rmse_ratio']:.2f}× the request; a typical stop takes {overhead:.1f}× "
                "the fewest sufficient points",
            )
    return tables | {"summary": pd.DataFrame(rows)}
