"""One round of profiling: write the next trials as a chart, and record its measurements."""

from pathlib import Path

import numpy as np
import pandas as pd
from ax.api.client import Client
from numpy.typing import NDArray
from scipy.spatial import KDTree

import fisher_design_ax as fda
from fisher_design.codec import JsonObject
from fisher_design.remedies import select_remedy, warn_caller
from fisher_design.tables.assignment import assign_pairs
from fisher_design_argyll.calibration import build_calibration_metadata
from fisher_design_argyll.cgats import Array, Mask, check_replaceable
from fisher_design_argyll.charts import format_ti1
from fisher_design_argyll.colorimetry import LAB
from fisher_design_argyll.devices import MAX_8_BIT
from fisher_design_argyll.experiment import get_printer
from fisher_design_argyll.reader import read_patches
from fisher_design_argyll.spectra import SPECTRUM, extract_spectra

_EQUALITY_TOLERANCE = 0.5 / MAX_8_BIT  # closer device values have the same 8-bit code
_MATCH_TOLERANCE = 1.5 / MAX_8_BIT  # allows truncation to 8 bits, or rounding to whole percent


class ChartFormat(fda.SheetFormat):
    """Writes `.ti1` charts and reads CGATS measurements, with the options of `read_cgats`."""

    suffixes = (".ti1", ".ti3")

    def __init__(
        self, client: Client, device_scale: float | None = None, table: int | None = None
    ) -> None:
        super().__init__(client)
        self.printer, self.device_scale, self.table = get_printer(client), device_scale, table

    def check_replaceable(self, path: Path) -> None:
        check_replaceable(path, lambda table: table.identifier == "CTI1")

    def get_required_points(self, forced: pd.DataFrame | None) -> pd.DataFrame:
        """Return the `forced` patches; by default, paper white and the solids not yet printed."""
        printer = self.printer
        if forced is None:
            study, solids = fda.describe(self.client), printer.list_solids()
            is_printed = study.status.isin(["open", "completed"])
            printed = study.points.loc[is_printed, printer.channels].to_numpy(float)
            return solids[[not _is_close(printed, solid).any() for solid in solids.to_numpy()]]
        values = printer.parse_values(forced, "forced patches")
        if not (is_allowed := printer.is_within_limit(values)).all():
            raise ValueError(
                f"Row {forced.index[~is_allowed][0]} of the forced patches is over the ink limit "
                f"of {printer.ink_limit:g}%. Reduce or remove it."
            )
        return printer.quantize_values(values)

    def round_points(self, points: pd.DataFrame) -> pd.DataFrame:
        return self.printer.quantize_values(points[self.printer.channels].to_numpy())

    def serialize_points(self, points: pd.DataFrame, path: Path) -> bytes:
        return format_ti1(self.printer, points.set_axis(points.index + 1)).encode("ascii")

    def read_tables(self, path: Path) -> tuple[dict[str, pd.DataFrame], JsonObject]:
        printer, study = self.printer, fda.describe(self.client)
        measured, source, tables = read_patches(path, self.device_scale, self.table)
        if source.is_predicted:
            raise ValueError(f"{path} holds exported predictions, not measurements.")
        if list(measured.columns) != printer.channels + LAB:
            raise ValueError(f"{path} is not from a {printer.colour_space} device like this study.")
        ids = source.cells.get("SAMPLE_ID", [""] * len(measured))
        matches = _match_trials(measured, list(ids), study)
        if (unmatched := np.flatnonzero(matches < 0)).size:
            raise ValueError(
                f"{path}: the patch on line {source.cells.index[int(unmatched[0])]} has no pending "
                f"trial ({len(unmatched)} of {len(measured)} have none), so nothing was recorded. "
                + select_remedy(
                    python="Load the experiment as saved after write_sheet. To add another chart "
                    "or repeat readings, use fda.attach_measurements(client, read_cgats(path)).",
                    command="Check that this chart was written for this study.",
                )
            )
        results = measured[LAB].assign(trial=study.points.index[matches])
        if bands := [name for name in study.readings.columns if name.startswith(f"{SPECTRUM}[")]:
            if list(spectra := extract_spectra(measured, source, path)) != bands:
                raise ValueError(
                    f"{path} has {spectra.shape[1]} bands from {spectra.columns[0]}, and the "
                    f"experiment {len(bands)} from {bands[0]}. Measure with the same bands."
                )
            results = results.join(spectra)
        results.index = source.cells.index
        return {"": results}, build_calibration_metadata(tables, printer)


