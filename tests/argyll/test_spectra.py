"""Learning a printer's spectra, and predicting Lab under other illuminants."""

import numpy as np
import pandas as pd
import pytest

import fisher_design as fd
import fisher_design_argyll as argyll
import fisher_design_ax as fda
from fisher_design.students.base import PerOutput
from fisher_design.students.kernel import KernelStudent
from fisher_design_argyll.colorimetry import colour, spectra_to_lab

WAVELENGTHS = np.arange(400, 701, 20)
INKS = ["CMY_C", "CMY_M", "CMY_Y"]
KERNEL = fd.Method(student=PerOutput(KernelStudent()), opening=fd.Sobol())


def simulate_reflectance(patches):
    absorbed = np.exp(-(((WAVELENGTHS - np.array([[630], [540], [440]])) / 55) ** 2))
    return 0.9 * np.exp(-2.5 * patches[INKS].to_numpy() @ absorbed)


def save_readings(patches, path):
    spectra = pd.DataFrame(simulate_reflectance(patches), patches.index, WAVELENGTHS).add_prefix(
        "SPEC_"
    )
    table = 100 * patches[INKS].join(spectra)
    rows = table.to_csv(sep=" ", header=False, index=False)
    fields = f"BEGIN_DATA_FORMAT\n{' '.join(table)}\nEND_DATA_FORMAT"
    path.write_text(f"CTI3\n{fields}\nBEGIN_DATA\n{rows}END_DATA\n")
    return path


@pytest.fixture
def client():
    client = argyll.printer_experiment("CMY", seed=0, method=KERNEL, initial_trials=30)
    argyll.learn_spectra(client, WAVELENGTHS)
    return client


def test_spectra_predict_lab_under_any_illuminant(client, tmp_path):
    patches = argyll.write_sheet(client, tmp_path / "1.ti1", 30)
    path = save_readings(patches, tmp_path / "1.ti3")
    argyll.read_sheet(client, path)
    np.testing.assert_allclose(
        fda.measured_curves(client), simulate_reflectance(patches), rtol=1e-12
    )
    assert argyll.read_spectra(path).shape == (30, 6 + len(WAVELENGTHS))
    inks = pd.DataFrame(np.random.default_rng(0).random((50, 3)), columns=INKS)
    for illuminant in ("D50", "A", "FL11"):
        expected = spectra_to_lab(simulate_reflectance(inks), WAVELENGTHS, illuminant)
        assert argyll.delta_e(argyll.predict_lab(client, inks, illuminant), expected).mean() < 0.2
    assert len(argyll.write_sheet(client, tmp_path / "2.ti1", 1)) == 1
    with pytest.raises(ValueError, match="Unknown illuminant 'candle'"):
        argyll.predict_lab(client, inks, "candle")


@pytest.mark.filterwarnings("ignore::colour.utilities.ColourRuntimeWarning")
def test_lab_under_illuminant_a_matches_colour_science():
    sample = colour.SDS_COLOURCHECKERS["BabelColor Average"]["orange"]
    xyz = colour.sd_to_XYZ(sample, illuminant=colour.SDS_ILLUMINANTS["A"]) / 100
    white = colour.CCS_ILLUMINANTS["CIE 1931 2 Degree Standard Observer"]["A"]
    lab = spectra_to_lab(sample.values[None], sample.wavelengths, "A")
    np.testing.assert_allclose(lab[0], colour.XYZ_to_Lab(xyz, white), atol=0.1)


def test_mismatched_bands_record_nothing(client, tmp_path):
    argyll.learn_spectra(client, range(400, 701, 10))
    path = save_readings(argyll.write_sheet(client, tmp_path / "1.ti1", 8), tmp_path / "1.ti3")
    with pytest.raises(ValueError, match=r"16 bands from spectrum\[400\], and the experiment 31"):
        argyll.read_sheet(client, path)
    assert fda.measured_curves(client).empty
    with pytest.raises(ValueError, match="must cover 400 to 700"):
        argyll.learn_spectra(client, range(450, 701, 10))
