"""The effect of failed trials, batch offsets, declared bounds and a log scale on `auto`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from ax.api.client import Client
from scipy.stats import gmean
from torch import Tensor

import fisher_design_ax as fda
from benchmarks.problems.catalog import load_problem
from benchmarks.problems.factories import scale_noise
from benchmarks.studies import (
    compute_residuals,
    create_client,
    list_batch_sizes,
    measure_point,
    to_frame,
)
from benchmarks.suites import Case, Row, Tables
from fisher_design import Output
from fisher_design.design import compute_initial_count
from fisher_design.problems import FunctionProblem

SEED_COUNT = 2
PROBLEM_NAMES = {
    "tuning": ("franke", "front", "otl_circuit", "branin", "hartmann3"),
    "held_out": ("saddle_wave", "hill", "exchanger", "two_bells", "soft_maximum"),
}
FAILING_FRACTION = 0.2
WARM_UP_TRIALS = 40


def run_study(
    problem: FunctionProblem,
    seed: int,
    point_count: int,
    output: Output | str = "y",
    transform: Callable[[Tensor, float, int], float | None] = lambda x, y, batch_index: y,
) -> Client:
    """`transform` maps a point, its reading and its batch index to a value, or None to fail."""
    client = create_client(problem, seed, outputs=[output], initial_trials=None)
    sizes = list_batch_sizes(compute_initial_count(len(problem.inputs)), point_count)
    for batch_index, size in enumerate(sizes):
        for index, parameters in client.get_next_trials(size).items():
            x = torch.tensor([parameters[name] for name in problem.inputs], dtype=torch.float64)
            value = transform(x, measure_point(problem, parameters, index, seed)["y"], batch_index)
            if value is None:
                client.mark_trial_failed(index)
            else:
                client.complete_trial(index, {"y": value})
    return client


def compute_final_mse(problem: FunctionProblem, *arguments: object, **options: object) -> float:
    return np.square(compute_residuals(run_study(problem, *arguments, **options), problem)).mean()


def measure_failures(problem: FunctionProblem, seed: int) -> Iterator[Row]:
    """Trials fail beyond a random plane, or inside a ball around a random point."""
    low, high = problem.bounds
    rng, test_X = np.random.default_rng([seed, 2]), problem.sample()
    direction, centre = torch.from_numpy(rng.normal(size=len(low))), rng.random(len(low))
    level_functions = {
        "half-space": lambda X: (X - low) / (high - low) @ direction,
        "ball": lambda X: ((X - low) / (high - low) - X.new_tensor(centre)).norm(dim=1),
    }
    for region, compute_level in level_functions.items():
        threshold = compute_level(test_X).quantile(FAILING_FRACTION)

        def transform(x, y, batch_index, compute_level=compute_level, threshold=threshold):
            return None if compute_level(x[None]) < threshold else y

        client = run_study(problem, seed, 100, transform=transform)
        failed = client.summarize()["trial_status"] == "FAILED"
        mse = np.square(
            compute_residuals(client, problem)[compute_level(test_X) >= threshold]
        ).mean()
        yield {
            "quantity": f"a {region} fails: failure rate ÷ that of random points",
            "ratio": failed[WARM_UP_TRIALS:].mean() / FAILING_FRACTION,
        }
        yield {
            "quantity": f"a {region} fails: true ÷ estimated RMSE outside it",
            "ratio": mse**0.5 / fda.fitted_model(client).expected_rmse()["y"],
        }


def measure_offsets(problem: FunctionProblem, seed: int) -> Iterator[Row]:
    problem = scale_noise(problem, 0.02)
    offsets = np.random.default_rng([seed, 1]).normal(0, 2 * problem.noise[0], 100)
    mse = compute_final_mse(problem, seed, 100, transform=lambda x, y, index: y + offsets[index])
    yield {
        "quantity": "batch offsets of twice the noise: error ÷ error without offsets",
        "ratio": mse / compute_final_mse(problem, seed, 100),
    }


def measure_bounds(problem: FunctionProblem, seed: int) -> Iterator[Row]:
    values = problem.truth(problem.sample(2**16))
    for name, quantile in {"the extremes": 0.0, "a floor at the lower quartile": 0.25}.items():
        low = float(values.quantile(quantile))
        clipped = replace(problem, function=lambda X, low=low: problem.truth(X).clamp_min(low))
        clipped, output = scale_noise(clipped, 0.03), Output("y", bounds=(low, float(values.max())))
        mse = compute_final_mse(clipped, seed, 75, output=output)
        yield {
            "quantity": f"`bounds` declares {name}: error ÷ error without it",
            "ratio": mse / compute_final_mse(clipped, seed, 75),
        }


def measure_log_scale(problem: FunctionProblem, seed: int) -> Iterator[Row]:
    """The readings are the exponential of the standardised function."""
    test_X = problem.sample()
    std, mean = torch.std_mean(problem.truth(test_X))
    latent = scale_noise(replace(problem, function=lambda X: (problem.truth(X) - mean) / std), 0.02)
    client = run_study(latent, seed, 50, Output("y", scale="log"), lambda x, y, index: np.exp(y))
    predictions = fda.fitted_model(client).predict(to_frame(test_X, problem.inputs)).to_numpy()
    mse = np.square(np.log(predictions) - latent.truth(test_X).numpy()).mean()
    yield {
        "quantity": '`scale="log"`: error ÷ error with logarithms as the readings',
        "ratio": mse / compute_final_mse(latent, seed, 50),
    }


SCENARIOS = {
    "failures": measure_failures,
    "offsets": measure_offsets,
    "bounds": measure_bounds,
    "log_scale": measure_log_scale,
}


def list_cases(seed: int) -> list[Case]:
    return [
        {"split": split, "scenario": scenario, "problem": problem}
        for split, problems in PROBLEM_NAMES.items()
        for scenario in SCENARIOS
        for problem in problems
    ]


def measure_case(seed: int, split: str, scenario: str, problem: str) -> Iterator[Row]:
    return SCENARIOS[scenario](load_problem("stopping", split, problem), seed)


def build_tables(results: pd.DataFrame) -> Tables:
    """A failure rate can be zero, so the failure scenario uses the arithmetic mean."""
    return {
        split: pd.DataFrame(
            {
                "Quantity": quantity,
                "Mean": (np.mean if scenario == "failures" else gmean)(ratios),
                "Maximum": ratios.max(),
            }
            for (scenario, quantity), ratios in rows.groupby(["scenario", "quantity"])["ratio"]
        )
        for split, rows in results.groupby("split")
    }
