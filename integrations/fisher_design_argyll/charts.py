"""Argyll's chart files as text: a `.ti1` of patches to print, and a `.ti3` of their colours."""

import itertools

import numpy as np
import pandas as pd

from fisher_design_argyll.cgats import Array, format_table
from fisher_design_argyll.colorimetry import D50, LAB, srgb_to_xyz
from fisher_design_argyll.devices import Device, convert_to_ink
from fisher_design_argyll.reader import LAB_FIELDS, XYZ_FIELDS

# Solid cyan, magenta, yellow and black on a typical press, in sRGB.
_TYPICAL_INKS = np.array([[0, 0.62, 0.89], [0.9, 0.1, 0.5], [1, 0.93, 0.1], [0.12, 0.12, 0.12]])


def format_ti1(device: Device, patches: pd.DataFrame) -> str:
    """Format a chart for `printtarg`. The index of `patches` gives the sample IDs."""
    # printtarg draws spacers and labels with two more tables: the eight overprints of cyan,
    # magenta and yellow, from paper to black, and the same followed by a mid grey.
    ink = np.array([(c, m, y, 0) for y, m, c in itertools.product([0.0, 1.0], repeat=3)])
    ink = np.vstack([ink, [0.5, 0.5, 0.5, 0]])[:, : len(device.channels)]
    if device.colour_space == "CMYK":
        ink[7] = [0.4, 0.4, 0.4, 1]
    spacers = device.quantize_values(convert_to_ink(device.colour_space, ink)).rename_axis("INDEX")
    white = {"APPROX_WHITE_POINT": " ".join(f"{value:.2f}" for value in 100 * D50)}
    tables = [
        (_build_keywords(device, "") | white, patches.rename_axis("SAMPLE_ID")),
        ({"DENSITY_EXTREME_VALUES": "8"}, spacers[:8]),
        ({"DEVICE_COMBINATION_VALUES": "9"}, spacers),
    ]
    text = ""
    for keywords, table in tables:
        table = table[device.channels].copy()
        table[XYZ_FIELDS] = _approximate_xyz(convert_to_ink(device.colour_space, table.to_numpy()))
        # Rounded up at the last digit, so that truncating to 8 bits equals rounding.
        text += format_table("CTI1", keywords, (1e8 * table).round(3).apply(np.ceil) / 1e6)
    return text


def format_ti3(device: Device, patches: pd.DataFrame, description: str) -> str:
    """Format device values and Lab for `colprof`. The index of `patches` gives the sample IDs."""
    table = 100 * patches[device.channels].rename_axis("SAMPLE_ID")
    table[LAB_FIELDS] = patches[LAB].to_numpy()
    keywords = {"DESCRIPTOR": description, "DEVICE_CLASS": "OUTPUT"}
    return format_table("CTI3", keywords | _build_keywords(device, "_LAB"), table)


def _build_keywords(device: Device, suffix: str) -> dict[str, str]:
    # In Argyll, "RGB" denotes a display.
    name = "iRGB" if device.colour_space == "RGB" else device.colour_space
    limit = {} if device.ink_limit is None else {"TOTAL_INK_LIMIT": f"{device.ink_limit:g}"}
    return {"ORIGINATOR": "fisher-design", "COLOR_REP": name + suffix} | limit


def _approximate_xyz(ink: Array) -> Array:
    """Return rough colours, which Argyll uses to lay out patches and to recognise strips."""
    absorbed = ink[:, :, None] * (1 - _TYPICAL_INKS[: ink.shape[1]])
    return srgb_to_xyz((1 - absorbed).prod(axis=1))
