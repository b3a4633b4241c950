"""A study's trials as arrays of points, readings and status masks."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from fisher_design.measurements import Measurements
from fisher_design.outputs.declarations import BinaryOutput, OutputColumns, get_column_slices
from fisher_design.remedies import select_remedy
from fisher_design.size_limits import check_size
from fisher_design.space.parameters import Point
from fisher_design.tables.cell_parsing import Reading, find_invalid_readings
from fisher_design.tables.frames import format_truncated_list, is_far_outside


@dataclass(frozen=True, eq=False, kw_only=True)
class History:
    """One row for each of the n arms of all trials, in trial order, with masks for their states."""

    output_columns: OutputColumns
    arms: list[tuple[int, str]]
    """Each row's trial index and arm name."""
    points: list[Point]
    """Each row's parameters, with backfill values. `X` holds them encoded, n x d."""
    X: Tensor
    Y: Tensor
    """With `sem` and `censoring_signs`, the fields of each cell's `Reading`, n x m."""
    sem: Tensor
    censoring_signs: Tensor
    missing: Tensor
    """Whether each row lacks each output in all of its columns."""
    batches: Tensor
    measured: Tensor
    """The rows that the model is fitted to."""
    pending: Tensor
    """The unfinished rows that still lack a reading of some output."""
    unusable: Tensor
    """Measured, but with no usable reading of an output that was tried."""
    unsuccessful: Tensor
    """Failed, abandoned or stopped early, and so not to be suggested again."""
    failed: Tensor
    """Unsuccessful because the measurement gave no reading, and not because it was abandoned."""
    superseded: Tensor
    """Completed with readings of an earlier design's outputs only. It is not a failure."""
    answered_count: int
    """The number of completed trials with a value of any metric, except superseded ones."""
    reported_metrics: set[str]
    """The names of all metrics that have data."""
    off_axis_curves: list[tuple[int, str]]
    """The trial and the name of each curve that has a reading, but no value on its axis."""

    @cached_property
    def column_names(self) -> list[str]:
        return list(self.output_columns)

    @cached_property
    def column_slices(self) -> dict[str, slice]:
        """Each output's columns: one, or a curve's many."""
        return get_column_slices(self.output_columns)

    @property
    def trial_index(self) -> pd.Index:
        """Each row's trial, as the index of a table."""
        return pd.Index([index for index, _ in self.arms], dtype=int, name="trial_index")

    @property
    def measured_count(self) -> int:
        return int(self.measured.sum())

    def get_readings(self, row: int) -> dict[str, Reading]:
        """Return the readings of one row, by column."""
        fields = (part[row].tolist() for part in (self.Y, self.sem, self.censoring_signs))
        cells = zip(self.column_names, *fields, strict=True)
        return {k: Reading(y, sem, int(side)) for k, y, sem, side in cells if not math.isnan(y)}

    def warn_of_out_of_bounds_readings(self) -> None:
        """Warn of trials with a reading far outside its output's two bounds."""
        for name, span in self.column_slices.items():
            output = self.output_columns[self.column_names[span.start]]
            values = self.Y[:, span].numpy()
            low, high = output.range
            if isinstance(output, BinaryOutput) or math.isinf(high - low):
                continue
            far = np.isfinite(values) & is_far_outside(values, np.array([low, high]))
            if far.any():
                trials = self.trial_index[far.any(1)]
                warnings.warn(
                    f"Trials {format_truncated_list(trials)} read far outside the bounds of "
                    f"{name!r}, {low:g} to {high:g}, with {format_truncated_list(values[far])}. "
                    "Predictions stay within the bounds. Check the units: a percentage for a "
                    "fraction, say.",
                    stacklevel=1,
                )

    def check_readings(self) -> None:
        """Raise for too many points, an infinite reading or an invalid SEM, naming the trial."""
        check_size("measured points", self.measured_count)
        invalid = self.Y.isinf() | (self.Y.isfinite() & (self.sem.isinf() | (self.sem < 0)))
        rule = "a value must be finite, and a SEM finite and not negative"
        self._reject_cells(0, invalid.numpy(), rule)
        self.check_declarations()

    def check_declarations(self) -> None:
        """Raise for a reading that violates its output's declaration, naming the trial."""
        if self.off_axis_curves:
            index, name = self.off_axis_curves[0]
            raise ValueError(
                f"Trial {index} has a reading of {name!r}, but no value on that curve's axis. "
                "Declare the axis that it was measured on"
                + select_remedy(
                    python=", or withdraw the reading with "
                    f"client.attach_data({index}, {{{name!r}: float('nan')}}). To give a curve, "
                    "use fda.complete_trial or fda.attach_measurements.",
                    command=".",
                )
            )
        for span in self.column_slices.values():
            readings = (part[:, span].numpy() for part in (self.Y, self.censoring_signs, self.sem))
            output = self.output_columns[self.column_names[span.start]]
            invalid, rule = find_invalid_readings(output, *readings)
            self._reject_cells(span.start, invalid, rule, ", or change the output's declaration")

    def _reject_cells(
        self, offset: int, invalid: NDArray[np.bool_], rule: str, alternative: str = ""
    ) -> None:
        """Raise for the first `invalid` cell, if any. The mask starts at column `offset`."""
        if not invalid.any():
            return
        column, row = (np.argwhere(invalid.T)[0] + [offset, 0]).tolist()
        index, name = self.arms[row][0], self.column_names[column]
        sem = float(self.sem[row, column])
        reading = Reading(float(self.Y[row, column]), sem, int(self.censoring_signs[row, column]))
        sem_text = "" if math.isnan(sem) else f" with SEM {sem:g}"
        remedy = select_remedy(
            python=f"Replace it with client.attach_data({index}, {{{name!r}: value}}), where "
            "float('nan') marks it as missing",
            command="Correct it in its sheet and record that again",
        )
        raise ValueError(
            f"Trial {index} has {name} = {reading}{sem_text}: {rule}. {remedy}{alternative}."
        )

    @property
    def unmeasured_outputs(self) -> list[str]:
        """The outputs that have no reading at all."""
        empty = self.missing[self.measured].all(0).tolist()
        return [name for name, is_empty in zip(self.column_slices, empty, strict=True) if is_empty]

    @property
    def measured_outputs(self) -> list[str]:
        unmeasured = self.unmeasured_outputs
        return [name for name in self.column_slices if name not in unmeasured]

    def check_has_measurements(self) -> None:
        if not self.measured_count:
            if self.reported_metrics:
                raise ValueError(self.describe_unmeasured_outputs())
            raise ValueError("There are no measurements yet. Complete or attach a trial first.")

    def describe_unmeasured_outputs(self) -> str:
        """Return a message that lists `unmeasured_outputs`, with a remedy."""
        return (
            f"There are no measurements of {self.unmeasured_outputs} yet; the trials report "
            f"{sorted(self.reported_metrics)}. Attach some, or configure other outputs."
        )

    @cached_property
    def data(self) -> Measurements:
        """The measurements, with the columns of `measured_outputs`. Raises if there are none."""
        self.check_readings()
        self.check_has_measurements()
        unmeasured = self.unmeasured_outputs
        mask = [output.name not in unmeasured for output in self.output_columns.values()]
        Y, sem, signs = (
            part[self.measured][:, mask] for part in (self.Y, self.sem, self.censoring_signs)
        )
        variances = sem.masked_fill(Y.isnan(), torch.nan).square()
        return Measurements(
            self.X[self.measured],
            Y,
            None if variances.isnan().all() else variances,
            ids=self.measured.nonzero()[:, 0],
            batches=self.batches[self.measured],
            limits=signs if signs.any() else None,
        )
