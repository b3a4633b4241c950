"""The colour error of a simulated CMYK press's model, against ArgyllCMS and Gaussian processes.

The press is scribus-data's ISO Coated v2 profile, read by Argyll's `fakeread`. The test patches
are those of cgats/FOGRA39L.ti3 under `--data`, and cgats/FOGRA29L.ti3 preconditions `targen`.
"""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import MaternKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood

import fisher_design_argyll as argyll
import fisher_design_ax as fda
from benchmarks.markdown import create_headline
from benchmarks.problems.tables import get_data_path
from benchmarks.suites import Case, Row, Tables
from fisher_design_argyll.charts import format_ti1, format_ti3
from fisher_design_argyll.devices import Device

type Predictor = Callable[[pd.DataFrame], pd.DataFrame]
type Models = Iterator[tuple[int, Predictor]]
"""The number of patches measured, and the model built from them."""

SEED_COUNT = 2
PRESS_PROFILE = Path("/usr/share/scribus/profiles/ISOcoated_v2_300_bas.icc")
CMYK, LAB = Device("CMYK"), ["L", "a", "b"]
SHEET_SIZES = (25, 20, 20, 35)
PATCH_COUNTS = (65, 100)
LARGE_PATCH_COUNT = 400
NOISE_STDS = (0.0, 0.15)
CHARTS = ("preconditioned", "targen")


def run_tool(*command: object) -> None:
    subprocess.run([str(argument) for argument in command], check=True, capture_output=True)


def look_up_lab(profile: Path, patches: pd.DataFrame) -> pd.DataFrame:
    """Return the absolute Lab values of `patches` in `profile`."""
    Path("lookup.ti1").write_text(format_ti1(CMYK, patches))
    run_tool("fakeread", "-l", profile, "lookup")
    return argyll.read_cgats("lookup.ti3")[LAB]


def measure_sheet(noise_std: float, rng: np.random.Generator) -> pd.DataFrame:
    """Measure sheet.ti1 into sheet.ti3, with normal noise on each of L, a and b."""
    run_tool("fakeread", "-l", PRESS_PROFILE, "sheet")
    patches = argyll.read_cgats("sheet.ti3")
    patches[LAB] += noise_std * rng.standard_normal((len(patches), 3))
    Path("sheet.ti3").write_text(format_ti3(CMYK, patches, "Simulated readings"))
    return patches


def build_profile(stem: str) -> Predictor:
    """Run `colprof` on `stem`.ti3. Only the forward table is scored, so the inverse is minimal."""
    run_tool("colprof", "-qm", "-bn", stem)
    return partial(look_up_lab, Path(f"{stem}.icc"))


def fit_matern_gp(patches: pd.DataFrame) -> Predictor:
    """Fit a Matérn 5/2 process to each output, with all hyperparameters at maximum likelihood."""
    X, models = torch.tensor(patches[CMYK.channels].to_numpy()), {}
    for name in LAB:
        models[name] = model = SingleTaskGP(
            X,
            torch.tensor(patches[[name]].to_numpy()),
            likelihood=GaussianLikelihood(noise_constraint=GreaterThan(1e-6)),
            covar_module=ScaleKernel(MaternKernel(ard_num_dims=4)),
        )
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))

    def predict(frame: pd.DataFrame) -> pd.DataFrame:
        points = torch.tensor(frame[CMYK.channels].to_numpy())[:, None]
        means = {name: model.posterior(points).mean.detach() for name, model in models.items()}
        return pd.DataFrame({name: mean.flatten().numpy() for name, mean in means.items()})

    return predict


@cache
def build_prior_profile() -> bytes:
    shutil.copyfile(get_data_path("cgats/FOGRA29L.ti3"), "prior.ti3")
    build_profile("prior")
    return Path("prior.icc").read_bytes()


@cache
def generate_chart(chart: str, patch_count: int) -> str:
    """Return the .ti1 text of Argyll's optimised chart."""
    options = []
    if chart == "preconditioned":
        Path("prior.icc").write_bytes(build_prior_profile())
        options = ["-c", "prior.icc"]
    run_tool("targen", "-d4", "-e1", "-G", "-f", patch_count, *options, "chart")
    return Path("chart.ti1").read_text()


