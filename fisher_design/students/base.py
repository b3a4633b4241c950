"""The student interface, its training task, and its result types."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import msgspec
import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.stacked import Component, stack_beliefs
from fisher_design.beliefs.weights import WeightBelief
from fisher_design.codec import Serializable, decode
from fisher_design.laplace import Estimate, EstimateState, Laplace
from fisher_design.linalg import predict_left_out
from fisher_design.measurements import Measurements
from fisher_design.observation.held_out import HeldOutPredictions
from fisher_design.outputs.declarations import AnyOutput, BinaryOutput, CurveOutput
from fisher_design.randomness import create_generator, derive_seed
from fisher_design.space.schema import ColumnSchema
from fisher_design.space.target import Target
from fisher_design.students.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Task:
    """Training data, 2 x d bounds, target distribution, seed and the kinds of input columns."""

    data: Measurements
    bounds: Tensor
    target: Target
    seed: int
    schema: ColumnSchema = field(default_factory=ColumnSchema)
    is_rescaled: bool = False
    """Whether the outputs' standard units have changed since the warm start was trained."""
    is_draft: bool = False
    """Whether an approximate fit suffices, because it only serves to screen the readings."""
    interval_factor: float = 1.0
    """The factor on the intervals of the `Schedule`."""

    def build_schedule(self, state: object) -> Schedule:
        """Return the training that is due, given a warm start's `trained_at` and `restarted_at`."""
        trained_at = None if state is None else getattr(state, "trained_at", 0)
        restarted_at = getattr(state, "restarted_at", 0)
        return Schedule(len(self.data), self.interval_factor, trained_at, restarted_at)

    def create_rng(self, purpose: str) -> torch.Generator:
        """Return the random stream keyed by `purpose` and the number of points."""
        return create_generator(self.seed, purpose, len(self.data))

    def select_outputs(self, columns: list[int]) -> Task:
        seed = derive_seed(self.seed, "output", columns[0])
        return replace(self, data=self.data.select_outputs(columns), seed=seed)


class Member(NamedTuple):
    """One model inside a fit: its weight for each output, and its hidden units if it has any."""

    name: str
    weights: list[float]
    hidden: int | None = None


class TrainingResult[S](NamedTuple):
    """A state, its belief, and the leave-one-out predictions if they are cheap to compute."""

    state: S
    belief: Belief
    held_out: HeldOutPredictions | None = None


class NetworkState(EstimateState, frozen=True):
    """The weights and size of a perceptron or a cascade network.

    Attributes:
        trained_at: The number of points that it was trained on.
        restarted_at: The number of points at which new networks last competed with it.
    """

    hidden_units: int = msgspec.field(name="hidden")
    trained_at: int = msgspec.field(name="points")
    restarted_at: int = msgspec.field(name="challenged")

    @classmethod
    def from_estimate(cls, estimate: Estimate, trained_at: int, restarted_at: int) -> NetworkState:
        counts = {"trained_at": trained_at, "restarted_at": restarted_at}
        return estimate.to_state(cls, hidden_units=estimate.family.hidden_units, **counts)


