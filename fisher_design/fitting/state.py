"""A fit's serializable state: the next fit's warm start, from which its belief can be rebuilt."""

from collections.abc import Sequence
from typing import Any

from msgspec import field

from fisher_design.codec import JsonObject, Serializable, decode
from fisher_design.curves.reduction import ReductionState
from fisher_design.observation.model import ObservationState
from fisher_design.outputs.declarations import AnyOutput, CurveOutput


class Forecast(Serializable, frozen=True, array_like=True):
    """What an earlier fit predicted for a reading, out of sample. Each list is by output."""

    reading_id: int
    means: list[float]
    variances: list[float]
    noise_variances: list[float]


class ErrorEstimate(Serializable, frozen=True, array_like=True):
    """The expected squared error of each output, in the fit to `point_count` points."""

    point_count: int
    errors: list[float]


class FitState(Serializable, frozen=True, kw_only=True):
    """The state of a fit of scalar outputs.

    Attributes:
        student_digest: Identifies the student and the kinds of output that the state is valid for.
        data_digest: Identifies the readings that the student was trained on.
        student: The student's state; None before its first training. After decoding it is JSON
            until `Student.load_state` has converted it.
        output_mean: With `output_std`, defines the student's standard units.
        ids: The readings that the student was trained on.
        forecasts: The latest ones, and the `estimates` since, for the stopping rule.
        failures: The state of the classifier of failed trials, if any trial has failed.
    """

    format: int = 2
    student_digest: str = field(name="kind")
    data_digest: str | None = field(name="seen", default=None)
    student: Any = None
    output_mean: list[float] = field(name="centre")
    output_std: list[float] = field(name="spread")
    ids: list[int] = field(default_factory=list)
    observations: ObservationState = ObservationState()
    forecasts: list[Forecast] = field(default_factory=list)
    estimates: list[ErrorEstimate] = field(default_factory=list)
    failures: FitState | None = None


class CurveFitState(Serializable, frozen=True, kw_only=True):
    """The state of a fit with curves. Each list has an entry by output, None for a scalar one.

    Attributes:
        forms: Each curve's length and scale.
        leading: The fit of the scalar outputs and the curves' leading coefficients.
        trailing: The fit of each curve's other coefficients, if it has any.
    """

    format: int = 2
    forms: list[tuple[int, str] | None]
    bases: list[ReductionState | None]
    leading: FitState
    trailing: list[FitState | None]


AnyFitState = FitState | CurveFitState


def list_curve_forms(outputs: Sequence[AnyOutput]) -> list[tuple[int, str] | None]:
    """Return the `forms` that a `CurveFitState` must have to match these `outputs`."""
    return [(len(o.axis), o.scale) if isinstance(o, CurveOutput) else None for o in outputs]


def split_state(
    state: AnyFitState | JsonObject | None, outputs: Sequence[AnyOutput]
) -> tuple[FitState | None, Sequence[ReductionState | None], Sequence[FitState | None]]:
    """Return `leading`, `bases` and `trailing`; None throughout if the curves have changed."""
    state = _decode_state(state) if isinstance(state, dict) else state
    forms, empty = list_curve_forms(outputs), [None] * len(outputs)
    if isinstance(state, CurveFitState) and state.forms == forms:
        return state.leading, state.bases, state.trailing
    return state if isinstance(state, FitState) and not any(forms) else None, empty, empty


def _decode_state(saved: JsonObject) -> AnyFitState:
    """Return the state that `codec.encode` wrote, in this release or an earlier one."""
    if "format" not in saved:
        # Format 1's encoding of outliers is unsupported, so a state with any is refitted.
        data_digest = None if saved["student"].get("wild") else saved["seen"]
        saved = saved | {"format": 1, "seen": data_digest}
    return decode(saved, CurveFitState) if "forms" in saved else decode(saved, FitState)
