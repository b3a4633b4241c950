"""Lazily computed data that the plots of one study share."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fisher_design.chunks import evaluate_in_chunks
from fisher_design.model.fitted import FittedModel
from fisher_design.outputs.declarations import AnyOutput, expand_columns
from fisher_design.randomness import create_generator
from fisher_design.space.axis import Axis
from fisher_design.study.snapshot import Snapshot
from fisher_design_ax.plots.validation import INTERVAL_LEVEL, CrossValidation

PLOT_GRID_SIZE = 31
"""A plot shows at most this many values of an ordered parameter."""
MARGINAL_DRAW_COUNTS = {1: 32, 2: 8}
"""By the number of parameters shown, the number of draws from Q that average over the others."""


class FittedStudy:
    """A `model`, with the `snapshot` of the experiment that it was fitted to."""

    def __init__(self, model: FittedModel, snapshot: Snapshot) -> None:
        self.model, self.snapshot, self.fit = model, snapshot, model.fit
        self._indices = {name: k for k, name in enumerate(model.fitted_columns)}
        declared = snapshot.design.settings.outputs
        self.outputs = {o.name: o for o in declared if self.list_column_indices(o)}
        """The outputs that have readings, by name."""
        self._effects: dict[str, tuple[np.ndarray, list]] = {}

    def get_output(self, name: str | None) -> AnyOutput:
        """Return the output with this name, by default the first."""
        if name is not None and name not in self.outputs:
            raise ValueError(f"Choose output among {list(self.outputs)}, not {name!r}.")
        return self.outputs[name or next(iter(self.outputs))]

    def list_column_indices(self, output: AnyOutput) -> list[int]:
        """Return the output's columns in the fit: one, or one for each value of a curve."""
        return [self._indices[name] for name in expand_columns([output]) if name in self._indices]

    @property
    def constraint_note(self) -> str:
        """For a subtitle: that a grid moves the other parameters to meet any constraints."""
        note = " Those are adjusted to meet the constraints."
        return note if self.model.encoding.constraints else ""

    @cached_property
    def importance(self) -> pd.DataFrame:
        """Total Sobol indices, parameters x outputs."""
        return self.model.input_importance()[list(self.outputs)]

    @cached_property
    def validation(self) -> CrossValidation:
        return CrossValidation(self.snapshot)

    def build_validation_table(self, output: AnyOutput) -> pd.DataFrame:
        return self.validation.build_table(self.list_column_indices(output))

    def select_axes(self, names: list[str | None], ranking: pd.Series, limit: int) -> list[Axis]:
        """Return up to `limit` axes: those in `names`, then the highest in `ranking`."""
        axes = self.model.encoding.axes
        if unknown := [name for name in names if name and name not in axes]:
            raise ValueError(f"Choose parameters among {list(axes)}, not {unknown}.")
        ranked = ranking.sort_values(ascending=False, kind="stable").index
        return [axes[name] for name in dict.fromkeys([*names, *ranked]) if name][:limit]

    def compute_effect(self, axis: Axis) -> tuple[np.ndarray, list]:
        """Return the prediction and its interval at k values of `axis` (k x 3 x m), and ticks."""

        def predict_band(X: Tensor) -> Tensor:
            low, high = self.fit.compute_interval(X, INTERVAL_LEVEL)
            return torch.cat([self.fit.belief.mean(X), low, high], 1)

        if axis.name not in self._effects:
            values, (ticks,) = self.evaluate_on_grid(predict_band, [axis])
            self._effects[axis.name] = values.reshape(len(ticks), 3, -1), ticks
        return self._effects[axis.name]

    def evaluate_on_grid(
        self, function: Callable[[Tensor], Tensor], axes: list[Axis], base: Tensor | None = None
    ) -> tuple[np.ndarray, list[list]]:
        """Return the mean of `function` (n x d to n x k) on a grid along `axes`, and its ticks.

        The mean is over the rows of `base`, by default draws from Q, which give the other
        parameters. Those are adjusted to meet the constraints, as in a mixture. A cell with no
        feasible point is NaN.
        """
        design, levels = self.snapshot.design, [_list_grid_levels(axis) for axis in axes]
        if base is None:
            n = MARGINAL_DRAW_COUNTS[len(axes)] if len(axes) < len(design.encoding.axes) else 1
            base = design.target.draw_points(n, design.domain, create_generator(0, "plot"))
        counts = [len(rows) for rows in levels]
        cells = torch.cartesian_prod(*map(torch.arange, counts)).view(-1, len(axes))
        X = base.repeat(len(cells), 1, 1)
        for axis, rows, level_index in zip(axes, levels, cells.T, strict=True):
            X[..., axis.columns] = rows[level_index][:, None]
        grid_columns = [k for axis in axes for k in axis.columns]
        X = design.domain.enforce_constraints(X.flatten(0, 1), grid_columns)
        feasible = design.encoding.is_feasible(X)
        values = evaluate_in_chunks(function, X).where(feasible[:, None], torch.nan)
        ticks = []
        for axis, rows in zip(axes, levels, strict=True):
            axis_points = base[:1].repeat(len(rows), 1)
            axis_points[:, axis.columns] = rows
            ticks.append(axis.decode(axis_points.numpy()))
        return values.view(*counts, len(base), -1).nanmean(-2).numpy(), ticks


def _list_grid_levels(axis: Axis) -> Tensor:
    """Return up to `PLOT_GRID_SIZE` encoded values of a parameter, or all of an unordered one."""
    if axis.levels is None:
        return torch.from_numpy(np.linspace(axis.bounds[0], axis.bounds[1], PLOT_GRID_SIZE))
    if axis.is_one_hot:
        return torch.from_numpy(axis.levels)
    rows = np.unique(axis.levels, axis=0)
    indices = np.linspace(0, len(rows) - 1, PLOT_GRID_SIZE).round().astype(int)
    return torch.from_numpy(rows[np.unique(indices)])
