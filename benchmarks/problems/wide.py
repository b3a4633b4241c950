"""Functions of 20 to 50 inputs of which few matter, alone or in combination."""

import torch
from torch import Tensor

from benchmarks.problems.factories import create_noisy_problem
from fisher_design.problems import PROBLEMS
from fisher_design.problems.problem import build_unit_cube
from fisher_design.problems.smooth import friedman, piston


def evaluate_mixed_pair(X: Tensor) -> Tensor:
    """Depends on two combinations, of four inputs each."""
    u = (X[:, [1, 8, 14, 27]] - 0.5) @ X.new_tensor([1.2, -0.9, 0.7, 0.5])
    v = (X[:, [4, 8, 19, 22]] - 0.5) @ X.new_tensor([0.8, 0.6, -1.1, 0.4])
    return torch.tanh(2 * u) + u * v + torch.cos(2 * v)


def evaluate_fading(X: Tensor) -> Tensor:
    """A product to which input k adds a term of size 1 / k²."""
    rank = torch.arange(1, X.shape[1] + 1).roll(7)
    return (1 + torch.sin(4 * X + rank) / rank**2).prod(-1)


def evaluate_oblique(X: Tensor) -> Tensor:
    """A bump along one combination of six inputs, on a slope along another."""
    u = (X[:, 3::6] - 0.5) @ X.new_tensor([1.0, -0.8, 0.7, 0.6, -0.4, 0.3])
    return torch.exp(-3 * (u - 0.2) ** 2) + 0.5 * X[:, 10] * (1 + u)


def evaluate_sparse(X: Tensor) -> Tensor:
    """Four inputs that interact."""
    a, b, c, d = X[:, [6, 17, 31, 44]].T
    return torch.exp(a * b) * torch.cos(3 * c) + torch.log(0.3 + d + a**2)


def evaluate_scattered_piston(X: Tensor) -> Tensor:
    """The piston, whose seven inputs are among many idle ones."""
    low, high = PROBLEMS["piston"].bounds
    return piston(low + (high - low) * X[:, 2::5][:, :7])


def evaluate_one_direction(X: Tensor) -> Tensor:
    """A wave along one combination of ten inputs."""
    u = (X[:, ::2] - 0.5) @ torch.linspace(-1, 1.4, 10).to(X)
    return torch.sin(2.5 * u) + 0.5 * u**2


def evaluate_few_waves(X: Tensor) -> Tensor:
    """Three inputs, of which none has a linear effect."""
    a, b, c = X[:, [5, 21, 40]].T - 0.5
    return torch.cos(5 * a) * (1 + b**2) + 6 * b * c


WIDE = (
    create_noisy_problem("friedman_25", friedman, build_unit_cube(25)),
    create_noisy_problem("mixed_pair_30", evaluate_mixed_pair, build_unit_cube(30)),
    create_noisy_problem("piston_40", evaluate_scattered_piston, build_unit_cube(40)),
    create_noisy_problem("one_direction_20", evaluate_one_direction, build_unit_cube(20)),
    create_noisy_problem("few_waves_45", evaluate_few_waves, build_unit_cube(45)),
)
WIDE_HELD_OUT = (
    create_noisy_problem("fading_20", evaluate_fading, build_unit_cube(20)),
    create_noisy_problem("oblique_35", evaluate_oblique, build_unit_cube(35)),
    create_noisy_problem("sparse_50", evaluate_sparse, build_unit_cube(50)),
)