class Student[S = Any](ABC):
    """A kind of surrogate with its settings. Subclasses are frozen dataclasses.

    Training gives a state of the type `S`, from which the belief is rebuilt. So a fit that was
    saved and loaded is the same fit.
    """

    state_type: ClassVar[Any] = Any
    """`S`: a `Serializable`, or by default any plain JSON."""
    version: ClassVar[int] = 1
    """Increment it when the meaning of a state changes. Older warm starts are then dropped."""

    @property
    def standard_units(self) -> bool:
        """Whether tasks come with inputs on [-1, 1] and outputs of about unit variance."""
        return True

    @property
    def is_robust(self) -> bool:
        """Whether outliers, uneven noise, offsets and saturation are learned along with it."""
        return False

    @property
    def name(self) -> str:
        """The display name, as in reports."""
        return type(self).__name__.lower()

    @abstractmethod
    def train(self, task: Task, state: S | None) -> S:
        """Fit the data, starting from the `state` of an earlier fit if there is one."""

    @abstractmethod
    def build_belief(self, task: Task, state: S) -> Belief:
        """Return the belief of a `state` that was trained on `task`."""

    def list_members(self, task: Task, state: S) -> list[Member]:
        """Return the models that the fit consists of."""
        return [Member(self.name, [1.0] * task.data.Y.shape[1], self.count_hidden_units(state))]

    def count_hidden_units(self, state: S) -> int | None:
        """Return the number of hidden units in `state`; None if this is not a network."""
        return state.hidden_units if isinstance(state, NetworkState) else None

    def load_state(self, saved: object, input_count: int, output_count: int) -> S:
        """Return the state that was saved as this JSON, after training on data of this shape."""
        return decode(saved, self.state_type)

    def fit(self, task: Task, state: S | None) -> TrainingResult[S]:
        """Train, then build the belief. Override it if training builds the belief anyway."""
        state = self.train(task, state)
        return TrainingResult(state, self.build_belief(task, state))

    def check_outputs(self, outputs: Sequence[AnyOutput]) -> None:
        """Raise `ValueError` for the kinds of output that this student cannot learn."""
        for output in outputs:
            needs_link = isinstance(output, BinaryOutput | CurveOutput) or output.scale == "log"
            if needs_link and not self.standard_units:
                raise ValueError(
                    f"The student {self.name!r} predicts in the user's units, so it cannot learn "
                    f"{output!r}. Declare an Output on a linear scale, or choose another method."
                )


class Assessment(NamedTuple):
    """A belief, its log evidence by output, and its n x m leave-one-out moments, noise excluded."""

    belief: Belief
    evidence: Tensor
    means: Tensor
    variances: Tensor


class AssessableStudent[S = Any](Student[S]):
    """A student with an evidence and leave-one-out predictions, as the committee requires."""

    @abstractmethod
    def assess_fit(self, task: Task, state: S) -> Assessment:
        """Return the assessment of a `state` that was trained on `task`."""

    def fit(self, task: Task, state: S | None) -> TrainingResult[S]:
        state = self.train(task, state)
        belief, _, means, variances = self.assess_fit(task, state)
        predictions = [(Component.from_belief(belief), means, variances)]
        held_out = HeldOutPredictions.from_components(predictions, task.data)
        return TrainingResult(state, belief, held_out)

    def count_joint_outputs(self, input_count: int) -> int:
        """Return how many outputs one copy should learn; 0 if `input_count` is too large."""
        return 1


class FamilyStudent[S = Any](AssessableStudent[S]):
    """A student that is a `Family` with trained weights."""

    @abstractmethod
    def estimate(self, task: Task, state: S) -> Estimate:
        """Return the estimate that is stored in `state`."""

    def build_belief(self, task: Task, state: S) -> WeightBelief:
        return Laplace(self.estimate(task, state), task.data).build_belief()

    def assess_fit(self, task: Task, state: S) -> Assessment:
        laplace = Laplace(self.estimate(task, state), task.data)
        Y, precision = task.data.Y, laplace.whitening.square()
        precisions = (1 - laplace.leverage).clamp_min(1e-9) * precision
        predictions = predict_left_out(Y, laplace.residuals * precision, precisions, 1 / precision)
        return Assessment(laplace.build_belief(), laplace.evidence, *predictions)


class PerOutputState(Serializable, frozen=True):
    outputs: list[Any]


@dataclass(frozen=True)
class PerOutput(Student[PerOutputState]):
    """An independent copy of a one-output `student` for each output."""

    student: Student

    @property
    def standard_units(self) -> bool:
        return self.student.standard_units

    @property
    def name(self) -> str:
        return self.student.name

    def load_state(self, saved: object, input_count: int, output_count: int) -> PerOutputState:
        copies = decode(saved, PerOutputState).outputs
        return PerOutputState([self.student.load_state(copy, input_count, 1) for copy in copies])

    def train(self, task: Task, state: PerOutputState | None) -> PerOutputState:
        states = state.outputs if state else [None] * task.data.Y.shape[1]
        fits = [self.student.train(task.select_outputs([k]), s) for k, s in enumerate(states)]
        return PerOutputState(fits)

    def build_belief(self, task: Task, state: PerOutputState) -> Belief:
        pairs = ((task.select_outputs([k]), fit) for k, fit in enumerate(state.outputs))
        return stack_beliefs([self.student.build_belief(*pair) for pair in pairs])
