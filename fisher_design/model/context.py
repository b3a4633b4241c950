"""A fit with named columns: the input of the queries and of the ONNX export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fisher_design.fitting.result import Fit
from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Value
from fisher_design.space.rounding import round_within_constraints
from fisher_design.tables.frames import Sheet, Table, as_frame, format_truncated_list

OUTPUT_RESOLUTION = 1e-7
"""Differences below this fraction of an output's standard deviation are treated as zero."""


@dataclass(frozen=True, eq=False)
class PredictionContext:
    """A `fit`, the `encoding` of its inputs, and the names of its m output `columns`.

    `curve_indices` maps each curve's name to the indices of its columns.
    """

    fit: Fit
    encoding: Encoding
    columns: list[str]
    curve_indices: Mapping[str, Sequence[int]]

    def broadcast_curves(self, by_output: Mapping[str, object]) -> dict[str, object]:
        """Repeat each curve's entry for its columns. A column's explicit entry takes precedence."""
        curves = self.curve_indices
        repeated = {self.columns[k]: v for n, v in by_output.items() for k in curves.get(n, ())}
        return repeated | {name: value for name, value in by_output.items() if name not in curves}

    def parse_outputs(
        self, table: Table, description: str, *, positive: bool = True
    ) -> pd.DataFrame:
        """Parse a table of outputs into floats under all `columns`, with NaN where absent.

        In a dict, a curve takes an array. `positive` rejects values ≤ 0 of log-scale outputs.
        """
        if isinstance(table, Mapping | pd.Series):
            table = self._split_curves(dict(table), description)
        frame = as_frame(table)
        sheet = Sheet(frame, description, [], self.columns)
        unknown = [name for name in sheet.extra_columns if frame[name].notna().to_numpy().any()]
        if unknown or sheet.frame.columns.empty:
            raise ValueError(
                f"The {description} name {format_truncated_list(unknown or frame.columns)}, but "
                f"the outputs with readings are {format_truncated_list(self.columns)}. To fix a "
                "parameter, use fixed=."
            )
        values = np.full((len(sheet.frame), len(self.columns)), np.nan)
        needs_positive = self.fit.links.log.numpy() & positive
        problem = "is not positive, but the output is on a log scale"
        for k, name in enumerate(self.columns):
            if name in sheet.frame:
                values[:, k] = sheet.parse_numbers(name)
                sheet.reject_cells(name, (values[:, k] <= 0) & needs_positive[k], problem)
        return pd.DataFrame(values, sheet.frame.index, self.columns)

    def decode_feasible(self, X: Tensor, fixed: Mapping[str, Value]) -> pd.DataFrame:
        """Decode `X` into feasible rows, rounded as declared, with a column per parameter."""
        encoding, X = self.encoding, X.clone()
        for row in (~encoding.is_feasible(encoding.encode(encoding.decode(X)))).nonzero()[:, 0]:
            X[row] = round_within_constraints(encoding, X[row], encoding.encode_fixed_values(fixed))
        points = [encoding.complete_point(p | dict(fixed)) for p in encoding.decode_points(X)]
        return pd.DataFrame(points, columns=list(encoding.parameters))

    def _split_curves(self, entries: dict[str, object], description: str) -> dict[str, object]:
        for name in [name for name in entries if name in self.curve_indices]:
            values, indices = np.asarray(entries.pop(name)), self.curve_indices[name]
            if values.shape[-1:] != (len(indices),):
                raise ValueError(
                    f"{name!r} has {len(indices)} values, but in the {description} its shape is "
                    f"{values.shape}. Give one for each, with NaN for a missing value."
                )
            entries = {self.columns[k]: v for k, v in zip(indices, values.T, strict=True)} | entries
        return entries


def apply_log_scale(fit: Fit, Y: Tensor) -> Tensor:
    """Take the logarithm of the log-scale columns of `Y`; the others keep finite gradients."""
    return torch.where(fit.links.log, Y.where(fit.links.log, 1.0).log(), Y)
