"""Comparing readings with recorded ones, and logging each replaced value on its trial."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

from ax.core.base_trial import BaseTrial
from ax.core.types import TParameterization

from fisher_design.tables.cell_parsing import Reading
from fisher_design.tables.precision import is_same_value
from fisher_design_ax.experiment.history import CORRECTIONS

Correction = list[object]
"""A column, its old value and its new one."""


def list_corrections(
    recorded: Mapping[str, Reading], incoming: Mapping[str, Reading]
) -> list[Correction]:
    """Return the values and standard errors among `recorded` that `incoming` replaces."""
    corrections: list[Correction] = []
    for name, new in incoming.items():
        if (old := recorded.get(name)) is None:
            continue
        if new.side != old.side or not is_same_value(new.value, old.value):
            corrections.append([name, _format_reading(old), _format_reading(new)])
        if not (math.isnan(new.sem) or is_same_value(new.sem, old.sem)):
            corrections.append([f"{name}_sem", None if math.isnan(old.sem) else old.sem, new.sem])
    return corrections


def list_input_corrections(old: TParameterization, new: TParameterization) -> list[Correction]:
    return [[name, old.get(name), value] for name, value in new.items() if old.get(name) != value]


def select_changes(
    recorded: Mapping[str, Reading], incoming: Mapping[str, Reading]
) -> dict[str, Reading]:
    """Return the `incoming` readings that are new or changed. A missing SEM keeps its old value."""
    changes: dict[str, Reading] = {}
    for name, new in incoming.items():
        if name not in recorded:
            if not math.isnan(new.value):
                changes[name] = new
        elif list_corrections(recorded, {name: new}):
            keeps_sem = math.isnan(new.sem) and not math.isnan(new.value)
            changes[name] = new._replace(sem=recorded[name].sem) if keeps_sem else new
    return changes


def log_corrections(trial: BaseTrial, corrections: list[Correction], source: str) -> None:
    """Append the corrections to the trial's log, with the name of their `source` and the time."""
    if corrections:
        timestamp = datetime.now(UTC).isoformat(timespec="microseconds")
        entries = [[*correction, source, timestamp] for correction in corrections]
        trial.update_run_metadata({CORRECTIONS: trial.run_metadata.get(CORRECTIONS, []) + entries})


def _format_reading(reading: Reading) -> object:
    if math.isnan(reading.value):
        return "failed"
    return str(reading) if reading.side else reading.value
