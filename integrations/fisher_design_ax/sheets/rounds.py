"""One round of a study: writing a batch to a sheet, and reading its results."""

from pathlib import Path

import pandas as pd
from ax.api.client import Client
from ax.core.types import TParameterization

from fisher_design.atomic import check_directory, write_atomically
from fisher_design.size_limits import check_size, validate_integer
from fisher_design.study.resolved import ResolvedDesign
from fisher_design.tables.frames import read_inputs
from fisher_design_ax.experiment.search_space import DesignExhaustedError
from fisher_design_ax.private import client as internals
from fisher_design_ax.private.changes import replace_points
from fisher_design_ax.running.progress_bar import create_progress_bar
from fisher_design_ax.sheets.changes import check_new_option
from fisher_design_ax.sheets.formats import SheetFormat, create_format
from fisher_design_ax.sheets.provenance import register_sheet
from fisher_design_ax.sheets.results import SheetReport, record_results
from fisher_design_ax.storage.files import FilePath, check_replaceable, save
from fisher_design_ax.study import Study

PROGRESS_BAR_STEPS = 12
"""A sheet's trials are generated in about this many chunks, each advancing the progress bar."""


def write_sheet(
    client: Client,
    path: FilePath,
    n: int,
    *,
    reprint: bool = True,
    forced: pd.DataFrame | None = None,
    checkpoint: FilePath | None = None,
    format: SheetFormat | None = None,
) -> pd.DataFrame:
    """Start the next trials, and write them to a sheet. One that holds results is never replaced.

    Args:
        path: A `.csv` or `.xlsx` file.
        n: The total row count. The sheet has fewer rows if a pool is exhausted.
        reprint: Whether the trials that are still open come first. Pass False for a second sheet
            while the first is in progress.
        forced: Points that must be on the sheet, such as controls.
        checkpoint: The study is saved there before the sheet is written, so that no crash leaves
            a sheet whose trials are unknown. Without it, save the client next.
        format: By default, the one for the file's suffix.

    Returns:
        The parameters of the sheet's rows, by trial index.
    """
    path, snapshot = Path(path).expanduser(), internals.get_node(client).get_snapshot()
    sheet_format, study = format or create_format(client, path), Study(client)
    check_size("measured points", snapshot.history.measured_count + validate_integer("n", n))
    check_directory(path)
    sheet_format.check_replaceable(path)
    if checkpoint is not None:
        check_replaceable(client, checkpoint)  # before any trial is started
    snapshot.history.check_readings()
    experiment, encoding = internals.get_experiment(client), snapshot.design.encoding
    required: list[TParameterization] = []
    if (table := sheet_format.get_required_points(forced)) is not None and len(table):
        required = encoding.extract_points(read_inputs(table, "forced points", encoding)[0])
    if len(required) > n:
        raise ValueError(f"{n} rows cannot hold {len(required)} forced ones. Increase n.")
    for point in required:
        experiment.search_space.validate_membership(point)

    is_open = (study.status == "open") & ~study.status.index.duplicated(keep=False) & reprint
    indices = study.status.index[is_open].tolist()[: n - len(required)]
    shared = _get_shared_values(snapshot.design, study, required, indices)
    indices += [client.attach_trial(point) for point in required]  # type: ignore[arg-type]
    count, allow_empty = n - len(indices), bool(indices)
    indices += _start_suggested_trials(client, sheet_format, count, shared, allow_empty)

    points = Study(client).points.loc[indices]
    content = sheet_format.serialize_points(points, path)
    register_sheet(experiment, indices, path)
    internals.save_to_database(client, [experiment.trials[index] for index in indices])
    if checkpoint is not None:
        save(client, checkpoint)
    write_atomically(path, content, sheet_format.check_replaceable)
    return points


def read_sheet(
    client: Client, path: FilePath, *, new: bool | None = None, format: SheetFormat | None = None
) -> SheetReport:
    """Record a sheet's results, matching its rows by their ids. Reading it again changes nothing.

    A changed reading is a correction, and a changed input is what was really run; the old values
    stay in `describe(client).corrections`. "failed" in an output's cell or in the notes fails the
    trial. A row without an id becomes a trial. If any cell is invalid, nothing is recorded.

    Args:
        new: By default, a sheet is rejected if rows could be either recorded trials or new
            measurements. False takes those rows as repeats and corrections. True takes them as
            new measurements; with no such row, or no id, it takes every row as new.
        format: By default, the one for the file's suffix.
    """
    check_new_option(new)
    path = Path(path).expanduser()
    tables, metadata = (format or create_format(client, path)).read_tables(path)
    return record_results(client, tables, path, metadata, new)


def _get_shared_values(
    design: ResolvedDesign, study: Study, required: list[TParameterization], reprinted: list[int]
) -> TParameterization:
    """Return the shared values of the first `required` point, or of the last `reprinted` trial."""
    if not (required or reprinted):
        return {}
    reference = required[0] if required else dict(study.points.astype(object).loc[reprinted[-1]])
    values = {name: reference[name] for name in design.settings.shared if name in reference}
    return {name: v for name, v in values.items() if design.encoding.axes[name].is_valid_value(v)}


def _start_suggested_trials(
    client: Client, sheet_format: SheetFormat, n: int, shared: TParameterization, allow_empty: bool
) -> list[int]:
    """Start up to `n` trials. Chunks give the same points as one request, and advance the bar."""
    node, chunk_size = internals.get_node(client), max(1, n // PROGRESS_BAR_STEPS)
    started: dict[int, TParameterization] = {}
    try:
        with create_progress_bar(n) as bar:
            while len(started) < n and chunk_size:
                count = min(chunk_size, n - len(started))
                try:
                    started |= client.get_next_trials(count, shared or None)  # type: ignore[arg-type]
                except DesignExhaustedError:
                    chunk_size //= 2  # a pool may still hold a smaller chunk
                    if not (chunk_size or started or allow_empty):
                        raise
                bar.update(len(started) - bar.n)
    finally:
        points = pd.DataFrame.from_dict(started, orient="index")
        if started and (rounded := sheet_format.round_points(points)) is not points:
            rounded_points = node.get_design().encoding.extract_points(rounded)
            replace_points(node, dict(zip(started, rounded_points, strict=True)))
            internals.save_to_database(client, [node.experiment.trials[index] for index in started])
    return list(started)
