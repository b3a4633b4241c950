"""Heat maps of a model quantity along two parameters, with the trials marked."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from torch import Tensor

from fisher_design.chunks import evaluate_in_chunks
from fisher_design.model.importance import compute_total_sobol_indices
from fisher_design.outputs.declarations import Interval, expand_columns, is_log
from fisher_design.scaling import normalize_inputs
from fisher_design.space.axis import Axis
from fisher_design.study.history import History
from fisher_design_ax.plots.base import (
    LEGEND_ABOVE,
    MAX_MARKERS,
    ORANGE,
    RED,
    SMALL_MARKER_THRESHOLD,
    CardContent,
    DesignAnalysis,
    build_parameter_axis,
    escape_labels,
    escape_text,
    format_value,
)
from fisher_design_ax.plots.study import FittedStudy

_PROBABILITY_SCALE = [[0, "#f6e3d7"], [0.5, "#f4f1b8"], [1, "#5bb377"]]
_COLORS: dict[str, dict[str, object]] = {
    "std": {"colorscale": "Blues"},
    "probability": {"colorscale": _PROBABILITY_SCALE, "zmin": 0, "zmax": 1},
}
SPEC_SLICE_FRACTION = 0.99
"""`SpecPlot` slices through the most central point of Q with this fraction of the maximum."""


class DesignPlot(DesignAnalysis):
    """The design over the predictive standard deviation of `output`, along parameters `x` and `y`.

    By default these are the first output and its two most important parameters.
    """

    def __init__(
        self, x: str | None = None, y: str | None = None, output: str | None = None
    ) -> None:
        self.x, self.y, self.output = x, y, output

    def draw(self, study: FittedStudy) -> CardContent:
        output = study.get_output(self.output)
        axes = study.select_axes([self.x, self.y], study.importance[output.name], 2)
        column_indices = study.list_column_indices(output)
        belief = study.fit.latent if is_log(output) else study.fit.belief
        variance, ticks = study.evaluate_on_grid(
            lambda X: belief.variance(X)[:, column_indices].mean(1, keepdim=True), axes
        )
        label = "Relative standard deviation" if is_log(output) else "Standard deviation"
        surface = _Surface(axes, ticks, np.sqrt(variance), "std", f"{label} of {output.name}")
        subtitle = "Root mean square over the other parameters."
        return surface.draw(study, "Design and predictive standard deviation", subtitle)


class SuccessPlot(DesignAnalysis):
    """The probability that a trial gives readings, by default along the most important inputs."""

    def __init__(self, x: str | None = None, y: str | None = None) -> None:
        self.x, self.y = x, y

    def draw(self, study: FittedStudy) -> CardContent:
        fit, design = study.fit, study.snapshot.design
        ranking = pd.Series(0.0, list(design.encoding.axes))
        if fit.failures:
            indices = compute_total_sobol_indices(fit.failures, design.encoding, design.target)
            ranking += indices[:, 0].numpy()
        axes = study.select_axes([self.x, self.y], ranking, 2)
        values, ticks = study.evaluate_on_grid(lambda X: fit.predict_success(X)[:, None], axes)
        surface = _Surface(axes, ticks, values, "probability", "Probability of readings")
        subtitle = "The probability that a trial gives readings, averaged over other parameters."
        return surface.draw(study, "Where trials fail", subtitle)


class SpecPlot(DesignAnalysis):
    """The probability of meeting `spec`, by default the design's, along parameters `x` and `y`.

    The other parameters are fixed at a point of Q that is most likely to meet it.
    """

    def __init__(
        self, x: str | None = None, y: str | None = None, spec: Mapping[str, Interval] | None = None
    ) -> None:
        self.x, self.y, self.spec = x, y, spec

    def draw(self, study: FittedStudy) -> CardContent:
        model, fit, nodes = study.model, study.fit, study.model.target.quadrature.points

        def compute_probability(X: Tensor) -> Tensor:
            probability = model.probability(pd.DataFrame(model.encoding.decode(X)), self.spec)
            return (X.new_tensor(probability.tolist()) * fit.predict_success(X))[:, None]

        spec = self.spec or model.spec or {}
        probabilities = evaluate_in_chunks(compute_probability, nodes)[:, 0]
        if probabilities.isnan().any():
            raise ValueError(f"Some of {list(spec)} have no readings yet. Measure them first.")
        best_nodes = nodes[probabilities >= SPEC_SLICE_FRACTION * probabilities.max()]
        normalized = normalize_inputs(best_nodes, model.encoding.bounds)
        center = best_nodes[(normalized - normalized.mean(0)).square().sum(1).argmin()][None]
        spec_outputs = [
            o.name for o in study.outputs.values() if spec.keys() & {o.name, *expand_columns([o])}
        ]
        axes = study.select_axes([self.x, self.y], study.importance[spec_outputs].sum(axis=1), 2)
        values, ticks = study.evaluate_on_grid(compute_probability, axes, center)
        surface = _Surface(axes, ticks, values, "probability", "Probability of meeting the spec")
        success_clause = "a trial succeeds, and " if fit.failures else ""
        subtitle = f"The probability that {success_clause}{format_spec(spec)}, noise excluded."
        fixed_labels = [
            f"{name} = {format_value(value)}"
            for name, (value,) in model.encoding.decode(center).items()
            if name not in [axis.name for axis in axes]
        ]
        if fixed_labels:
            subtitle += f" Fixed where that is most probable: {', '.join(fixed_labels)}."
            subtitle += study.constraint_note
        return surface.draw(study, "Where the spec is met", subtitle, show_trials=not fixed_labels)


def format_spec(spec: Mapping[str, Interval]) -> str:
    """Return text such as "yield is at least 80 and pH is from 6 to 8"."""

    def format_limits(low: float | None, high: float | None) -> str:
        if low is None:
            return f"at most {high:g}"
        return f"at least {low:g}" if high is None else f"from {low:g} to {high:g}"

    return " and ".join(f"{name} is {format_limits(*pair)}" for name, pair in spec.items())


class _Surface(NamedTuple):
    """`values`, with a last dimension of 1, on the grid of `ticks` along one or two `axes`."""

    axes: list[Axis]
    ticks: list[list]
    values: np.ndarray
    column: Literal["std", "probability"]
    label: str

    def draw(
        self, study: FittedStudy, title: str, subtitle: str, *, show_trials: bool = True
    ) -> CardContent:
        """Draw a heat map, or a line if there is one axis."""
        values, label = self.values[..., 0], escape_text(self.label)
        x, *y = map(escape_labels, self.ticks)
        figure = go.Figure(layout={"legend": LEGEND_ABOVE, "showlegend": True})
        tick_format = {"tickformat": ".0%"} if self.column == "probability" else {}
        if y:
            colorbar = tick_format | {"title": {"text": label, "side": "right"}, "thickness": 14}
            figure.add_heatmap(x=x, y=y[0], z=values.T, colorbar=colorbar, **_COLORS[self.column])
            figure.update_yaxes(build_parameter_axis(self.axes[1]), showgrid=False)
        else:
            figure.add_scatter(x=x, y=values, name=label, mode="lines")
            figure.update_yaxes(tick_format, title=label)
        figure.update_xaxes(build_parameter_axis(self.axes[0]), showgrid=False)
        if show_trials:
            _mark_trials(figure, study.snapshot.history, self.axes)
        index = pd.MultiIndex.from_product(self.ticks, names=[axis.name for axis in self.axes])
        table = index.to_frame(index=False)
        table.insert(len(self.axes), self.column, values.flatten(), allow_duplicates=True)
        subtitle += " Infeasible cells are blank." if np.isnan(values).any() else ""
        return CardContent(title, subtitle, table, figure)


def _mark_trials(figure: go.Figure, history: History, axes: list[Axis]) -> None:
    size = 8 if len(history.arms) < SMALL_MARKER_THRESHOLD else 4
    outline = {"color": "white", "width": size / 8}
    for mask, name, symbol, color in [
        (history.measured, "measured", "circle", "#222"),
        (history.pending, "pending", "diamond", ORANGE),
        (history.unsuccessful, "failed or abandoned", "x", RED),
    ]:
        if rows := mask.nonzero()[:, 0].tolist():
            if len(rows) > MAX_MARKERS:
                rows = np.random.default_rng(0).permutation(rows)[:MAX_MARKERS].tolist()
                name = f"{name} (a random {MAX_MARKERS:,})"
            x, *y = (escape_labels([history.points[row][a.name] for row in rows]) for a in axes)
            figure.add_scatter(
                x=x,
                y=y[0] if y else [0] * len(rows),
                text=[f"trial {history.arms[row][0]}" for row in rows],
                name=name,
                mode="markers",
                marker={"symbol": symbol, "color": color, "size": size, "line": outline},
            )
