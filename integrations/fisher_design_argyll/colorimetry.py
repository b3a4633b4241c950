"""Spectra, XYZ, Lab and colour differences for the 2° observer, by colour-science."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from fisher_design_argyll.cgats import Array

try:
    with np.printoptions():  # importing colour would change how NumPy prints numbers
        import colour
except ImportError as error:
    raise ImportError('Colour work needs: pip install "fisher-design[color]"') from error

LAB = ["L", "a", "b"]
D50 = np.array([0.9642, 1.0, 0.8249])  # the white of ICC profiles, which Argyll uses


def delta_e(lab: ArrayLike, other: ArrayLike) -> Array:
    """Return CIEDE2000 between two n x 3 tables of L, a, b, row by row."""
    return np.asarray(colour.delta_E(np.asarray(lab), np.asarray(other), method="CIE 2000"), float)


def xyz_to_lab(xyz: Array, white: Array = D50) -> Array:
    """Convert XYZ on 0–1 to Lab."""
    return np.asarray(colour.XYZ_to_Lab(xyz, colour.XYZ_to_xy(white)), float)


def srgb_to_xyz(rgb: Array) -> Array:
    """Convert sRGB on 0–1 to XYZ on 0–1."""
    return np.asarray(colour.sRGB_to_XYZ(rgb, colour.XYZ_to_xy(D50)), float)


def spectra_to_lab(reflectance: Array, wavelengths: Array, illuminant: str = "D50") -> Array:
    """Convert n x bands reflectances on 0–1 to Lab, with `illuminant` as the white point.

    Reflectances are extrapolated as constants beyond `wavelengths`.
    """
    if illuminant not in colour.SDS_ILLUMINANTS:
        raise ValueError(
            f"Unknown illuminant {illuminant!r}. Choose one of {', '.join(colour.SDS_ILLUMINANTS)}."
        )
    grid = np.linspace(wavelengths[0], wavelengths[-1], len(wavelengths))
    if abs(grid - wavelengths).max() < 1:  # field names round steps of 3.33 nm
        wavelengths = grid
    shape = colour.SpectralShape(360, 780, 1)
    clipped = shape.wavelengths.clip(wavelengths[0], wavelengths[-1])
    bands = CubicSpline(wavelengths, np.eye(len(wavelengths)))(clipped).T
    observer = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"].copy().trim(shape)
    power = colour.SDS_ILLUMINANTS[illuminant].copy().align(shape)
    weights = colour.msds_to_XYZ(bands, observer, power, method="Integration", shape=shape)
    xyz = np.vstack([np.ones_like(grid), reflectance]) @ np.asarray(weights, float) / 100
    return xyz_to_lab(xyz[1:], D50 if illuminant.upper() == "D50" else xyz[0])
