"""Scores and summary statistics that several benchmarks share."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.suites import Row

MAX_RATIO = 10.0
"""The cap on one problem's error ratio, so that no problem dominates a suite's mean."""
CALIBRATION_FACTOR = 1.5


def compute_expected_variance(scores: Mapping[str, object]) -> np.ndarray:
    """Return the model's estimate of its squared error by output, from `Step.scores`.

    A table is tested against noisy readings, so its estimate includes the noise variance.
    """
    return np.square(scores["expected_rmse"]) + scores.get("noise_variance", 0)


def summarize_scores(scores: Mapping[str, object]) -> Row:
    """Reduce `Step.scores` to the saved columns. `rmse_ratio` is true ÷ estimated, by output."""
    row = {key: scores[key] for key in ("points", "error", "seconds")}
    row["rmse_ratio"] = scores["rmse"] / np.sqrt(compute_expected_variance(scores))
    coverage_keys = [key for key in ("coverage", "coverage_noisiest") if key in scores]
    return row | {key: np.mean(scores[key]) for key in coverage_keys}


def summarize_calibration(results: pd.DataFrame) -> dict[str, object]:
    """Return the table cells that compare the error estimate with the true RMSE."""
    ratios = results["rmse_ratio"].explode().astype(float)
    within_factor = ratios.between(1 / CALIBRATION_FACTOR, CALIBRATION_FACTOR)
    return {
        "Estimates within 1.5×": f"{within_factor.mean():.0%}",
        "True ÷ estimated RMSE": f"{gmean(ratios):.2f}",
        "Most optimistic": f"{ratios.max():.1f}×",
        "95% bands cover": f"{results['coverage'].mean():.0%}",
    }


def compute_problem_ratios(numerator: pd.Series, denominator: pd.Series) -> pd.Series:
    """Return each problem's ratio of two errors that are indexed by problem, seed and points.

    It is the geometric mean over the common seeds, capped, then the geometric mean over budgets.
    """
    by_budget = (numerator / denominator).dropna().groupby(["problem", "points"]).agg(gmean)
    return by_budget.clip(upper=MAX_RATIO).groupby("problem").agg(gmean)


def pivot_scores(results: pd.DataFrame, columns: str, values: str = "error") -> pd.DataFrame:
    return results.pivot(index=["problem", "seed", "points"], columns=columns, values=values)
