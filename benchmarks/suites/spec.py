"""The fraction of Q that is misclassified against a limit after 60 points, by design.

The limit is half a standard deviation above the function's mean. All designs share 20 Sobol points
and the noise. `spec` and `default` are `auto` in batches of five, with and without `spec=`.
`straddle` refits `gp_tuned` after every point, and selects among 4,096 candidates by Bryan's
straddle rule, 1.96 σ − |μ − limit|.
"""

from dataclasses import replace
from itertools import product

import pandas as pd

import fisher_design_ax as fda
from benchmarks.studies import create_client, measure_rows, run_batch, sample_readings, to_frame
from benchmarks.suites import Case, Row, Tables
from fisher_design.problems import PROBLEMS

SEED_COUNT = 2
INITIAL_COUNT, POINT_COUNT, BATCH_SIZE, TEST_POINT_COUNT = 20, 60, 5, 2**15
PROBLEM_NAMES = ("franke", "front", "ishigami", "friedman", "borehole")
DESIGNS = ("spec", "default", "straddle")


def list_cases(seed: int) -> list[Case]:
    return [
        {"problem": problem, "noisy": noisy, "design": design}
        for problem, noisy, design in product(PROBLEM_NAMES, (True, False), DESIGNS)
    ]


def measure_case(seed: int, problem: str, noisy: bool, design: str) -> list[Row]:
    system = PROBLEMS[problem] if noisy else replace(PROBLEMS[problem], noise=0.0)
    test_X = system.sample(TEST_POINT_COUNT)
    test_y = system.truth(test_X)[:, 0].numpy()
    limit = float(test_y.mean() + test_y.std() / 2)
    options = {"spec": {"spec": {"y": (limit, None)}}, "straddle": {"method": "gp_tuned"}}
    client = create_client(system, seed, initial_trials=INITIAL_COUNT, **options.get(design, {}))
    fda.attach_measurements(client, sample_readings(system, INITIAL_COUNT, seed))
    if design == "straddle":
        for index in range(INITIAL_COUNT, POINT_COUNT):
            X = system.sample(4096, seed * POINT_COUNT + index)
            model, candidates = fda.fitted_model(client), to_frame(X, system.inputs)
            score = 1.96 * model.predict_std(candidates) - (model.predict(candidates) - limit).abs()
            best_X = X[[score["y"].argmax()]]
            fda.attach_measurements(client, measure_rows(system, best_X, seed, index))
    else:
        for _ in range(INITIAL_COUNT, POINT_COUNT, BATCH_SIZE):
            run_batch(client, system, seed, BATCH_SIZE)
    predictions = fda.fitted_model(client).predict(to_frame(test_X, system.inputs))["y"]
    return [{"percent": 100 * ((predictions > limit) != (test_y > limit)).mean()}]


def build_tables(results: pd.DataFrame) -> Tables:
    paired = results.pivot(index=["problem", "noisy", "seed"], columns="design", values="percent")
    table = paired[list(DESIGNS)].dropna().groupby(["problem", "noisy"]).mean()
    return {"misclassified": table.add_suffix(", %").reset_index(names=["Problem", "Noisy"])}
