"""The analyses' base classes, layout template and escaping of users' names."""

import html
from typing import NamedTuple

import pandas as pd
import plotly.graph_objects as go
from ax.adapter.base import Adapter
from ax.analysis.analysis import Analysis
from ax.analysis.plotly.plotly_analysis import PlotlyAnalysisCard, create_plotly_analysis_card
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_strategy import GenerationStrategy
from plotly.colors import qualitative

from fisher_design.outputs.declarations import AnyOutput, BinaryOutput, is_log
from fisher_design.space.axis import Axis
from fisher_design_ax.plots.study import FittedStudy
from fisher_design_ax.private.client import find_node, get_node

COLORS = qualitative.D3
BLUE, ORANGE, RED = COLORS[0], COLORS[1], COLORS[3]
_AXIS = {"gridcolor": "#e6e9ef", "zeroline": False, "automargin": True, "title": {"standoff": 10}}
_TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "system-ui, sans-serif", "color": "#223"},
        "margin": {"t": 30, "r": 20, "b": 50, "l": 60},
        "plot_bgcolor": "white",
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
)
MAX_MARKERS = 2500
"""The maximum number of markers in a trace, beyond which browsers are slow."""
SMALL_MARKER_THRESHOLD = 200
"""From this many on, markers are drawn smaller."""
LOG_AXIS = {"type": "log", "tickformat": "~g", "nticks": 4}
"""With more ticks, Plotly labels every digit of a decade."""
LEGEND_ABOVE = {"orientation": "h", "y": 1.01, "yanchor": "bottom"}


class CardContent(NamedTuple):
    """A card's contents. The title and subtitle are plain text."""

    title: str
    subtitle: str
    table: pd.DataFrame
    figure: go.Figure


class DesignAnalysis(Analysis):
    """An analysis for `client.compute_analyses([...])` that draws a design's model."""

    def validate_applicable_state(
        self,
        experiment: Experiment | None = None,
        generation_strategy: GenerationStrategy | None = None,
        adapter: Adapter | None = None,
    ) -> str | None:
        if (node := find_node(generation_strategy)) is None:
            return "This analysis needs a design. Call fda.configure_design first."
        has_measurements = node.get_snapshot().history.measured_count > 0
        return None if has_measurements else "There are no measurements yet."

    def compute(
        self,
        experiment: Experiment | None = None,
        generation_strategy: GenerationStrategy | None = None,
        adapter: Adapter | None = None,
    ) -> PlotlyAnalysisCard:
        node = get_node(generation_strategy)
        return self.build_card(FittedStudy(node.get_model(), node.get_snapshot()))

    def build_card(self, study: FittedStudy) -> PlotlyAnalysisCard:
        """Return the result of `draw` as an Ax card, whose title and subtitle are HTML."""
        title, subtitle, table, figure = self.draw(study)
        figure.layout.template = _TEMPLATE
        title, subtitle = escape_text(title), escape_text(subtitle)
        return create_plotly_analysis_card(type(self).__name__, title, subtitle, table, figure)

    def draw(self, study: FittedStudy) -> CardContent:
        raise NotImplementedError


class OutputAnalysis(DesignAnalysis):
    """An analysis of one `output`, by default the first."""

    def __init__(self, output: str | None = None) -> None:
        self.output = output


def escape_text(name: object) -> str:
    """Escape a user's name: Plotly would read tags as HTML, and $ as the start of TeX."""
    return html.escape(str(name), quote=False).replace("$", "&#36;")


def format_value(value: object) -> str:
    """Format a parameter's value, with four significant digits if it is a float."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def escape_labels(values: list) -> list:
    """Return a parameter's values as coordinates, with strings and booleans escaped."""
    return [escape_text(value) if isinstance(value, str | bool) else value for value in values]


def build_parameter_axis(axis: Axis) -> dict[str, object]:
    axis_type = "linear" if axis.is_numeric else "category"
    scale = LOG_AXIS if axis.scale == "log" else {"type": axis_type}
    return {"title": escape_text(axis.name), **scale}


def build_output_axis(output: AnyOutput, prefix: str = "") -> dict[str, object]:
    if isinstance(output, BinaryOutput):
        title = f"{prefix}{escape_text(output.name)}: probability of a pass"
        return {"title": title, "range": [-0.04, 1.04], "tickformat": ".0%"}
    return {"title": prefix + escape_text(output.name), **(LOG_AXIS if is_log(output) else {})}
