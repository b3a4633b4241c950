"""Each output's indices among the data's columns, and among those that the student learns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.curves.reduction import Reduction, ReductionState, reduce_curves
from fisher_design.measurements import Measurements
from fisher_design.observation.links import Links
from fisher_design.outputs.declarations import (
    AnyOutput,
    CurveOutput,
    Output,
    ScalarOutput,
    list_column_outputs,
)
from fisher_design.scaling import normalize_inputs
from fisher_design.size_limits import LIMITS

MAX_LEADING_COEFFICIENTS = 5
"""The student learns at most this many coefficients of each curve."""


@dataclass(frozen=True, eq=False)
class OutputBlock:
    """One output. A scalar has one column, one coefficient, and no `reduction`.

    Attributes:
        columns: Its columns in the data.
        coefficients: Its indices among the coefficients of all outputs.
        leading: The columns of its leading coefficients among those that the student learns.
    """

    output: AnyOutput
    columns: range
    coefficients: range
    leading: range
    reduction: Reduction | None


@dataclass(frozen=True, eq=False)
class OutputLayout:
    """A block for each of the m outputs. The data have M columns, one for each value of a curve."""

    blocks: tuple[OutputBlock, ...]

    @classmethod
    def from_data(
        cls,
        data: Measurements,
        outputs: Sequence[AnyOutput],
        bounds: Tensor,
        bases: Sequence[ReductionState | None] | None = None,
    ) -> OutputLayout:
        """Reduce each curve among the `outputs` to coefficients, starting from earlier `bases`."""
        curve_count = sum(isinstance(output, CurveOutput) for output in outputs)
        spare_count = (LIMITS["outputs in one fit"] - len(outputs)) // max(curve_count, 1)
        max_leading = min(1 + spare_count, MAX_LEADING_COEFFICIENTS)
        latent = data
        if curve_count:
            latent = Links.from_outputs(list_column_outputs(outputs), data).map_to_latent(data)
        blocks, columns, coefficients, leading = [], range(0), range(0), range(0)
        for output, basis in zip(outputs, bases or [None] * len(outputs), strict=True):
            columns = range(columns.stop, columns.stop + len(list_column_outputs([output])))
            reduction = None
            if isinstance(output, CurveOutput):
                _check_curve_readings(output, data, columns)
                X, Y = normalize_inputs(data.X, bounds), latent.Y[:, columns.start : columns.stop]
                reduction = reduce_curves(X, Y, data.ids, max_leading, basis)
            size = reduction.basis.size if reduction else 1
            coefficients = range(coefficients.stop, coefficients.stop + size)
            leading = range(leading.stop, leading.stop + min(size, max_leading))
            blocks.append(OutputBlock(output, columns, coefficients, leading, reduction))
        return cls(tuple(blocks))

    @cached_property
    def curves(self) -> list[tuple[OutputBlock, Reduction]]:
        return [(block, block.reduction) for block in self.blocks if block.reduction]

    @property
    def column_counts(self) -> list[int]:
        return [len(block.columns) for block in self.blocks]

    @property
    def leading_outputs(self) -> list[ScalarOutput]:
        """The declaration of each column that the student learns."""
        return [
            Output(block.output.name) if isinstance(block.output, CurveOutput) else block.output
            for block in self.blocks
            for _ in block.leading
        ]

    def select_leading_data(self, data: Measurements) -> Measurements:
        """Return the student's data: the scalars, and each curve's leading coefficients."""
        if not self.curves:
            return data
        sources = [block.columns.start for block in self.blocks for _ in block.leading]
        Y, Yvar = data.Y[:, sources], data.noise_variances[:, sources]
        signs = data.censoring_signs[:, sources]
        for block, reduction in self.curves:
            Y[:, block.leading] = reduction.coefficients[:, : len(block.leading)]
            Yvar[:, block.leading] = reduction.variances[:, : len(block.leading)]
        limits = signs if signs.any() else None
        return replace(data, Y=Y, Yvar=None if Yvar.isnan().all() else Yvar, limits=limits)

    def exclude_curves(self, leading_outliers: Tensor) -> OutputLayout:
        """Return the layout without the curves that have a leading coefficient in this mask."""
        blocks = (
            replace(b, reduction=b.reduction.exclude_rows(leading_outliers[:, b.leading].any(1)))
            if b.reduction
            else b
            for b in self.blocks
        )
        return OutputLayout(tuple(blocks))

    def average_by_output(self, values: Tensor) -> Tensor:
        """Return `... x M` values by column as their means by output, `... x m`."""
        if not self.curves:
            return values
        return torch.stack([part.nanmean(-1) for part in values.split(self.column_counts, -1)], -1)

    def expand_leading(self, values: Tensor) -> Tensor:
        """Return, for each of the M columns, the value of its output's first leading column."""
        return values[..., [block.leading.start for block in self.blocks for _ in block.columns]]


def _check_curve_readings(output: CurveOutput, data: Measurements, columns: range) -> None:
    if not data.observed[:, columns].any():
        raise ValueError(f"The curve {output.name!r} has no values. Measure it or remove it.")
    if data.has_variance[:, columns].any() or data.censoring_signs[:, columns].any():
        raise ValueError(
            f"The curve {output.name!r} accepts no limits and no noise variances (Yvar). Pass "
            "only its values, with NaN for a gap; their noise is learned."
        )
