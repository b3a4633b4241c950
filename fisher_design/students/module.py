"""A user's differentiable `torch.nn.Module`, such as a physical law with unknown constants."""

import copy
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from msgspec import field
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.transformed import undo_scaling
from fisher_design.families.base import Family
from fisher_design.families.decay import DecayPrior, WeightPrior
from fisher_design.laplace import Estimate, EstimateState, Laplace
from fisher_design.laplace.training import LevenbergMarquardt
from fisher_design.measurements import Measurements
from fisher_design.randomness import draw_normal
from fisher_design.scaling import Scaling, build_standard_bounds
from fisher_design.size_limits import LIMITS
from fisher_design.space.parameters import Scale
from fisher_design.students.base import Student, Task
from fisher_design.students.schedule import NETWORK_RESTART_INTERVAL

MODULE_STARTS, WIDE_PRIOR_FACTOR = 3, 300
"""Starts in a restart. One more has a wider prior, in case the initial values are far too small."""
MODULE_STEPS, MAX_WIDENING_ROUNDS, WIDENING_THRESHOLD = 60, 5, 10
"""Training repeats with a wider prior while a parameter moves by this many of its magnitudes."""
MAX_CONSTANT_SIZE, CONSTANT_LOG_VARIANCE, LAYER_LOG_VARIANCE, LAYER_STD = 4, 4.0, 2.0, 2.0
"""A small tensor holds constants with a vague prior. A larger one is a layer with shared decay."""
_INVERSE_SCALES = {"linear": torch.positive, "log": torch.exp, "logit": torch.sigmoid}


class ModuleState(EstimateState, frozen=True):
    """The parameters are `origin` + `magnitudes` θ. Restarts last ran at `restarted_at` points."""

    origin: list[float] = field(name="start")
    magnitudes: list[float] = field(name="sizes")
    restarted_at: int = field(name="challenged")


@dataclass(frozen=True)
class ModuleStudent(Student[ModuleState]):
    """Learns the parameters of `module` that require a gradient, starting from their values.

    Args:
        module: Maps n x d inputs to n x m outputs (or n, for one output), all in the user's units.
            It is never modified: training works on a float64 copy in evaluation mode.
        scales: The transform of each input column, which is inverted before the module is called.
            The Ax plug-in sets this from the search space.
    """

    module: torch.nn.Module
    scales: tuple[Scale, ...] = ()

    state_type = ModuleState
    standard_units = False

    def __post_init__(self) -> None:
        if not isinstance(self.module, torch.nn.Module):
            raise TypeError(f"module must be an instance of torch.nn.Module, not {self.module!r}.")
        count = sum(p.numel() for p in self.module.parameters() if p.requires_grad)
        if not 1 <= count <= LIMITS["trainable values"]:
            raise ValueError(
                f"The module has {count:,} trainable values, and needs from 1 to "
                f"{LIMITS['trainable values']:,}. Make each unknown constant a torch.nn.Parameter."
            )

    @property
    def name(self) -> str:
        return type(self.module).__name__

    def check_module(self, X: Tensor, output_count: int) -> None:
        """Raise `ValueError` unless the untrained module has finite n x m values at `X`."""
        try:
            values = self._call_module(self._flatten_parameters(), X)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"The module fails on a float64 tensor of n x {X.shape[1]} inputs: {error}"
            ) from error
        if values.shape != (len(X), output_count):
            raise ValueError(
                f"The module returns {tuple(values.shape)} for {len(X)} points. It must return "
                f"one row for each point and one column for each of the {output_count} outputs."
            )
        if not values.isfinite().all():
            raise ValueError(
                "The module's values are not finite at some inputs. Initialize its parameters with "
                "plausible values, or narrow the search space."
            )

    def train(self, task: Task, state: ModuleState | None) -> ModuleState:
        data, schedule = _standardize_outputs(task.data)[0], task.build_schedule(state)
        fits = [_train_module(self._restore_estimate(task, state), data)] if state else []
        is_restart_due, restarted_at = schedule.plan_restart(NETWORK_RESTART_INTERVAL)
        if is_restart_due:
            self.check_module(data.X, data.Y.shape[1])
            origin = data.X.new_tensor(state.origin) if state else self._flatten_parameters()
            origin, rng = origin.to(data.X), task.create_rng("module")
            base = _ModuleFamily(self, origin, self._estimate_magnitudes(origin), task.data)
            thetas = draw_normal(MODULE_STARTS, len(origin), rng=rng, like=origin).expm1()
            thetas[0] = 0
            wide = replace(base, magnitudes=WIDE_PRIOR_FACTOR * base.magnitudes)
            for family, theta in [(wide, thetas[0]), *((base, theta) for theta in thetas)]:
                if family.values(theta, data.X).isfinite().all():
                    fits.append(_train_module(Estimate.start(family, theta, data.Y.shape[1]), data))
        if not any(fits):
            raise ValueError("The module cannot be fitted. Initialize it with plausible values.")
        best = max(filter(None, fits), key=lambda fit: fit.total_evidence).estimate
        fields = {"origin": best.family.origin.tolist(), "restarted_at": restarted_at}
        return best.to_state(ModuleState, magnitudes=best.family.magnitudes.tolist(), **fields)

    def build_belief(self, task: Task, state: ModuleState) -> Belief:
        data, scaling = _standardize_outputs(task.data)
        laplace = Laplace(self._restore_estimate(task, state), data)
        return undo_scaling(laplace.build_belief(), scaling)

    def summarize_parameters(
        self, task: Task, state: ModuleState
    ) -> dict[str, tuple[Tensor, Tensor]]:
        """Return the fitted value and posterior standard deviation of each parameter, by name."""
        laplace = Laplace(self._restore_estimate(task, state), _standardize_outputs(task.data)[0])
        family = laplace.family
        values = self._unflatten_parameters(family.origin + family.magnitudes * laplace.theta)
        stds = self._unflatten_parameters(family.magnitudes * laplace.root.norm(dim=1))
        return {name: (values[name], stds[name]) for name in values}

    def _restore_estimate(self, task: Task, state: ModuleState) -> Estimate[_ModuleFamily]:
        origin, magnitudes = map(task.data.X.new_tensor, (state.origin, state.magnitudes))
        family = _ModuleFamily(self, origin, magnitudes, task.data)
        return Estimate.from_state(family, state, origin)

    @cached_property
    def _copy(self) -> torch.nn.Module:
        return copy.deepcopy(self.module).double().eval()

    @cached_property
    def _trainable(self) -> dict[str, Tensor]:
        return {name: p.detach() for name, p in self._copy.named_parameters() if p.requires_grad}

    def _flatten_parameters(self) -> Tensor:
        return torch.cat([p.flatten() for p in self._trainable.values()])

    def _unflatten_parameters(self, flat: Tensor) -> dict[str, Tensor]:
        chunks = flat.split([p.numel() for p in self._trainable.values()])
        pairs = zip(self._trainable.items(), chunks, strict=True)
        return {name: chunk.view(p.shape) for (name, p), chunk in pairs}

    def _estimate_magnitudes(self, origin: Tensor) -> Tensor:
        """Return each parameter's absolute value, or its matrix's RMS; 1 where that is zero."""
        tensors = self._unflatten_parameters(origin).values()
        parts = [p.square().mean().sqrt().expand_as(p) if p.ndim > 1 else p.abs() for p in tensors]
        magnitudes = torch.cat([part.flatten() for part in parts])
        return torch.where(magnitudes > 0, magnitudes, 1.0)

    def _call_module(self, flat: Tensor, X: Tensor) -> Tensor:
        if set(self.scales) - {"linear"}:
            columns = zip(self.scales, X.T, strict=True)
            X = torch.stack([_INVERSE_SCALES[scale](x) for scale, x in columns], 1)
        named_tensors = [*self._copy.named_parameters(), *self._copy.named_buffers()]
        tensors = {name: tensor.detach().to(X.device) for name, tensor in named_tensors}
        tensors |= self._unflatten_parameters(flat.to(X))
        values = torch.func.functional_call(self._copy, tensors, (X.clone(),))
        return values[:, None] if values.ndim == 1 else values


