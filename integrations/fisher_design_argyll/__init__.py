"""Printer profiling with ArgyllCMS: CGATS files in, sheets of patches and dense charts out."""

from fisher_design_argyll.colorimetry import delta_e
from fisher_design_argyll.experiment import export_ti3, printer_experiment
from fisher_design_argyll.reader import read_cgats
from fisher_design_argyll.sheets import read_sheet, write_sheet
from fisher_design_argyll.spectra import learn_spectra, predict_lab, read_spectra

__all__ = [
    "delta_e",
    "export_ti3",
    "learn_spectra",
    "predict_lab",
    "printer_experiment",
    "read_cgats",
    "read_sheet",
    "read_spectra",
    "write_sheet",
]
