"""The students as BoTorch models."""

import json
from collections.abc import Sequence
from typing import cast

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import FantasizeMixin, Model, ModelList
from botorch.posteriors import Posterior
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.stacked import stack_beliefs
from fisher_design.beliefs.transformed import select_outputs
from fisher_design.beliefs.updated import UpdatedBelief
from fisher_design.botorch.posterior import BeliefPosterior
from fisher_design.codec import JsonObject
from fisher_design.design import Fit, fit
from fisher_design.measurements import Measurements
from fisher_design.method import METHODS
from fisher_design.serialization.registry import describe_part
from fisher_design.space.target import Target
from fisher_design.students.base import Student
from fisher_design.students.perceptron import Perceptron


class BeliefModel(Model, FantasizeMixin):
    """A belief as a BoTorch model, whose posterior is joint over points and outputs.

    `output_weights` are the defaults of the trace criterion.
    """

    likelihood = None  # read by `fantasize`; the noise model is part of the belief

    def __init__(
        self,
        belief: Belief,
        num_inputs: int,
        output_weights: Tensor,
        batch_shape: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.belief, self.num_inputs, self.output_weights = belief, num_inputs, output_weights
        self._batch_shape = torch.Size(batch_shape)
        # Ax reads a model's dtype and device from its first parameter.
        self.anchor = torch.nn.Parameter(output_weights.new_zeros(()), requires_grad=False)

    @staticmethod
    def from_source(source: Fit | Model) -> BeliefModel:
        """Wrap a fit, or concatenate the outputs of the models in a `ModelList`."""
        if isinstance(source, Fit):
            return BeliefModel(source.belief, source.data.X.shape[1], source.output_weights)
        if isinstance(source, ModelList):
            models = [BeliefModel.from_source(cast(Model, model)) for model in source.models]
            weights = torch.cat([model.output_weights for model in models])
            belief = stack_beliefs([model.belief for model in models])
            return BeliefModel(belief, models[0].num_inputs, weights, source.batch_shape)
        if not isinstance(source, BeliefModel):
            raise TypeError(f"Pass a PrunedMLP or a Committee, not {type(source).__name__}.")
        return source

    @property
    def num_outputs(self) -> int:
        return len(self.output_weights)

    @property
    def batch_shape(self) -> torch.Size:
        return self._batch_shape

    def validate_inputs(self, X: Tensor, name: str = "X") -> Tensor:
        """Return `X` in double precision, after checking that it is `batch_shape x q x d`."""
        if X.ndim < 2 or X.shape[-1] != self.num_inputs:
            raise ValueError(
                f"{name} has shape {tuple(X.shape)}, but the model has {self.num_inputs} inputs. "
                f"Give one row for each point, ... x q x {self.num_inputs}."
            )
        return X.double()

    def subset_output(self, idcs: list[int]) -> BeliefModel:
        belief, weights = select_outputs(self.belief, idcs), self.output_weights[list(idcs)]
        return BeliefModel(belief, self.num_inputs, weights, self.batch_shape)

    def posterior(  # type: ignore[override]
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """Return the joint posterior at `X`, `batch_shape x q x d`."""
        points = self.validate_inputs(X)
        belief = select_outputs(self.belief, output_indices) if output_indices else self.belief
        added = belief.noise(points) if observation_noise is True else observation_noise
        noise = points.new_zeros(*X.shape[:-1], len(belief.typical_noise)) + added  # False adds 0
        posterior = BeliefPosterior(belief, points, noise, get_result_dtype(X))
        return posterior if posterior_transform is None else posterior_transform(posterior, X)

    def condition_on_observations(  # type: ignore[override]
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None
    ) -> BeliefModel:
        """Condition on `Y` (`batch_shape x q x m`) at `X`, without retraining.

        `noise` holds their variances, and defaults to the fitted noise. NaN in `Y` is missing.
        """
        X = self.validate_inputs(X)
        shape = (X.shape[-2], self.num_outputs)
        if Y.shape[-2:] != shape or Y.isinf().any():
            raise ValueError(
                f"Y must be finite and end in the shape {shape}, with a row for each point and a "
                f"column for each output. Its shape is {tuple(Y.shape)}."
            )
        belief = self.belief
        if X.shape[-2]:
            default = belief.noise(X)
            noise = default if noise is None else default.where(noise.isnan(), noise.double())
            belief = UpdatedBelief(belief, X, Y.double(), noise)
        elif batch := Y.shape[:-2]:  # one missing reading gives the belief its batch shape
            X, Y = X.new_zeros(1, self.num_inputs), X.new_full((*batch, 1, shape[1]), torch.nan)
            belief = UpdatedBelief(belief, X, Y, belief.noise(X))
        batch = torch.broadcast_shapes(self.batch_shape, X.shape[:-2], Y.shape[:-2])
        return BeliefModel(belief, self.num_inputs, self.output_weights, batch)

    def get_extra_state(self) -> Tensor:
        raise NotImplementedError(
            "This model is a view of another and has no state of its own. Save the PrunedMLP, "
            "Committee or experiment that it came from."
        )

    def set_extra_state(self, state: Tensor) -> None:
        self.get_extra_state()


class StudentModel(BeliefModel):
    """A student, trained when the model is built. Its `state_dict` holds the fit and its data.

    Args:
        train_X: `n x d`, in any units.
        train_Y: `n x m`, in any units. NaN marks a missing value.
        train_Yvar: `n x m` known noise variances. NaN marks an unknown one.
        student: Defaults to the class's `default_student`.
        bounds: `2 x d`, where the model will be used. Defaults to the range of `train_X`.
        seed: The random seed of the training.
        keep_data: Whether `load_state_dict` ignores a fit to other data. Required by
            cross-validation that loads the full model's state into each fold, as Ax's does.
    """

    default_student: Student = Perceptron()

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        train_Yvar: Tensor | None = None,
        *,
        student: Student | None = None,
        bounds: Tensor | None = None,
        seed: int = 0,
        keep_data: bool = False,
    ) -> None:
        data = Measurements(train_X, train_Y, train_Yvar)
        bounds = torch.stack(data.X.aminmax(dim=0)) if bounds is None else bounds
        if bounds.shape != (2, data.X.shape[1]):
            raise ValueError(f"bounds must be 2 x {data.X.shape[1]}, not {tuple(bounds.shape)}.")
        student = student or self.default_student
        fitted = fit(student, data, bounds=bounds, target=Target(data.X), seed=seed)
        super().__init__(fitted.belief, data.X.shape[1], fitted.output_weights)
        self._fit, self._bounds, self._keep_data = fitted, bounds, keep_data
        self.members = fitted.members

    def get_extra_state(self) -> Tensor:
        """Serialize the fit as JSON bytes, since its tensor shapes depend on the data."""
        saved = {
            "model": self._get_signature(),
            "data": self._serialize_data(),
            "bounds": self._bounds.tolist(),
            "seed": self._fit.task.seed,
            "fit": self._fit.saved_state,
        }
        return torch.frombuffer(bytearray(json.dumps(saved), "ascii"), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        saved = json.loads(state.cpu().numpy().tobytes())
        signature, student = self._get_signature(), self._fit.student
        name, version, _ = json.loads(saved["model"]["student"])
        if name == json.loads(signature["student"])[0] and version < student.version:
            signature["student"] = saved["model"]["student"]  # an older version is refitted
        if saved["model"] != signature:
            raise ValueError(
                f"The state is for another student or shape, {saved['model']}. Load it into "
                "a model built with the same student, inputs and outputs."
            )
        if self._keep_data and json.dumps(saved["data"]) != json.dumps(self._serialize_data()):
            return
        tensor = self._fit.data.X.new_tensor
        data, bounds = Measurements(*map(tensor, saved["data"])), tensor(saved["bounds"])
        target, seed = Target(data.X), saved["seed"]
        fitted = fit(student, data, bounds=bounds, target=target, seed=seed, state=saved["fit"])
        self.belief, self.output_weights = fitted.belief, fitted.output_weights
        self._fit, self._bounds, self.members = fitted, bounds, fitted.members

    def _get_signature(self) -> JsonObject:
        student = json.dumps(describe_part(self._fit.student))
        return {"student": student, "inputs": self.num_inputs, "outputs": self.num_outputs}

    def _serialize_data(self) -> list[object]:
        data = self._fit.data
        return [t.tolist() for t in (data.X, data.Y, data.Yvar) if t is not None]


class PrunedMLP(StudentModel):
    """The paper's pruned perceptron. See `StudentModel` for the arguments."""


class Committee(StudentModel):
    """The committee of `method="auto"`. See `StudentModel` for the arguments."""

    default_student = METHODS["auto"].student


def get_result_dtype(X: Tensor) -> torch.dtype:
    """Return the dtype of `X`, or float64 if it is an integer type."""
    return X.dtype if X.is_floating_point() else torch.float64
