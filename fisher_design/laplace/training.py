"""Levenberg-Marquardt, interleaved with updates of the decay and noise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from fisher_design.families.base import Family
from fisher_design.laplace import Estimate, Laplace
from fisher_design.measurements import Measurements

MAX_BURN_IN_STEPS, HYPERPARAMETER_PERIOD, PRUNING_PERIOD = 8, 3, 10
"""Steps before a cold start's first hyperparameter update, between updates, between prunings."""
NOISE_DRIFT_WEIGHT, DRIFT_TOLERANCE_FACTOR = 10, 10
"""Hyperparameters have converged when their weighted change is under this multiple of tolerance."""
COLD_DAMPING, WARM_DAMPING, MIN_DAMPING = 30.0, 1.0, 1e-6
MIN_DAMPING_FACTOR, REJECTION_DAMPING_FACTOR, MAX_STEP_ATTEMPTS = 0.25, 5, 10
"""The damping's initial values and minimum, and its factors after accepted and rejected steps."""


class Trainer(Protocol):
    """Improves an estimate. A frozen dataclass, so that it can be saved."""

    def __call__[F: Family](
        self,
        estimate: Estimate[F],
        data: Measurements,
        *,
        steps: int,
        is_cold: bool = False,
        prune: Callable[[Estimate[F]], Estimate[F]] | None = None,
    ) -> Estimate[F]:
        """Train with the effort of `steps` second-order steps, from random weights if `is_cold`.

        `prune` is called periodically during training, and at its end.
        """


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Damped Gauss-Newton steps with geodesic acceleration (Transtrum and Sethna, 2012).

    The normal matrix is J, so the evidence updates need no other curvature. Training stops early
    once a step gains less than `tolerance` in log posterior and the hyperparameters have converged.
    """

    tolerance: float = 0.05

    def __call__[F: Family](
        self,
        estimate: Estimate[F],
        data: Measurements,
        *,
        steps: int,
        is_cold: bool = False,
        prune: Callable[[Estimate[F]], Estimate[F]] | None = None,
    ) -> Estimate[F]:
        # An update at random weights would attribute the signal to noise, and decay it permanently.
        burn_in = min(MAX_BURN_IN_STEPS, steps // 3) if is_cold else 1
        damping = COLD_DAMPING if is_cold else WARM_DAMPING
        features = estimate.family.compute_features(data.X)
        for step in range(steps):
            laplace = Laplace(estimate, data, features)
            theta, damping, gain = _take_step(laplace, damping)
            if step >= burn_in and (step % HYPERPARAMETER_PERIOD == 1 or gain < self.tolerance):
                updated = laplace.update_hyperparameters()
                drift = (updated.log_variance - estimate.log_variance).abs() @ laplace.gamma
                noise_ratios = updated.likelihood.levels / estimate.likelihood.levels
                drift += NOISE_DRIFT_WEIGHT * noise_ratios.log().abs().sum()
                estimate = replace(updated, theta=theta)
                if gain < self.tolerance and drift < DRIFT_TOLERANCE_FACTOR * self.tolerance:
                    break
            else:
                estimate = replace(estimate, theta=theta)
            if prune and step > burn_in and (step + 1) % PRUNING_PERIOD == 0:
                estimate = prune(estimate)
        return prune(estimate) if prune else estimate


def _take_step[F: Family](laplace: Laplace[F], damping: float) -> tuple[Tensor, float, float]:
    """Return the weights after one accepted step, the next damping, and the log posterior gain."""
    family, theta, whitening = laplace.family, laplace.theta, laplace.whitening
    residuals = laplace.residuals * whitening

    def compute_change(step: Tensor) -> Tensor:
        return (family.values(theta + step, laplace.features) - laplace.values) * whitening

    def compute_loss(residuals: Tensor, theta: Tensor) -> float:
        return float(residuals.square().sum() + theta.square() @ laplace.decay) / 2

    loss = compute_loss(residuals, theta)
    gradient = (laplace.compute_vjp(residuals) - laplace.decay * theta)[:, None]
    for _ in range(MAX_STEP_ATTEMPTS):
        damped = laplace.J.clone()
        damped.diagonal().add_(damping)
        factor, has_failed = torch.linalg.cholesky_ex(damped)
        if not has_failed:
            velocity = torch.cholesky_solve(gradient, factor)[:, 0]
            probe = 0.1 * velocity  # a finite difference with h = 0.1, so alpha is 1 / h²
            curvature = laplace.compute_vjp(compute_change(probe) - laplace.compute_jvp(probe))
            step = velocity.sub(torch.cholesky_solve(curvature[:, None], factor)[:, 0], alpha=100)
            gain = loss - compute_loss(residuals - compute_change(step), theta + step)
            if gain > -1e-9:
                predicted_gain = float(velocity @ (gradient[:, 0] + damping * velocity)) / 2
                ratio = min(gain / (predicted_gain + 1e-300), 1)
                damping *= max(1 - (2 * ratio - 1) ** 3, MIN_DAMPING_FACTOR)  # Nielsen's rule
                return theta + step, max(damping, MIN_DAMPING), gain
        damping = max(damping * REJECTION_DAMPING_FACTOR, WARM_DAMPING)
    return theta, damping, 0.0
