"""Measured patches from a CGATS table: device values on 0–1, and Lab under D50 and 2°."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fisher_design.remedies import select_remedy, warn_caller
from fisher_design.tables.readings import NOT_MEASURED
from fisher_design_argyll.cgats import Array, Mask, Table, prefix_errors, read_tables
from fisher_design_argyll.colorimetry import LAB, delta_e, spectra_to_lab, xyz_to_lab
from fisher_design_argyll.devices import CHANNELS, convert_to_ink, detect_colour_space

LAB_FIELDS = ["LAB_L", "LAB_A", "LAB_B"]
XYZ_FIELDS = ["XYZ_X", "XYZ_Y", "XYZ_Z"]
_BAND_PATTERN = re.compile(r"(?:SPEC|SPECTRAL|SPECTRAL_NM|NM|R)_?(\d{3}(?:\.\d+)?)(?:NM)?")
# How keyword lines declare an observer other than 2°, or an illuminant other than D50.
_NONSTANDARD_PATTERN = re.compile(
    r"""OBSERVER\D{0,25}(10|1955|1964|1978|2006|2012|2015)(?!\d)
    | (?<![\d.])10[ _-]?([°º\ufffd](?!\ ?C\b)|DEG) | D50\ ?[/,_]\ ?10\b | CIE\ ?1964
    | ILLUMINA(NT|TION)(_NAME)?\W+(CIE\W*)?([ABCE]\W*$|[ABCE]\W+OBS|FL?\d|TL\d|D(?!50)\d\d)
    | ^(?!MEASUREMENT_SOURCE).*(?<!FILTER[= ])\bD(55|65|75)\b
    | ^ILLUMINANT_WHITE_POINT_XYZ\ (?!0?\.96\d*\ \S+\ 0?\.82|96\.\d*\ \S+\ 82\.)""",
    re.VERBOSE,
)
# Mean ΔE00 up to which Lab, XYZ and spectra agree. The 10° observer differs by about 2.
_MAX_MEAN_DELTA_E = 0.5
_UNSUPPORTED_DEVICES = {
    "DISPLAY": "a display",
    "INPUT": "a scanner or camera (an input device)",
    "EMISINPUT": "a camera (an input device)",
}
_DISPLAY_KEYWORDS = {"LUMINANCE_XYZ_CDM2", "NORMALIZED_TO_Y_100"}
_MAX_DARK_RGB_LIGHTNESS = 70  # an RGB print is never this light, in L, with all channels under 40%
_MAX_PERCENT = 100.01  # a full channel in percent, with room for rounding
_MAX_FRACTION = 2  # reflectances or XYZ values above this are in percent
_MAX_PALE_INK = 1.5  # the maximum total coverage of a pale patch
# The valid range of Lab for a print. The first limit applies only to pale patches.
_MIN_PALE_LIGHTNESS, _MIN_LIGHTNESS, _MAX_LIGHTNESS, _MAX_CHROMA = 5, -1, 115, 160
_MAX_PAPER_CHROMA = 16  # above this, the colours may be for another illuminant


def read_cgats(
    path: str | Path, *, device_scale: float | None = None, table: int | None = None
) -> pd.DataFrame:
    """Read a CGATS or `.ti3` file of measured CMYK, CMY or RGB patches.

    Args:
        path: The file. It may hold Lab, XYZ, spectra or several of them.
        device_scale: The file's value for a full channel, such as 100 or 255. By default it is
            inferred, and an ambiguous file is rejected.
        table: Which table of measurements to read, from 0, if the file has several.

    Returns:
        One row per patch in file order: the device values on 0–1 under their CGATS names
        (`CMYK_C`, ..., `RGB_B`), then `L`, `a` and `b` under D50 and the 2° observer. A file
        from `export_ti3` also has the column `not_measured`, so it cannot be attached.
    """
    return read_patches(path, device_scale, table)[0]


def read_patches(
    path: str | Path, device_scale: float | None, table: int | None
) -> tuple[pd.DataFrame, Table, list[Table]]:
    """Return the result of `read_cgats`, its source table, and all tables of the file."""
    with prefix_errors(path):
        tables = read_tables(Path(path))
        _check_printer_measurements(tables)
        device, source = _select_table(tables, table)
        channels = CHANNELS[device]
        raw = source.parse_numbers(channels)
        scale = device_scale or (255 if device == "RGB" and raw.max() > _MAX_PERCENT else 100)
        hint = select_remedy(python=", or pass the file's device_scale", command="")
        is_in_range = (raw >= 0) & (raw <= 1.0001 * scale)
        source.check_cells(is_in_range, channels, f"is outside 0–{scale:g}; correct it{hint}")
        values = (raw / scale).clip(max=1)
        if device_scale is None and 0 < raw.max() <= 1:
            remedy = select_remedy(
                python="pass device_scale=1, or 100 for percent", command="give them in percent"
            )
            raise ValueError(f"no device value is over 1; {remedy}.")
        lab = _resolve_lab(source, convert_to_ink(device, values))
        if device_scale is None and device == "RGB":
            _check_rgb_scale(source, raw, lab[:, 0], scale)
    patches = pd.DataFrame(np.hstack([values, lab]), columns=channels + LAB)
    if source.is_predicted:
        patches[NOT_MEASURED] = 1.0
    return patches, source, tables


def _check_printer_measurements(tables: list[Table]) -> None:
    """Reject charts, calibration files, and measurements of devices other than printers."""
    if all(table.identifier in ("CTI1", "CTI2", "CAL") for table in tables):
        is_calibration = tables[0].identifier == "CAL"
        content = "calibration curves" if is_calibration else "a chart's expected colours"
        raise ValueError(f"the file holds {content}, not measurements; read the .ti3 of a print.")
    for keywords in (table.keywords for table in tables if table.identifier != "CAL"):
        default_class = "DISPLAY" if _DISPLAY_KEYWORDS & keywords.keys() else "OUTPUT"
        if device := _UNSUPPORTED_DEVICES.get(keywords.get("DEVICE_CLASS", default_class)):
            raise ValueError(
                f"these are measurements of {device}, and only a printer's can be read. Give the "
                "file to colprof itself."
            )


def _select_table(tables: list[Table], index: int | None) -> tuple[str, Table]:
    """Return the colour space and the table of the `index`-th set of measurements."""
    candidates = [
        (device, table)
        for table in tables
        if (device := detect_colour_space(table.cells.columns))
        and table.identifier not in ("CTI1", "CTI2")
        and len(table.cells)
        and (table.has_fields(LAB_FIELDS) or table.has_fields(XYZ_FIELDS) or _find_bands(table))
    ]
    if not candidates:
        raise ValueError(
            "no table has patches with device fields (CMYK_C..., CMY_C... or RGB_R...) and colours "
            f"(LAB_L..., XYZ_X... or spectra). The first has {len(tables[0].cells)} rows of "
            f"{' '.join(tables[0].cells.columns[:12])}."
        )
    if index is None and len(candidates) > 1:
        remedy = select_remedy(python="table=0", command="the first")
        warn_caller(f"The file has {len(candidates)} tables of patches; reading {remedy} only.")
    if (index or 0) not in range(len(candidates)):
        raise ValueError(f"table={index}, but the file has tables 0 to {len(candidates) - 1}.")
    return candidates[index or 0]


def _check_rgb_scale(table: Table, raw: Array, lightness: Array, scale: float) -> None:
    """Raise `ValueError` unless the patches' `lightness` confirms the inferred `scale`."""
    has_light_patch = (lightness[raw.max(axis=1) <= _MAX_PERCENT] > _MAX_DARK_RGB_LIGHTNESS).any()
    is_percent = has_light_patch or table.identifier == "CTI3"  # Argyll's values are in percent
    if (scale == 255 and has_light_patch) or (scale == 100 and not is_percent):
        raise ValueError(
            f"line {table.cells.index[int(raw.max(axis=1).argmax())]} has the largest RGB value, "
            f"{raw.max():g}, but the colours do not confirm a scale of 0–{scale:g}. Correct the "
            + select_remedy(python="value, or pass device_scale=100 or 255.", command="value.")
        )


