"""The report's findings as sentences. Every accuracy that they state is cross-validated."""

import math
from collections.abc import Sequence

import pandas as pd

from fisher_design.fitting.verification import MAX_COVERAGE_LEVERAGE
from fisher_design.model.progress import Accuracy
from fisher_design.outputs.declarations import AnyOutput, BinaryOutput, expand_columns, is_log
from fisher_design_ax.plots.maps import format_spec
from fisher_design_ax.plots.progress import describe_forecast
from fisher_design_ax.plots.study import FittedStudy
from fisher_design_ax.plots.validation import INTERVAL_LEVEL
from fisher_design_ax.reporting.scores import MIN_SCORED_TRIALS, Score

MIN_NAMED_IMPORTANCE, MAX_NAMED_PARAMETERS = 0.1, 3
"""The total Sobol index from which a parameter is named as important, and how many are named."""
MAX_NAMED_TRIALS = 6
"""More trials with outliers than this are counted, and not listed."""
_MAX_LOG_ERROR = 700  # `math.exp` overflows a little past this


def list_findings(
    study: FittedStudy, scores: Sequence[Score], until_rmse: Accuracy | None
) -> list[tuple[str, str]]:
    """Return (topic, text) for the trials, each output, the spec, outliers and `until_rmse`."""
    unmeasured = study.snapshot.history.unmeasured_outputs
    findings = [
        ("Trials", _describe_trials(study)),
        *((score.output.name, describe_reliability(study, score)) for score in scores),
        *((name, "There are no readings yet.") for name in unmeasured),
        ("Spec", describe_spec_share(study, scores)),
        ("Outliers", _describe_outliers(study)),
        ("Requested accuracy", _describe_requested_accuracy(study, until_rmse)),
    ]
    return [(topic, text) for topic, text in findings if text]


def describe_reliability(study: FittedStudy, score: Score) -> str:
    """Describe how reliable the model of one output is."""
    output, readings = score.output, _select_inliers(study, score.output)
    if len(readings) > 1 and readings.min().equals(readings.max()):
        return "All readings are the same, so nothing is known of what changes it."
    if score.trial_count < MIN_SCORED_TRIALS:
        return "There are too few readings to tell how well it is predicted."
    is_binary = isinstance(output, BinaryOutput)
    text = _describe_classification(score) if is_binary else _describe_residuals(score)
    if not score.beats_baseline:
        return f"Do not rely on this model, which is not clearly better than a guess. {text}"
    importance = study.importance[output.name].sort_values(ascending=False)[:MAX_NAMED_PARAMETERS]
    if not _is_target_covered(study, output):
        text += " That holds only near the settings tried, which do not cover the whole range."
    elif leading := importance.index[importance >= MIN_NAMED_IMPORTANCE].tolist():
        text += f" It depends most on {_format_list(leading)}."
    if score.is_overconfident:
        text += (
            f" The model is overconfident: its {INTERVAL_LEVEL:.0%} intervals covered only "
            f"{score.coverage:.0%} of the readings."
        )
    return text


def describe_spec_share(study: FittedStudy, scores: Sequence[Score]) -> str:
    """Describe how much of Q meets the design's spec, if the model is reliable enough."""
    if not (spec := study.model.spec):
        return ""
    accurate = [s.output for s in scores if s.beats_baseline and not s.is_overconfident]
    reliable = expand_columns([output for output in accurate if _is_target_covered(study, output)])
    text = f"It asks that {format_spec(spec)}. The model"
    if unreliable := [name for name in spec if name not in reliable]:
        return f"{text} of {_format_list(unreliable)} is not yet good enough to say where."
    share, low, high = (f"{value:.1%}" for value in study.model.spec_share())
    condition = " at which trials succeed" if study.fit.failures else ""
    return f"{text} expects {share} of the settings{condition} to meet it ({low} to {high})."


def format_error(output: AnyOutput, error: float) -> str:
    """Format an error in the output's units, or relative to its value on a log scale."""
    if not is_log(output):
        return format_number(error)
    if error > math.log(2):
        return f"a factor of {format_number(math.exp(min(error, _MAX_LOG_ERROR)))}"
    return f"{format_number(100 * math.expm1(error))}%"


def format_number(value: float, digits: int = 2) -> str:
    """Round to significant `digits`, with an exponent only for very large or small values."""
    return f"{float(f'{value:.{digits}g}'):,.{max(digits, 9)}g}"


def _select_inliers(study: FittedStudy, output: AnyOutput) -> pd.DataFrame:
    """Return the output's readings that the model uses, indexed by row of the fit's data."""
    column_indices, fit = study.list_column_indices(output), study.fit
    readings = pd.DataFrame(fit.data.Y[:, column_indices].numpy())
    return readings[~fit.outliers[:, column_indices].any(1).numpy()].dropna(how="all")


def _is_target_covered(study: FittedStudy, output: AnyOutput) -> bool:
    """Return whether the output's readings cover Q in every parameter."""
    coverage = study.fit.leading.compute_coverage(_select_inliers(study, output).index.tolist())
    return coverage.leverage <= MAX_COVERAGE_LEVERAGE


def _describe_trials(study: FittedStudy) -> str:
    history = study.snapshot.history
    text = f"The model rests on {_format_count(history.measured_count, 'measured trial')}."
    if failed_count := int(history.failed.sum()):
        text += f" Another {failed_count:,} failed."
    if pending_count := int((history.pending & ~history.measured).sum()):
        text += f" Results are awaited for {pending_count:,} more."
    return text


def _describe_residuals(score: Score) -> str:
    qualifier = ", outliers excluded" if score.table.suspect.any() else ""
    rmse, baseline_rmse = (format_error(score.output, e) for e in (score.rmse, score.baseline_rmse))
    return (
        f"On unseen trials, the typical residual is {rmse}{qualifier}; for guessing the average "
        f"it is {baseline_rmse}."
    )


def _describe_classification(score: Score) -> str:
    passed = score.scored_rows.measured == 1
    correct_count = (passed == (score.scored_rows.predicted > 0.5)).sum()
    return (
        f"The model classified {correct_count:,} of {len(passed):,} unseen trials correctly; "
        f"guessing the commoner outcome gets {passed.value_counts().max():,}."
    )


def _describe_outliers(study: FittedStudy) -> str:
    outliers = study.model.wild_readings()
    if outliers.empty:
        return ""
    trials = outliers.index.unique().tolist()
    location = _format_count(len(trials), "trial")
    if len(trials) <= MAX_NAMED_TRIALS:
        location = f"trial{'s' if len(trials) > 1 else ''} {_format_list(trials)}"
    return (
        f"The model leaves out {_format_count(len(outliers), 'reading')}, in {location}. Check the "
        "records or measure again: it may be a mistake, or a real effect."
    )


def _describe_requested_accuracy(study: FittedStudy, until_rmse: Accuracy | None) -> str:
    if until_rmse is None:
        return ""
    if not (reasons := study.model.why_not(until_rmse)):
        return "It is reached, as checked against unseen readings."
    forecast = describe_forecast(study.model.points_needed(until_rmse), study.model.points)
    return " ".join([f"It is not reached, and may need {forecast}.", *reasons])


def _format_count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def _format_list(items: Sequence[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last
