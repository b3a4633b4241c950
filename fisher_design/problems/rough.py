"""Problems that violate smoothness or normal noise, to test the error estimate."""

import torch
from torch import Tensor

from fisher_design.problems.problem import FunctionProblem, build_unit_cube


def step(X: Tensor) -> Tensor:
    """Evaluate a unit jump along a curve, plus a linear trend."""
    x1, x2 = X.T
    return (x1 + 0.5 * x2**2 > 0.6) + 0.5 * x2


def kink(X: Tensor) -> Tensor:
    """Evaluate a function with two intersecting gradient discontinuities."""
    x1, x2, x3 = X.T
    return 2 * (x1 - 0.3 - 0.4 * x2).abs() + 2 * (x2 * x3 - 0.25).clamp(min=0)


def swell(X: Tensor) -> Tensor:
    """Evaluate the smooth function of the problem with outliers."""
    x1, x2, x3 = X.T
    return torch.sin(3 * x1 + x2) + x2 * torch.exp(-2 * x3)


ROUGH = (
    FunctionProblem("step", step, build_unit_cube(2), noise=0.01),
    FunctionProblem("kink", kink, build_unit_cube(3), noise=0.005),
    FunctionProblem("wild_readings", swell, build_unit_cube(3), noise=0.02, outlier_fraction=0.04),
)
