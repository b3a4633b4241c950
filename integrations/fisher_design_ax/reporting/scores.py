"""Accuracy and interval coverage of an output's held-out predictions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import binom, wilcoxon

from fisher_design.outputs.declarations import AnyOutput, BinaryOutput, is_log

MIN_SCORED_TRIALS = 10
"""With fewer predicted trials than this, no accuracy is stated."""
REPORT_SIGNIFICANCE = 0.05
"""The level of the tests of accuracy and of coverage."""
MAX_RMSE_RATIO = 0.9
"""A model beats the baseline only if its RMSE is below this fraction of the baseline's."""
MIN_INTERVAL_COVERAGE = 0.9
"""Intervals are too narrow if they cover significantly less than this fraction of readings."""


@dataclass(frozen=True, eq=False)
class Score:
    """Statistics of `CrossValidation.build_table`. On a log scale, residuals are in logarithms."""

    output: AnyOutput
    table: pd.DataFrame

    @cached_property
    def scored_rows(self) -> pd.DataFrame:
        """The readings that have a residual: no outlier, nor a limit that the prediction meets."""
        table = self.table
        return table[~table.suspect & (table.side * (table.predicted - table.measured) <= 0)]

    @property
    def trial_count(self) -> int:
        return len(self._squared_residuals)

    @property
    def rmse(self) -> float:
        """The root mean square residual, noise included."""
        return float(self._squared_residuals.model.mean() ** 0.5)

    @property
    def baseline_rmse(self) -> float:
        """The same for always predicting the mean of these readings."""
        return float(self._squared_residuals.baseline.mean() ** 0.5)

    @property
    def beats_baseline(self) -> bool:
        """Whether the residuals are significantly smaller than the baseline's."""
        if self.trial_count < MIN_SCORED_TRIALS:
            return False
        if not self.rmse < MAX_RMSE_RATIO * self.baseline_rmse:
            return False
        improvements = self._squared_residuals.baseline - self._squared_residuals.model
        result = wilcoxon(improvements, alternative="greater", method="approx")
        return bool(result.pvalue < REPORT_SIGNIFICANCE)

    @property
    def coverage(self) -> float:
        """The fraction of the readings within their intervals."""
        rows = self.scored_rows
        return float(rows.measured.between(rows.low, rows.high).mean())

    @property
    def is_overconfident(self) -> bool:
        """Whether the intervals cover significantly too few readings."""
        if isinstance(self.output, BinaryOutput):
            return False
        covered_count = round(self.coverage * self.trial_count)
        p_value = binom.cdf(covered_count, self.trial_count, MIN_INTERVAL_COVERAGE)
        return bool(p_value < REPORT_SIGNIFICANCE)

    @cached_property
    def _squared_residuals(self) -> pd.DataFrame:
        """By trial, the mean squared residual of the `model` and of the `baseline`."""
        rows, values = self.scored_rows, self.scored_rows[["measured", "predicted"]]
        if is_log(self.output):
            values = values.apply(np.log)
        mean = values.measured.groupby(rows.column).transform("mean")
        predictions = pd.DataFrame({"model": values.predicted, "baseline": mean})
        return predictions.sub(values.measured, axis=0).pow(2).groupby(rows.row).mean()
