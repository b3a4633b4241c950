"""A read-only view of a study's declarations and trials."""

from functools import cached_property

import numpy as np
import pandas as pd
from ax.api.client import Client

from fisher_design.codec import JsonObject
from fisher_design.settings import Options
from fisher_design_ax.experiment.history import CORRECTIONS, NOTES
from fisher_design_ax.experiment.rows import iterate_rows, list_metrics
from fisher_design_ax.private import client as internals


class Study:
    """A study at one moment. Its tables have a row for each arm, by trial index.

    Attributes:
        encoding: The parameters and constraints.
        outputs: The outputs as they are declared.
        options: The options of `configure_design`, with checked copies of their tables.
        initial_trials: The size of the initial design.
        metadata: A copy of each trial's run metadata.
        abandoned: Whether each trial was abandoned.
    """

    def __init__(self, client: Client) -> None:
        snapshot = internals.get_node(client).get_snapshot()
        design, self._history = snapshot.design, snapshot.history
        experiment, self._index = internals.get_experiment(client), self._history.trial_index
        trials = [experiment.trials[index] for index in self._index]
        self.metadata = pd.Series([dict(t.run_metadata) for t in trials], self._index, object)
        self.abandoned = pd.Series([t.status.is_abandoned for t in trials], self._index, bool)
        self._data = experiment.lookup_data()
        self.encoding, self.initial_trials = design.encoding, design.initial_count
        self.outputs = list(design.settings.outputs)
        self.options: JsonObject = {k: getattr(design.settings, k) for k in Options.__annotations__}

    @cached_property
    def points(self) -> pd.DataFrame:
        """A column for each parameter."""
        return pd.DataFrame(self._history.points, self._index, list(self.encoding.parameters))

    @cached_property
    def readings(self) -> pd.DataFrame:
        """The current readings. Where `sides` is not 0, a reading is a limit."""
        return pd.DataFrame(self._history.Y.numpy().copy(), self._index, self._history.column_names)

    @cached_property
    def sems(self) -> pd.DataFrame:
        """The readings' stated standard errors, with NaN where there is none."""
        sems = self._history.sem.masked_fill(self._history.Y.isnan(), np.nan)
        return pd.DataFrame(sems.numpy(), self._index, self._history.column_names)

    @cached_property
    def other_metrics(self) -> pd.DataFrame:
        """The last values of the metrics that are not outputs, such as an earlier design's."""
        outputs = list_metrics(o.name for o in self.outputs) | set(self._history.column_names)
        values: dict[tuple[int, str], dict[str, float]] = {arm: {} for arm in self._history.arms}
        for row in iterate_rows(self._data):
            if row.metric_name not in outputs:
                values.get((row.trial_index, row.arm_name), {})[row.metric_name] = row.mean
        return pd.DataFrame(list(values.values()), self._index, dtype=float)

    @cached_property
    def sides(self) -> pd.DataFrame:
        """-1 where the true reading is below that in `readings`, 1 where above, and else 0."""
        signs = self._history.censoring_signs.long().numpy()
        return pd.DataFrame(signs, self._index, self._history.column_names)

    @cached_property
    def status(self) -> pd.Series:
        """One of "open", "completed", "failed", or "unused" if it was abandoned or left out."""
        history = self._history
        masks = [mask.numpy() for mask in (history.pending, history.measured, history.failed)]
        labels = np.select(masks, ["open", "completed", "failed"], "unused")
        return pd.Series(labels, self._index, name="status")

    @cached_property
    def notes(self) -> pd.Series:
        """The latest entry of each trial in the sheets' notes column."""
        return self.metadata.map(lambda entry: entry.get(NOTES)).rename("notes")

    @cached_property
    def corrections(self) -> pd.DataFrame:
        """Each value that a sheet has replaced, oldest first."""
        logs = self.metadata[~self._index.duplicated()].items()
        rows = [[k, *row] for k, entry in logs for row in entry.get(CORRECTIONS, [])]
        column_names = ["trial", "column", "old", "new", "sheet", "time"]
        table = pd.DataFrame(rows, columns=column_names, dtype=object).astype({"trial": int})
        return table.sort_values("time", kind="stable", ignore_index=True)


def describe(client: Client) -> Study:
    """Return the client's declarations, and its trials' inputs, readings and corrections."""
    return Study(client)