def run_sheets(method: str, model: str, noise_std: float, seed: int) -> Models:
    """Run the product's loop through its files."""
    client, rng = argyll.printer_experiment(method=method, seed=seed), np.random.default_rng(seed)
    for size, patch_count in zip(SHEET_SIZES, accumulate(SHEET_SIZES), strict=True):
        argyll.write_sheet(client, "sheet.ti1", size)
        measure_sheet(noise_std, rng)
        argyll.read_sheet(client, "sheet.ti3")
        if model == method and patch_count in PATCH_COUNTS:
            yield patch_count, fda.fitted_model(client).predict
    if model == "exported_profile":
        argyll.export_ti3(client, "dense.ti3")
        yield patch_count, build_profile("dense")


def run_chart(chart: str, model: str, noise_std: float, seed: int) -> Models:
    """Measure one chart from `targen`, and fit `model` to it."""
    for patch_count in (*PATCH_COUNTS, LARGE_PATCH_COUNT) if model == "colprof" else PATCH_COUNTS:
        Path("sheet.ti1").write_text(generate_chart(chart, patch_count))
        patches = measure_sheet(noise_std, np.random.default_rng(seed))
        if model == "colprof":
            yield patch_count, build_profile("sheet")
        elif model == "matern_gp":
            yield patch_count, fit_matern_gp(patches)
        else:
            client = argyll.printer_experiment(method=model, seed=seed)
            fda.attach_measurements(client, patches)
            yield patch_count, fda.fitted_model(client).predict


PIPELINES = [
    ("auto", "auto"),
    ("auto", "exported_profile"),
    ("gp_tuned", "gp_tuned"),
    ("gp", "gp"),
    ("preconditioned", "auto"),
    *((chart, model) for model in ("matern_gp", "colprof") for chart in CHARTS),
]
"""Pairs of a design and a model."""


def list_cases(seed: int) -> Iterator[Case]:
    """The slow profiles, and fixed charts without noise, run at seed 0 only."""
    for noise_std in NOISE_STDS:
        for design, model in PIPELINES:
            is_profile = model in ("colprof", "exported_profile")
            if seed == 0 or not (is_profile or (design in CHARTS and not noise_std)):
                yield {"design": design, "model": model, "noise_std": noise_std}


def measure_case(seed: int, design: str, model: str, noise_std: float) -> Iterator[Row]:
    test_sets = {
        "fogra39": argyll.read_cgats(get_data_path("cgats/FOGRA39L.ti3"))[CMYK.channels],
        "uniform": pd.DataFrame(np.random.default_rng(0).random((2000, 4)), columns=CMYK.channels),
    }
    run_design = run_chart if design in CHARTS else run_sheets
    with TemporaryDirectory() as directory, chdir(directory):
        true_lab = {name: look_up_lab(PRESS_PROFILE, rows) for name, rows in test_sets.items()}
        for patch_count, predict in run_design(design, model, noise_std, seed):
            for name, patches in test_sets.items():
                errors = argyll.delta_e(predict(patches)[LAB], true_lab[name])
                scores = {
                    "mean": errors.mean(),
                    "p95": np.percentile(errors, 95),
                    "max": errors.max(),
                }
                yield {"patches": patch_count, "test_set": name} | scores


def build_tables(results: pd.DataFrame) -> Tables:
    keys = ["test_set", "design", "model", "noise_std", "patches"]
    means, tables = results.groupby(keys)[["mean", "p95", "max"]].mean(), {}
    cells = means.apply("{0[mean]:.2f} / {0[p95]:.2f} / {0[max]:.1f}".format, axis=1)
    for test_set in results["test_set"].unique():
        table = cells[test_set].unstack(["noise_std", "patches"]).sort_index(axis=1)
        table.columns = [f"{count}, noisy" if std else f"{count} patches" for std, count in table]
        table = table.loc[[pipeline for pipeline in PIPELINES if pipeline in table.index]]
        tables[test_set] = table.rename(index="`{}`".format).reset_index(names=["Design", "Model"])
    mean, count = means["mean"]["fogra39"].xs(0.0, level="noise_std"), PATCH_COUNTS[0]
    tables["headline"] = create_headline(
        "a simulated CMYK press, not held out",
        "colour.md#accuracy",
        f"mean ΔE00 **{mean['auto', 'auto', count]:.2f}** from {count} patches; ArgyllCMS has "
        f"{mean['preconditioned', 'colprof', LARGE_PATCH_COUNT]:.2f} from {LARGE_PATCH_COUNT}",
        f"the gain is the model's: it has {mean['preconditioned', 'auto', count]:.2f} on Argyll's "
        f"chart of {count}",
    )
    return tables
