"""A printer's reflectance spectra, from which its colours follow under any illuminant."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from ax.api.client import Client

import fisher_design_ax as fda
from fisher_design_argyll.cgats import Table, prefix_errors
from fisher_design_argyll.colorimetry import LAB, spectra_to_lab
from fisher_design_argyll.devices import CHANNELS, convert_to_ink, detect_colour_space
from fisher_design_argyll.experiment import get_printer
from fisher_design_argyll.reader import check_wavelengths, mask_pale, parse_spectra, read_patches

SPECTRUM = "spectrum"
SPECTRUM_WEIGHT = 1e4
"""In the design, an error of 1% in reflectance counts as one of 1 in L, a or b."""


def learn_spectra(client: Client, wavelengths: Sequence[float] = range(380, 731, 10)) -> None:
    """Make a printer's experiment learn reflectance too, at the instrument's `wavelengths` in nm.

    From then on `read_sheet` records the spectra beside Lab.
    """
    get_printer(client)
    curve = fda.CurveOutput(SPECTRUM, axis=wavelengths, bounds=(0, None))
    check_wavelengths(np.asarray(curve.axis))
    if weights := fda.describe(client).options["output_weights"]:
        weights = {SPECTRUM: SPECTRUM_WEIGHT} | dict(weights)
    fda.configure_design(client, [*LAB, curve], output_weights=weights)


def read_spectra(
    path: str | Path, *, device_scale: float | None = None, table: int | None = None
) -> pd.DataFrame:
    """Return the columns of `read_cgats`, and reflectances on 0–1 as `spectrum[380]` and so on."""
    patches, source, _ = read_patches(path, device_scale, table)
    return patches.join(extract_spectra(patches, source, path))


def extract_spectra(patches: pd.DataFrame, source: Table, path: str | Path) -> pd.DataFrame:
    """Return the reflectances of `source`, the table that `patches` were read from."""
    colour_space = detect_colour_space(patches.columns) or ""
    ink = convert_to_ink(colour_space, patches[CHANNELS[colour_space]].to_numpy())
    with prefix_errors(path):
        wavelengths, spectra = parse_spectra(source, mask_pale(ink))
    return pd.DataFrame(spectra, patches.index, fda.CurveOutput(SPECTRUM, axis=wavelengths).columns)


def predict_lab(client: Client, patches: pd.DataFrame, illuminant: str = "D50") -> pd.DataFrame:
    """Return `L`, `a` and `b` of the predicted spectra at the device values `patches`.

    Args:
        illuminant: A CIE name, such as "A", "D65", "FL11" or "LED-B3". Its own white is neutral,
            and the observer is the 2° one. Fluorescence stays as it was measured.
    """
    model = fda.fitted_model(client)
    if SPECTRUM not in model.curves:
        raise ValueError("This experiment has no spectra. Call learn_spectra, and measure some.")
    curve = model.curves[SPECTRUM]
    spectra = model.predict(patches)[curve.columns]
    lab = spectra_to_lab(spectra.to_numpy(), np.asarray(curve.axis), illuminant)
    return pd.DataFrame(lab, spectra.index, LAB)
