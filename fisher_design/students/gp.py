"""The baseline: BoTorch's own Gaussian process, fitted by BoTorch."""

import threading
import warnings
from dataclasses import dataclass
from typing import cast

import torch
from botorch.exceptions.errors import ModelFittingError
from botorch.exceptions.warnings import InputDataWarning, OptimizationWarning
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms.outcome import Standardize
from botorch.models.utils.gpytorch_modules import get_covar_module_with_dim_scaled_prior
from botorch.utils.sampling import manual_seed
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import ScaleKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.utils.warnings import NumericalWarning
from msgspec import field
from torch import Tensor

from fisher_design.beliefs.kernel import KernelBelief, compute_squared_distances
from fisher_design.codec import Serializable
from fisher_design.laplace.likelihood import Likelihood
from fisher_design.measurements import Measurements
from fisher_design.size_limits import check_size
from fisher_design.students.base import Student, Task

TUNED_GP_MIN_NOISE, TUNED_GP_INITIAL_NOISE = 1e-6, 1e-2
_RNG_LOCK = threading.Lock()
"""BoTorch retries a failed fit with the global RNG, whose state is restored under this lock."""


class GaussianProcessState(Serializable, frozen=True):
    """The fitted hyperparameters, in the task's units."""

    lengthscales: list[float] = field(name="lengths")
    outputscale: float = field(name="amplitude")
    constant: float
    noise_levels: list[list[float]] = field(name="levels")


@dataclass(frozen=True)
class GaussianProcess(Student[GaussianProcessState]):
    """A `SingleTaskGP` for one output, fitted from its defaults whenever data arrives, as in Ax.

    `tuned` adds an output scale and lets the noise fall to 1e-6 of the output's variance.
    """

    tuned: bool = False

    state_type = GaussianProcessState

    @property
    def name(self) -> str:
        return "tuned GP" if self.tuned else "GP"

    def fit_model(self, task: Task) -> SingleTaskGP:
        """Fit the BoTorch model, on the task's inputs mapped to the unit cube."""
        data = task.data
        check_size("measured points for BoTorch's GP", len(data))
        with _RNG_LOCK, torch.enable_grad(), manual_seed(task.seed), warnings.catch_warnings():
            for category in (InputDataWarning, NumericalWarning, OptimizationWarning):
                warnings.simplefilter("ignore", category)
            kernel = get_covar_module_with_dim_scaled_prior(data.X.shape[1])
            model = SingleTaskGP(
                (data.X + 1) / 2,
                data.Y,
                likelihood=self._build_likelihood(data),
                covar_module=ScaleKernel(kernel) if self.tuned else kernel,
            )
            mll = ExactMarginalLogLikelihood(model.likelihood, model)
            try:
                fit_gpytorch_mll(mll)
            except ModelFittingError:  # on exact data every line search can stall at the optimum
                fit_gpytorch_mll(mll, warning_handler=lambda warning: True)
        return model

    def train(self, task: Task, state: GaussianProcessState | None) -> GaussianProcessState:
        model = self.fit_model(task).requires_grad_(False)
        transform = cast(Standardize, model.outcome_transform)
        mean, std = float(transform.means), float(transform.stdvs)
        kernel, likelihood = model.covar_module, model.likelihood
        level = float(getattr(likelihood, "second_noise", likelihood.noise)) * std**2
        rbf = kernel.base_kernel if self.tuned else kernel
        return GaussianProcessState(
            lengthscales=(2 * rbf.lengthscale[0]).tolist(),
            outputscale=(float(kernel.outputscale) if self.tuned else 1.0) * std**2,
            constant=mean + std * float(model.mean_module.constant),
            noise_levels=[[level], [max(level, TUNED_GP_MIN_NOISE * std**2)]],
        )

    def build_belief(self, task: Task, state: GaussianProcessState) -> KernelBelief:
        data, scales = task.data, task.data.X.new_tensor(state.lengthscales)
        likelihood = Likelihood(*scales.new_tensor(state.noise_levels))

        def evaluate_rbf(A: Tensor, B: Tensor) -> Tensor:
            r2 = compute_squared_distances(A / scales, B / scales)
            return state.outputscale * r2.mul(-0.5).exp()

        noise = likelihood.compute_variances(data)[:, 0], likelihood.compute_typical_noise(data)
        return KernelBelief.from_data(evaluate_rbf, state.constant, data.X, data.Y, *noise)

    def _build_likelihood(
        self, data: Measurements
    ) -> FixedNoiseGaussianLikelihood | GaussianLikelihood | None:
        if data.has_variance.any() or data.added_variance is not None:
            std = data.Y.std(correction=min(len(data) - 1, 1))
            terms = (data.Yvar, data.added_variance)
            known = sum(term[:, 0].nan_to_num() for term in terms if term is not None)
            noise, has_unknown = known / (std**2 if std > 1e-8 else 1), not data.has_variance.all()
            return FixedNoiseGaussianLikelihood(noise, learn_additional_noise=has_unknown)
        if not self.tuned:
            return None
        constraint = GreaterThan(TUNED_GP_MIN_NOISE, initial_value=TUNED_GP_INITIAL_NOISE)
        return GaussianLikelihood(noise_constraint=constraint)
