"""The CPU time of every public call and every command, on a small and on a large study."""

import resource
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from ax.api.configs import RangeParameterConfig
from botorch.optim import optimize_acqf

import fisher_design as fd
import fisher_design_argyll as argyll
import fisher_design_ax as fda
from benchmarks.markdown import format_value
from benchmarks.studies import (
    Timer,
    create_ax_client,
    create_client,
    fill_workbook,
    grow_client,
    measure_point,
    run_batch,
    sample_readings,
)
from benchmarks.suites import Case, Row, Tables
from fisher_design.problems import COLOUR, PROBLEMS

SEED_COUNT = 1
SIZES = {"small": (50, 100), "large": (1000, 100_000)}
"""The number of readings in the study, and of rows in a table that is passed to a call."""
INPUTS, OUTPUTS = list(COLOUR.inputs), list(COLOUR.outputs)
SPEC = {OUTPUTS[0]: (0.3, None)}


def time_model_calls(timer: Timer, point_count: int, row_count: int, seed: int) -> None:
    readings, table = (sample_readings(COLOUR, count, seed) for count in (point_count, row_count))
    client = create_client(COLOUR, seed)
    with timer("`attach_measurements`"):
        fda.attach_measurements(client, readings)
    with timer("`fitted_model`, the first fit"):
        model = fda.fitted_model(client)
    table_methods = (
        "predict",
        "predict_std",
        "predict_interval",
        "success_probability",
        "gradient",
    )
    arguments_by_method = dict.fromkeys(table_methods, (table,)) | {
        "probability": (table, SPEC),
        "solve": (table[OUTPUTS][: row_count // 100],),
        "calibrate": (table[OUTPUTS].iloc[0].to_dict(), 0.01),
        "export": ("model.onnx",),
    }
    for name, arguments in arguments_by_method.items():
        with timer(f"`{name}`"):
            getattr(model, name)(*arguments)
    with timer("all summaries of the model, such as `input_importance` and `why_not`"):
        for method in (model.why_not, model.reaches, model.points_needed):
            method(1e-3)
        model.forecast([2 * point_count])
        for name in ("input_importance", "expected_rmse", "noise_std", "wild_readings"):
            getattr(model, name)()
        for name in ("members", "learning_curve", "member_history", "botorch_model"):
            getattr(model, name)()
    with timer("`report`"):
        fda.report(client, "report.html")
    with timer("`Client.predict` of 100 points"):
        client.predict(table[INPUTS][:100].to_dict("records"))
    with timer("a batch of 20"):
        run_batch(client, COLOUR, seed, 20)
    with timer("`run` of 5 trials"):
        fda.run(client, partial(measure_point, COLOUR), trials=5)
    for label in ("`save`", "`save` over an existing file"):
        with timer(label):
            fda.save(client, "study.json")
    with timer("`load`"):
        fda.load("study.json")
    with timer("`configure_design` with a pool, and a batch of 20"):
        fda.configure_design(client, OUTPUTS, candidates=table)
        run_batch(client, COLOUR, seed, 20)
    with timer("`compare`, one run in 5 batches"):
        size = point_count // 5
        fda.compare("colour", ["auto"], seeds=1, points=point_count, initial=size, batch_size=size)


def time_lab_calls(timer: Timer, point_count: int, row_count: int, seed: int) -> None:
    client = grow_client(COLOUR, "auto", point_count, seed)
    with timer("`describe`"):
        fda.describe(client)
    with timer("`preview` of 20"):
        fda.preview(client, 20)
    with timer("`write_sheet` of 24"):
        fda.write_sheet(client, "plate.xlsx", 24)
    fill_workbook(Path("plate.xlsx"))
    with timer("`read_sheet` of 24"):
        fda.read_sheet(client, "plate.xlsx")
    with timer("the first batch of 20 with `spec`"):
        fda.configure_design(client, OUTPUTS, spec=SPEC)
        run_batch(client, COLOUR, seed, 20)
    with timer("the first batch of 20 with `shared`"):
        fda.configure_design(client, OUTPUTS, spec=None, shared=INPUTS[:1])
        run_batch(client, COLOUR, seed, 20)
    fda.configure_design(client, OUTPUTS, shared=None)
    with timer("`update_space`, and a suggestion"):
        fda.update_space(client, [RangeParameterConfig(name, (0, 0.9), "float") for name in INPUTS])
        run_batch(client, COLOUR, seed)
    with timer("`optimize_with_model`, and a suggestion"):
        fda.optimize_with_model(client, maximize=OUTPUTS[0])
        run_batch(client, COLOUR, seed)
    client = create_client(COLOUR, seed)
    fda.write_sheet(client, "whole.xlsx", point_count)
    fill_workbook(Path("whole.xlsx"))
    with timer("`read_sheet` of a whole study"):
        fda.read_sheet(client, "whole.xlsx")


def time_ax_overview(timer: Timer, point_count: int, row_count: int, seed: int) -> None:
    client = grow_client(COLOUR, "auto", point_count, seed)
    with timer("`Client.compute_analyses`"):
        client.compute_analyses(display=False)


def time_botorch_calls(timer: Timer, point_count: int, row_count: int, seed: int) -> None:
    X, test_X = COLOUR.sample(point_count, seed), COLOUR.sample(row_count)
    for model_class in (fd.PrunedMLP, fd.Committee):
        with timer(f"`{model_class.__name__}`"):
            model = model_class(X, COLOUR.measure(X))
    with timer("`Regressor.fit` and `predict`"):
        fd.Regressor().fit(X.numpy(), COLOUR.measure(X).numpy()).predict(test_X.numpy())
    with timer("`Committee.condition_on_observations`"):
        model.condition_on_observations(test_X[:5], COLOUR.measure(test_X[:5]))
    with timer("`Committee.posterior`, point by point"), torch.no_grad():
        model.posterior(test_X[:, None])
    for acquisition in (fd.qTraceReduction(model, test_X), fd.qEntropyReduction(model)):
        with timer(f"`optimize_acqf` of `{type(acquisition).__name__}`, q = 4"):
            optimize_acqf(acquisition, COLOUR.bounds, q=4, num_restarts=4, raw_samples=128)


def time_curve_calls(timer: Timer, point_count: int, row_count: int, seed: int) -> None:
    """Learn a noisy travelling peak. The study has 41 to 60 runs, whatever `point_count` is."""
    axis, rng = np.linspace(0, 1, min(row_count, 5000)), np.random.default_rng(seed)

    def measure_curve(x: dict[str, float]) -> np.ndarray:
        peak = np.exp(-(((axis - 0.3 - 0.4 * x["a"]) / (0.07 + 0.05 * x["b"])) ** 2))
        return (1 + x["c"]) * peak + rng.normal(0, 0.01, len(axis))

    client = create_ax_client(dict.fromkeys("abc", (0, 1)))
    curve = fda.CurveOutput("y", axis=axis, bounds=(0, None))
    fda.configure_design(client, [curve], seed=seed, initial_trials=40)
    fda.run(client, measure_curve, trials=41, batch_size=10)
    for _ in range(20):
        with timer("20 suggestions for a curve of 100 or 5,000 values, from 41 runs"):
            ((index, parameters),) = client.get_next_trials(1).items()
        fda.complete_trial(client, index, {"y": measure_curve(parameters)})


def write_ti3(path: str, cmy: torch.Tensor) -> None:
    """Write simulated instrument readings of the patches `cmy`."""
    table = torch.cat([100 * cmy, PROBLEMS["yule_nielsen"].measure(cmy)], dim=1)
    fields = "CMY_C CMY_M CMY_Y LAB_L LAB_A LAB_B"
    header = f"CTI3\nBEGIN_DATA_FORMAT\n{fields}\nEND_DATA_FORMAT\nBEGIN_DATA"
    np.savetxt(path, table, fmt="%.5f", header=header, footer="END_DATA", comments="")


def time_printer_calls(timer: Timer, point_count: int, row_count: int, seed: int) -> None:
    client = argyll.printer_experiment("CMY", ink_limit=260, seed=seed)
    with timer("a printer's first `write_sheet`"):
        patches = argyll.write_sheet(client, "sheet.ti1", point_count)
    write_ti3("sheet.ti3", torch.tensor(patches.to_numpy()))
    with timer("a printer's `read_sheet`"):
        argyll.read_sheet(client, "sheet.ti3")
    with timer("a printer's `write_sheet` of 20 more"):
        argyll.write_sheet(client, "next.ti1", 20)
    with timer("`export_ti3`"):
        argyll.export_ti3(client, "dense.ti3")
    write_ti3("table.ti3", COLOUR.sample(row_count))
    with timer("`read_cgats`"):
        argyll.read_cgats("table.ti3")


def write_description(upper_bound: float) -> None:
    parameters = (f"{name} = {{ range = [0, {upper_bound}] }}" for name in INPUTS)
    outputs = (f"{name} = {{}}" for name in OUTPUTS)
    Path("study.toml").write_text("\n".join(["[parameters]", *parameters, "[outputs]", *outputs]))


def time_commands(timer: Timer, point_count: int, row_count: int, seed: int) -> None:
    """Run each command in a new process, so that its time includes the imports."""

    def run_command(line: str) -> None:
        with timer(f"`{line}`"):
            command = [sys.executable, "-m", "fisher_design_cli", *line.split()]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    write_description(1)
    sample_readings(COLOUR, point_count, seed).to_csv("earlier.csv", index=False)
    sample_readings(COLOUR, row_count, seed)[INPUTS].to_csv("inputs.csv", index=False)
    run_command("--help")
    run_command("init study.json study.toml")
    run_command("record study.json earlier.csv")
    run_command("next study.json plate.xlsx -n 24")
    fill_workbook(Path("plate.xlsx"))
    run_command("record study.json plate.xlsx")
    run_command("status study.json")
    run_command("preview study.json")
    run_command("predict study.json inputs.csv predictions.csv")
    run_command("report study.json report.html")
    run_command("export study.json model.onnx")
    write_description(1.2)
    run_command("update study.json study.toml")


def get_children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


GROUPS = {
    "model": time_model_calls,
    "lab": time_lab_calls,
    "ax_overview": time_ax_overview,
    "botorch": time_botorch_calls,
    "curve": time_curve_calls,
    "printer": time_printer_calls,
    "commands": time_commands,
}


def list_cases(seed: int) -> list[Case]:
    return [{"group": group, "size": size} for size in SIZES for group in GROUPS]


def measure_case(seed: int, group: str, size: str) -> Iterator[Row]:
    fd.PrunedMLP(COLOUR.sample(8), COLOUR.truth(COLOUR.sample(8)))  # torch's first-call costs
    timer = Timer(get_children_seconds) if group == "commands" else Timer()
    with TemporaryDirectory() as directory, chdir(directory):
        GROUPS[group](timer, *SIZES[size], seed)
    return ({"call": call, "seconds": seconds} for call, seconds in timer.seconds.items())


def build_tables(results: pd.DataFrame) -> Tables:
    tables = {}
    for is_command, rows in results.groupby(results["group"] == "commands"):
        table = rows.pivot_table("seconds", "call", "size", sort=False).map(format_value, digits=2)
        table = table.rename(columns=lambda size: f"{size.title()}, s").reset_index(names="Call")
        tables["commands" if is_command else "functions"] = table
    return tables
