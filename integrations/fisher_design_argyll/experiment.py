"""A printer as an Ax experiment: setting it up, and exporting its model."""

import itertools
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

import fisher_design_ax as fda
from fisher_design.atomic import write_atomically
from fisher_design.remedies import select_remedy
from fisher_design.size_limits import validate_integer
from fisher_design.tables.readings import NOT_MEASURED
from fisher_design_argyll.calibration import get_latest_calibration, read_calibration
from fisher_design_argyll.cgats import PREDICTION_DESCRIPTOR, check_replaceable
from fisher_design_argyll.charts import format_ti3
from fisher_design_argyll.colorimetry import LAB
from fisher_design_argyll.devices import Device, detect_colour_space

MAX_EXPORTED_PATCHES = 100_000
DEFAULT_LEVELS = {3: 17, 4: 9}
"""The grid levels per channel of an export, by channel count."""


def printer_experiment(
    device: str = "CMYK", *, ink_limit: float | None = None, **options: Unpack[fda.Options]
) -> Client:
    """Create an Ax client that learns Lab from the device columns that `read_cgats` returns.

    Args:
        device: "CMYK", "CMY" or "RGB".
        ink_limit: The maximum total ink in percent, such as 300. It bounds the patches and Q.
        options: As for `configure_design`, with tables on 0–1. By default `target` is a sample of
            the values that print jobs use, L, a and b have equal weights, and no patch repeats.
    """
    printer, client = Device(device.upper(), ink_limit), Client()
    limit = f"{' + '.join(printer.channels)} <= {printer.max_total}"
    client.configure_experiment(
        parameters=[RangeParameterConfig(name, (0, 1), "float") for name in printer.channels],
        parameter_constraints=[] if ink_limit is None else [limit],
    )
    if "target" not in options:
        options["target"] = printer.sample_job_values()
        options.setdefault("target_weights", "count")
    options.setdefault("repeats", False)
    options.setdefault("output_weights", dict.fromkeys(LAB, 1.0))
    fda.configure_design(client, LAB, **options)

    resolved = fda.describe(client).options
    if isinstance(target := resolved["target"], pd.DataFrame):
        is_allowed = printer.is_within_limit(printer.parse_values(target, "target"))
        weights = np.asarray(resolved["target_weights"])[is_allowed]
        fda.configure_design(client, LAB, target=target[is_allowed], target_weights=weights)
    if resolved["candidates"] is not None:
        values = printer.parse_values(resolved["candidates"], "candidates")
        pool = resolved["candidates"].copy()
        pool[printer.channels] = printer.quantize_values(values).to_numpy()
        fda.configure_design(client, LAB, candidates=pool[printer.is_within_limit(values)])
    return client


def get_printer(client: Client) -> Device:
    study = fda.describe(client)
    space, (low, high) = study.encoding, study.encoding.bounds
    colour_space = detect_colour_space(space.labels)
    is_unit_cube = (low == 0).all() and (high == 1).all()
    is_printer = is_unit_cube and (space.A == 1).all() and set(LAB) <= set(study.readings)
    if colour_space is None or len(space.labels) != len(colour_space) or not is_printer:
        remedy = select_remedy(python="printer_experiment", command="a [printer] description")
        raise ValueError(f"This is not a printer's experiment. Make one with {remedy}.")
    return Device(colour_space, 100 * float(space.b.min()) if len(space.b) else None)


def export_ti3(
    client: Client,
    path: str | Path,
    *,
    levels: int | None = None,
    calibration: str | Path | None = None,
) -> pd.DataFrame:
    """Write the model's colours on a dense grid as a `.ti3` for `colprof`, and return them.

    Args:
        path: The file. One that holds anything but an earlier export is never overwritten.
        levels: Grid levels per channel; by default 9 for CMYK and 17 for three channels. Nodes
            beyond the ink limit are scaled down to it.
        calibration: A file with the printer's calibration curves, which `colprof` needs for ink
            limits. By default, those of the last sheet from `read_sheet` that had any.

    Returns:
        The patches as `read_cgats` would read them from the file, by sample ID.
    """
    printer, path = get_printer(client), Path(path)
    channel_count = len(printer.channels)
    levels = DEFAULT_LEVELS[channel_count] if levels is None else levels
    levels = validate_integer("levels", levels, minimum=2)
    if levels**channel_count > MAX_EXPORTED_PATCHES:
        raise ValueError(f"levels={levels} gives over {MAX_EXPORTED_PATCHES:,} patches. Use fewer.")
    check_path = partial(check_replaceable, is_replaceable=lambda table: table.is_predicted)
    check_path(path)
    if calibration is None:
        curves = get_latest_calibration(fda.describe(client))
    else:
        curves = read_calibration(Path(calibration), printer)
    grid = np.array(list(itertools.product(np.linspace(0, 1, levels), repeat=channel_count)), float)
    patches = printer.quantize_values(grid).drop_duplicates(ignore_index=True)
    patches = patches.join(fda.fitted_model(client).predict(patches)[LAB])
    patches.index += 1
    content = f"{format_ti3(printer, patches, PREDICTION_DESCRIPTOR)}{curves}\n"
    write_atomically(path, content.encode(), check_path)
    return patches.assign(**{NOT_MEASURED: 1.0})
