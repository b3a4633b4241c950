"""All CGATS dialects parse to the same table, and a wrong scale or observer is reported."""

import numpy as np
import pandas as pd
import pytest

from fisher_design_argyll import delta_e, read_cgats
from fisher_design_argyll.cgats import MAX_BYTES
from fisher_design_argyll.colorimetry import colour  # with NumPy's printing left as it was

LAB = ["L", "a", "b"]
VALID_TEXT = """CTI3

ORIGINATOR "a test"
NUMBER_OF_FIELDS 8
BEGIN_DATA_FORMAT
SAMPLE_ID CMYK_C CMYK_M CMYK_Y CMYK_K LAB_L LAB_A LAB_B
END_DATA_FORMAT
NUMBER_OF_SETS 3
BEGIN_DATA
1 0 0 0 0 94.5 0.25 -2.5
2 100 0 0 0 55.5 -37.25 -49.5
3 12.5 50 75 40 44.5 18.25 26.5
END_DATA
"""
EXPECTED = pd.DataFrame(
    [
        [0, 0, 0, 0, 94.5, 0.25, -2.5],
        [1, 0, 0, 0, 55.5, -37.25, -49.5],
        [0.125, 0.5, 0.75, 0.4, 44.5, 18.25, 26.5],
    ],
    columns=["CMYK_C", "CMYK_M", "CMYK_Y", "CMYK_K", *LAB],
)
CALIBRATION = """CAL
BEGIN_DATA_FORMAT
CMYK_I CMYK_C CMYK_M CMYK_Y CMYK_K
END_DATA_FORMAT
BEGIN_DATA
0 0 0 0 0
END_DATA
"""
CMY = {"CMY_C": [0, 100, 0], "CMY_M": [0, 0, 100], "CMY_Y": [0, 0, 100]}
ICC_WHITE = colour.XYZ_to_xy([0.9642, 1, 0.8249])
WAVELENGTHS = np.arange(380, 731, 10)


def compute_reflectances(nm):
    """Return spectra that approximate paper, cyan and red."""
    edge = 1 / (1 + np.exp((575 - nm) / 15))
    return np.array([0.85 + 0 * nm, 0.7 - 0.65 * edge, 0.04 + 0.8 * edge])


def compute_astm_lab(observer="CIE 1931 2 Degree Standard Observer"):
    cmfs, illuminant = colour.MSDS_CMFS[observer], colour.SDS_ILLUMINANTS["D50"]
    with colour.utilities.suppress_warnings(colour_runtime_warnings=True):
        spectra = [
            colour.SpectralDistribution(r, WAVELENGTHS) for r in compute_reflectances(WAVELENGTHS)
        ]
        xyz = np.array([colour.sd_to_XYZ(spectrum, cmfs, illuminant) for spectrum in spectra])
    return colour.XYZ_to_Lab(xyz / 100, ICC_WHITE)


def build_spectral_fields(prefix="SPEC_", scale=100, nm=WAVELENGTHS):
    return {
        f"{prefix}{w:.0f}": r for w, r in zip(nm, scale * compute_reflectances(nm).T, strict=True)
    }


def build_lab_fields(lab):
    return dict(zip(["LAB_L", "LAB_A", "LAB_B"], np.transpose(lab), strict=True))


def build_xyz_fields(scale=100, white=ICC_WHITE):
    xyz = scale * colour.Lab_to_XYZ(EXPECTED[LAB].to_numpy(), white)
    return dict(zip(["XYZ_X", "XYZ_Y", "XYZ_Z"], xyz.T, strict=True))


def build_rgb_fields(greys, lightness):
    return {f"RGB_{c}": greys for c in "RGB"} | build_lab_fields([[v, 0, 0] for v in lightness])


def format_cgats(columns, header="CGATS.17"):
    names, rows = pd.DataFrame(columns).to_csv(sep="\t", index=False).split("\n", 1)
    return f"{header}\nBEGIN_DATA_FORMAT\n{names}\nEND_DATA_FORMAT\nBEGIN_DATA\n{rows}END_DATA\n"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        path = tmp_path / "sheet.ti3"
        path.write_bytes(text.encode("latin-1"))
        return read_cgats(path, **options)

    return write_and_read


