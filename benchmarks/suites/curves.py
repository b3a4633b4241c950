"""`auto` with a `CurveOutput`, against `gp_tuned` on ten principal components of Sobol points."""

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean

from benchmarks.markdown import create_headline
from benchmarks.peers import sample_sobol_points
from benchmarks.problems.catalog import list_problems, load_problem
from benchmarks.scoring import (
    MAX_RATIO,
    compute_expected_variance,
    pivot_scores,
    summarize_calibration,
)
from benchmarks.suites import Case, Row, Tables
from fisher_design import CurveOutput
from fisher_design.design import fit
from fisher_design.measurements import Measurements
from fisher_design.method import METHODS
from fisher_design.problems import Problem
from fisher_design.simulation import Simulation

SEED_COUNT = 3
POINT_COUNT = 100
COMPONENT_COUNT = 10
PEER = "pca_gp"


def list_cases(seed: int) -> list[Case]:
    return [case | {"method": name} for case in list_problems("curves") for name in (PEER, "auto")]


def compute_peer_mse(problem: Problem, seed: int) -> float:
    bench = problem.bench(seed)
    X = sample_sobol_points(bench, seed, POINT_COUNT)
    Y = bench.measure(X, 0)
    components = torch.linalg.svd(Y - Y.mean(0), full_matrices=False).Vh[:COMPONENT_COUNT]
    data, student = Measurements(X, (Y - Y.mean(0)) @ components.T), METHODS["gp_tuned"].student
    fitted = fit(student, data, bounds=bench.space.bounds, target=bench.target, seed=seed)
    predictions = Y.mean(0) + fitted.belief.mean(bench.test_X) @ components
    return float((predictions - bench.test_Y).square().mean())


def measure_case(seed: int, method: str, **problem_key: str) -> list[Row]:
    """`error` is the mean squared error over the curve."""
    problem = load_problem(**problem_key)
    if method == PEER:
        return [{"points": POINT_COUNT, "error": compute_peer_mse(problem, seed)}]
    curve = CurveOutput("y", axis=range(len(problem.outputs)))
    *_, step = Simulation(points=POINT_COUNT, outputs=[curve]).steps(problem, method, seed)
    scores = step.scores()
    mse = np.square(scores["rmse"]).mean()
    row = {
        "points": POINT_COUNT,
        "error": mse,
        "rmse_ratio": np.sqrt(mse / compute_expected_variance(scores).mean()),
        "coverage": np.mean(scores["coverage"]),
        "seconds": step.seconds,
    }
    return [row]


def build_tables(results: pd.DataFrame) -> Tables:
    tables = {}
    for split, split_results in results.groupby("split"):
        errors = pivot_scores(split_results, "method")
        ratios = (errors[PEER] / errors["auto"]).dropna().groupby("problem").agg(gmean)
        suite_ratio = gmean(ratios.clip(upper=MAX_RATIO))
        auto_results = split_results[split_results["method"] == "auto"]
        groups = [
            (f"`{name}`", ratios.get(name), rows) for name, rows in auto_results.groupby("problem")
        ]
        groups.append((f"all, with ratios capped at {MAX_RATIO:g}", suite_ratio, auto_results))
        tables[split] = pd.DataFrame(
            {"Problem": label, "Peer's error ÷ ours": ratio} | summarize_calibration(rows)
            for label, ratio, rows in groups
        )
        if split == "held_out":
            tables["headline"] = create_headline(
                f"{len(ratios)} systems that return curves",
                "guide/curves.md#accuracy-and-cost",
                f"error ratio **{suite_ratio:.2f}×**",
                f"{ratios.min():.2g}× on `{ratios.idxmin()}`",
            )
    return tables
