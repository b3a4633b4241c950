"""Recording a table of measurements as trials."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
import pandas as pd
from ax.api.client import Client
from ax.core.arm import Arm
from ax.core.base_trial import BaseTrial
from ax.core.data import Data, DataRow
from ax.core.trial_status import TrialStatus

from fisher_design.remedies import warn_caller
from fisher_design.size_limits import check_size
from fisher_design.tables.cell_parsing import Reading
from fisher_design.tables.readings import read_measurements
from fisher_design_ax.experiment.batches import label_table_batch
from fisher_design_ax.experiment.history import get_abandoned_arms
from fisher_design_ax.experiment.rows import encode_readings
from fisher_design_ax.private import client as internals
from fisher_design_ax.private.changes import replace_points
from fisher_design_ax.sheets.changes import check_new_option, find_changes
from fisher_design_ax.sheets.corrections import (
    list_corrections,
    list_input_corrections,
    log_corrections,
    select_changes,
)
from fisher_design_ax.sheets.provenance import set_origin


def attach_measurements(
    client: Client, frame: pd.DataFrame, *, new: bool | None = None
) -> list[int]:
    """Record a table's new readings, and return the indices of the trials that change.

    A row with the inputs of a running trial completes it. An earlier table that is attached again
    adds only its new rows and cells, with a warning. Any other row with an output becomes a
    completed trial, whose inputs may lie outside the bounds and constraints.

    The entire table is validated first: if this raises, nothing has been attached.

    Args:
        frame: Has a column for each tunable parameter and each output, and may have standard
            errors in `<output>_sem`. Other columns are ignored. An empty cell is a missing value.
            A reading may be a limit such as "<0.5", or for a binary output a word such as "pass".
        new: By default, a table is rejected if its rows could be either recorded trials or new
            measurements. True counts every row as a new measurement. False declares an earlier
            table: equal rows are skipped, and a changed reading is a correction.
    """
    check_new_option(new)
    node, experiment = internals.get_node(client), internals.get_experiment(client)
    snapshot = node.get_snapshot()
    encoding, history = snapshot.design.encoding, snapshot.history
    table = read_measurements(frame, encoding, snapshot.design.output_columns)
    changes = find_changes(table, experiment, snapshot, new)
    history_rows, means, corrects_inputs, repeated, messages = changes
    has_change = means.notna().any(axis=1).to_numpy()
    was_measured = np.append(history.measured.numpy(), False)[history_rows]
    check_size("measured points", history.measured_count + int((has_change & ~was_measured).sum()))
    points = encoding.extract_points(table.inputs[has_change & (history_rows < 0)])
    for message in messages:
        warn_caller(message)

    trials = [experiment.new_trial().add_arm(Arm(parameters=point)) for point in points]
    new_arms = ((trial.index, trial.arms[0].name) for trial in trials)
    arms = [history.arms[row] if row >= 0 else next(new_arms) for row in history_rows[has_change]]
    is_first = ~was_measured[has_change]
    newly_measured = [experiment.trials[index] for index, _ in compress(arms, is_first)]
    set_origin(newly_measured, repeated, table.other_columns[has_change & ~was_measured])
    label_table_batch(trials)
    changed_rows = compress(table._replace(means=means).list_rows(), has_change)
    readings = dict(zip(arms, changed_rows, strict=True))
    for arm, history_row in compress(zip(arms, history_rows[has_change], strict=True), ~is_first):
        recorded = history.get_readings(history_row)
        readings[arm] = select_changes(recorded, readings[arm])
        corrections = list_corrections(recorded, readings[arm])
        log_corrections(experiment.trials[arm[0]], corrections, "table")

    measured_arms = {*arms, *compress(history.arms, history.measured.tolist())}
    matched = [history.arms[row] for row in history_rows[history_rows >= 0]]
    trials = [experiment.trials[index] for index in sorted({index for index, _ in arms + matched})]
    finished = [trial for trial in trials if _can_complete(trial, measured_arms)]
    record_readings(client, readings, finished)

    corrected = {}
    new_points = encoding.extract_points(table.inputs[corrects_inputs])
    for row, point in zip(history_rows[corrects_inputs], new_points, strict=True):
        trial = experiment.trials[history.arms[row][0]]
        corrected[trial.index] = point
        log_corrections(trial, list_input_corrections(history.points[row], point), "table")
    if corrected:
        replace_points(node, corrected)
        internals.save_to_database(client, [experiment.trials[index] for index in corrected])
    changed = [*(index for index, _ in arms), *corrected, *(trial.index for trial in finished)]
    return list(dict.fromkeys(changed))


def _can_complete(trial: BaseTrial, measured_arms: set[tuple[int, str]]) -> bool:
    """Return whether `trial` is unfinished, and each arm is in `measured_arms` or abandoned."""
    abandoned = get_abandoned_arms(trial)
    return not trial.status.is_terminal and all(
        (trial.index, arm.name) in measured_arms or arm.name in abandoned for arm in trial.arms
    )


def record_readings(
    client: Client,
    readings: Mapping[tuple[int, str], Mapping[str, Reading]],
    finished: Sequence[BaseTrial],
) -> None:
    """Attach validated `readings` by trial index and arm name, and complete the `finished` trials.

    `Client.complete_trial` copies all earlier data, which makes many calls quadratic in time.
    """
    experiment = internals.get_experiment(client)
    trials = {index: experiment.trials[index] for index, _ in readings}
    trials |= {trial.index: trial for trial in finished}
    columns = internals.get_node(client).get_design().output_columns
    values = {
        (index, arm): encode_readings(row, columns, trials[index], arm)
        for (index, arm), row in readings.items()
    }
    if new_metrics := {name for row in values.values() for name in row} - experiment.metrics.keys():
        client.configure_tracking_metrics(sorted(new_metrics))
    metrics = experiment.metrics
    rows = [
        DataRow(index, arm, name, metrics[name].signature, mean, sem, step=np.nan)
        for (index, arm), arm_values in values.items()
        for name, (mean, sem) in arm_values.items()
    ]
    for trial in trials.values():
        if trial.status in (TrialStatus.CANDIDATE, TrialStatus.STAGED):
            trial.mark_running(no_runner_required=True, unsafe=True)
    if rows:
        experiment.attach_data(Data(data_rows=rows))
    for trial in finished:
        trial.mark_completed()
    internals.save_to_database(client, list(trials.values()))
