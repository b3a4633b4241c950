"""A student fitted to Gaussian data, with the standard units that its weights refer to."""

from copy import replace
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.transformed import undo_scaling
from fisher_design.fitting.state import FitState
from fisher_design.measurements import Measurements
from fisher_design.observation.held_out import HeldOutPredictions
from fisher_design.observation.model import ObservationModel
from fisher_design.scaling import Scaling, build_standard_bounds
from fisher_design.space.target import Target
from fisher_design.students.base import Student, Task, TrainingResult

MAX_MEAN_DRIFT = 2
MAX_LOG_STD_DRIFT = 1
"""Standard units are reused while an output's |mean| and |log std| in them are below these."""
INPUT_DECIMALS = 10
OUTPUT_DECIMALS = 8
"""Standardized data are rounded, far below the noise floor. Training would otherwise amplify the
last-digit differences between two choices of units into different designs."""


@dataclass(frozen=True, eq=False)
class GaussianFit:
    """`student` with its `state`, and the working data of `observations`."""

    student: Student
    observations: ObservationModel
    target: Target
    seed: int
    state: FitState
    training: TrainingResult | None = None
    """The result of training; None if the fit was restored from `state`."""

    @cached_property
    def _output_units(self) -> Tensor:
        return self.observations.bounds.new_tensor([self.state.output_mean, self.state.output_std])

    @cached_property
    def scaling(self) -> Scaling | None:
        """The map to the student's units; None if it uses the data's."""
        bounds = self.observations.bounds
        return Scaling(bounds, *self._output_units) if self.student.standard_units else None

    @cached_property
    def task(self) -> Task:
        """The student's training task, in its units.

        Only a robust student gets the rows without a value: it predicts them, to test outliers.
        """
        data, bounds = self.scale_data(self.observations.working_data), self.observations.bounds
        target, has_value = self.target, data.observed.any(1)
        if not (self.student.is_robust or has_value.all()):
            data = data.select_rows(has_value)
        if self.scaling is not None:
            bounds = build_standard_bounds(bounds)
            target = target.map_points(self.scaling.scale_inputs)
        return Task(data, bounds, target, self.seed, self.observations.schema)

    def scale_data(self, data: Measurements) -> Measurements:
        if self.scaling is None:
            return data
        data = self.scaling.scale_data(data)
        Yvar = None if data.Yvar is None else data.Yvar.float()
        X, Y = data.X.round(decimals=INPUT_DECIMALS), data.Y.round(decimals=OUTPUT_DECIMALS)
        return replace(data, X=X, Y=Y, Yvar=Yvar)

    def unscale_belief(self, belief: Belief) -> Belief:
        return belief if self.scaling is None else undo_scaling(belief, self.scaling)

    @cached_property
    @torch.no_grad()
    def belief(self) -> Belief:
        """The student's belief, in its units."""
        if self.training is not None:
            return self.training.belief
        return self.student.build_belief(self.task, self.state.student)

    @property
    def unscaled_belief(self) -> Belief:
        """The student's belief, in the data's units."""
        return self.unscale_belief(self.belief)

    @property
    def held_out(self) -> HeldOutPredictions:
        """The leave-one-out prediction of each reading, in the data's units."""
        data = self.observations.working_data
        predictions = self.training.held_out if self.training else None
        if predictions is None or len(self.task.data) < len(data):
            predictions = HeldOutPredictions.from_downdate(self.belief, self.scale_data(data))
        return predictions.undo_scaling(*self._output_units) if self.scaling else predictions

    def has_suitable_units(self, observations: ObservationModel) -> Tensor:
        """Return, by output, whether the units of `state` nearly standardize `observations`."""
        data = observations.inliers
        mean, std = self._output_units
        has_similar_std = (data.output_std / std).log().abs() < MAX_LOG_STD_DRIFT
        return has_similar_std & ((data.output_mean - mean).abs() < MAX_MEAN_DRIFT * std)

    def train_student(self, observations: ObservationModel, *, draft: bool = False) -> GaussianFit:
        """Return the fit to `observations`, warm-started from this one.

        Weights are valid only in their units, so those are reused while they are suitable.
        """
        data = observations.inliers
        reuses_units = self.has_suitable_units(observations) & (self.state.student is not None)
        current_units = torch.stack([data.output_mean, data.output_std])
        mean, std = self._output_units.where(reuses_units, current_units).tolist()
        state = replace(self.state, output_mean=mean, output_std=std)
        start = replace(self, observations=observations, state=state, training=None)
        task = replace(start.task, is_rescaled=not reuses_units.all(), is_draft=draft)
        training = self.student.fit(task, self.state.student)
        return replace(start, state=replace(state, student=training.state), training=training)
