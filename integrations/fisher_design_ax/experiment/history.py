"""Conversion of an Ax experiment's trials to the core's `History`."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable
from itertools import compress

import numpy as np
import torch
from ax.core.base_trial import BaseTrial
from ax.core.batch_trial import BatchTrial
from ax.core.experiment import Experiment
from ax.core.trial_status import TrialStatus
from torch import Tensor

from fisher_design.outputs.declarations import OutputColumns, find_curves, get_column_slices
from fisher_design.space.parameters import Point
from fisher_design.study.history import History
from fisher_design.study.resolved import ResolvedDesign
from fisher_design.tables.cell_parsing import Reading, find_invalid_readings
from fisher_design_ax.experiment.batches import assign_batches
from fisher_design_ax.experiment.rows import (
    MetricValues,
    decode_curve,
    decode_reading,
    iterate_rows,
    list_metrics,
)

_UNFINISHED = (TrialStatus.CANDIDATE, TrialStatus.STAGED, TrialStatus.RUNNING)
_FINISHED = (TrialStatus.FAILED, TrialStatus.COMPLETED)

ArmCache = dict[int, list[tuple[str, Point]]]
"""By trial index, the names and points of arms that are final. Ax hashes an arm at each access."""
_Statuses = dict[tuple[int, str], TrialStatus]

UNATTEMPTED = "never_fairly_measured"
"""In a trial's run metadata: it ended for a reason unrelated to its point."""
EXCLUDED_OUTPUTS = "readings_set_aside"
"""In a trial's run metadata: outputs whose readings count as missing while they are invalid."""
CORRECTIONS = "fisher_design_corrections"
"""In a trial's run metadata: each replaced value, as column, old, new, source and time."""
NOTES = "fisher_design_notes"
"""In a trial's run metadata: the text of a sheet's column of notes."""


def get_abandoned_arms(trial: BaseTrial) -> set[str]:
    """Return the names of individually abandoned arms, which only a batch trial has."""
    return trial.abandoned_arm_names if isinstance(trial, BatchTrial) else set()


def is_unattempted(trial: BaseTrial) -> bool:
    """Return whether the trial ended without a measurement attempt, so its point is available."""
    return trial.status == TrialStatus.STALE or UNATTEMPTED in trial.run_metadata


def fingerprint_trials(experiment: Experiment) -> list[object]:
    """Return a value that changes when a trial is added or changes state. It omits readings."""
    return [
        (t.status, is_unattempted(t), get_abandoned_arms(t), t.status.is_candidate and len(t.arms))
        for t in experiment.trials.values()
    ]


def read_history(
    experiment: Experiment,
    design: ResolvedDesign,
    declared_outputs: set[str] | None,
    arm_cache: ArmCache,
) -> History:
    """Return the experiment's trials, and warn of excluded or far-out-of-range ones.

    Ax's list of pending points is not used: it keeps abandoned and partly measured trials.

    Args:
        declared_outputs: Every name that has been an output, or None if there is no record.
        arm_cache: Read and extended. It must be cleared when a trial's inputs change.
    """
    encoding, spans = design.encoding, get_column_slices(design.output_columns)
    statuses, points = _list_arms(experiment, encoding.backfill, arm_cache)
    indices = [index for index, _ in statuses]
    trials = [experiment.trials[index] for index in indices]
    is_excluded = _find_excluded_outputs(trials, list(spans))
    readings, off_axis = _read_readings(experiment, design.output_columns, statuses, is_excluded)
    Y, sem, sides = readings
    missing = torch.stack([Y[:, span].isnan().all(1) for span in spans.values()], 1)
    has_reading = ~missing.all(1)

    X = encoding.encode_points(points)
    is_encodable = X.isfinite().all(1)
    for name, p in encoding.fixed.items():
        is_encodable &= _build_mask(point.get(name, p.value) == p.value for point in points)
    if unencodable := list(compress(indices, (has_reading & ~is_encodable).tolist())):
        warnings.warn(
            f"Trials {unencodable} are left out of the model: they have an undeclared choice, "
            "another value of a fixed parameter, a value off a log scale, or no value of a "
            "parameter that lacks a backfill value.",
            stacklevel=1,
        )

    reported = experiment.lookup_data().metric_names
    former_metrics = list_metrics(declared_outputs or reported) - list_metrics(spans)
    answered, with_former_metric = _find_answered(experiment, former_metrics)
    superseded = ~has_reading & _build_mask(index in with_former_metric for index in indices)
    if declared_outputs is not None:  # otherwise an output may be misspelt
        answered -= set(compress(indices, superseded.tolist()))

    is_unfinished = _build_mask(status in _UNFINISHED for status in statuses.values())
    is_attempted = _build_mask(not is_unattempted(trial) for trial in trials)
    measured, pending = is_encodable & has_reading, is_encodable & is_unfinished & missing.any(1)
    unmeasured = is_encodable & ~has_reading & ~pending & ~superseded & is_attempted
    batch_by_trial = assign_batches(experiment)
    history = History(
        output_columns=design.output_columns,
        arms=list(statuses),
        points=points,
        X=X,
        Y=Y,
        sem=sem,
        censoring_signs=sides,
        missing=missing,
        batches=torch.tensor([batch_by_trial[index] for index in indices], dtype=torch.long),
        measured=measured,
        pending=pending,
        unusable=measured & (is_excluded & missing).any(1),
        unsuccessful=unmeasured,
        failed=unmeasured & _build_mask(status in _FINISHED for status in statuses.values()),
        superseded=superseded,
        answered_count=len(answered),
        reported_metrics=reported,
        off_axis_curves=off_axis,
    )
    history.warn_of_out_of_bounds_readings()
    return history