def _resolve_lab(table: Table, ink: Array) -> Array:
    """Return Lab from the Lab or XYZ fields if they are consistent, or else from the spectra."""
    is_pale = mask_pale(ink)
    labs = _parse_colorimetry(table, is_pale)
    nonstandard = [item for item in table.header.items() if _NONSTANDARD_PATTERN.search(item[1])]
    if _find_bands(table):
        wavelengths, spectra = parse_spectra(table, is_pale)
        lab = spectra_to_lab(spectra, wavelengths)
        if labs and not nonstandard:
            if (error := delta_e(labs[0], lab).mean()) <= _MAX_MEAN_DELTA_E:
                lab = labs[0]
            else:
                warn_caller(
                    f"The file's Lab or XYZ is {error:.1f} ΔE00 from its spectra under D50 and "
                    "the 2° observer. Using the spectra."
                )
    elif nonstandard:
        raise ValueError(
            f"line {nonstandard[0][0]} declares another observer or illuminant than 2° and D50 "
            f"({nonstandard[0][1]}). Export with spectra, or for D50 and 2°."
        )
    elif (error := delta_e(labs[0], labs[-1]).mean()) > _MAX_MEAN_DELTA_E:
        raise ValueError(
            f"Lab and XYZ are {error:.1f} ΔE00 apart under D50, so one has another illuminant or "
            "scale. Export for D50 and the 2° observer."
        )
    else:
        lab = labs[0]
    _check_lab_range(table, lab, ink, is_pale)
    return lab


