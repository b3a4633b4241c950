"""The contents of a study as a set of records, so that two copies can be compared."""

import json
import math
import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ax.core.base_trial import BaseTrial
from ax.core.experiment import Experiment

from fisher_design.codec import JsonObject
from fisher_design_ax.experiment.history import CORRECTIONS, get_abandoned_arms
from fisher_design_ax.experiment.rows import Row
from fisher_design_ax.private.full_precision import STEP_DECIMALS
from fisher_design_ax.private.objective import get_user_config
from fisher_design_ax.private.revisions import REVISIONS


class Record(NamedTuple):
    """One fact about a trial, or about the study if `trial_index` is None."""

    trial_index: int | None
    subject: str
    value: object


_LOADED_RECORDS: dict[int, set[Record]] = {}  # by `id`, since an experiment is not hashable


def store_loaded_records(experiment: Experiment, design: JsonObject, rows: Iterable[Row]) -> None:
    """Store the experiment's records and reading `rows`, on the first call for each experiment."""
    if id(experiment) not in _LOADED_RECORDS:
        readings = list_reading_records(rows)
        _LOADED_RECORDS[id(experiment)] = list_records(experiment, design) | readings
        weakref.finalize(experiment, _LOADED_RECORDS.pop, id(experiment), None)


def get_loaded_records(experiment: Experiment) -> set[Record]:
    return _LOADED_RECORDS.get(id(experiment), set())


def list_records(experiment: Experiment, design: JsonObject) -> set[Record]:
    """Return the records of everything except readings, derived state and times of completion.

    Args:
        design: The design's saved settings; empty if the experiment has none.
    """
    space, baseline = experiment.search_space, experiment.status_quo
    declarations = {
        "name": experiment.name if experiment.has_name else None,
        "description": experiment.description,
        "parameters": [(p, p.backfill_value, p.default_value) for p in space.parameters.values()],
        "constraints": space.parameter_constraints,
        "objective": get_user_config(experiment),
        "baseline": baseline and (baseline.name, baseline.parameters),
        "runner": experiment.runner and type(experiment.runner),
        **{f"metric {name!r}": type(metric) for name, metric in experiment.metrics.items()},
        **{f"property {key}": value for key, value in experiment._properties.items()},
    }
    declarations.pop(f"property {REVISIONS}", None)
    items = [item for item in declarations.items() if item[1] is not None] + [*design.items()]
    records = {Record(None, subject, _serialize_value(value)) for subject, value in items}
    return records.union(*map(_list_trial_records, experiment.trials.values()))


def list_conflicting_suggestions(experiment: Experiment, stored: Experiment) -> set[Record]:
    """Return a record for each open trial of `stored` that `experiment` created at another time.

    Two writers suggest equal points. A database stores times only to the second.
    """
    records = set()
    for index in experiment.trials.keys() & stored.trials.keys():
        times = [source.trials[index].time_created for source in (experiment, stored)]
        is_same = min(times) in (max(times), max(times).replace(microsecond=0))
        if not (is_same or stored.trials[index].status.is_terminal):
            records.add(Record(index, "created", times[1]))
    return records


def list_reading_records(rows: Iterable[Row], decimals: int | None = None) -> set[Record]:
    """Return a record for each row of Ax's data, with values rounded to `decimals` if given."""
    records = set()
    for index, arm, metric, mean, sem, step in rows:
        subject = f"reading of {metric!r} at arm {arm!r}"
        value = _round_value(mean, decimals), _round_value(sem, decimals)
        records.add(Record(index, subject, (*value, _round_value(step, STEP_DECIMALS))))
    return records


def _round_value(value: float | None, decimals: int | None) -> float | None:
    if value is None or math.isnan(value):
        return None
    return value if decimals is None else round(value, decimals)


def _list_trial_records(trial: BaseTrial) -> Iterator[Record]:
    if trial.status.is_terminal:
        yield Record(trial.index, "status", trial.status)
    for arm in trial.arms:
        yield Record(trial.index, "arm", frozenset(arm.parameters.items()))
    for name in get_abandoned_arms(trial):
        yield Record(trial.index, "abandoned arm", name)
    for key, value in trial.run_metadata.items():
        value = [entry[:-1] for entry in value] if key == CORRECTIONS else value  # without times
        yield Record(trial.index, f"metadata {key!r}", _serialize_value(value))


def _serialize_value(value: object) -> str:
    return json.dumps(value, default=repr, skipkeys=True)
