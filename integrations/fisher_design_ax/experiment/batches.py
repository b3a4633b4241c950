"""Which trials were measured together, and so may share an offset such as a day's calibration.

A batch is the trials that were suggested with no result arriving in between, or one attached
table. Trials are labelled at creation, since a database stores times only to the second.
"""

import math
from collections.abc import Sequence
from datetime import datetime

from ax.core.base_trial import BaseTrial
from ax.core.experiment import Experiment

from fisher_design.codec import JsonObject

_KEY = "fisher_design_batch"
MIN_BATCH_GAP_SECONDS = 60
"""Among unlabelled trials, a new batch requires a result and at least this interval."""


def build_batch_metadata(experiment: Experiment) -> JsonObject:
    """Return the metadata that labels the batch of a generator run created now."""
    ended = (i for i, t in experiment.trials.items() if t.status.is_completed or t.status.is_failed)
    return {_KEY: f"after {len({*ended, *experiment.data.trial_indices})} results"}


def label_table_batch(trials: Sequence[BaseTrial]) -> None:
    """Label these new `trials` as one batch."""
    for trial in trials:
        trial.update_run_metadata({_KEY: f"table from trial {trials[0].index}"})


def assign_batches(experiment: Experiment) -> dict[int, int]:
    """Return the index of the first trial of each trial's batch, by trial index.

    Trials of format 1, of other nodes and of `attach_trial` have no label, and are grouped by time.
    """
    batch_by_trial: dict[int, int] = {}
    batch_by_label: dict[object, int] = {}
    unlabeled: list[BaseTrial] = []
    for index, trial in sorted(experiment.trials.items()):
        metadata = (trial.run_metadata, *(run.gen_metadata or {} for run in trial.generator_runs))
        if label := next((source[_KEY] for source in metadata if _KEY in source), None):
            batch_by_trial[index], unlabeled = batch_by_label.setdefault(label, index), []
            continue
        if unlabeled and _is_new_batch(trial, unlabeled):
            unlabeled = []
        unlabeled.append(trial)
        batch_by_trial[index] = unlabeled[0].index
    return batch_by_trial


def is_suggested(trial: BaseTrial) -> bool:
    """Return whether a generator, and not the user, chose the trial's points."""
    return any(run.generator_run_type != "MANUAL" for run in trial.generator_runs)


def _is_new_batch(trial: BaseTrial, batch: Sequence[BaseTrial]) -> bool:
    if is_suggested(trial) != is_suggested(batch[-1]):
        return True
    created = _get_timestamp(trial.time_created)
    has_result = any(_get_timestamp(other.time_completed) <= created for other in batch)
    return has_result and created - _get_timestamp(batch[-1].time_created) >= MIN_BATCH_GAP_SECONDS


def _get_timestamp(time: datetime | None) -> float:
    return math.inf if time is None else int(time.timestamp())