@dataclass(frozen=True, eq=False)
class _ModuleFamily(Family):
    """The module at the parameters `origin` + `magnitudes` θ, standardized by `data`'s outputs."""

    student: ModuleStudent
    origin: Tensor
    magnitudes: Tensor
    data: Measurements

    def values(self, theta: Tensor, X: Tensor) -> Tensor:
        parameters = self.origin + self.magnitudes * theta
        raw = self.student._call_module(parameters, X.reshape(-1, X.shape[-1]))
        return ((raw - self.data.output_mean) / self.data.output_std).reshape(*X.shape[:-1], -1)

    def linearise(self, theta: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
        # Forward mode batches over the parameters, so the module may branch on its inputs.
        def compute_jvp(direction: Tensor) -> Tensor:
            return torch.func.jvp(lambda t: self.values(t, X), (theta,), (direction,))[1]

        with warnings.catch_warnings():
            # The first jvp imports torch's decompositions, which call its deprecated torch.jit.
            warnings.filterwarnings("ignore", "", FutureWarning, module=r"torch\.(_decomp|jit)")
            G = torch.vmap(compute_jvp, chunk_size=64)(torch.eye(len(theta)).to(theta))
        return self.values(theta, X), G.movedim(0, -1).nan_to_num(0, 0, 0)

    @cached_property
    def prior(self) -> DecayPrior:
        priors, constant = [], WeightPrior(CONSTANT_LOG_VARIANCE)
        for name, p in self.student._trainable.items():
            layer = WeightPrior(LAYER_LOG_VARIANCE, {name: LAYER_STD})
            priors += [layer if p.numel() > MAX_CONSTANT_SIZE else constant] * p.numel()
        return DecayPrior.from_weights(priors)


def _standardize_outputs(data: Measurements) -> tuple[Measurements, Scaling]:
    scaling = Scaling(build_standard_bounds(data.X), data.output_mean, data.output_std)
    return scaling.scale_data(data), scaling


def _train_module(estimate: Estimate[_ModuleFamily], data: Measurements) -> Laplace | None:
    """Train, widening the prior of parameters that move far. Return None if the fit overflows."""
    try:
        for _ in range(MAX_WIDENING_ROUNDS):
            estimate = LevenbergMarquardt()(estimate, data, steps=MODULE_STEPS, is_cold=True)
            if estimate.theta.abs().max() < WIDENING_THRESHOLD:
                break
            growth = estimate.theta.abs().clamp_min(1)
            family = replace(estimate.family, magnitudes=estimate.family.magnitudes * growth)
            estimate = Estimate.start(family, estimate.theta / growth, data.Y.shape[1])
        laplace = Laplace(estimate, data)
        return laplace if laplace.evidence.isfinite().all() else None
    except torch.linalg.LinAlgError:
        return None
