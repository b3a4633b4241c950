"""Learn a three-ink printer through Ax's loop, with the default method and with BoTorch's GPs."""

import argparse
import logging
import time
from pathlib import Path

import pandas as pd
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from ax.utils.common.logger import set_ax_logger_levels
from matplotlib.figure import Figure
from tqdm import tqdm

import fisher_design_ax as fda
from fisher_design.problems import COLOUR

METHODS = ("auto", "gp_tuned", "gp")
INITIAL_COUNT, BATCH_SIZE = 30, 5
TEST_INPUTS = pd.DataFrame(COLOUR.sample().numpy(), columns=list(COLOUR.inputs))
TEST_OUTPUTS = COLOUR.truth(COLOUR.sample()).numpy()


def measure_learning_curve(method: str, point_count: int, seed: int) -> pd.Series:
    """Return the squared error on the test points after each batch."""
    client = Client()
    client.configure_experiment([RangeParameterConfig(ink, (0, 1), "float") for ink in TEST_INPUTS])
    fda.configure_design(
        client, outputs=list(COLOUR.outputs), method=method, seed=seed, initial_trials=INITIAL_COUNT
    )
    errors, measured_count = {}, 0
    with tqdm(total=point_count, desc=f"{method:>8}", unit=" points") as progress:
        for size in [*range(INITIAL_COUNT, point_count, BATCH_SIZE), point_count]:
            for index, inks in client.get_next_trials(size - measured_count).items():
                cmy = torch.tensor([[inks[name] for name in TEST_INPUTS]], dtype=torch.float64)
                reading = COLOUR.measure(cmy, index, seed)[0].tolist()
                client.complete_trial(index, dict(zip(COLOUR.outputs, reading, strict=True)))
                progress.update()
            measured_count = size
            predicted = fda.fitted_model(client).predict(TEST_INPUTS)[list(COLOUR.outputs)]
            errors[size] = ((predicted - TEST_OUTPUTS) ** 2).mean().sum()
    return pd.Series(errors).rename_axis("measurements")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=120, help=f"at least {INITIAL_COUNT}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("results/demo.png"))
    options = parser.parse_args()
    if options.points < INITIAL_COUNT:
        parser.error(f"--points must be at least {INITIAL_COUNT}")
    set_ax_logger_levels(logging.WARNING)
    start_time = time.perf_counter()
    print("A simulated printer: three inks in, RGB out, read with noise of 0.01.", flush=True)
    curves = pd.DataFrame(
        {name: measure_learning_curve(name, options.points, options.seed) for name in METHODS}
    )

    print(f"\nSquared error on {len(TEST_INPUTS):,} colours, summed over R, G and B (one seed):")
    printed_sizes = sorted({*range(INITIAL_COUNT, options.points, 30), options.points})
    table = curves.loc[printed_sizes].reset_index()
    print(table.to_string(index=False, float_format="{:.2e}".format))
    final_errors = curves.iloc[-1]
    ratio = final_errors.drop("auto").min() / final_errors.auto
    print(f"The better GP ends with {ratio:.1f} × auto's error.")

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    title = f"Learning a three-ink printer (seed {options.seed})"
    curves.plot(ax=figure.subplots(), logy=True, marker=".", ylabel="squared error", title=title)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=130)
    print(f"Wrote {options.plot}, after {time.perf_counter() - start_time:.0f} s.")


if __name__ == "__main__":
    main()
