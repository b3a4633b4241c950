"""The paper's trainer: back-propagation, one example at a time (Fukumizu, Section IV.B)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from fisher_design.families.base import Family
from fisher_design.families.features import append_constant
from fisher_design.families.network import Network
from fisher_design.laplace import Estimate, Laplace
from fisher_design.measurements import Measurements

COLD_CYCLE_FACTOR = 5
"""Random weights are trained for this many times as many cycles as warm ones."""
PRUNING_FRACTION = 0.2
"""Pruning is checked during this final fraction of the training, as in the paper."""
CALIBRATION_ROUNDS, MIN_INPUT_RMS = 3, 0.1
"""Updates of the decay and noise after training; the floor on the scale of an input's gradient."""


@dataclass(frozen=True, kw_only=True)
class BackPropagation:
    """Gradient descent on eq. 3, without weight decay, presenting the examples cyclically.

    Decay and noise are estimated from the result, since J and the pruning test need them.

    Args:
        cycles: The number of passes over the data in each fit. The paper uses 5,000.
        rate: The learning rate for standardized inputs. It decays linearly to zero in each fit.
        check_every: T, the number of updates between two pruning checks.
    """

    cycles: int = 200
    rate: float = 0.1
    check_every: int = 100

    def __post_init__(self) -> None:
        if self.cycles < 1 or self.check_every < 1 or not 0 < self.rate < np.inf:
            raise ValueError(f"Each setting of {self} must be finite and positive.")

    def __call__[F: Family](
        self,
        estimate: Estimate[F],
        data: Measurements,
        *,
        steps: int,
        is_cold: bool = False,
        prune: Callable[[Estimate[F]], Estimate[F]] | None = None,
    ) -> Estimate[F]:
        """Train for `cycles` cycles. `steps` applies to second-order trainers only."""
        total = self.count_updates(len(data), is_cold)
        pruning_start = total - int(PRUNING_FRACTION * total) if prune else total
        (estimate,) = self.run_updates([estimate], [data], range(pruning_start), total)
        estimate = tune_hyperparameters(estimate, data)
        if prune is None:
            return estimate
        for start in range(pruning_start, total, self.check_every):
            span = range(start, min(start + self.check_every, total))
            (estimate,) = self.run_updates([prune(estimate)], [data], span, total)
        return tune_hyperparameters(prune(estimate), data)

    def count_updates(self, example_count: int, is_cold: bool) -> int:
        """Return t_MAX, the number of updates in one fit."""
        return example_count * self.cycles * (COLD_CYCLE_FACTOR if is_cold else 1)

    def run_updates[F: Family](
        self,
        estimates: Sequence[Estimate[F]],
        data: Sequence[Measurements],
        span: range,
        total: int,
    ) -> list[Estimate[F]]:
        """Run the updates in `span`, out of `total`, on a batch of networks of one shape.

        Each has its own data, of one length. A hundred networks take little longer than one.
        """
        network = _check_family(estimates[0].family)
        thetas = [estimate.theta.clone() for estimate in estimates]
        views = [network.split_weights(theta)[:3] for theta in thetas]
        u, w, eta = map(_stack_as_array, zip(*views, strict=True))
        examples = [_prepare_examples(*pair) for pair in zip(estimates, data, strict=True)]
        X, X_scaled, Y, weight = map(_stack_as_array, zip(*examples, strict=True))
        bias = eta[:, 0]
        with np.errstate(over="ignore", invalid="ignore"):
            for t in span:
                i = t % len(X)
                s = expit((u * X[i]).sum(1, keepdims=True))
                error = (Y[i] - bias - (w * s).sum(0)) * weight[i] * (self.rate * (1 - t / total))
                u += (w * error).sum(1, keepdims=True) * (s - s * s) * X_scaled[i]
                w += s * error
                bias += error
        if not np.abs(w).max() < 1e6:
            raise ValueError(f"Back-propagation diverged. Choose a rate below {self.rate}.")
        for k, network_views in enumerate(views):
            for view, trained in zip(network_views, (u, w, eta), strict=True):
                view.copy_(torch.from_numpy(trained[..., k]))
        return [replace(e, theta=theta) for e, theta in zip(estimates, thetas, strict=True)]


def tune_hyperparameters[F: Family](estimate: Estimate[F], data: Measurements) -> Estimate[F]:
    """Return the estimate with the same weights, and the decay and noise of maximum evidence."""
    for _ in range(CALIBRATION_ROUNDS):
        estimate = Laplace(estimate, data).update_hyperparameters()
    return estimate


def _prepare_examples(estimate: Estimate, data: Measurements) -> tuple[Tensor, ...]:
    """Return the inputs, the inputs scaled for the update, the outputs, and their weights."""
    rms = data.X.square().mean(0).sqrt().clamp_min(MIN_INPUT_RMS)
    X, X_scaled = append_constant(data.X), append_constant(data.X / rms**2)
    precision = 1 / estimate.likelihood.compute_variances(data)
    return X, X_scaled, data.Y.nan_to_num(), precision / precision.amax(0)


def _stack_as_array(tensors: Sequence[Tensor]) -> np.ndarray:
    # Updates this small are all call overhead, of which NumPy has a fifth of torch's.
    return torch.stack(list(tensors), -1).cpu().numpy()


def _check_family(family: Family) -> Network:
    match family:
        case Network(unit="sigmoid", degree=1) if not (family.skip or family.bent):
            return family
    raise ValueError(
        'BackPropagation trains only the paper\'s network: unit="sigmoid", degree=1, skip=False '
        "and bent=False. Use LevenbergMarquardt for any other."
    )
