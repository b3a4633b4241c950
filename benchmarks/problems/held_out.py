"""Twenty functions that played no part in choosing the defaults. Do not tune on them."""

from math import pi

import torch
from torch import Tensor

from benchmarks.problems.factories import create_noisy_problem, get_problem_name
from fisher_design.problems import FunctionProblem
from fisher_design.problems.problem import build_unit_cube


def evaluate_runge(X: Tensor) -> Tensor:
    return 1 / (1 + 25 * (2 * X - 1) ** 2)


def evaluate_ringing(X: Tensor) -> Tensor:
    return torch.exp(-3 * X) * torch.cos(18 * X)


def evaluate_himmelblau(X: Tensor) -> Tensor:
    x, y = (8 * X - 4).T
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


def evaluate_drumhead(X: Tensor) -> Tensor:
    x, y = X.T
    return torch.special.bessel_j0(8 * torch.hypot(x - 0.55, 0.8 * y - 0.2)) * torch.cos(2 * x * y)


def evaluate_saddle_wave(X: Tensor) -> Tensor:
    x, y = X.T
    return (30 + 5 * x * torch.sin(5 * x)) * (4 + torch.exp(-5 * y))


def evaluate_van_der_waals(X: Tensor) -> Tensor:
    volume, temperature, attraction = X.T
    return (
        8 * (1 + temperature) / (1 + 9 * volume)
        - 3 * (0.8 + 0.4 * attraction) / (0.7 + 3 * volume) ** 2
    )


def evaluate_hill(X: Tensor) -> Tensor:
    dose, half_dose, slope = X.T
    return 1 / (1 + ((0.2 + 0.6 * half_dose) / (dose + 0.01)) ** (1 + 3 * slope))


def evaluate_projectile(X: Tensor) -> Tensor:
    speed, angle, height = 5 + 15 * X[:, 0], X[:, 1] * pi / 2, 0.5 + 10 * X[:, 2]
    vertical_speed = speed * angle.sin()
    return speed * angle.cos() * (vertical_speed + (vertical_speed**2 + 19.6 * height).sqrt()) / 9.8


def evaluate_exchanger(X: Tensor) -> Tensor:
    """Heat passed by a counterflow exchanger."""
    area, ratio, flow, temperature_difference = X.T
    ratio, flow = 0.9 * ratio, 0.3 + flow
    decay = torch.exp(-(0.3 + 4 * area) / flow * (1 - ratio))
    return flow * (1 + temperature_difference) * (1 - decay) / (1 - ratio * decay)


def evaluate_rosenbrock(X: Tensor) -> Tensor:
    Z = 4 * X - 2
    return (100 * (Z[:, 1:] - Z[:, :-1] ** 2) ** 2 + (1 - Z[:, :-1]) ** 2).sum(1)


def evaluate_two_bells(X: Tensor) -> Tensor:
    return (-5 * (X - 0.3).square().sum(1)).exp() - 0.7 * (-7 * (X - 0.75).square().sum(1)).exp()


def evaluate_impedance(X: Tensor) -> Tensor:
    resistance, frequency, inductance, capacitance, leak = (0.2 + X).T
    return torch.hypot(
        resistance + leak * frequency**2, frequency * inductance - 0.3 / (frequency * capacitance)
    )


def evaluate_soft_maximum(X: Tensor) -> Tensor:
    return (5 * X * torch.linspace(1.2, 0.6, 6).to(X)).logsumexp(1)


def evaluate_lever_chain(X: Tensor) -> Tensor:
    return (X.cumsum(1) * torch.linspace(1.5, 0.3, 7).to(X)).sin().sum(1)


def evaluate_parallel_paths(X: Tensor) -> Tensor:
    return 1 / (1 / (0.3 + X).view(-1, 4, 2).prod(2)).sum(1)


def evaluate_staircase(X: Tensor) -> Tensor:
    return (3 * X + 0.4).floor() + 0.5 * X


def evaluate_fault_line(X: Tensor) -> Tensor:
    x, y = X.T
    return torch.sin(3 * x) * y + 0.6 * (y > 0.3 + 0.5 * x)


def evaluate_cone(X: Tensor) -> Tensor:
    return (X - X.new_tensor([0.35, 0.6, 0.5])).norm(dim=1)


def evaluate_dead_band(X: Tensor) -> Tensor:
    drive = X @ X.new_tensor([1.0, -0.8, 0.5, 0.3]) - 0.5
    return drive.sign() * (drive.abs() - 0.2).clamp(0, 0.5)


def evaluate_exponential_tent(X: Tensor) -> Tensor:
    """Genz's continuous family."""
    return torch.exp(-((X - 0.45).abs() @ X.new_tensor([2.0, 1.5, 1.0, 0.5, 0.25])))


_INPUTS = {
    **dict.fromkeys((evaluate_runge, evaluate_ringing, evaluate_staircase), 1),
    **dict.fromkeys(
        (evaluate_himmelblau, evaluate_drumhead, evaluate_saddle_wave, evaluate_fault_line), 2
    ),
    **dict.fromkeys((evaluate_van_der_waals, evaluate_hill, evaluate_projectile, evaluate_cone), 3),
    **dict.fromkeys(
        (evaluate_exchanger, evaluate_rosenbrock, evaluate_two_bells, evaluate_dead_band), 4
    ),
    **dict.fromkeys((evaluate_impedance, evaluate_exponential_tent), 5),
    evaluate_soft_maximum: 6,
    evaluate_lever_chain: 7,
    evaluate_parallel_paths: 8,
}
STOPPING_HELD_OUT = tuple(
    (create_noisy_problem if k % 2 else FunctionProblem)(
        get_problem_name(function), function, build_unit_cube(inputs)
    )
    for k, (function, inputs) in enumerate(_INPUTS.items())
)
"""Every second problem has noise of 1% of its standard deviation; the others are noise-free."""

_ROUGH = (
    evaluate_staircase,
    evaluate_fault_line,
    evaluate_cone,
    evaluate_dead_band,
    evaluate_exponential_tent,
)
SMOOTH_HELD_OUT = tuple(problem for problem in STOPPING_HELD_OUT if problem.function not in _ROUGH)
