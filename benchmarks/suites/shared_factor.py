"""The error with `shared=`, against fixing the shared parameter on an even grid."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.studies import compute_residuals, create_client, run_batch
from benchmarks.suites import Case, Row, Tables
from fisher_design.problems import PROBLEMS, SMOOTH

SEED_COUNT = 5
BATCH_COUNT, BATCH_SIZE = 6, 8
GRIDS = {
    "endpoints": np.linspace(0, 1, BATCH_COUNT),
    "centres": (np.arange(BATCH_COUNT) + 0.5) / BATCH_COUNT,
}
"""The fixed values on [0, 1], which are used in random order."""


def list_cases(seed: int) -> list[Case]:
    names = [problem.name for problem in SMOOTH if not problem.normal and len(problem.outputs) == 1]
    return [{"problem": name, "plan": plan} for name, plan in product(names, ["shared", *GRIDS])]


def measure_case(seed: int, problem: str, plan: str) -> list[Row]:
    """The shared parameter rotates with `seed`."""
    system = PROBLEMS[problem]
    factor = list(system.inputs)[seed % len(system.inputs)]
    shared = [factor] if plan == "shared" else None
    client = create_client(system, seed, initial_trials=None, shared=shared)
    for grid_index in np.random.default_rng(seed).permutation(BATCH_COUNT):
        fixed_parameters = None
        if plan in GRIDS:
            value = np.interp(GRIDS[plan][grid_index], [0, 1], system.inputs[factor])
            fixed_parameters = {factor: float(value)}
        run_batch(client, system, seed, BATCH_SIZE, fixed_parameters)
    return [{"error": np.square(compute_residuals(client, system)).mean()}]


def build_tables(results: pd.DataFrame) -> Tables:
    errors = results.pivot(index=["problem", "seed"], columns="plan", values="error").dropna()
    ratios = errors[list(GRIDS)].div(errors["shared"], axis=0)
    table = ratios.groupby("problem").agg(gmean).astype(object)
    table.loc["geometric mean"] = ratios.apply(gmean)
    table.loc["median"] = ratios.median()
    table.loc[f"runs that `shared` wins, of {len(ratios)}"] = (ratios > 1).sum()
    return {"ratios": table.add_prefix("Grid of ").reset_index(names="Problem")}
