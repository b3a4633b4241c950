"""The smooth suite: ten standard test systems, in their published forms and ranges."""

from math import pi

import torch
from torch import Tensor

from fisher_design.problems.colour import COLOUR, YULE_NIELSEN
from fisher_design.problems.problem import FunctionProblem, build_unit_cube


def erf(X: Tensor) -> Tensor:
    return torch.erf(X[:, 0])


def borehole(X: Tensor) -> Tensor:
    """Return the water flow between two aquifers, in m³ a year."""
    rw, r, Tu, Hu, Tl, Hl, L, Kw = X.T
    log_ratio = torch.log(r / rw)
    return 2 * pi * Tu * (Hu - Hl) / (log_ratio * (1 + Tu / Tl) + 2 * L * Tu / (rw**2 * Kw))


def otl_circuit(X: Tensor) -> Tensor:
    """Return the midpoint voltage of a push-pull amplifier without an output transformer."""
    Rb1, Rb2, Rf, Rc1, Rc2, beta = X.T
    base = 12 * Rb2 / (Rb1 + Rb2)
    load = beta * (Rc2 + 9)
    return ((base + 0.74) * load + 11.35 * Rf + 0.74 * Rf * load / Rc1) / (load + Rf)


def piston(X: Tensor) -> Tensor:
    """Return the cycle time of a piston in a cylinder, in seconds."""
    M, S, V0, k, P0, Ta, T0 = X.T
    gas = P0 * V0 * Ta / T0
    force = P0 * S + 19.62 * M - k * V0 / S
    volume = S / (2 * k) * (torch.sqrt(force**2 + 4 * k * gas) - force)
    return 2 * pi * torch.sqrt(M / (k + S**2 * gas / volume**2))


def friedman(X: Tensor) -> Tensor:
    x1, x2, x3, x4, x5 = X.T[:5]
    return 10 * torch.sin(pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5


def ishigami(X: Tensor) -> Tensor:
    x1, x2, x3 = X.T
    return torch.sin(x1) * (1 + 0.1 * x3**4) + 7 * torch.sin(x2) ** 2


def franke(X: Tensor) -> Tensor:
    u, v = 9 * X.T
    return (
        0.75 * torch.exp(-((u - 2) ** 2 + (v - 2) ** 2) / 4)
        + 0.75 * torch.exp(-((u + 1) ** 2) / 49 - (v + 1) / 10)
        + 0.5 * torch.exp(-((u - 7) ** 2 + (v - 3) ** 2) / 4)
        - 0.2 * torch.exp(-((u - 4) ** 2) - (v - 7) ** 2)
    )


def front(X: Tensor) -> Tensor:
    return torch.tanh(12 * (X[:, 0] + X[:, 1] ** 2 - 0.8))


_BOREHOLE = {
    "rw": (0.05, 0.15),
    "r": (100, 50_000),
    "Tu": (63_070, 115_600),
    "Hu": (990, 1110),
    "Tl": (63.1, 116),
    "Hl": (700, 820),
    "L": (1120, 1680),
    "Kw": (9855, 12_045),
}
_OTL_CIRCUIT = {
    "Rb1": (50, 150),
    "Rb2": (25, 70),
    "Rf": (0.5, 3),
    "Rc1": (1.2, 2.5),
    "Rc2": (0.25, 1.2),
    "beta": (50, 300),
}
_PISTON = {
    "M": (30, 60),
    "S": (0.005, 0.020),
    "V0": (0.002, 0.010),
    "k": (1000, 5000),
    "P0": (90_000, 110_000),
    "Ta": (290, 296),
    "T0": (340, 360),
}

SMOOTH = (
    COLOUR,
    YULE_NIELSEN,
    FunctionProblem(
        "erf", erf, dict.fromkeys(build_unit_cube(4), (-12, 12)), noise=0.01, normal=True
    ),
    FunctionProblem("borehole", borehole, _BOREHOLE, noise=0.5),
    FunctionProblem("otl_circuit", otl_circuit, _OTL_CIRCUIT, noise=0.01),
    FunctionProblem("piston", piston, _PISTON, noise=0.002),
    FunctionProblem("friedman", friedman, build_unit_cube(6), noise=0.1),
    FunctionProblem("ishigami", ishigami, dict.fromkeys(build_unit_cube(3), (-pi, pi)), noise=0.05),
    FunctionProblem("franke", franke, build_unit_cube(2), noise=0.01),
    FunctionProblem("front", front, build_unit_cube(3), noise=0.02),
)
