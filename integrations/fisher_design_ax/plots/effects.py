"""Plots of the parameters' importance and main effects."""

import math

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb
from plotly.subplots import make_subplots

from fisher_design.outputs.declarations import CurveOutput
from fisher_design.space.axis import Axis
from fisher_design_ax.plots.base import (
    BLUE,
    COLORS,
    CardContent,
    OutputAnalysis,
    build_output_axis,
    build_parameter_axis,
    escape_labels,
    escape_text,
    format_value,
)
from fisher_design_ax.plots.study import FittedStudy
from fisher_design_ax.plots.validation import INTERVAL_LEVEL

MAX_IMPORTANCE_BARS, MAX_EFFECT_PANELS, MAX_PANELS_PER_ROW = 12, 8, 4
MAX_CHOICE_CURVES, NUMERIC_CURVE_COUNT = 5, 3
"""The number of values at which a curve is drawn, for a choice and for a numeric parameter."""
_PANEL_SPACING = {"horizontal_spacing": 0.05, "vertical_spacing": 0.25}
BAND_COLUMNS = ["predicted", "low", "high"]
_Panel = tuple[list[go.Scatter], dict[str, object], pd.DataFrame]
"""A subplot's traces, the layout of its x axis, and its data."""


class ImportancePlot(OutputAnalysis):
    """Each parameter's total Sobol index for `output`."""

    def draw(self, study: FittedStudy) -> CardContent:
        indices = study.importance[study.get_output(self.output).name]
        indices = indices.sort_values(ascending=False, kind="stable")
        top = indices[:MAX_IMPORTANCE_BARS]
        figure = go.Figure().add_bar(
            x=top,
            y=escape_labels(top.index.tolist()),
            orientation="h",
            marker={"color": BLUE},
            texttemplate="%{x:.0%}",
            textposition="outside",
            cliponaxis=False,
        )
        x_max = 1.15 * max(top.iloc[0], 1)
        figure.update_xaxes(title="Share of the variation", tickformat=".0%", range=[0, x_max])
        figure.update_yaxes(type="category", autorange="reversed", ticklabelstandoff=6)
        subtitle = (
            "The share of the model's variation that involves each parameter (total Sobol index). "
            "Interactions and constraints can take the sum past 100%."
        ) + _describe_truncation(len(top), len(indices))
        table = indices.rename_axis("parameter").reset_index(name="share")
        return CardContent("Which parameters matter", subtitle, table, figure)


class EffectsPlot(OutputAnalysis):
    """`output` along each of the parameters that matter most, averaged over the others under Q.

    A curve is drawn along its full axis, at a few values of each parameter.
    """

    def draw(self, study: FittedStudy) -> CardContent:
        output = study.get_output(self.output)
        axes = study.select_axes([], study.importance[output.name], MAX_EFFECT_PANELS)
        row_count = math.ceil(len(axes) / MAX_PANELS_PER_ROW)
        column_count = math.ceil(len(axes) / row_count)
        figure = make_subplots(row_count, column_count, shared_yaxes="all", **_PANEL_SPACING)
        tables = []
        for k, axis in enumerate(axes):
            effect, ticks = study.compute_effect(axis)
            effect = effect[..., study.list_column_indices(output)]
            if isinstance(output, CurveOutput):
                traces, x_layout, table = _draw_curve_panel(axis, ticks, effect, output)
            else:
                traces, x_layout, table = _draw_scalar_panel(axis, ticks, effect[..., 0])
            row, col = k // column_count + 1, k % column_count + 1
            figure.add_traces(traces, row, col)
            figure.update_xaxes(x_layout, row=row, col=col)
            tables.append(table.assign(parameter=axis.name))
        figure.update_yaxes(build_output_axis(output) | {"title": None})
        figure.update_yaxes(build_output_axis(output), col=1)
        figure.update_layout(showlegend=False, height=60 + 250 * row_count)
        subtitle = (
            f"The prediction and its {INTERVAL_LEVEL:.0%} band, noise excluded, averaged over the "
            f"other parameters.{study.constraint_note}"
        ) + _describe_truncation(len(axes), len(study.importance))
        return CardContent("Effects", subtitle, pd.concat(tables, ignore_index=True), figure)


def _draw_scalar_panel(axis: Axis, ticks: list, effect: np.ndarray) -> _Panel:
    """Draw a scalar's `effect` (k x 3) along the parameter's k `ticks`."""
    x, (mean, low, high) = escape_labels(ticks), effect.T
    if axis.is_numeric:
        traces = _draw_band(x, effect.T, BLUE)
    else:
        bars = {"array": high - mean, "arrayminus": mean - low}
        traces = [go.Scatter(x=x, y=mean, error_y=bars, name="", mode="markers", marker_color=BLUE)]
    table = pd.DataFrame(effect, columns=BAND_COLUMNS).assign(value=pd.Series(ticks, dtype=object))
    return traces, build_parameter_axis(axis), table


def _draw_curve_panel(axis: Axis, ticks: list, effect: np.ndarray, curve: CurveOutput) -> _Panel:
    """Draw the curve at a subset of the k `ticks`, from its `effect` (k x 3 x curve length)."""
    feasible = np.flatnonzero(~np.isnan(effect[:, 0, 0]))
    count = min(len(feasible), NUMERIC_CURVE_COUNT if axis.is_numeric else MAX_CHOICE_CURVES)
    tick_indices = feasible[np.linspace(0, len(feasible) - 1, count).round().astype(int)]
    traces, labels, tables = [], [], []
    for k, color in zip(tick_indices, COLORS, strict=False):
        traces += _draw_band(np.array(curve.axis), effect[k], color)
        labels.append(f'<span style="color:{color}">{escape_text(format_value(ticks[k]))}</span>')
        table = pd.DataFrame(effect[k].T, columns=BAND_COLUMNS)
        tables.append(table.assign(value=ticks[k], axis=curve.axis))
    title = {"text": f"{escape_text(axis.name)}<br>{', '.join(labels)}", "font": {"size": 13}}
    return traces, {"title": title}, pd.concat(tables) if tables else pd.DataFrame()


def _draw_band(x: list | np.ndarray, values: np.ndarray, color: str) -> list[go.Scatter]:
    """Return the traces of a line in a shaded band. `values` has the rows `BAND_COLUMNS`."""
    (mean, low, high), fill_color = values, "rgba({}, {}, {}, 0.2)".format(*hex_to_rgb(color))
    edge = {"x": x, "mode": "lines", "line": {"width": 0, "color": color}, "hoverinfo": "skip"}
    return [
        go.Scatter(y=low, **edge),
        go.Scatter(y=high, fill="tonexty", fillcolor=fill_color, **edge),
        go.Scatter(x=x, y=mean, name="", mode="lines", line={"color": color}),
    ]


def _describe_truncation(count: int, total: int) -> str:
    return f" These are the top {count} of {total}." if count < total else ""
