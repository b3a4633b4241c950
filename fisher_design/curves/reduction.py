"""One curve output's readings, reduced to the coefficients of a basis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import torch
from msgspec import field
from torch import Tensor

from fisher_design.codec import Serializable
from fisher_design.curves.basis import Basis, BasisState
from fisher_design.curves.gaps import impute_gaps
from fisher_design.curves.residuals import Residuals
from fisher_design.curves.selection import learn_basis
from fisher_design.digest import compute_digest
from fisher_design.measurements import Measurements, replace_degenerate_std
from fisher_design.observation.outliers import find_diverged_values

BASIS_REFIT_GROWTH = 1.2
"""A basis is learned again once the number of curves has grown by this factor."""
MAX_CURVE_SEGMENTS = 100
"""Integrals over a curve use one value from each of this many segments of its axis."""
EXTREME_CURVE_RATIO = 5.0
EXTREME_CURVE_DIVISOR = 10
"""A curve whose amplitude is this ratio above the next may be in the wrong units. Of n curves, at
most n / divisor are excluded from the basis for that reason. Empirical."""
MAX_GAP_VARIANCE = 0.25
"""A coefficient counts as missing if gaps add over this fraction of its variance across curves,
unless that holds for most curves. Empirical."""

type BasisChange = Literal["none", "rotated", "replaced"]


class ReductionState(Serializable, frozen=True):
    """A curve's basis, with the `ids` and a digest of the curves that it was learned from."""

    basis: BasisState
    ids: list[int]
    data_digest: str = field(name="seen")


@dataclass(frozen=True, eq=False)
class Reduction:
    """A basis, and n curves in terms of it.

    Attributes:
        coefficients: n x K; NaN where a curve is missing, or its gaps leave that one undetermined.
        variances: The noise variance that gaps add to each; NaN for a curve without gaps.
        curves: The n x L readings. `reconstruction` has the same curves, encoded and decoded.
        excluded: The mask of curves that have diverged or are outliers.
        state: The basis, with the curves that it was learned from.
        basis_change: "none" if the basis is unchanged, "rotated" if it was learned again and its
            leading part rotated to match the previous one's, and else "replaced".
    """

    basis: Basis
    coefficients: Tensor
    variances: Tensor
    curves: Tensor
    reconstruction: Tensor
    excluded: Tensor
    state: ReductionState
    basis_change: BasisChange

    @cached_property
    def residuals(self) -> Residuals:
        Y, reconstruction = self.curves[self._included], self.reconstruction[self._included]
        return Residuals.from_curves(Y, reconstruction, self.basis, len(self.state.ids))

    @cached_property
    def segments(self) -> Tensor:
        """Each value's segment index. Segments are narrower where the curves vary more."""
        curves = self.reconstruction[self._included]
        if curves.shape[1] <= MAX_CURVE_SEGMENTS:
            return torch.arange(curves.shape[1], device=curves.device)
        std = curves.std(0, correction=0)
        cumulative = (std + std.mean() + 1e-300).cumsum(0)
        labels = (MAX_CURVE_SEGMENTS * cumulative / cumulative[-1]).ceil()
        return labels.unique(return_inverse=True)[1]

    @property
    def output_std(self) -> Tensor:
        """The root mean square of the values' standard deviations."""
        Y = self.curves[~self.excluded]
        std = (Y - Y.nanmean(0)).square().nanmean().sqrt()
        return replace_degenerate_std(std, Y.abs().nanmean())

    @property
    def _included(self) -> Tensor:
        return ~(self.excluded | self.curves.isnan().all(1))

    def select_trailing_data(self, data: Measurements, leading_count: int) -> Measurements:
        """Return `data` with the coefficients after the first `leading_count` as its outputs."""
        Y, Yvar = self.coefficients[:, leading_count:], self.variances[:, leading_count:]
        return replace(data, Y=Y, Yvar=None if Yvar.isnan().all() else Yvar, limits=None)

    def exclude_rows(self, rows: Tensor) -> Reduction:
        """Exclude the curves in the mask `rows`, unless a coefficient would then have no value."""
        coefficients = self.coefficients.masked_fill(rows[:, None], torch.nan)
        if coefficients.isnan().all(0).any():
            return self
        return replace(self, coefficients=coefficients, excluded=self.excluded | rows)


def reduce_curves(
    inputs: Tensor, Y: Tensor, ids: Tensor, leading_count: int, state: ReductionState | None
) -> Reduction:
    """Return the n x L curves `Y`, measured at the n x d `inputs`, as coefficients of a basis.

    The basis in `state` is reused until the curves have grown in number or one of its training
    curves has changed. Until then old coefficients are unchanged, so a student's warm start stays
    exact. A new basis matches the first `leading_count` coefficients where it can.
    """
    amplitudes = (Y - Y.nanmedian(0).values).abs().nan_to_num(-1.0).amax(1, keepdim=True)
    amplitude_data = Measurements(inputs, amplitudes.where(amplitudes >= 0, torch.nan))
    is_diverged = find_diverged_values(amplitude_data)[:, 0]
    rows = (~Y.isnan().all(1) & ~is_diverged).nonzero()[:, 0]
    curves, curve_ids = Y[rows], ids[rows].tolist()
    imputed, draws = impute_gaps(curves)
    previous = Basis.from_state(state.basis, Y) if state else None

    def compute_curve_digest(selected_ids: list[int]) -> str:
        return compute_digest(curves[torch.isin(ids[rows], ids.new_tensor(selected_ids))])

    is_recent = state and len(rows) < BASIS_REFIT_GROWTH * len(state.ids)
    change: BasisChange
    if state and previous and is_recent and state.data_digest == compute_curve_digest(state.ids):
        basis, change = previous, "none"
    else:
        is_typical = _find_typical_curves(amplitudes[rows, 0])
        basis = learn_basis(inputs[rows][is_typical], imputed[is_typical], leading_count, previous)
        state = ReductionState(basis.to_state(), curve_ids, compute_curve_digest(curve_ids))
        basis = Basis.from_state(state.basis, Y)  # so that a loaded study agrees to the last digit
        is_compatible = previous and basis.is_compatible(previous, leading_count)
        change = "rotated" if is_compatible else "replaced"

    encoded = basis.encode(imputed)
    reconstruction = Y.index_copy(0, rows, basis.decode(encoded))
    coefficients, variances = Y.new_full((2, len(Y), basis.size), torch.nan)
    coefficients[rows] = encoded
    if (has_gaps := curves.isnan().any(1)).any():
        errors = torch.stack([basis.encode(draw) - encoded[has_gaps] for draw in draws])
        variances[rows[has_gaps]] = errors.square().mean(0)
        is_undetermined = variances > encoded.var(0, correction=0) * MAX_GAP_VARIANCE
        is_undetermined &= is_undetermined.sum(0) <= len(rows) / 2
        coefficients[is_undetermined], variances[is_undetermined] = torch.nan, torch.nan
    return Reduction(basis, coefficients, variances, Y, reconstruction, is_diverged, state, change)


def _find_typical_curves(amplitudes: Tensor) -> Tensor:
    """Return the mask of curves to learn the basis from: those below any wide amplitude gap."""
    top = amplitudes.sort().values[-1 - len(amplitudes) // EXTREME_CURVE_DIVISOR :]
    gaps = (top[1:] > EXTREME_CURVE_RATIO * top[:-1]) & (top[:-1] > 0)
    return amplitudes <= (top[:-1][gaps][0] if gaps.any() else top[-1])
