"""Validating a warm start, and recording its forecasts and error estimates."""

import json
from copy import replace

import torch
from torch import Tensor

from fisher_design.beliefs.transforms import Moments
from fisher_design.digest import compute_digest
from fisher_design.fitting.gaussian import GaussianFit
from fisher_design.fitting.state import ErrorEstimate, FitState, Forecast
from fisher_design.measurements import Measurements
from fisher_design.observation.links import Links
from fisher_design.observation.model import ObservationModel
from fisher_design.serialization.registry import describe_part
from fisher_design.stopping import MIN_VALIDATION_READINGS
from fisher_design.students.base import Student

ERROR_WINDOW_FRACTION = 0.25
"""The error estimates over this fraction of the latest readings enter the stopping rule."""
MAX_STORED_FORECASTS = 2 * MIN_VALIDATION_READINGS


def validate_state(
    state: FitState | None, student: Student, readings: Measurements, links: Links
) -> FitState:
    """Return `state` in the current format if it is valid for this fit, else an empty state."""
    input_count, output_count = readings.X.shape[1], readings.Y.shape[1]
    kinds = [input_count, links.log.tolist(), links.binary.tolist()]

    def compute_student_digest(version: int | None = None) -> str:
        return compute_digest(json.dumps([describe_part(student, version), kinds]))

    student_digest = compute_student_digest()
    if state and state.format == 1:  # every student was at version 1
        state = replace(state, format=2, student_digest=compute_student_digest(version=1))
    if state is None or state.student_digest != student_digest:
        mean, std = readings.output_mean.tolist(), readings.output_std.tolist()
        return FitState(student_digest=student_digest, output_mean=mean, output_std=std)
    if isinstance(state.student, dict):
        return replace(state, student=student.load_state(state.student, input_count, output_count))
    return state


def compute_data_digest(fitted: GaussianFit) -> str:
    """Return a digest of the readings in the student's units, insensitive to their last digits."""
    data = fitted.scale_data(fitted.observations.readings)
    signs = fitted.observations.censoring_signs
    tensors = (data.X, data.Y, data.Yvar, signs if signs.any() else None)
    return compute_digest(*(tensor for tensor in tensors if tensor is not None))


def is_current(start: GaussianFit) -> bool:
    """Return whether `start` was trained on these readings, under these ids if it stores any."""
    ids = start.observations.readings.ids.tolist()
    return start.state.data_digest == compute_data_digest(start) and start.state.ids in ([], ids)


def forecast_new_readings(
    start: GaussianFit, previous: GaussianFit | None
) -> tuple[ObservationModel, list[Forecast]]:
    """Return the observation model and forecasts of `start`, extended to its new readings.

    The warm start's belief is rebuilt from its training rows, unless `previous` has the same rows.
    """
    model, state, readings = start.observations, start.state, start.observations.readings
    is_new = ~torch.isin(readings.ids, readings.ids.new_tensor(state.ids))
    if not is_new.any() or not model.inliers.observed[~is_new].any(0).all():
        return model, state.forecasts
    old_readings = readings.select_rows(~is_new)
    if previous is None or not old_readings.is_equal_to(previous.observations.readings):
        old_model = ObservationModel.from_state(
            old_readings, model.links, model.bounds, model.schema, state.observations
        )
        previous = replace(start, observations=old_model)
    predicted = model.predict_readings(previous.unscaled_belief, readings.X[is_new])
    forecasts = state.forecasts + list_forecasts(readings.ids[is_new], predicted)
    return model.initialize_rows(is_new, predicted), forecasts[-MAX_STORED_FORECASTS:]


def list_forecasts(ids: Tensor, predicted: Moments) -> list[Forecast]:
    columns = ids, predicted.mean, predicted.variance, predicted.noise
    return list(map(Forecast, *(column.tolist() for column in columns), strict=True))


def compute_window_start(point_count: int) -> int:
    """Return the lowest point count whose estimate affects stopping at `point_count`."""
    return point_count - max(MIN_VALIDATION_READINGS, int(ERROR_WINDOW_FRACTION * point_count))


def append_estimate(estimates: list[ErrorEstimate], latest: ErrorEstimate) -> list[ErrorEstimate]:
    """Return the `estimates` since the last one at or before the window's start, and `latest`."""
    previous = [entry for entry in estimates if entry.point_count < latest.point_count]
    start = compute_window_start(latest.point_count)
    expired_count = sum(entry.point_count <= start for entry in previous)
    return [*previous[max(expired_count - 1, 0) :], latest]