def _parse_colorimetry(table: Table, is_pale: Mask) -> list[Array]:
    """Return Lab from the Lab fields and from the XYZ fields, for those that are present."""
    labs = [table.parse_numbers(LAB_FIELDS)] if table.has_fields(LAB_FIELDS) else []
    if table.has_fields(XYZ_FIELDS):
        xyz = table.parse_numbers(XYZ_FIELDS)
        if is_pale.any() or xyz.max() > _MAX_FRACTION or not (labs or _find_bands(table)):
            labs.append(xyz_to_lab(_normalize_reflectance(xyz, is_pale, "XYZ values")))
    return labs


def mask_pale(ink: Array) -> Mask:
    """Mask the patches with low total coverage. Black counts twice."""
    return np.asarray(ink.sum(axis=1) + ink[:, 3:].sum(axis=1) <= _MAX_PALE_INK)


def parse_spectra(table: Table, is_pale: Mask) -> tuple[Array, Array]:
    """Return the wavelengths in the field names, and the reflectances on 0–1."""
    if not (bands := _find_bands(table)):
        raise ValueError("the file has no spectra. Export it with them.")
    check_wavelengths(wavelengths := np.array(list(bands.values())))
    spectra = table.parse_numbers(list(bands))
    is_argyll = next(iter(bands)).startswith("SPEC_")  # whose spectra are in percent
    if spectra.max() > _MAX_FRACTION or is_argyll:
        spectra = _normalize_reflectance(spectra, is_pale, "spectra")
    return wavelengths, spectra


def check_wavelengths(wavelengths: Array) -> None:
    """Raise `ValueError` if the bands are too few to compute a colour."""
    if wavelengths[0] > 400 or wavelengths[-1] < 700 or np.diff(wavelengths).max() > 20:
        raise ValueError("spectra must cover 400 to 700 nm, in steps of at most 20 nm.")


def _normalize_reflectance(values: Array, is_pale: Mask, name: str) -> Array:
    """Rescale `values` from 0–100 or 0–1 to 0–1. A pale patch reflects far more than 2%."""
    if values.max() > _MAX_FRACTION:
        return values / 100
    if not is_pale.any():
        raise ValueError(f"the {name} of these dark patches may be on 0–1 or 0–100; add Lab.")
    return values


def _check_lab_range(table: Table, lab: Array, ink: Array, is_pale: Mask) -> None:
    """Reject colours impossible for a print, which indicate a wrong scale or a failed reading."""
    lightness, chroma = lab[:, 0], np.hypot(lab[:, 1], lab[:, 2])
    min_lightness = np.where(is_pale, _MIN_PALE_LIGHTNESS, _MIN_LIGHTNESS)
    is_invalid = (lightness < min_lightness) | (lightness > _MAX_LIGHTNESS) | (chroma > _MAX_CHROMA)
    if is_invalid.any():
        raise ValueError(
            f"line {table.cells.index[is_invalid][0]}: this patch cannot have Lab = "
            f"{lab[is_invalid.argmax()].round(2).tolist()}. Check the reading, and the scale of "
            "the file's colours: L runs from 0 to 100, and a and b are centred on 0."
        )
    if (chroma[ink.max(axis=1) == 0] > _MAX_PAPER_CHROMA).any():
        warn_caller("The paper is far from neutral. Check that the illuminant is D50.")


def _find_bands(table: Table) -> dict[str, float]:
    matches = filter(None, map(_BAND_PATTERN.fullmatch, table.cells.columns))
    bands = [(float(match[1]), match[0]) for match in matches]
    return {name: wavelength for wavelength, name in sorted(bands)}
