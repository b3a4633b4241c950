"""Text summaries of a study, its model and a recorded sheet."""

import pandas as pd
from ax.api.client import Client

import fisher_design_ax as fda
from fisher_design.model.progress import Accuracy, format_forecast
from fisher_design.tables.frames import format_truncated_list

MAX_PRINTED_ROWS = 20


def get_statuses(study: fda.Study) -> pd.Series:
    """Return each trial's status, with "abandoned" distinguished from "unused"."""
    return study.status.mask(study.abandoned, "abandoned")


def summarize_trials(client: Client) -> str:
    status = get_statuses(fda.describe(client))
    if status.empty:
        return "There are no trials yet."
    counts = ", ".join(f"{n} {state}" for state, n in status.value_counts().items())
    open_trials = status.index[status == "open"]
    suffix = f" Still open: {format_truncated_list(open_trials)}." if len(open_trials) else ""
    return f"Trials: {counts}.{suffix}"


def summarize_recording(report: fda.SheetReport, corrections: pd.DataFrame) -> str:
    lines = [f"Recorded: {report}."]
    if len(corrections):
        lines += ["Changed:", _format_table(corrections.iloc[:, :4], index=False, digits=10)]
    return "\n".join(lines)


def summarize_model(fitted: fda.FittedModel, until_rmse: Accuracy | None) -> str:
    """Return the estimated errors, the trial count that `until_rmse` needs, and the outliers."""
    rmse, noise = fitted.expected_rmse(), fitted.noise_std()
    errors = pd.DataFrame({"estimated error (RMSE)": rmse, "noise of a reading": noise})
    lines = [f"Trials in the model: {fitted.points}.", _format_table(errors), ""]
    if until_rmse is None:
        if halved_rmse := {str(name): error / 2 for name, error in rmse.items() if error > 0}:
            forecast = format_forecast(fitted.points_needed(halved_rmse), fitted.points)
            lines.append(f"Halving the error needs {forecast}.")
        lines.append("For an error of your choice, add --rmse.")
    elif reasons := fitted.why_not(until_rmse):
        forecast = format_forecast(fitted.points_needed(until_rmse), fitted.points)
        lines += [f"The requested error needs {forecast}.", *reasons]
    else:
        lines.append("The model has reached the requested error.")
    outliers = fitted.wild_readings().rename_axis("trial").reset_index()
    if outliers.empty:
        return "\n".join([*lines, "", "No reading is an outlier."])
    heading = "The model excludes these readings as outliers. Check them against your notes:"
    return "\n".join([*lines, "", heading, _format_table(outliers, index=False)])


def _format_table(frame: pd.DataFrame, index: bool = True, digits: int = 4) -> str:
    return frame.to_string(
        index=index, float_format=lambda x: f"{x:.{digits}g}", max_rows=MAX_PRINTED_ROWS, na_rep=""
    )
