"""Further smooth functions for tuning the defaults."""

from math import pi

import torch
from botorch.test_functions import Branin, Hartmann
from torch import Tensor

from benchmarks.problems.factories import create_noisy_problem
from fisher_design.problems.problem import FunctionProblem, build_unit_cube


def evaluate_spill(X: Tensor) -> Tensor:
    """Concentration of a pollutant after two spills in a channel, at three positions and times."""
    mass, diffusion, position, release_time = X.T.unsqueeze(-1)
    s, t = X.new_tensor([0.5, 1.5, 2.5]), X.new_tensor([20.0, 40.0, 60.0])

    def compute_plume(distance: Tensor, elapsed_time: Tensor) -> Tensor:
        return (
            mass
            / torch.sqrt(diffusion * elapsed_time)
            * torch.exp(-(distance**2) / (4 * diffusion * elapsed_time))
        )

    return compute_plume(s, t) + torch.where(
        t > release_time, compute_plume(s - position, (t - release_time).abs()), 0.0
    )


def evaluate_oscillatory(X: Tensor) -> Tensor:
    """Genz's oscillatory family."""
    return torch.cos(2 * pi * 0.3 + X @ X.new_tensor([3.0, 2.4, 1.8, 1.2, 0.6]))


def evaluate_robot_arm(X: Tensor) -> Tensor:
    """Distance from the shoulder to the end of a plane arm of four segments."""
    angles, lengths = X[:, :4].cumsum(-1), X[:, 4:]
    return torch.hypot((lengths * angles.cos()).sum(-1), (lengths * angles.sin()).sum(-1))


def evaluate_wing_weight(X: Tensor) -> Tensor:
    """Weight of a light aircraft's wing, in pounds."""
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = X.T
    cosine = torch.deg2rad(sweep).cos()
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    duty = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * duty + area * paint


def evaluate_interference(X: Tensor) -> Tensor:
    """Five plane waves of one wavelength."""
    angles = X.new_tensor([0.3, 1.4, 2.2, 3.9, 5.3])
    return torch.cos(9 * X @ torch.stack([angles.cos(), angles.sin()]) + 2 * angles**2).sum(1)


def evaluate_ripple(X: Tensor) -> Tensor:
    return torch.sinc(3.5 * (X - 0.4).norm(dim=1))


def evaluate_wave_packet(X: Tensor) -> Tensor:
    """A curved wave under a Gaussian envelope."""
    x, y, z = X.T
    return torch.exp(-2 * (X - 0.45).square().sum(1)) * torch.sin(5 * x + 3 * y**2 - 2 * x * z)


_SPILL = {"M": (7, 13), "D": (0.02, 0.12), "L": (0.01, 3), "tau": (30.01, 30.295)}
_ARM = {f"angle{i}": (0, 2 * pi) for i in range(4)} | build_unit_cube(4)
_WING = {
    "Sw": (150, 200),
    "Wfw": (220, 300),
    "A": (6, 10),
    "sweep": (-10, 10),
    "q": (16, 45),
    "taper": (0.5, 1),
    "tc": (0.08, 0.18),
    "Nz": (2.5, 6),
    "Wdg": (1700, 2500),
    "Wp": (0.025, 0.08),
}

EXTRA = (
    create_noisy_problem("branin", Branin().evaluate_true, {"x1": (-5, 10), "x2": (0, 15)}),
    create_noisy_problem("hartmann3", Hartmann(dim=3).evaluate_true, build_unit_cube(3)),
    create_noisy_problem("hartmann6", Hartmann(dim=6).evaluate_true, build_unit_cube(6)),
    create_noisy_problem("spill", evaluate_spill, _SPILL, ("near", "middle", "far")),
    create_noisy_problem("oscillatory", evaluate_oscillatory, build_unit_cube(5)),
    create_noisy_problem("robot_arm", evaluate_robot_arm, _ARM),
    create_noisy_problem("wing_weight", evaluate_wing_weight, _WING),
    FunctionProblem("interference", evaluate_interference, build_unit_cube(2)),
    FunctionProblem("ripple", evaluate_ripple, build_unit_cube(2)),
    FunctionProblem("wave_packet", evaluate_wave_packet, build_unit_cube(3)),
)
