"""Functions of 1 to 8 inputs, rough ones too, on which the stopping rule was tuned."""

from math import pi

import torch
from torch import Tensor

from benchmarks.problems.extra import EXTRA
from benchmarks.problems.factories import create_noisy_problem
from fisher_design.problems import PROBLEMS, FunctionProblem
from fisher_design.problems.problem import build_unit_cube


def evaluate_forrester(X: Tensor) -> Tensor:
    return (6 * X - 2) ** 2 * torch.sin(12 * X - 4)


def evaluate_chirp(X: Tensor) -> Tensor:
    """Gramacy and Lee's function, a damped oscillation."""
    return torch.sin(10 * pi * X) / (2 * X) + (X - 1) ** 4


def evaluate_currin(X: Tensor) -> Tensor:
    x1, x2 = X.T
    numerator = 2300 * x1**3 + 1900 * x1**2 + 2092 * x1 + 60
    return -torch.expm1(-0.5 / x2) * numerator / (100 * x1**3 + 500 * x1**2 + 4 * x1 + 20)


def evaluate_camel(X: Tensor) -> Tensor:
    """The six-hump camel."""
    x, y = X.T
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2


def evaluate_dipole(X: Tensor) -> Tensor:
    """A maximum and a minimum in one corner of a flat domain."""
    return X[:, 0] * torch.exp(-X.square().sum(-1))


def evaluate_resonance(X: Tensor) -> Tensor:
    """Amplitude of a driven, damped oscillator."""
    frequency, damping, force = X.T
    return force / torch.hypot(1 - frequency**2, 2 * damping * frequency)


def evaluate_conversion(X: Tensor) -> Tensor:
    """Fraction of the intermediate in A → B → C, with Arrhenius rates."""
    temperature, time, catalyst = X.T
    first = catalyst * torch.exp(6000 * (1 / 350 - 1 / temperature))
    second = 0.1 * torch.exp(7000 * (1 / 350 - 1 / temperature))
    return first / (first - second) * (torch.exp(-second * time) - torch.exp(-first * time))


def evaluate_park(X: Tensor) -> Tensor:
    x1, x2, x3, x4 = X.T
    root = (torch.sqrt(x1**2 + (x2 + x3**2) * x4) - x1) / 2
    return root + (x1 + 3 * x4) * torch.exp(1 + torch.sin(x3))


def evaluate_call_option(X: Tensor) -> Tensor:
    """Black and Scholes's price, for a strike of 1."""
    spot, volatility, years, rate = X.T
    total_volatility = volatility * years.sqrt()
    upper = (spot.log() + rate * years) / total_volatility + total_volatility / 2
    normal = torch.special.ndtr
    return spot * normal(upper) - torch.exp(-rate * years) * normal(upper - total_volatility)


def evaluate_product_peak(X: Tensor) -> Tensor:
    """Genz's product peak family."""
    sharpness, centre = X.new_tensor([[3.0, 2.5, 2.0, 1.5, 1.0], [0.3, 0.6, 0.45, 0.7, 0.2]])
    return (1 + (sharpness * (X - centre)).square()).reciprocal().prod(-1)


def evaluate_enzyme(X: Tensor) -> Tensor:
    """Rate of an enzyme that an inhibitor and its own substrate both slow."""
    substrate, inhibitor, maximum_rate, affinity, inhibition_constant = X.T
    return (
        maximum_rate
        * substrate
        / (affinity * (1 + inhibitor / inhibition_constant) + substrate + substrate**2 / 8)
    )


def evaluate_cantilever(X: Tensor) -> Tensor:
    """Deflection of a beam's tip under two loads at right angles."""
    width, height, length, modulus, sideways, downwards = X.T
    load = torch.hypot(sideways / width**2, downwards / height**2)
    return 4 * length**3 * load / (modulus * width * height)


def evaluate_pulse_response(X: Tensor) -> Tensor:
    """Margin against yield of an undamped oscillator after a rectangular pulse."""
    mass, first, second, limit, force, duration = X.T
    frequency = torch.sqrt((first + second) / mass)
    return 3 * limit - 2 * force / (first + second) * torch.sin(frequency * duration / 2)


def evaluate_two_ridges(X: Tensor) -> Tensor:
    """Depends on two oblique directions among seven inputs."""
    u = (X - 0.5) @ X.new_tensor([1.6, -1.1, 0.8, 0.5, 0.0, 0.3, -0.2])
    v = (X - 0.5) @ X.new_tensor([0.2, 0.7, -0.4, 1.2, 0.9, 0.0, 0.5])
    return torch.sin(2 * u) * torch.exp(v / 2) + v**2


