"""The plot of held-out predictions against readings."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from fisher_design.outputs.declarations import BinaryOutput
from fisher_design_ax.plots.base import (
    BLUE,
    LEGEND_ABOVE,
    MAX_MARKERS,
    ORANGE,
    RED,
    SMALL_MARKER_THRESHOLD,
    CardContent,
    OutputAnalysis,
    build_output_axis,
    escape_text,
)
from fisher_design_ax.plots.study import FittedStudy
from fisher_design_ax.plots.validation import INTERVAL_LEVEL

READING_MARKERS = {
    "reading": ("circle", BLUE),
    "below this limit": ("triangle-left", ORANGE),
    "above this limit": ("triangle-right", ORANGE),
    "outlier": ("x", RED),
}


class HeldOutPlot(OutputAnalysis):
    """Each reading of `output` against its prediction by a model that had not seen it."""

    def draw(self, study: FittedStudy) -> CardContent:
        output = study.get_output(self.output)
        table = study.build_validation_table(output)
        sample, subtitle = table, study.validation.description
        if len(table) > MAX_MARKERS:
            sample = table.sample(MAX_MARKERS, random_state=0)
            subtitle += f" A random {MAX_MARKERS:,} of {len(table):,} values are drawn."
        figure = go.Figure(layout={"legend": LEGEND_ABOVE, "yaxis": build_output_axis(output)})
        if isinstance(output, BinaryOutput):
            _draw_binary_outcomes(figure, sample)
            figure.update_xaxes(title=f"Measured {escape_text(output.name)}")
        else:
            _draw_readings(figure, sample)
            subtitle += f" A bar should reach the diagonal in {INTERVAL_LEVEL:.0%} of cases."
            figure.update_xaxes(build_output_axis(output, "Measured "))
            figure.update_yaxes(build_output_axis(output, "Predicted "))
        return CardContent("Predicted against measured", subtitle, table, figure)


def _draw_binary_outcomes(figure: go.Figure, table: pd.DataFrame) -> None:
    figure.add_box(
        x=np.where(table.measured == 1, "pass", "fail"),
        y=table.predicted,
        text=[f"trial {index}" for index in table.trial_index],
        boxpoints="all",
        pointpos=0,
        jitter=0.6,
        marker={"color": BLUE, "opacity": 0.7},
        line={"width": 0},
        fillcolor="rgba(0,0,0,0)",
        hoveron="points",
    )
    figure.update_xaxes(categoryarray=["fail", "pass"])


def _draw_readings(figure: go.Figure, table: pd.DataFrame) -> None:
    """Draw readings with intervals. Outliers start hidden, since one can dominate the axes."""
    reading, *others = READING_MARKERS
    categories = np.select([table.side < 0, table.side > 0, table.suspect], others, default=reading)
    span = table.measured[~table.suspect].agg(["min", "max"]).tolist()
    line = {"color": "#888", "width": 1, "dash": "dash"}
    figure.add_scatter(x=span, y=span, mode="lines", line=line, showlegend=False, hoverinfo="skip")
    size = 7 if len(table) < SMALL_MARKER_THRESHOLD else 4
    for category, (symbol, color) in READING_MARKERS.items():
        if len(rows := table[categories == category]):
            bars = {"array": rows.high - rows.predicted, "arrayminus": rows.predicted - rows.low}
            figure.add_scatter(
                x=rows.measured,
                y=rows.predicted,
                error_y=bars | {"color": "rgba(110,125,145,0.35)", "thickness": 1, "width": 0},
                text=[f"trial {index}" for index in rows.trial_index],
                name="outlier (click to show)" if category == "outlier" else category,
                visible="legendonly" if category == "outlier" else True,
                showlegend=category != reading,
                mode="markers",
                marker={"symbol": symbol, "color": color, "size": size},
            )
    figure.update_layout(showlegend=True)
