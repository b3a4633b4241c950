"""The regret after 30 learning and 20 optimising trials, against Ax's defaults with 50 trials."""

from itertools import product

import pandas as pd
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from botorch import test_functions

import fisher_design_ax as fda
from benchmarks.suites import Case, Row, Tables

SEED_COUNT = 1
LEARNING_TRIALS, TOTAL_TRIALS = 30, 50
METHODS = {"auto": "Learning first", "ax": "Ax's defaults"}
FUNCTIONS = {
    "branin_2": test_functions.Branin(),
    "six_hump_camel_2": test_functions.SixHumpCamel(),
    "hartmann_3": test_functions.Hartmann(3),
    "styblinski_tang_4": test_functions.StyblinskiTang(4),
    "hartmann_6": test_functions.Hartmann(6),
}


def list_cases(seed: int) -> list[Case]:
    return [{"problem": name, "method": method} for name, method in product(FUNCTIONS, METHODS)]


def measure_case(seed: int, problem: str, method: str) -> list[Row]:
    function, client = FUNCTIONS[problem], Client(random_seed=seed)
    ranges = {f"x{index}": tuple(bounds) for index, bounds in enumerate(function.bounds.T.tolist())}
    client.configure_experiment([RangeParameterConfig(x, ranges[x], "float") for x in ranges])
    client.configure_optimization("-y")
    if method == "auto":
        fda.configure_design(client, ["y"])
    values = []
    for trial_index in range(TOTAL_TRIALS):
        if method == "auto" and trial_index == LEARNING_TRIALS:
            fda.optimize_with_model(client)
        ((index, parameters),) = client.get_next_trials(1).items()
        x = torch.tensor([parameters[name] for name in ranges], dtype=torch.float64)
        values.append(float(function(x)))
        client.complete_trial(index, {"y": values[-1]})
    return [{"regret": min(values) - function.optimal_value}]


def build_tables(results: pd.DataFrame) -> Tables:
    paired = results.pivot(index=["problem", "seed"], columns="method", values="regret")
    table = paired[list(METHODS)].dropna().groupby("problem").median().rename(columns=METHODS)
    return {"regret": table.reset_index(names="Function")}
