"""The accuracy of `solve`, `calibrate` and `export`, and scikit-learn's checks on `Regressor`."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import pandas as pd
import torch
from ax.api.configs import ChoiceParameterConfig
from scipy.integrate import solve_ivp
from sklearn.utils.estimator_checks import check_estimator

import fisher_design_ax as fda
from benchmarks.studies import Timer, create_ax_client, create_client, run_batch, to_frame
from benchmarks.suites import Case, Row, Tables
from fisher_design import Regressor
from fisher_design.method import METHODS
from fisher_design.problems import COLOUR

SEED_COUNT = 1
SIR_RANGES = {"infection": (0.3, 0.9), "recovery": (0.05, 0.25), "initial_cases": (0.005, 0.05)}
OBSERVATION_COUNT, OBSERVATION_STD = 100, 0.005


def measure_solve(seed: int) -> dict[str, float]:
    """Solve for the inks of 1,000 printable colours, after 80 points of the colour problem."""
    client, timer = create_client(COLOUR, seed, initial_trials=None), Timer()
    for _ in range(16):
        run_batch(client, COLOUR, seed, 5)
    model, X = fda.fitted_model(client), COLOUR.sample(1000)
    targets = to_frame(COLOUR.truth(X), COLOUR.outputs)
    model_mse = (model.predict(to_frame(X, COLOUR.inputs)) - targets).pow(2).mean(axis=None)
    with timer("CPU seconds"):
        solutions = model.solve(targets)
    solution_X = torch.tensor(solutions[list(COLOUR.inputs)].to_numpy())
    mse = float((COLOUR.truth(solution_X) - COLOUR.truth(X)).square().mean())
    return {
        "`reached`, %": 100 * solutions["reached"].mean(),
        "RMSE of the solutions ÷ the model's": (mse / model_mse) ** 0.5,
    } | timer.seconds


def simulate_epidemic(parameters: dict[str, float], days: np.ndarray) -> np.ndarray:
    """Return the infected fraction of a population under the SIR equations."""

    def compute_derivative(time: float, state: np.ndarray) -> tuple[float, float]:
        incidence = parameters["infection"] * state[0] * state[1]
        return -incidence, incidence - parameters["recovery"] * state[1]

    start = 1 - parameters["initial_cases"], parameters["initial_cases"]
    options = {"t_eval": days, "rtol": 1e-9, "atol": 1e-12}
    return solve_ivp(compute_derivative, (0, days[-1]), start, **options).y[1]


def measure_calibrate(seed: int) -> dict[str, float]:
    """Calibrate an emulator of 60 runs to noisy counts on four days."""
    days = np.array([4.0, 9, 16, 30])
    names = [f"day_{day:g}" for day in days]

    def to_outputs(values: np.ndarray) -> dict[str, object]:
        return dict(zip(names, values, strict=True))

    client, rng, timer = create_ax_client(SIR_RANGES), np.random.default_rng(seed), Timer()
    fda.configure_design(client, names, seed=seed)
    fda.run(client, lambda x: to_outputs(simulate_epidemic(x, days)), trials=60, batch_size=10)
    model, is_covered = fda.fitted_model(client), []
    for index in range(OBSERVATION_COUNT):
        truth = {name: rng.uniform(*bounds) for name, bounds in SIR_RANGES.items()}
        counts = simulate_epidemic(truth, days) + rng.normal(0, OBSERVATION_STD, len(days))
        with timer("calibrate"):
            samples = model.calibrate(to_outputs(counts), OBSERVATION_STD, samples=500, seed=index)
        is_covered.append(pd.Series(truth).between(samples.quantile(0.05), samples.quantile(0.95)))
    coverage = pd.DataFrame(is_covered).mean()
    return {f"90% intervals cover `{name}`, %": 100 * coverage[name] for name in SIR_RANGES} | {
        "CPU seconds for 500 draws": timer.seconds["calibrate"] / OBSERVATION_COUNT
    }


def measure_export(seed: int) -> dict[str, float]:
    """Compare each method's ONNX file with `predict` and `predict_std`, at 1,040 points."""
    rng, levels, differences = np.random.default_rng(seed), ["tin", "zinc", "iron"], []
    rows = pd.DataFrame(rng.random((1040, 2)), columns=["u", "v"])
    rows["metal"] = rng.choice(levels, len(rows))
    signal = np.sin(4 * rows.u) + rows.v * (rows.metal == "tin") + rng.normal(0, 0.01, len(rows))
    table = rows.assign(y=signal, rate=np.exp(signal), ratio=signal.clip(0, 1), passed=signal > 0.5)
    outputs = ["y", fda.Output("rate", scale="log"), fda.Output("ratio", bounds=(0, 1))]
    outputs.append(fda.BinaryOutput("passed"))
    metal = ChoiceParameterConfig("metal", levels, "str", is_ordered=False)
    for method in METHODS:
        client = create_ax_client(dict.fromkeys("uv", (0, 1)), metal)
        fda.configure_design(client, outputs, method=method, seed=seed)
        fda.attach_measurements(client, table[:40])
        model = fda.fitted_model(client)
        with TemporaryDirectory() as directory:
            model.export(path := Path(directory, "model.onnx"))
            session = onnxruntime.InferenceSession(path)
        expected = model.predict(rows).join(model.predict_std(rows).add_suffix("_std"))
        actual = session.run(list(expected), {name: rows[name].to_numpy() for name in rows})
        output_std = np.tile(model.predict(rows).std(), 2)
        differences.append((np.abs(np.transpose(actual) - expected.to_numpy()) / output_std).max())
    label = "largest difference ÷ the output's standard deviation"
    return {"methods exported": len(differences), label: max(differences)}


def measure_estimator(seed: int) -> dict[str, float]:
    checks = check_estimator(Regressor(random_state=seed), on_fail=None, on_skip=None)
    counts = Counter(check["status"] for check in checks)
    return {f"checks {status}": counts[status] for status in ("passed", "skipped", "failed")}


TASKS = {
    "solve": measure_solve,
    "calibrate": measure_calibrate,
    "export": measure_export,
    "estimator": measure_estimator,
}


def list_cases(seed: int) -> list[Case]:
    return [{"task": task} for task in TASKS]


def measure_case(seed: int, task: str) -> list[Row]:
    return [{"Quantity": name, "Value": value} for name, value in TASKS[task](seed).items()]


def build_tables(results: pd.DataFrame) -> Tables:
    return {
        task: rows.groupby("Quantity", sort=False, as_index=False)["Value"].mean()
        for task, rows in results.groupby("task")
    }