DIALECTS = {
    "clean": VALID_TEXT,
    "CGATS.17": VALID_TEXT.replace("CTI3", "CGATS.17"),
    "ISO28178": VALID_TEXT.replace("CTI3", "ISO28178"),
    "title": "Press 2, Monday\n" + VALID_TEXT,
    "byte order mark": "\xef\xbb\xbf" + VALID_TEXT,
    "CRLF": VALID_TEXT.replace("\n", "\r\n"),
    "CR": VALID_TEXT.replace("\n", "\r"),
    "tabs": VALID_TEXT.replace(" ", "\t"),
    "doubled tabs": VALID_TEXT.replace(" ", "\t\t"),
    "semicolons": VALID_TEXT.replace(" ", ";"),
    "empty rows": VALID_TEXT.replace("\n", "\n \t\n"),
    "quoted cells": VALID_TEXT.replace("2 100 0", '"patch #2" "100" "0"'),
    "empty quoted cell": VALID_TEXT.replace("2 100 0", '"" 100 0'),
    "repeated keywords": VALID_TEXT.replace("\n\n", '\nKEYWORD "A"\nKEYWORD "B"\nA "1"\nA "2"\n'),
    "stray bytes": VALID_TEXT.replace("-2.5\n", '-2.5 # paper \x97 \x85 6" wide\n# \xff\n'),
    "lower case": VALID_TEXT.lower(),
    "decimal commas": VALID_TEXT.replace(".", ","),
    "wrapped rows": VALID_TEXT.replace(" LAB_L", "\nLAB_L").replace(" 55.5", "\n55.5"),
    "column order": format_cgats(
        build_lab_fields(EXPECTED[LAB].to_numpy()) | dict(100 * EXPECTED.iloc[:, 3::-1])
    ),
    "later table": VALID_TEXT + CALIBRATION,
    "earlier table": CALIBRATION + VALID_TEXT,
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_parse_to_same_table(read_text, dialect):
    pd.testing.assert_frame_equal(read_text(DIALECTS[dialect]), EXPECTED)


@pytest.mark.parametrize("scale", [1, 100])
def test_xyz_converts_to_lab(read_text, scale):
    np.testing.assert_allclose(
        read_text(format_cgats(CMY | build_xyz_fields(scale)))[LAB], EXPECTED[LAB], atol=1e-9
    )


@pytest.mark.parametrize("prefix", ["SPEC_", "SPECTRAL_", "SPECTRAL_NM", "nm"])
@pytest.mark.parametrize("scale", [1, 100])
def test_spectral_lab_matches_astm_e308(read_text, prefix, scale):
    assert (
        delta_e(
            read_text(format_cgats(CMY | build_spectral_fields(prefix, scale)))[LAB],
            compute_astm_lab(),
        ).max()
        < 0.02
    )


def test_high_resolution_spectra_convert_to_lab(read_text):
    fine = build_spectral_fields(nm=np.linspace(380, 730, 106))
    assert delta_e(read_text(format_cgats(CMY | fine))[LAB], compute_astm_lab()).max() < 0.02


@pytest.mark.parametrize(
    "line",
    [
        'OBSERVER "CIE 10 degree"',
        "OBSERVER_ANGLE 10",
        'OBSERVER "1964_10"',
        'WEIGHTING_FUNCTION "OBSERVER, 10 degree"',
        'MEASUREMENT_SOURCE "Illumination=D50\tObserverAngle=10\xb0"',
        'INSTRUMENTATION "D50, 10\xb0, geometry 45/0"',
        'ILLUMINANT "D65"',
        'WEIGHTING_FUNCTION "ILLUMINANT, A"',
        'MEASUREMENT_SOURCE "Illumination=F11 ObserverAngle=2"',
        'ILLUMINANT_WHITE_POINT_XYZ "0.950471 1.000000 1.088828"',
    ],
)
def test_nonstandard_conditions_require_spectra(read_text, line):
    columns = CMY | build_lab_fields(compute_astm_lab("CIE 1964 10 Degree Standard Observer"))
    with pytest.raises(ValueError, match="line 2 declares another observer or illuminant"):
        read_text(format_cgats(columns, f"CGATS.17\n{line}"))
    lab = read_text(format_cgats(columns | build_spectral_fields(), f"CGATS.17\n{line}"))[LAB]
    assert delta_e(lab, compute_astm_lab()).max() < 0.02


@pytest.mark.parametrize(
    "line",
    [
        'INSTRUMENTATION "D50, 2 degree observer, geometry 45/0, 10 nm"',
        'MEASUREMENT_SOURCE "Illumination=D50 ObserverAngle=2\xb0 Filter=D65"',
        'ILLUMINANT "CIE D50"',
        'ILLUMINANT_WHITE_POINT_XYZ "0.964200 1.000000 0.824900"',
    ],
)
def test_standard_conditions_are_accepted(read_text, line):
    pd.testing.assert_frame_equal(read_text(VALID_TEXT.replace("\n\n", f"\n{line}\n")), EXPECTED)


def test_spectra_override_lab_of_undeclared_observer(read_text):
    text = format_cgats(
        CMY
        | build_lab_fields(compute_astm_lab("CIE 1964 10 Degree Standard Observer"))
        | build_spectral_fields()
    )
    with pytest.warns(UserWarning, match="Using the spectra"):
        assert delta_e(read_text(text)[LAB], compute_astm_lab()).max() < 0.02


def test_undeclared_illuminant_is_detected(read_text):
    daylight = build_xyz_fields(white=[0.3127, 0.3290])
    with pytest.raises(ValueError, match="another illuminant"):
        read_text(format_cgats(CMY | daylight | build_lab_fields(EXPECTED[LAB].to_numpy())))
    with pytest.warns(UserWarning, match="paper is far from neutral"):
        read_text(format_cgats(CMY | daylight))


@pytest.mark.parametrize("header", ["CTI3", "CGATS.17"])
@pytest.mark.parametrize("scale", [100, 255])
def test_rgb_scale_is_inferred(read_text, header, scale):
    frame = read_text(format_cgats(build_rgb_fields([scale, 0.2 * scale], [95, 25]), header))
    assert list(frame) == ["RGB_R", "RGB_G", "RGB_B", *LAB]
    np.testing.assert_allclose(frame["RGB_G"], [1, 0.2])


@pytest.mark.parametrize(
    ("columns", "scale"),
    [
        (build_rgb_fields([51, 0], [25, 5]), 255),  # dark patches fit either scale
        (
            build_rgb_fields([20, 100, 120], [25, 95, 95]),
            250,
        ),  # white at 100, and a value beyond it
        (build_rgb_fields([0.2, 1], [25, 95]), 1),
    ],
)
def test_ambiguous_scale_requires_device_scale(read_text, columns, scale):
    with pytest.raises(ValueError, match="device_scale"):
        read_text(format_cgats(columns))
    np.testing.assert_allclose(
        scale * read_text(format_cgats(columns), device_scale=scale)["RGB_R"], columns["RGB_R"]
    )


def test_table_argument_selects_measurement_table(read_text):
    text = VALID_TEXT + VALID_TEXT.replace("94.5", "93.5")
    with pytest.warns(UserWarning, match="2 tables"):
        assert read_text(text)["L"][0] == 94.5
    assert read_text(text, table=1)["L"][0] == 93.5
    with pytest.raises(ValueError, match="tables 0 to 1"):
        read_text(text, table=2)


INVALID_FILES = {
    "line 11: the row has 6 values for 8": VALID_TEXT[: VALID_TEXT.index("-37")],
    "line 11: the row has 7 values": VALID_TEXT.replace(" 55.5", ""),
    "line 11: the row has 9 values": VALID_TEXT.replace(" 55.5", " 55 5"),
    "line 11: the file is truncated": VALID_TEXT[: VALID_TEXT.index("3 12")],
    "line 6: the file is truncated": VALID_TEXT[: VALID_TEXT.index("LAB_A")],
    "line 4: the file ends with no BEGIN_DATA": VALID_TEXT[: VALID_TEXT.index("BEGIN")],
    "line 13: the table ends after 3 rows": VALID_TEXT.replace("SETS 3", "SETS 4"),
    "line 11: LAB_L = 'inf' is not a number": VALID_TEXT.replace("55.5", "inf"),
    "line 11: CMYK_C = '255' is outside 0–100": VALID_TEXT.replace("100", "255"),
    "line 10: this patch cannot have": VALID_TEXT.replace("94.5", "241"),
    "line 6: this patch cannot have": format_cgats(
        CMY | build_lab_fields(EXPECTED[LAB].to_numpy() / 100)
    ),
    "LAB_L is listed twice": VALID_TEXT.replace("LAB_A", "LAB_L"),
    "no table has patches": VALID_TEXT.replace("CMYK_K", "OTHER"),
    "not measurements": VALID_TEXT.replace("CTI3", "CTI2"),
    "calibration curves, not measurements": CALIBRATION,
    "of a display": VALID_TEXT.replace("\n\n", '\nDEVICE_CLASS "DISPLAY"\n'),
    "of a display, and": VALID_TEXT.replace("\n\n", '\nLUMINANCE_XYZ_CDM2 "112 119 121"\n'),
    "of a scanner or camera": VALID_TEXT.replace("\n\n", '\nDEVICE_CLASS "INPUT"\n'),
    "such as CxF.*cxf2ti3": '<?xml version="1.0"?>\n<cc:CxF>\n</cc:CxF>\n',
    "it is not CGATS text": "C,M,Y,L,a,b\n0,0,0,95,0,-2\n",
    "must cover 400 to 700": format_cgats(CMY | build_spectral_fields(nm=WAVELENGTHS[:20])),
    "may be on 0–1 or 0–100": format_cgats({name: [100] * 3 for name in CMY} | build_xyz_fields(1)),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_error_names_cause(read_text, message):
    with pytest.raises(ValueError, match=f"sheet.ti3: .*{message}"):
        read_text(INVALID_FILES[message])


def test_oversized_file_is_rejected(tmp_path):
    with open(tmp_path / "huge.ti3", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ValueError, match="over the limit"):
        read_cgats(tmp_path / "huge.ti3")
