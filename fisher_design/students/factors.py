"""A Gaussian process for choices: main effects and interactions, with a saturating link.

The kernel is the functional ANOVA of the factors (Duvenaud, Nickisch and Rasmussen, 2011), with a
variance for each order of interaction, a weight for each factor and a scale for each level.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from msgspec import field
from scipy.optimize import minimize
from torch import Tensor
from torch.special import ndtr, ndtri

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.kernel import KernelBelief
from fisher_design.beliefs.transformed import apply_transforms
from fisher_design.beliefs.transforms import LatentWarp, Moments
from fisher_design.codec import Serializable
from fisher_design.laplace import Likelihood
from fisher_design.linalg import predict_left_out
from fisher_design.observation.links import compute_normal_density
from fisher_design.students.base import AssessableStudent, Assessment, Task

LINK_MARGIN, MIN_LINK_RADIUS, MIN_LINK_SLOPE = 0.1, 0.5, 1e-3
"""The link saturates this fraction beyond the readings' range, which is widened to ± the radius."""
FACTOR_WEIGHT_PRIOR, LEVEL_SCALE_PRIOR = (0.0, 1.0), (0.0, 0.3)
INTERACTION_ORDER_PRIORS = ((-0.7, 1.0), (-1.2, 1.0), (-2.5, 0.7))
FACTOR_NOISE_PRIORS = ((-2.3, 0.4), (-4.0, 2.0))
"""Means and standard deviations of the log hyperparameters. They favor noise over the highest
orders, which readings cannot distinguish from it, and which would make the model overconfident."""
FACTOR_COLD_STEPS, FACTOR_WARM_STEPS, FACTOR_TOLERANCE = (15, 15, 15), (8,), 1e-4
"""The L-BFGS-B iterations after each linearization of the link, and their relative tolerance."""
MAX_FACTOR_Z_SCORE = 6
"""Each hyperparameter stays within this many standard deviations of its prior mean."""
LINK_MODE_STEPS, LINK_MODE_STEP_SIZE = 8, 0.7


class FactorKernelState(Serializable, frozen=True):
    """The hyperparameters `eta`, as tuned at `trained_at` points."""

    eta: list[float]
    trained_at: int = field(name="points")


@dataclass(frozen=True)
class FactorKernel(AssessableStudent[FactorKernelState]):
    """For one output of a space with unordered choices. Each numeric input is a factor too.

    The hyperparameters η, standardized by their hyperprior, are a log weight for each column (a
    factor uses its first), a log scale for each level or log inverse lengthscale for each numeric
    input, the log variances of main effects, pairs and higher orders, and two log noise variances.
    """

    name = "factor kernel"
    state_type = FactorKernelState

    def train(self, task: Task, state: FactorKernelState | None) -> FactorKernelState:
        if state and not task.build_schedule(state).kernel_steps:
            return state
        model = _AnovaModel(task)
        eta = task.data.X.new_tensor(state.eta) if state else torch.zeros_like(model.prior_mean)
        for steps in FACTOR_WARM_STEPS if state else FACTOR_COLD_STEPS:
            eta = model.maximize_posterior(eta, steps)
        return FactorKernelState(eta.tolist(), len(task.data))

    def build_belief(self, task: Task, state: FactorKernelState) -> Belief:
        return self.assess_fit(task, state).belief

    def assess_fit(self, task: Task, state: FactorKernelState) -> Assessment:
        data, model, eta = task.data, _AnovaModel(task), task.data.X.new_tensor(state.eta)
        working, slope = model.linearize_link(eta)
        kernel, likelihood = partial(model.evaluate_kernel, eta), model.build_likelihood(eta)
        noise = likelihood.compute_variances(data) / slope.square()
        typical_noise = likelihood.compute_typical_noise(data)
        latent = KernelBelief.from_data(kernel, 0.0, data.X, working, noise[:, 0], typical_noise)
        precisions = torch.cholesky_inverse(latent.factor).diagonal()[:, None]
        predictions = predict_left_out(working, latent.coefficients, precisions, noise)
        left_out = model.link.transform_moments(Moments.from_tensors(data.X, *predictions, noise))
        evidence = model.compute_log_posterior(eta, working, slope)[None]
        belief = apply_transforms(latent, [model.link])
        return Assessment(belief, evidence, left_out.mean, left_out.variance)


