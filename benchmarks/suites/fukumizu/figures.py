"""The figures of the paper: one function per experiment."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.suites.fukumizu.claims import get_curves

COLOURS = {
    "passive": "0.35",
    "multi_point": "C0",
    "parametric": "C1",
    "reference_point": "C2",
    "deterministic": "C3",
    "max_variance": "C4",
    "multi_point_unpruned": "C9",
    "gp": "C5",
    "gp_tuned": "C6",
}


def draw_colour(runs: pd.DataFrame) -> Figure:
    figure, (axes,) = _create_panels(1, 1, width=7)
    _plot_errors(axes, runs, "Fig. 10: CMY to RGB (the GPs in batches of 5)")
    return figure


def draw_erf(runs: pd.DataFrame) -> Figure:
    figure, (error_axes, unit_axes, condition_axes) = _create_panels(1, 3)
    _plot_errors(error_axes, runs, "Fig. 8: erf(x₁)")
    hidden_units = get_curves(runs, "multi_point", "hidden_units")
    unit_axes.step(hidden_units.columns, hidden_units.iloc[0], where="post", label="seed 0")
    unit_axes.plot(hidden_units.mean(), "k:", label="mean")
    unit_axes.set(
        title="Fig. 9: multi_point", xlabel="points", ylabel="hidden units", ylim=(0, 7.5)
    )
    unit_axes.legend()
    for method, label in (("multi_point", "pruned"), ("multi_point_unpruned", "unpruned")):
        for column, style, suffix in (
            ("condition", "-", ""),
            ("condition_with_decay", ":", ", decay"),
        ):
            median = get_curves(runs, method, column).median()
            condition_axes.semilogy(median, style, color=COLOURS[method], label=label + suffix)
    condition_axes.set(title="Median condition number of J", xlabel="points")
    condition_axes.legend()
    return figure


def draw_one_unit(runs: pd.DataFrame) -> Figure:
    figure, (axes,) = _create_panels(1, 1, width=7)
    _plot_errors(axes, runs, "Fig. 5: the 1-1-1 network")
    return figure


def draw_two_units(runs: pd.DataFrame) -> Figure:
    figure, (first_axes, second_axes, *input_axes) = _create_panels(2, 3)
    title = "Fig. 3: Levenberg-Marquardt"
    _plot_errors(first_axes, runs.query("method in ('passive', 'deterministic')"), title)
    _plot_errors(second_axes, runs.query("method != 'deterministic'"), "Fig. 6: the 2-2-1 network")
    methods = ("reference_point", "deterministic", "multi_point", "parametric")
    for axes, method in zip(input_axes, methods, strict=True):
        _plot_inputs(axes, runs, method)
    return figure


def draw_backprop(runs: pd.DataFrame) -> Figure:
    figure, (error_axes, passive_axes, deterministic_axes) = _create_panels(1, 3)
    _plot_errors(error_axes, runs, "Fig. 3: back-propagation")
    _plot_inputs(passive_axes, runs, "passive")
    _plot_inputs(deterministic_axes, runs, "deterministic")
    return figure


def draw_figures(results: pd.DataFrame) -> dict[str, Figure]:
    functions = {
        "colour": draw_colour,
        "erf": draw_erf,
        "one_unit": draw_one_unit,
        "two_units": draw_two_units,
        "backprop": draw_backprop,
    }
    return {f"papers_{name}": functions[name](runs) for name, runs in results.groupby("experiment")}


def _create_panels(
    row_count: int, column_count: int, width: float = 4
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width * column_count, 3.8 * row_count), layout="constrained")
    return figure, list(figure.subplots(row_count, column_count, squeeze=False).flat)


def _plot_errors(axes: Axes, runs: pd.DataFrame, title: str) -> None:
    """Plot each method's mean error, with a band of one standard error."""
    for method in runs["method"].unique():
        errors, colour = get_curves(runs, method), COLOURS[method]
        mean, standard_error = errors.mean(), errors.sem()
        axes.semilogy(mean, color=colour, label=f"{method} ({len(errors)} seeds)")
        low = np.maximum(mean - standard_error, mean / 3)
        axes.fill_between(mean.index, low, mean + standard_error, color=colour, alpha=0.15, lw=0)
    axes.set(title=title, xlabel="points", ylabel="generalisation error")
    axes.legend(fontsize="small")


def _plot_inputs(axes: Axes, runs: pd.DataFrame, method: str) -> None:
    inputs = runs.query("method == @method and seed == 0")["inputs"].item()
    axes.scatter(*np.transpose(inputs), s=14, alpha=0.5, color=COLOURS[method])
    axes.set(title=f"Inputs of {method}, seed 0", xlabel="x₁", ylabel="x₂", aspect="equal")
    axes.set(xlim=(-17, 17), ylim=(-17, 17))
