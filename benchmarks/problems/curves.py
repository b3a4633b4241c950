"""Systems that return 50 to 200 values per run."""

from collections.abc import Callable
from math import pi

import torch
from torch import Tensor

from benchmarks.problems.factories import Function, get_problem_name
from benchmarks.problems.solvers import integrate_ode
from fisher_design.problems import FunctionProblem
from fisher_design.problems.problem import build_unit_cube


def create_axis(end: float, length: int, start: float = 0.0) -> Tensor:
    return torch.linspace(start, end, length, dtype=torch.float64)


def integrate_trajectory(derivative: Callable, state: Tensor, end: float, length: int) -> Tensor:
    """Return an autonomous ODE's states after each of `length` equal steps, along the last axis."""
    states = [state := integrate_ode(derivative, state, end / length, 4) for _ in range(length)]
    return torch.stack(states, -1)


def evaluate_travelling_peak(X: Tensor) -> Tensor:
    a, b, c = X.T[..., None]
    position, width = 0.25 + 0.4 * a + 0.1 * b * c, 0.05 + 0.04 * b
    return (1 + c) * torch.exp(-(((create_axis(1, 100) - position) / width) ** 2) / 2)


def evaluate_growth(X: Tensor) -> Tensor:
    """Gompertz's curve in Zwietering's form, with a rate that peaks at one temperature."""
    temperature, substrate, inoculum, acid = X.T[..., None]
    rate = 0.08 + 0.25 * torch.exp(-((temperature - 0.6) ** 2) / 0.2) * (1 - 0.4 * acid)
    maximum, lag = 0.6 + 1.2 * substrate / (0.4 + substrate), 2 + 5 * (1 - inoculum) + 2 * acid
    exponent = rate * torch.e / maximum * (lag - create_axis(36, 72)) + 1
    return 0.05 + maximum * torch.exp(-torch.exp(exponent))


def evaluate_ring_down(X: Tensor) -> Tensor:
    frequency, damping, initial_velocity = X.T[..., None]
    t = create_axis(6, 120)
    phase = (2 + 2 * frequency) * t
    return torch.exp(-(0.2 + 0.6 * damping) * t) * (phase.cos() + initial_velocity * phase.sin())


def evaluate_dose(X: Tensor) -> Tensor:
    """The concentration after a dose by mouth (Bateman's function)."""
    uptake, clearance, volume, size = X.T[..., None]
    absorption_rate, elimination_rate = 0.8 + 2 * uptake, 0.05 + 0.4 * clearance
    t = create_axis(24, 96, 0.25)
    scale = (0.5 + size) / (0.5 + volume) * absorption_rate / (absorption_rate - elimination_rate)
    return scale * (torch.exp(-elimination_rate * t) - torch.exp(-absorption_rate * t))


def evaluate_two_peaks(X: Tensor) -> Tensor:
    """Two Lorentzian lines on a slope, which move apart from each other."""
    a, b, c, d = X.T[..., None]
    t = create_axis(1, 150)
    first = (0.5 + c) / (1 + ((t - 0.25 - 0.12 * a) / 0.04) ** 2)
    return first + (1.2 - 0.6 * c) / (1 + ((t - 0.6 - 0.15 * b) / 0.06) ** 2) + 0.3 * d * t


def evaluate_epidemic(X: Tensor) -> Tensor:
    """The infected fraction under the SIR equations."""
    contact, recovery, infected = 0.35 + 0.4 * X[:, 0], 0.08 + 0.12 * X[:, 1], 10 ** (X[:, 2] - 3)

    def compute_derivative(time: float, state: Tensor) -> Tensor:
        infection_rate = contact * state[0] * state[1]
        return torch.stack([-infection_rate, infection_rate - recovery * state[1]])

    start = torch.stack([1 - infected, infected])
    return integrate_trajectory(compute_derivative, start, 80, 80)[1]


def evaluate_resonance(X: Tensor) -> Tensor:
    """The amplitude of a driven mass on a spring, by frequency."""
    mass, spring, friction, force = X.T[..., None]
    w = create_axis(2.5, 200, 0.2)
    gap = 0.8 + 1.2 * spring - (0.8 + 0.5 * mass) * w**2
    return (1 + 0.5 * force) / (gap**2 + ((0.15 + 0.2 * friction) * w) ** 2).sqrt()


def evaluate_breakthrough(X: Tensor) -> Tensor:
    """A solute at the end of a column, by advection and dispersion (Ogata and Banks)."""
    flow, dispersion, sorption, feed = X.T[..., None]
    t = create_axis(4, 100, 0.04) / (1 + sorption)
    z = (1 - (0.9 + 0.9 * flow) * t) / (4 * (0.005 + 0.03 * dispersion) * t).sqrt()
    return (0.5 + feed) * torch.erfc(z) / 2


def evaluate_rod(X: Tensor) -> Tensor:
    """The temperature along a rod, some time after a spot was heated."""
    position, diffusion, loss, left, power = X.T[..., None]
    x, modes = create_axis(1, 60), pi * torch.arange(1, 31, dtype=X.dtype)
    amplitudes = torch.sin(modes * (0.2 + 0.6 * position)) * torch.exp(
        -(0.004 + 0.02 * diffusion) * modes**2
    )
    spot = amplitudes @ torch.sin(modes[:, None] * x) * (0.5 + power) * torch.exp(-loss)
    return spot + left * (1 - x)


def evaluate_reactor(X: Tensor) -> Tensor:
    """The intermediate of A + B → C → D, with rates by Arrhenius's law."""
    temperature, feed, catalyst, inhibitor = X.T
    formation_rate = (0.4 + catalyst) * torch.exp(1.5 * temperature - 0.7)
    decay = 0.15 * torch.exp(2 * temperature - 1) / (0.5 + inhibitor)

    def compute_derivative(time: float, state: Tensor) -> Tensor:
        rate = formation_rate * state[0] * (state[0] - 0.3 + feed).clamp_min(0)
        return torch.stack([-rate, rate - decay * state[1]])

    start = torch.stack([temperature * 0 + 1, temperature * 0])
    return integrate_trajectory(compute_derivative, start, 15, 50)[1]


def _create_problem(function: Function, input_count: int, noise: float) -> FunctionProblem:
    length = function(torch.zeros(1, input_count, dtype=torch.float64)).shape[1]
    names = [f"y[{k}]" for k in range(length)]
    inputs = build_unit_cube(input_count)
    return FunctionProblem(get_problem_name(function), function, inputs, names, noise)


CURVES = [
    _create_problem(evaluate_travelling_peak, 3, 0.01),
    _create_problem(evaluate_growth, 4, 0.005),
    _create_problem(evaluate_ring_down, 3, 0.0),
    _create_problem(evaluate_dose, 4, 0.0),
    _create_problem(evaluate_two_peaks, 4, 0.005),
]
CURVES_HELD_OUT = [
    _create_problem(evaluate_epidemic, 3, 0.0),
    _create_problem(evaluate_resonance, 4, 0.01),
    _create_problem(evaluate_breakthrough, 4, 0.005),
    _create_problem(evaluate_rod, 5, 0.0),
    _create_problem(evaluate_reactor, 4, 0.001),
]
