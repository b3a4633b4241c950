"""Full-precision copies of readings. Ax stores 15 decimals, so 3.3e-12 would keep four digits.

The design's node saves them with its settings. A database does not save the node when a trial
completes, so there they are also stored in the trial's properties.
"""

import io
import json
import math
from collections.abc import Iterable
from functools import partial

import pandas as pd
from ax.core.data import Data, DataRow
from ax.core.experiment import Experiment

from fisher_design_ax.experiment.rows import Row, iterate_rows
from fisher_design_ax.private.revisions import add_revision

STEP_DECIMALS = 9
"""Steps are compared to this many decimals, one fewer than any release of Ax stores."""
_PARSING_TOLERANCE = 1e-14
"""The relative error that parsing a stored reading may add."""
_STORED_DECIMALS = (10, 15)  # in files written by Ax 1.3 and by Ax 1.4

_KEY = "fisher_design_readings"


def serialize_readings(rows: Iterable[Row]) -> str:
    """Serialize `rows` at full precision, as a string so that Ax does not traverse them."""
    return json.dumps([[None if v != v else v for v in row] for row in rows], separators=(",", ":"))


def restore_readings(experiment: Experiment, text: str) -> list[Row]:
    """Replace rounded readings by the saved ones that they match, and return all saved rows.

    Ax writes a trial and its data in separate transactions, so a database may lack a row that is in
    the trial's properties. That row is added.
    """
    trials = experiment.trials.values()
    trial_rows = [Row(*row) for t in trials for row in json.loads(t._properties.get(_KEY, "[]"))]
    saved = [*(Row(*row) for row in json.loads(text)), *trial_rows]
    if not saved:
        return saved
    exact = pd.DataFrame([row[3:] for row in saved], dtype=float)
    rounded = zip(*(_round_like_ax(exact, decimals) for decimals in _STORED_DECIMALS), strict=True)
    rows = list(experiment.data._data_rows)
    current = {(r.trial_index, r.arm_name, r.metric_name, _round_step(r.step)): r for r in rows}
    node_row_count, exact_values = len(saved) - len(trial_rows), exact.to_numpy().tolist()
    for row_index, variants in enumerate(rounded):
        (index, arm, name, *_), (mean, sem, step) = saved[row_index], exact_values[row_index]
        if row := current.get(key := (index, arm, name, _round_step(step))):
            if any(_is_close(row.mean, m) and _is_close(row.se, s) for m, s, _ in variants):
                row.mean, row.se = mean, sem
        elif row_index >= node_row_count and experiment.db_id and name in experiment.metrics:
            signature = experiment.metrics[name].signature
            current[key] = DataRow(index, arm, name, signature, mean, sem, step=step)
            rows.append(current[key])
    experiment.data = Data(data_rows=rows)
    return saved


def track_attached_readings(experiment: Experiment) -> None:
    """Copy each reading that is attached from now on to its trial's properties, which Ax saves.

    Ax has no hook between attaching data and writing them, so this wraps `attach_data` on this one
    experiment. A test fails if Ax gains another way to change an experiment's data.
    """
    vars(experiment).setdefault("attach_data", partial(_attach_data, experiment))


def _attach_data(experiment: Experiment, data: Data, **options: object) -> None:
    type(experiment).attach_data(experiment, data, **options)
    copy_readings_to_trials(experiment, data.trial_indices)


def copy_readings_to_trials(experiment: Experiment, indices: Iterable[int]) -> None:
    """Copy the current readings of the trials at `indices` to their properties."""
    by_trial: dict[int, list[Row]] = {index: [] for index in indices}
    for row in iterate_rows(experiment.data):
        by_trial.get(row.trial_index, []).append(row)
    for index, rows in by_trial.items():
        experiment.trials[index]._properties[_KEY] = serialize_readings(rows)
        add_revision(experiment.trials[index])


def _round_like_ax(table: pd.DataFrame, decimals: int) -> list[list[float]]:
    text = table.to_json(orient="split", double_precision=decimals)
    return pd.read_json(io.StringIO(text), orient="split", dtype=False).to_numpy(float).tolist()


def _round_step(step: float | None) -> float | None:
    return None if step is None or math.isnan(step) else round(step, STEP_DECIMALS)


def _is_close(loaded: float | None, rounded: float) -> bool:
    if loaded is None or math.isnan(loaded):
        return math.isnan(rounded)
    return math.isclose(loaded, rounded, rel_tol=_PARSING_TOLERANCE)