def _list_arms(
    experiment: Experiment, backfill: Point, arm_cache: ArmCache
) -> tuple[_Statuses, list[Point]]:
    """Return each arm's status, and its point."""
    statuses, points = {}, []
    for index, trial in sorted(experiment.trials.items()):
        status, abandoned = trial.status, get_abandoned_arms(trial)
        arms = arm_cache.get(index) or [(arm.name, arm.parameters) for arm in trial.arms]
        if not status.is_candidate:
            arm_cache[index] = arms
        for name, point in arms:
            statuses[index, name] = TrialStatus.ABANDONED if name in abandoned else status
            points.append(backfill | point)
    return statuses, points


def _read_readings(
    experiment: Experiment, columns: OutputColumns, statuses: _Statuses, is_excluded: Tensor
) -> tuple[Tensor, list[tuple[int, str]]]:
    """Return each arm's last readings, 3 x arms x m, and `History.off_axis_curves`.

    Only a completed trial's last step is final. Where `is_excluded` (arms x outputs) is true,
    invalid readings count as missing.
    """
    values: dict[tuple[int, str], MetricValues] = {arm: {} for arm in statuses}
    latest_steps: dict[tuple[int, str, str], float] = defaultdict(lambda: -math.inf)
    for trial, arm, name, mean, sem, step in iterate_rows(experiment.lookup_data()):
        if (status := statuses.get((trial, arm))) is not None:
            step = math.inf if math.isnan(step) else step
            is_final = status.is_completed or (status.expecting_data and step == math.inf)
            if is_final and step >= latest_steps[trial, arm, name]:
                latest_steps[trial, arm, name], values[trial, arm][name] = step, (mean, sem)
    table, off_axis = np.empty((len(statuses), len(columns), 3)), []
    curves, spans = find_curves(columns), get_column_slices(columns)
    for cells, ((index, arm), arm_values) in zip(table, values.items(), strict=True):
        for name, span in spans.items():
            reading = decode_reading(arm_values, name)
            if name not in curves:
                cells[span] = reading
                continue
            cells[span] = decode_curve(arm_values, curves[name], experiment.trials[index], arm)
            if np.isnan(cells[span, 0]).all() and not math.isnan(reading.value):
                off_axis.append((index, name))
    declarations, output_spans = list(columns.values()), list(spans.values())
    for row, output in is_excluded.nonzero().tolist():
        span = output_spans[output]
        means, sems, sides = table[row, span].T
        invalid, _ = find_invalid_readings(declarations[span.start], means, sides, sems)
        table[row, span][invalid] = Reading(math.nan)
    return torch.from_numpy(table.transpose(2, 0, 1).copy()), off_axis


def _find_excluded_outputs(trials: list[BaseTrial], outputs: list[str]) -> Tensor:
    """Return which outputs each trial lists under `EXCLUDED_OUTPUTS`, trials x outputs."""
    is_excluded = np.zeros((len(trials), len(outputs)), bool)
    for row, trial in enumerate(trials):
        if names := trial.run_metadata.get(EXCLUDED_OUTPUTS):
            is_excluded[row] = [name in names for name in outputs]
    return torch.from_numpy(is_excluded)


def _find_answered(experiment: Experiment, metrics: set[str]) -> tuple[set[int], set[int]]:
    """Return the completed trials with a value of any metric, and of one of these `metrics`."""
    frame = experiment.data.full_df
    frame = frame[frame["mean"].notna()]
    completed = experiment.trial_indices_by_status[TrialStatus.COMPLETED]
    with_metric = frame["trial_index"][frame["metric_name"].isin(metrics)]
    return completed & set(frame["trial_index"].tolist()), completed & set(with_metric.tolist())


def _build_mask(values: Iterable[bool]) -> Tensor:
    return torch.tensor(list(values), dtype=torch.bool)
