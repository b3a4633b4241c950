"""Studies of a problem through Ax's `Client`, and CPU timers. Only public names are used."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from torch import Tensor

import fisher_design_ax as fda
from fisher_design.problems import COLOUR, FunctionProblem

INITIAL_TRIALS = 30


class Timer:
    """Records the CPU seconds of named blocks."""

    def __init__(self, clock: Callable[[], float] = time.process_time) -> None:
        self.clock = clock
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start_time = self.clock()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + self.clock() - start_time


def create_ax_client(ranges: Mapping[str, tuple[float, float]], *parameters: object) -> Client:
    """Return a client with a float parameter for each of `ranges`, and no design."""
    client = Client()
    float_parameters = [RangeParameterConfig(name, ranges[name], "float") for name in ranges]
    client.configure_experiment([*float_parameters, *parameters])
    return client


def create_client(problem: FunctionProblem, seed: int, **options: object) -> Client:
    """Return a study of `problem`. `options` are passed to `configure_design`."""
    client = create_ax_client(problem.inputs)
    defaults = {"outputs": list(problem.outputs), "initial_trials": INITIAL_TRIALS}
    fda.configure_design(client, seed=seed, **defaults | options)
    return client


def to_frame(values: Tensor, columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(values.numpy(), columns=list(columns))


def measure_rows(problem: FunctionProblem, X: Tensor, seed: int, index: int = 0) -> pd.DataFrame:
    """Return a table of `X` and its noisy readings, numbered from `index`."""
    values = torch.cat([X, problem.measure(X, index, seed)], dim=1)
    return to_frame(values, [*problem.inputs, *problem.outputs])


def sample_readings(problem: FunctionProblem, row_count: int, seed: int) -> pd.DataFrame:
    return measure_rows(problem, problem.sample(row_count, seed), seed)


def measure_point(
    problem: FunctionProblem, parameters: Mapping[str, float], index: int = 0, seed: int = 0
) -> dict[str, float]:
    x = torch.tensor([[parameters[name] for name in problem.inputs]], dtype=torch.float64)
    return dict(zip(problem.outputs, problem.measure(x, index, seed)[0].tolist(), strict=True))


def run_batch(
    client: Client,
    problem: FunctionProblem,
    seed: int,
    size: int = 1,
    fixed_parameters: dict[str, float] | None = None,
) -> None:
    """Suggest, measure and complete `size` trials."""
    for index, parameters in client.get_next_trials(size, fixed_parameters).items():
        client.complete_trial(index, measure_point(problem, parameters, index, seed))


def list_batch_sizes(initial_count: int, point_count: int) -> list[int]:
    """Return the size of the initial design, then of batches of up to five."""
    totals = [0, *range(initial_count, point_count, 5), point_count]
    return np.diff(totals).tolist()


def grow_client(problem: FunctionProblem, method: str, point_count: int, seed: int) -> Client:
    """Return a study with `point_count` readings, nearly all of them attached Sobol points.

    They arrive in stages, so that a warm-started student has the size of one in a real run.
    """
    client = create_client(problem, seed, method=method)
    table = sample_readings(problem, point_count, seed)
    if method.startswith("gp"):  # a GP has no warm start
        fda.attach_measurements(client, table)
        return client
    stages = np.unique(np.geomspace(INITIAL_TRIALS, point_count, 8).round().astype(int))
    for start, stop in zip([0, *stages], stages, strict=False):
        if stop > start + 1:
            fda.attach_measurements(client, table[start : stop - 1])
        run_batch(client, problem, seed)
    return client


def compute_residuals(client: Client, problem: FunctionProblem) -> np.ndarray:
    """Return the predictions less the true values at the problem's test points, n x m."""
    X = problem.sample()
    predictions = fda.fitted_model(client).predict(to_frame(X, problem.inputs))
    return predictions.to_numpy() - problem.truth(X).numpy()


def fill_workbook(path: Path) -> None:
    """Enter the colour problem's readings in a workbook of trials."""
    sheet = pd.read_excel(path)
    X = torch.tensor(sheet[list(COLOUR.inputs)].to_numpy(dtype=float))
    sheet[list(COLOUR.outputs)] = COLOUR.measure(X).numpy()
    sheet.to_excel(path, index=False)
