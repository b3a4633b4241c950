"""Plots of the estimated error and the committee's members against the number of points."""

from itertools import cycle

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from fisher_design.model.progress import Accuracy, format_forecast, parse_requested_rmse
from fisher_design.outputs.declarations import AnyOutput, is_log
from fisher_design.size_limits import LIMITS
from fisher_design_ax.plots.base import (
    COLORS,
    LEGEND_ABOVE,
    LOG_AXIS,
    CardContent,
    DesignAnalysis,
    escape_text,
)
from fisher_design_ax.plots.study import FittedStudy

MAX_FORECAST_MULTIPLE = 100
"""No forecast is given past this multiple of the points so far."""
MIN_FORECAST_MULTIPLE, DEFAULT_FORECAST_MULTIPLE = 1.2, 2
"""The smallest multiple that is drawn for a requested RMSE, and the multiple without one."""
FORECAST_GRID_SIZE = 12


def describe_forecast(extra_count: int, point_count: int) -> str:
    """Format a forecast of `extra_count` points beyond the `point_count` measured."""
    max_extra = MAX_FORECAST_MULTIPLE * point_count
    if extra_count > max_extra and point_count + max_extra <= LIMITS["measured points"]:
        return f"over {MAX_FORECAST_MULTIPLE} times the trials so far"
    return format_forecast(extra_count, point_count)


class ErrorCurvePlot(DesignAnalysis):
    """The estimated RMSE against the number of points, and its forecast, up to `until_rmse`.

    It shows one `output`, or by default all.
    """

    def __init__(self, until_rmse: Accuracy | None = None, output: str | None = None) -> None:
        self.until_rmse, self.output = until_rmse, output

    def draw(self, study: FittedStudy) -> CardContent:
        model, n = study.model, study.model.points
        outputs = [study.get_output(self.output)] if self.output else list(study.outputs.values())
        subtitle = "The model's own estimate under the target distribution, noise excluded."
        max_points, requested_rmse = DEFAULT_FORECAST_MULTIPLE * n, {}
        if self.until_rmse is not None:
            levels = pd.Series(parse_requested_rmse(self.until_rmse, model.outputs), model.outputs)
            levels = levels[[self.output]] if self.output else levels
            requested_rmse = {str(name): level for name, level in levels.items() if level < np.inf}
        if requested_rmse:
            extra = model.points_needed(requested_rmse)
            max_points = int(max(n + extra, MIN_FORECAST_MULTIPLE * n))
            status = f"may need {describe_forecast(extra, n)}" if extra else "is reached"
            subtitle += f" The requested RMSE (dotted) {status}."
        max_points = min(max_points, MAX_FORECAST_MULTIPLE * n, LIMITS["measured points"])
        counts = np.unique(np.geomspace(n, max_points, FORECAST_GRID_SIZE).round().astype(int))
        curves = {"estimate": model.learning_curve(), "forecast": model.forecast(counts.tolist())}
        curves = {kind: curve[[o.name for o in outputs]] for kind, curve in curves.items()}
        figure = self._build_figure(outputs, curves, requested_rmse, max_points)
        table = pd.concat(curves, names=["kind"]).rename_axis(columns="output").stack()
        table = table.reset_index().rename(columns={0: "rmse"})
        return CardContent("Estimated error", subtitle, table, figure)

    def _build_figure(
        self,
        outputs: list[AnyOutput],
        curves: dict[str, pd.DataFrame],
        requested_rmse: dict[str, float],
        max_points: int,
    ) -> go.Figure:
        """Draw each output's `curves`, and its requested RMSE as a line up to `max_points`."""
        figure, is_relative = go.Figure(), all(map(is_log, outputs))
        for output, color in zip(outputs, cycle(COLORS)):
            label = escape_text(output.name) + (" (relative)" if is_log(output) else "")
            label = "" if self.output else f"{label}, "
            for kind, curve in curves.items():
                figure.add_scatter(
                    x=curve.index,
                    y=curve[output.name],
                    name=f"{label}{kind}",
                    mode="lines+markers" if kind == "estimate" else "lines",
                    line={"color": color, "dash": "solid" if kind == "estimate" else "dash"},
                )
            if output.name in requested_rmse:
                figure.add_scatter(
                    x=[curves["estimate"].index[0], max_points],
                    y=[requested_rmse[output.name]] * 2,
                    name=f"{label}requested",
                    mode="lines",
                    line={"color": color, "dash": "dot", "width": 1},
                )
        figure.update_xaxes(LOG_AXIS, title="Measured points")
        figure.update_yaxes(LOG_AXIS, title=f"Estimated {'relative ' if is_relative else ''}RMSE")
        figure.update_layout(legend=LEGEND_ABOVE if self.output else {})
        return figure


class MembersPlot(DesignAnalysis):
    """Each member's weight, and each network's hidden units, against the number of points."""

    def draw(self, study: FittedStudy) -> CardContent:
        table = study.model.member_history()
        figure = make_subplots(rows=2, shared_xaxes=True, vertical_spacing=0.06)
        for (name, rows), color in zip(table.groupby("member", sort=False), cycle(COLORS)):
            history = rows.set_index("points").reindex(table.points.unique())
            style = {"x": history.index, "mode": "lines+markers", "line": {"color": color}}
            style |= {"name": escape_text(name), "legendgroup": escape_text(name)}
            figure.add_scatter(y=history.weight.fillna(0), row=1, col=1, **style)
            if history.hidden_units.notna().any():
                units = history.hidden_units.astype(float)
                figure.add_scatter(y=units, row=2, col=1, showlegend=False, **style)
        figure.update_yaxes(title="Weight", range=[-0.05, 1.05], row=1)
        figure.update_yaxes(title="Hidden units", rangemode="tozero", row=2)
        figure.update_xaxes(title="Measured points", row=2)
        subtitle = "Weights are means over the outputs."
        return CardContent("Members of the model", subtitle, table, figure)
