"""Training and assessment of the kernel student."""

import math
from dataclasses import dataclass

import torch
from msgspec import field

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.transformed import apply_transforms
from fisher_design.beliefs.transforms import Moments, VarianceInflation
from fisher_design.codec import Serializable
from fisher_design.measurements import Measurements
from fisher_design.size_limits import validate_integer
from fisher_design.students.base import AssessableStudent, Assessment, Task
from fisher_design.students.kernel.covariance import PROFILES, Covariance, KernelStructure
from fisher_design.students.kernel.exact import Hyperposterior
from fisher_design.students.kernel.sparse import Posterior, compute_posterior
from fisher_design.students.schedule import KERNEL_RESTART_INTERVAL

MAX_KERNEL_TUNING_POINTS, MAX_KERNEL_START_POINTS = 1000, 300
"""Limits on the readings for tuning, and for the first steps of a start from the hyperprior."""
KERNEL_COLD_STEPS = {"default": 25, "before directions": 10, "directions": 40}


class KernelState(Serializable, frozen=True):
    """The tuned hyperparameters `eta`.

    Attributes:
        occam: The decrease in log evidence from marginalizing them.
        inflation: The factor on predictive variances for their uncertainty.
        trained_at: The number of points at which they were last tuned.
        restarted_at: The number of points at which a start from the hyperprior last competed.
    """

    eta: list[float]
    occam: float
    inflation: float
    trained_at: int = field(name="points")
    restarted_at: int = field(name="challenged")


@dataclass(frozen=True, kw_only=True)
class KernelStudent(AssessableStudent[KernelState]):
    """A Gaussian process for one output: a sum of `profiles` over a shared, learned metric.

    The hyperparameters are tuned by Newton steps with the average information (Gilmour, Thompson
    and Cullis, 1995), of which a warm start needs one or two.

    Args:
        rank: The number of oblique directions that the `Metric` learns; at most d - 1 are used.
        bent: Whether the output passes through a learned warp.
    """

    profiles: tuple[str, ...] = ("gaussian", "matern32")
    rank: int = 0
    bent: bool = False

    state_type = KernelState
    version = 2

    def __post_init__(self) -> None:
        if not self.profiles or not set(self.profiles) <= PROFILES.keys():
            raise ValueError(f"profiles must be among {', '.join(PROFILES)}, not {self.profiles}.")
        validate_integer("rank", self.rank, minimum=0)

    @property
    def name(self) -> str:
        return (
            " + ".join(self.profiles) + " kernel" + (f" of rank {self.rank}" if self.rank else "")
        )

    @torch.inference_mode()
    def train(self, task: Task, state: KernelState | None) -> KernelState:
        schedule = task.build_schedule(state)
        if state and not schedule.kernel_steps:
            return state
        data, fits = task.data.subsample_rows(MAX_KERNEL_TUNING_POINTS), []
        if state:
            warm_start = Hyperposterior(self._restore_covariance(task, state), data)
            fits.append(warm_start.find_mode(schedule.kernel_steps))
        is_restart_due, restarted_at = schedule.plan_restart(KERNEL_RESTART_INTERVAL)
        if is_restart_due:
            fits.append(_tune_from_hyperprior(self._build_structure(task), data))
        best = max(fits, key=lambda fit: fit.log_posterior)
        eta = best.covariance.eta.tolist()
        return KernelState(eta, best.occam_penalty, best.inflation, len(task.data), restarted_at)

    def assess_fit(self, task: Task, state: KernelState) -> Assessment:
        data, covariance = task.data, self._restore_covariance(task, state)
        posterior = compute_posterior(covariance, data)
        left_out = Moments.from_tensors(data.X, *posterior.predict_left_out(), posterior.noise)
        # Not inflated: η was fitted to these readings, so their residuals do not show its variance.
        if covariance.warp:
            left_out = covariance.warp.transform_moments(left_out)
        evidence = posterior.log_evidence - state.occam - len(data) * math.log(2 * math.pi) / 2
        belief = _build_belief(posterior, state)
        return Assessment(belief, data.Y.new_tensor([evidence]), left_out.mean, left_out.variance)

    def build_belief(self, task: Task, state: KernelState) -> Belief:
        covariance = self._restore_covariance(task, state)
        return _build_belief(compute_posterior(covariance, task.data), state)

    def _build_structure(self, task: Task) -> KernelStructure:
        d, Y = task.data.X.shape[1], task.data.Y
        warp_range = (float(Y.min()), float(Y.max())) if self.bent else None
        return KernelStructure(self.profiles, d, min(self.rank, d - 1), warp_range)

    def _restore_covariance(self, task: Task, state: KernelState) -> Covariance:
        return Covariance(self._build_structure(task), task.data.X.new_tensor(state.eta))


def _tune_from_hyperprior(structure: KernelStructure, data: Measurements) -> Hyperposterior:
    """Tune from the prior mean. Directions start from the gradients of an axis-aligned fit."""
    d, rank, steps = structure.input_count, structure.rank, KERNEL_COLD_STEPS
    axis_aligned, sample = structure._replace(rank=0), data.subsample_rows(MAX_KERNEL_START_POINTS)
    eta = axis_aligned.build_hyperprior(data.X)[0]
    eta[:d] += 1  # at long lengthscales, the signal would be attributed to noise
    fit = Hyperposterior(Covariance(axis_aligned, eta), sample)
    fit = fit.find_mode(steps["before directions" if rank else "default"])
    if rank:
        metric = fit.covariance.metric.add_directions(fit.compute_mean_gradients(), rank)
        eta = torch.cat([metric, fit.covariance.eta[2 * d :]])
        fit = Hyperposterior(Covariance(structure, eta), sample).find_mode(steps["directions"])
    if sample is not data:
        fit = Hyperposterior(fit.covariance, data).find_mode(steps["default"])
    return fit


def _build_belief(posterior: Posterior, state: KernelState) -> Belief:
    warps = [posterior.covariance.warp] if posterior.covariance.warp else []
    return apply_transforms(posterior.build_belief(), [*warps, VarianceInflation(state.inflation)])