def evaluate_flood(X: Tensor) -> Tensor:
    """Height of a river above its dyke, in metres."""
    flow, friction, downstream, upstream, dyke, bank, length, width = X.T
    slope = (upstream - downstream) / length
    return downstream + (flow / (width * friction * slope.sqrt())) ** 0.6 - dyke - bank


def evaluate_sawtooth(X: Tensor) -> Tensor:
    """Two jumps."""
    return (2.6 * X) % 1 + X**2


def evaluate_island(X: Tensor) -> Tensor:
    """A raised disc on a slope."""
    return ((X - X.new_tensor([0.6, 0.4])).norm(dim=-1) < 0.25) + X[:, 0] * X[:, 1]


def evaluate_cusp(X: Tensor) -> Tensor:
    """An infinite slope at one point."""
    return (X - X.new_tensor([0.35, 0.6, 0.5])).norm(dim=-1).sqrt()


def evaluate_bottleneck(X: Tensor) -> Tensor:
    """The least of three smooth capacities."""
    x1, x2, x3, x4 = X.T
    return torch.stack([0.2 + x1 * x2, 0.9 - 0.6 * x3**2, 0.3 + 0.5 * x4 + 0.2 * x1]).amin(0)


def evaluate_creases(X: Tensor) -> Tensor:
    """Genz's continuous family."""
    return torch.exp(-(X - 0.4).abs() @ X.new_tensor([2.0, 1.5, 1.0, 0.5, 0.3, 0.1]))


_RESONANCE = {"frequency": (0.3, 2), "damping": (0.1, 0.5), "force": (0.5, 1.5)}
_CONVERSION = {"T": (310, 390), "time": (0.2, 5), "catalyst": (0.5, 2)}
_OPTION = {"spot": (0.6, 1.4), "volatility": (0.1, 0.6), "years": (0.1, 2), "rate": (0, 0.08)}
_ENZYME = {"S": (0.1, 10), "I": (0, 5), "Vmax": (1, 3), "Km": (0.3, 2), "Ki": (0.5, 3)}
_BEAM = {
    "w": (2, 4),
    "t": (2, 4),
    "L": (80, 120),
    "E": (2.5e7, 3.3e7),
    "X": (200, 800),
    "Y": (700, 1300),
}
_PULSE = {
    "m": (0.5, 1.5),
    "c1": (0.6, 1.4),
    "c2": (0.05, 0.15),
    "r": (0.35, 0.65),
    "F": (0.4, 1.6),
    "t": (0.4, 3),
}
_FLOOD = {
    "Q": (500, 3000),
    "Ks": (15, 50),
    "Zv": (49, 51),
    "Zm": (54, 56),
    "Hd": (7, 9),
    "Cb": (55, 56),
    "L": (4990, 5010),
    "B": (295, 305),
}

_LIBRARY_PROBLEM_NAMES = ("franke", "ishigami", "front", "otl_circuit", "borehole", "step", "kink")
STOPPING = (
    create_noisy_problem("forrester", evaluate_forrester, build_unit_cube(1)),
    FunctionProblem("chirp", evaluate_chirp, {"x": (0.5, 2.5)}),
    create_noisy_problem("currin", evaluate_currin, build_unit_cube(2)),
    FunctionProblem("camel", evaluate_camel, {"x": (-2, 2), "y": (-1, 1)}),
    create_noisy_problem("dipole", evaluate_dipole, dict.fromkeys("xy", (-2, 6))),
    FunctionProblem("resonance", evaluate_resonance, _RESONANCE),
    create_noisy_problem("conversion", evaluate_conversion, _CONVERSION),
    create_noisy_problem("park", evaluate_park, build_unit_cube(4)),
    FunctionProblem("call_option", evaluate_call_option, _OPTION),
    create_noisy_problem("product_peak", evaluate_product_peak, build_unit_cube(5)),
    FunctionProblem("enzyme", evaluate_enzyme, _ENZYME),
    create_noisy_problem("cantilever", evaluate_cantilever, _BEAM),
    FunctionProblem("pulse_response", evaluate_pulse_response, _PULSE),
    create_noisy_problem("two_ridges", evaluate_two_ridges, build_unit_cube(7)),
    FunctionProblem("flood", evaluate_flood, _FLOOD),
    FunctionProblem("sawtooth", evaluate_sawtooth, build_unit_cube(1)),
    create_noisy_problem("island", evaluate_island, build_unit_cube(2)),
    FunctionProblem("cusp", evaluate_cusp, build_unit_cube(3)),
    create_noisy_problem("bottleneck", evaluate_bottleneck, build_unit_cube(4)),
    FunctionProblem("creases", evaluate_creases, build_unit_cube(6)),
    *(PROBLEMS[name] for name in _LIBRARY_PROBLEM_NAMES),
    *(problem for problem in EXTRA if problem.name in ("branin", "hartmann3", "oscillatory")),
)
