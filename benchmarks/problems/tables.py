"""Measured tables as problems. The files are not shipped; `--data` gives their directory."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks import DATA_VARIABLE
from fisher_design.problems import TableProblem
from fisher_design_argyll import read_cgats, read_spectra

type Loader = Callable[[], TableProblem]


def get_data_path(relative_path: str) -> Path:
    if DATA_VARIABLE not in os.environ:
        raise SystemExit(f"This case reads {relative_path}; pass --data DIRECTORY.")
    return Path(os.environ[DATA_VARIABLE], relative_path)


def load_numeric_table(name: str) -> TableProblem:
    """The outputs are the last three columns of a CMYK table, and the last column of any other."""
    if name == "fogra39":
        table = read_cgats(get_data_path("cgats/FOGRA39L.ti3"))
    else:
        table = pd.read_csv(get_data_path(f"pools/{name}.csv"))
    outputs = list(table.columns[-3:] if "CMYK_C" in table else table.columns[-1:])
    return TableProblem(name, table.drop(columns=outputs), table[outputs], outputs)


def load_screen(name: str, fixed_factor: str | None = None, row_index: int = 0) -> TableProblem:
    """Load a table of choices, one-hot encoded.

    With `fixed_factor`, keep only the rows that have that factor's level in row `row_index`.
    """
    table = pd.read_csv(get_data_path(f"pools/{name}.csv"))
    if fixed_factor:
        levels = table.pop(fixed_factor)
        table = table[levels == levels.iloc[row_index]]
    factors, readings = table.iloc[:, :-1], table.iloc[:, -1:]
    return TableProblem(name, pd.get_dummies(factors.astype(str)), readings, list(readings))


def load_ink_spectra() -> TableProblem:
    table = read_spectra(get_data_path("cgats/argyll_chemical_proof.ti3"))
    spectra = table.filter(regex="^spectrum")
    return TableProblem("ink_spectra", table.filter(regex="^CMYK_"), spectra, list(spectra))


def _bind_names(load: Callable[[str], TableProblem], *names: str) -> dict[str, Loader]:
    return {name: partial(load, name) for name in names}


REAL = _bind_names(
    load_numeric_table,
    *("fullerenes", "crossed_barrel", "photo_pce10", "hplc", "chemical_proof", "fogra39"),
)
REAL_HELD_OUT = _bind_names(load_numeric_table, "oer_plate", "silver")
SCREENS = _bind_names(load_screen, "buchwald", "perovskites", "suzuki") | {
    f"{name}_one_{factor}": partial(load_screen, name, factor, row_index)
    for name, row_index, factors in [
        ("suzuki", 0, ("electrophile", "ligand", "solvent")),
        ("suzuki", -1, ("nucleophile", "base")),
        ("buchwald", -1, ("aryl_halide", "additive")),
    ]
    for factor in factors
}
SCREENS_HELD_OUT = _bind_names(load_screen, "amidation", "deoxyfluorination")