def write_sheet(
    client: Client,
    path: str | Path,
    patches: int,
    *,
    forced: pd.DataFrame | None = None,
    reprint: bool = True,
) -> pd.DataFrame:
    """Start the next trials, and write them as a `.ti1` for `printtarg`. Save the client after it.

    Args:
        path: The file. One that holds anything but a `.ti1` is never overwritten.
        patches: The total number of patches on the sheet.
        forced: Device values on 0–1 that must be on the sheet. By default, paper white and the
            solids that have not been printed yet.
        reprint: Whether patches that still await their measurement come first. Pass False for
            a second sheet while the first is drying.

    Returns:
        The 8-bit device values on 0–1, by trial index. A patch's sample ID is that index plus 1.
    """
    chart, existing_trials = ChartFormat(client), fda.describe(client).status.index
    sheet = fda.write_sheet(client, path, patches, forced=forced, reprint=reprint, format=chart)
    if reprint_count := sheet.index.isin(existing_trials).sum():
        warn_caller(f"{reprint_count} unmeasured patches are on this sheet again; see reprint=.")
    return sheet[chart.printer.channels]


def read_sheet(
    client: Client, path: str | Path, *, device_scale: float | None = None, table: int | None = None
) -> pd.DataFrame:
    """Complete the pending trials that a measured sheet holds. The options are `read_cgats`'s.

    Patches are matched by their device values, to within one 8-bit step, so their order and
    numbering may have changed. Trials missing from the file stay pending, and readings already
    recorded are skipped. If any other patch has no pending trial, this raises and records nothing.
    The file's calibration curves are kept for `export_ti3`.

    Returns:
        The newly recorded patches, by trial index.
    """
    chart = ChartFormat(client, device_scale, table)
    completed = fda.read_sheet(client, path, format=chart).completed
    study = fda.describe(client)
    return study.points[chart.printer.channels].join(study.readings[LAB]).loc[completed]


def _match_trials(measured: pd.DataFrame, ids: list[str], study: fda.Study) -> NDArray[np.intp]:
    """Return the row index in `study` of each patch's trial, or -1.

    A patch may match a nearby trial that is pending or already has the same reading. Ties between
    maximum matchings are broken by sample IDs, then recorded readings, then device values.
    """
    trials = study.points
    pairs = KDTree(measured[trials.columns].to_numpy()).sparse_distance_matrix(
        KDTree(trials.to_numpy(float)), _MATCH_TOLERANCE, p=np.inf, output_type="ndarray"
    )
    patch, trial, n = pairs["i"], pairs["j"], len(measured)
    recorded_lab = study.readings[LAB].to_numpy()
    is_recorded = _is_close(recorded_lab[trial], measured[LAB].to_numpy()[patch], 1e-9)
    is_renumbered = (trials.index + 1).astype(str).to_numpy()[trial] != np.array(ids)[patch]
    # The weights rank the three criteria; the last term is at most 1.
    cost = 1 + 100 * is_renumbered + 10 * ~is_recorded + (pairs["v"] / _MATCH_TOLERANCE) ** 2
    allowed = is_recorded | (study.status == "open").to_numpy()[trial]
    groups, allowed_pairs = (np.arange(n), np.arange(len(trials))), (patch[allowed], trial[allowed])
    return assign_pairs(*groups, allowed_pairs, (1000 * cost[allowed]).round())


def _is_close(rows: Array, row: Array, tolerance: float = _EQUALITY_TOLERANCE) -> Mask:
    return np.asarray((abs(rows - row) < tolerance).all(axis=1))
