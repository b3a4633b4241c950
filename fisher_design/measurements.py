"""The training data."""

from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fisher_design.randomness import create_generator, draw_uniform
from fisher_design.size_limits import check_size

ROUNDING_GRID_TOLERANCE = 1e-3
MIN_ROUNDING_STEPS = 4
"""Values count as rounded if at least this many steps separate them, each a multiple of
the smallest step to within `ROUNDING_GRID_TOLERANCE`."""
MIN_RELATIVE_STD = 1e-14
"""A standard deviation below this fraction of the mean's magnitude is floating-point error."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """Inputs `X` (n x d), outputs `Y` (n x m) and known noise variances `Yvar` (n x m).

    NaN in `Y` marks a missing value, and NaN in `Yvar` an unknown variance.
    """

    X: Tensor
    Y: Tensor
    Yvar: Tensor | None = None
    _: KW_ONLY
    ids: Tensor = field(default_factory=lambda: torch.zeros(0))
    """A unique integer for each row, which identifies it in later fits. By default its index."""
    batches: Tensor | None = None
    """An integer for each row. Rows of the same batch may share an offset."""
    limits: Tensor | None = None
    """n x m: -1 if the true reading is below its value in `Y`, 1 if above, 0 if uncensored."""
    dispersion: Tensor | None = None
    """n x m, in a student's working data: a factor on each learned noise variance."""
    added_variance: Tensor | None = None
    """n x m, in a student's working data: a variance added to each reading's noise."""
    variance_floor: Tensor | None = None
    """n x m, in a student's working data: a variance added to all noise, a new reading's too."""

    def __post_init__(self) -> None:
        X, Y, Yvar = self.X, self.Y, self.Yvar
        if X.ndim != 2 or Y.ndim != 2 or len(X) != len(Y):
            raise ValueError(
                f"X must be n x d and Y n x m, but they are {tuple(X.shape)} and {tuple(Y.shape)}. "
                "Give one row per measurement; a single output is a column, Y.unsqueeze(-1)."
            )
        if Y.numel() == 0:
            raise ValueError("There are no measurements yet. Measure at least one point first.")
        check_size("input columns in one fit", X.shape[1])
        check_size("measured points in one fit", len(X))
        _check_cells(~X.isfinite(), "X is not finite", "Correct or remove that row.")
        _check_cells(Y.isinf(), "Y is infinite", "Use NaN for a value that could not be measured.")
        ids = self.ids.long() if len(self.ids) else torch.arange(len(X), device=X.device)
        for name, tensor, shape in (
            ("Yvar", Yvar, Y.shape),
            ("ids", ids, Y.shape[:1]),
            ("batches", self.batches, Y.shape[:1]),
            ("limits", self.limits, Y.shape),
        ):
            if tensor is not None and tensor.shape != shape:
                raise ValueError(
                    f"{name} has shape {tuple(tensor.shape)}; expected {tuple(shape)}."
                )
        if Yvar is not None:
            is_invalid = Yvar.isinf() | (Yvar < 0)
            _check_cells(is_invalid, "Yvar is negative or infinite", "Use NaN for unknown noise.")
            object.__setattr__(self, "Yvar", Yvar.detach().double())
        if self.limits is not None:
            is_invalid = (self.limits != 0) & (self.limits.abs() != 1)
            _check_cells(is_invalid, "limits is not -1, 0 or 1", "Use 0 for an uncensored reading.")
        object.__setattr__(self, "ids", ids)
        object.__setattr__(self, "X", X.detach().double())
        object.__setattr__(self, "Y", Y.detach().double())

    def __len__(self) -> int:
        return len(self.X)

    @cached_property
    def observed(self) -> Tensor:
        """The n x m mask of measured values."""
        return ~self.Y.isnan()

    @cached_property
    def has_variance(self) -> Tensor:
        """The n x m mask of measured values with a known noise variance."""
        return self.observed & ~self.noise_variances.isnan()

    @cached_property
    def censoring_signs(self) -> Tensor:
        """`limits`, or zeros if there are none."""
        return torch.zeros_like(self.Y) if self.limits is None else self.limits.to(self.Y)

    @cached_property
    def uncensored(self) -> Tensor:
        """The n x m mask of measured values that are not limits."""
        return self.observed & (self.censoring_signs == 0)

    @cached_property
    def noise_groups(self) -> Tensor:
        """The masks of values with unknown and with known noise variance, 2 x n x m."""
        return torch.stack([self.observed & ~self.has_variance, self.has_variance])

    @cached_property
    def output_mean(self) -> Tensor:
        return self.Y.nanmean(0)

    @cached_property
    def output_std(self) -> Tensor:
        """Each output's standard deviation, after `replace_degenerate_std`."""
        std = (self.Y - self.output_mean).square().nanmean(0).sqrt()
        return replace_degenerate_std(std, self.output_mean.abs())

    def check_outputs(self) -> None:
        """Raise if a column is empty or there are too many; both are allowed only for a curve."""
        check_size("outputs in one fit", self.Y.shape[1])
        if (empty := self.Y.isnan().all(0)).any():
            raise ValueError(
                f"Output {int(empty.nonzero()[0])} has no values. Measure it or remove it."
            )

    def check_ids(self) -> None:
        """Raise if `ids` has duplicates, which are allowed only in a resample."""
        if len(self.ids.unique()) < len(self):
            raise ValueError(
                f"ids must be {len(self)} distinct integers, but have {len(self.ids.unique())}. "
                "Give each row, replicates included, a unique id, or omit ids."
            )

    @cached_property
    def rounding_variance(self) -> Tensor:
        """The variance step² / 12 for each output whose values lie on a grid, and else 0.

        Rounding is noise that replicates do not show.
        """
        ordered = self.Y.where(self.uncensored, torch.nan).sort(0).values
        steps = ordered.diff(dim=0, prepend=torch.full_like(ordered[:1], torch.nan))
        min_step = steps.where(steps > 0, torch.inf).amin(0)
        ratios = steps / min_step
        off_grid = ((ratios - ratios.round()).abs() > ROUNDING_GRID_TOLERANCE).any(0)
        is_rounded = ((steps > 0).sum(0) >= MIN_ROUNDING_STEPS) & ~off_grid
        return min_step.where(is_rounded, 0.0).square() / 12

    @cached_property
    def noise_variances(self) -> Tensor:
        """`Yvar`, or NaN throughout if it is None."""
        return torch.full_like(self.Y, torch.nan) if self.Yvar is None else self.Yvar

    @cached_property
    def row_by_id(self) -> dict[int, int]:
        return {row_id: row for row, row_id in enumerate(self.ids.tolist())}

    def mask_values(self, mask: Tensor) -> Measurements:
        """Return the data with NaN in `Y` where the n x m `mask` is True."""
        return replace(self, Y=self.Y.masked_fill(mask, torch.nan)) if mask.any() else self

    def select_rows(self, rows: Tensor) -> Measurements:
        """Return the `rows` that a mask or a list of indices selects."""
        return replace(self, **{name: value[rows] for name, value in self._tensors.items()})

    def sample_row_indices(self, max_count: int, latest_count: int = 0) -> Tensor:
        """Return sorted indices: the last `latest_count`, and a draw that is stable as n grows."""
        priority = draw_uniform(len(self), rng=create_generator(0, "rows"), like=self.X)
        priority[len(self) - min(latest_count, len(self)) :] = 1
        return priority.topk(min(max_count, len(self))).indices.sort().values

    def subsample_rows(self, max_count: int) -> Measurements:
        """Return at most `max_count` rows, plus the row of each output's first reading."""
        if len(self) <= max_count:
            return self
        rows = torch.cat([self.sample_row_indices(max_count), self.observed.int().argmax(0)])
        return self.select_rows(rows.unique())

    def select_outputs(self, columns: list[int]) -> Measurements:
        """Return these output `columns`, on the rows where any of them was measured."""
        rows, tensors = self.observed[:, columns].any(1), {}
        for name, value in self._tensors.items():
            is_by_output = name != "X" and value.ndim == 2
            tensors[name] = value[rows][:, columns] if is_by_output else value[rows]
        return replace(self, **tensors)

    def is_equal_to(self, other: Measurements) -> bool:
        """Return whether both have the same values in the same order; NaN equals NaN."""
        return self._tensors.keys() == other._tensors.keys() and all(
            value.nan_to_num(1e300).equal(other._tensors[name].nan_to_num(1e300))
            for name, value in self._tensors.items()
        )

    @property
    def _tensors(self) -> dict[str, Any]:
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


def replace_degenerate_std(std: Tensor, magnitude: Tensor) -> Tensor:
    """Return `std`; where it is floating-point error, `magnitude`, or 1 if that is 0."""
    return std.where(std > MIN_RELATIVE_STD * magnitude, magnitude.where(magnitude > 0, 1.0))


def _check_cells(is_invalid: Tensor, cause: str, remedy: str) -> None:
    if is_invalid.any():
        row, column = is_invalid.nonzero()[0].tolist()
        raise ValueError(f"{cause} in row {row}, column {column}. {remedy}")
