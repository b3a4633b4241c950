"""Numerical solvers for the simulators, vectorised over n points."""

from collections.abc import Callable

import torch
from torch import Tensor


def integrate_ode(
    compute_derivative: Callable[..., Tensor], state: Tensor, end: float, step_count: int
) -> Tensor:
    """Return the state at time `end`, by the classical Runge-Kutta method."""
    h = end / step_count
    for step in range(step_count):
        k1 = compute_derivative(step * h, state)
        k2 = compute_derivative((step + 0.5) * h, state + h / 2 * k1)
        k3 = compute_derivative((step + 0.5) * h, state + h / 2 * k2)
        k4 = compute_derivative((step + 1) * h, state + h * k3)
        state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return state


def find_root(compute_residual: Callable[[Tensor], Tensor], low: Tensor, width: float) -> Tensor:
    """Return the root of an increasing function in [`low`, `low` + `width`], by bisection."""
    for _ in range(52):
        width /= 2
        low = torch.where(compute_residual(low + width) < 0, low + width, low)
    return low


def build_stiffness_matrix(conductances: Tensor) -> Tensor:
    """Return the n x k x k matrix of a chain of k nodes and k + 1 edges, with fixed ends."""
    inner = conductances[:, 1:-1]
    diagonal = (conductances[:, :-1] + conductances[:, 1:]).diag_embed()
    return diagonal - inner.diag_embed(1) - inner.diag_embed(-1)
