"""Derivatives of the predictions with respect to the inputs."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.space.axis import Axis

_ENCODING_DERIVATIVES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": torch.ones_like,
    "log": lambda t: (-t).exp(),
    "logit": lambda t: 2 + 2 * t.cosh(),
}
"""By scale, dt/dx as a function of the encoded value t, for x in the user's units."""


def linearize_rows(function: Callable[[Tensor], Tensor], X: Tensor) -> tuple[Tensor, Tensor]:
    """Return a row-wise function's values (n x m) and Jacobians, in min(m, d) backward passes."""

    def compute_jacobians(outputs: Tensor, inputs: Tensor) -> Tensor:
        grad = partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
        return torch.stack([grad(column.sum(), inputs)[0] for column in outputs.T], 1)

    with torch.enable_grad():
        X = X.detach().requires_grad_()
        values = function(X) + 0 * X[:, :1]  # connects a constant function to the graph
        if values.shape[1] <= X.shape[1]:
            return values.detach(), compute_jacobians(values, X)
        cotangent = torch.ones_like(values, requires_grad=True)
        (vjp,) = torch.autograd.grad(values, X, cotangent, create_graph=True)
        return values.detach(), compute_jacobians(vjp, cotangent).mT


def compute_gradient(belief: Belief, axes: Sequence[Axis], X: Tensor) -> Tensor:
    """Differentiate the mean along k numeric `axes`, in the user's units: n x m x k."""
    chain_factors = torch.ones_like(X)
    for axis in axes:
        chain_factors[:, axis.columns] = _ENCODING_DERIVATIVES[axis.scale](X[:, axis.columns])
    jacobians = linearize_rows(belief.mean, X)[1] * chain_factors[:, None]
    return jacobians[..., [axis.columns[0] for axis in axes]]
