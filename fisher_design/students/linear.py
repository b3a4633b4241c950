"""Linear perceptrons with weight decay (Sollich, 1995)."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from fisher_design.beliefs.weights import WeightBelief
from fisher_design.codec import Serializable
from fisher_design.families.base import Family
from fisher_design.families.decay import OUTPUT_BIAS_PRIOR, DecayPrior, WeightPrior
from fisher_design.laplace import Estimate, EstimateState, Laplace, Likelihood
from fisher_design.laplace.training import LevenbergMarquardt
from fisher_design.measurements import Measurements
from fisher_design.students.base import Student, Task

LINEAR_LOG_VARIANCE, LINEAR_OUTPUT_STD = 1.0, 1.5
"""The mean log variance of a slope, and the standard deviation of each output's effect on it."""
LINEAR_STEPS = 40


@dataclass(frozen=True)
class Hyperplane(Family):
    """y = xᵀw / √N for each output. θ holds each output's weights, then its bias if it has one."""

    input_count: int
    output_count: int
    has_bias: bool

    @classmethod
    def from_task(cls, task: Task, *, has_bias: bool) -> Hyperplane:
        return cls(task.data.X.shape[1], task.data.Y.shape[1], has_bias)

    def create_zero_weights(self, like: Tensor) -> Tensor:
        return like.new_zeros(self.output_count * (self.input_count + self.has_bias))

    def values(self, theta: Tensor, X: Tensor) -> Tensor:
        return self._scale_inputs(X) @ theta.view(self.output_count, -1).T

    def linearise(self, theta: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
        eye = torch.eye(self.output_count).to(X)[..., None]
        return self.values(theta, X), (eye * self._scale_inputs(X)[..., None, None, :]).flatten(-2)

    @property
    def prior(self) -> DecayPrior:
        priors = []
        for k in range(self.output_count):
            slope_prior = WeightPrior(LINEAR_LOG_VARIANCE, {f"output {k}": LINEAR_OUTPUT_STD})
            priors += [slope_prior] * self.input_count + [OUTPUT_BIAS_PRIOR] * self.has_bias
        return DecayPrior.from_weights(priors)

    def _scale_inputs(self, X: Tensor) -> Tensor:
        return pad(X / math.sqrt(self.input_count), (0, int(self.has_bias)), value=1.0)


@dataclass(frozen=True)
class LinearPerceptron(Student[EstimateState]):
    """A linear model in any units, with a bias, and with decay and noise tuned by the evidence.

    What it cannot learn is counted as noise, which raises the decay as in Sollich's λ_opt.
    """

    name = "linear"
    state_type = EstimateState

    def train(self, task: Task, state: EstimateState | None) -> EstimateState:
        family = Hyperplane.from_task(task, has_bias=True)
        start = Estimate.start(family, family.create_zero_weights(task.data.X), family.output_count)
        return LevenbergMarquardt()(start, task.data, steps=LINEAR_STEPS).to_state(EstimateState)

    def build_belief(self, task: Task, state: EstimateState) -> WeightBelief:
        family = Hyperplane.from_task(task, has_bias=True)
        return Laplace(Estimate.from_state(family, state, task.data.X), task.data).build_belief()


@dataclass(frozen=True, kw_only=True)
class GibbsPerceptron(Student[Serializable]):
    """Exactly Sollich's student: no bias, no scaling, every measurement weighted equally.

    Its belief is the Gibbs distribution exp(-E / T), where E = ½ Σ (y - xᵀw/√N)² + ½ λ σ²ₓ w². That
    is a Gaussian with covariance T M⁻¹, whose mean is the student at zero temperature.

    Args:
        decay: λ.
        temperature: T. It scales the covariance, and changes neither the mean nor the queries.
        input_variance: σ²ₓ, the mean square of one input.
    """

    decay: float
    temperature: float = 1.0
    input_variance: float = 1.0

    name = "Gibbs perceptron"
    state_type = Serializable
    standard_units = False

    def __post_init__(self) -> None:
        if not all(0 < v < math.inf for v in (self.decay, self.temperature, self.input_variance)):
            raise ValueError(
                f"Each setting of {self} must be finite and positive. "
                "The mean is the student at zero temperature, whatever the temperature."
            )

    def train(self, task: Task, state: Serializable | None) -> Serializable:
        return Serializable()  # the posterior has a closed form

    def build_belief(self, task: Task, state: Serializable) -> WeightBelief:
        family, X, Y = Hyperplane.from_task(task, has_bias=False), task.data.X, task.data.Y
        prior_variance = self.temperature / (self.decay * self.input_variance)
        theta = family.create_zero_weights(X)
        likelihood = Likelihood(*X.new_full((2, family.output_count), self.temperature))
        log_variance = torch.full_like(theta, math.log(prior_variance))
        laplace = Laplace(Estimate(family, theta, log_variance, likelihood), Measurements(X, Y))
        gradient = laplace.compute_vjp(laplace.residuals * laplace.whitening)
        return replace(laplace.build_belief(), theta=laplace.root @ (laplace.root.T @ gradient))
