"""Five smooth functions that played no part in choosing the defaults. Do not tune on them."""

from math import pi

import torch
from torch import Tensor

from benchmarks.problems.factories import create_noisy_problem
from fisher_design.problems.problem import build_unit_cube


def evaluate_peaks(X: Tensor) -> Tensor:
    x, y = X.T
    return (
        3 * (1 - x) ** 2 * torch.exp(-(x**2) - (y + 1) ** 2)
        - 10 * (x / 5 - x**3 - y**5) * torch.exp(-(x**2) - y**2)
        - torch.exp(-((x + 1) ** 2) - y**2) / 3
    )


def evaluate_curved(X: Tensor) -> Tensor:
    """Dette and Pepelyshev's curved function."""
    x1, x2, x3 = X.T
    valley = 4 * (x1 - 2 + 8 * x2 - 8 * x2**2) ** 2
    return valley + (3 - 4 * x2) ** 2 + 16 * torch.sqrt(x3 + 1) * (2 * x3 - 1) ** 2


def evaluate_phase_shift(X: Tensor) -> Tensor:
    """Friedman's third function: the phase of a series circuit."""
    resistance, frequency, inductance, capacitance = X.T
    return torch.atan2(frequency * inductance - 1 / (frequency * capacitance), resistance)


def evaluate_corner_peak(X: Tensor) -> Tensor:
    """Genz's corner peak family."""
    return (1 + X @ torch.linspace(0.25, 0.03, 7, dtype=X.dtype)) ** -8


def evaluate_steel_column(X: Tensor) -> Tensor:
    """Margin of a 7.5 m column against buckling, in MPa."""
    strength, dead, live1, live2, breadth, flange, height, deflection, modulus = X.T
    load, area = dead + live1 + live2, breadth * flange
    euler = pi**2 * modulus * area * height**2 / (2 * 7500**2)
    return strength - load / area * (0.5 + deflection * euler / (height * (euler - load)))


_CIRCUIT = {"R": (0, 100), "omega": (40 * pi, 560 * pi), "L": (0, 1), "C": (1, 11)}
_COLUMN = {  # three deviations either side of the usual means
    "Fs": (295, 505),
    "P1": (350e3, 650e3),
    "P2": (330e3, 870e3),
    "P3": (330e3, 870e3),
    "B": (291, 309),
    "D": (14, 26),
    "H": (285, 315),
    "F0": (0, 60),
    "E": (197_400, 222_600),
}

UNSEEN = (
    create_noisy_problem("peaks", evaluate_peaks, dict.fromkeys("xy", (-3, 3))),
    create_noisy_problem("curved", evaluate_curved, build_unit_cube(3)),
    create_noisy_problem("phase_shift", evaluate_phase_shift, _CIRCUIT),
    create_noisy_problem("corner_peak", evaluate_corner_peak, build_unit_cube(7)),
    create_noisy_problem("steel_column", evaluate_steel_column, _COLUMN),
)