@dataclass(frozen=True)
class _SaturatingLink(LatentWarp):
    """y = `low` + `height` Φ(`offset` + `rate` f), which is 0 with slope 1 at f = 0."""

    low: float
    height: float
    offset: float
    rate: float

    @classmethod
    def from_readings(cls, y: Tensor) -> _SaturatingLink:
        low, high = min(float(y.min()), -MIN_LINK_RADIUS), max(float(y.max()), MIN_LINK_RADIUS)
        low, height = low - LINK_MARGIN * (high - low), (1 + 2 * LINK_MARGIN) * (high - low)
        offset = ndtri(y.new_tensor(-low / height))
        return cls(low, height, float(offset), float(1 / (height * compute_normal_density(offset))))

    def compute_expectations(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means of y and of its slope, for a normal f."""
        width = (1 + self.rate**2 * variance).sqrt()
        z = (self.offset + self.rate * mean) / width
        slope = self.height * self.rate * compute_normal_density(z) / width
        return self.low + self.height * ndtr(z), slope.clamp_min(MIN_LINK_SLOPE)

    def compute_mean(self, at: Moments) -> Tensor:
        return self.compute_expectations(at.mean, at.variance)[0]

    def compute_slopes(self, at: Moments) -> Tensor:
        return self.compute_expectations(at.mean, at.variance)[1]


class _AnovaModel:
    """The kernel and the evidence for one task."""

    def __init__(self, task: Task) -> None:
        d = task.data.X.shape[1]
        self.data, self.link = task.data, _SaturatingLink.from_readings(task.data.Y)
        self.factors = task.schema.list_factors(d)
        priors = [FACTOR_WEIGHT_PRIOR] * d + [LEVEL_SCALE_PRIOR] * d
        priors += INTERACTION_ORDER_PRIORS + FACTOR_NOISE_PRIORS
        self.prior_mean, self.prior_std = task.data.X.new_tensor(priors).T

    def evaluate_kernel(self, eta: Tensor, A: Tensor, B: Tensor) -> Tensor:
        """Return the prior covariance of f. Each order's sum of products is scaled to about 1."""
        values, d = (self.prior_mean + self.prior_std * eta).exp(), A.shape[-1]
        weights, scales, variances = values[:d], values[d : 2 * d], values[2 * d :]
        first, second, product = A.new_zeros(()), A.new_zeros(()), A.new_ones(())
        for columns in self.factors:
            a, b, scale = A[..., columns], B[..., columns], scales[columns]
            if len(columns) == 1:
                K = (-((a - b.mT) * scale).square()).exp()
            else:
                a, b = (x - x.mean(-1, keepdim=True) for x in (a, b))
                K = (a * scale) @ b.mT / (4 - 4 / len(columns))
            K = K * weights[columns[0]]
            first, second, product = first + K, second + first * K, product * (1 + K / 2)
        factor_count, pair_count = len(self.factors), math.comb(len(self.factors), 2)
        higher_scale = max(1.5**factor_count - 1 - factor_count / 2 - pair_count / 4, 0.1)
        higher = (product - 1 - first / 2 - second / 4) / higher_scale
        main_effects = variances[0] * first / factor_count
        return 1 + main_effects + variances[1] * second / max(pair_count, 1) + variances[2] * higher

    def build_likelihood(self, eta: Tensor) -> Likelihood:
        return Likelihood(*(self.prior_mean + self.prior_std * eta)[-2:, None].exp())

    def linearize_link(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the working readings of f and the link's slopes at the mode, by Gauss-Newton."""
        K = self.evaluate_kernel(eta, self.data.X, self.data.X)
        noise = self.build_likelihood(eta).compute_variances(self.data)
        f = torch.zeros_like(self.data.Y)
        for _ in range(LINK_MODE_STEPS):
            value, slope = self.link.compute_expectations(f, torch.zeros_like(f))
            working = f + (self.data.Y - value) / slope
            factor = torch.linalg.cholesky(K + (noise / slope.square())[:, 0].diag())
            f = f + LINK_MODE_STEP_SIZE * (K @ torch.cholesky_solve(working, factor) - f)
        return working, slope

    def compute_log_posterior(self, eta: Tensor, working: Tensor, slope: Tensor) -> Tensor:
        """Return the log posterior of η, with the link's linearization fixed."""
        noise = self.build_likelihood(eta).compute_variances(self.data) / slope.square()
        K = self.evaluate_kernel(eta, self.data.X, self.data.X)
        factor = torch.linalg.cholesky(K + noise[:, 0].diag())
        chi_square = torch.linalg.solve_triangular(factor, working, upper=False).square().sum()
        log_volume = factor.diagonal().log().sum() + slope.log().sum()
        log_normalizer = log_volume + len(slope) * math.log(2 * math.pi) / 2
        return -(chi_square + eta.square().sum()) / 2 - log_normalizer

    def maximize_posterior(self, eta: Tensor, steps: int) -> Tensor:
        """Return η after up to `steps` iterations of L-BFGS-B."""
        working, slope = self.linearize_link(eta)

        @torch.enable_grad()
        def compute_loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            point = eta.new_tensor(values).requires_grad_()
            loss = -self.compute_log_posterior(point, working, slope)
            return loss.item(), torch.autograd.grad(loss, point)[0].cpu().numpy()

        bounds = [(-MAX_FACTOR_Z_SCORE, MAX_FACTOR_Z_SCORE)] * len(eta)
        options = {"maxiter": steps, "ftol": FACTOR_TOLERANCE}
        result = minimize(compute_loss, eta.cpu().numpy(), jac=True, bounds=bounds, options=options)
        return eta.new_tensor(result.x)
