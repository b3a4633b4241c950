"""The likelihood of the readings, and its Gaussian approximation, on which students train.

Every departure from constant, normal noise is reduced to a working value and a working variance,
whose inverse is the reading's Fisher information and its weight in J. Both are estimated from
leave-one-out predictions, alternating with the student's training as in EM.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from msgspec import field
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.transforms import Moments
from fisher_design.codec import Serializable
from fisher_design.measurements import Measurements
from fisher_design.observation.censoring import compute_pseudo_readings
from fisher_design.observation.dispersion import NoiseProfile, select_noise_profile
from fisher_design.observation.held_out import HeldOutPredictions, compute_reading_noise
from fisher_design.observation.lack_of_fit import LackOfFit
from fisher_design.observation.links import Links
from fisher_design.observation.offsets import estimate_batch_offsets
from fisher_design.observation.outliers import add_missing_value_codes, find_outliers
from fisher_design.scaling import normalize_inputs
from fisher_design.space.schema import ColumnSchema

CONVERGENCE_SHIFT = 0.3
CONVERGENCE_ROW_COUNT = 5
"""The model has converged if an update shifts this count of the most affected predictions by a
root mean square of less than `CONVERGENCE_SHIFT` standard deviations."""
MIN_PROFILE_READINGS = 20
"""An output with fewer eligible readings has constant noise."""
EP_STEP_SIZE = 0.7
"""The damping of expectation propagation, which updates all limits in parallel."""
_TABLE_DEFAULTS = {"outliers": False, "correction": 0.0, "added_variance": 0.0, "dispersion": 1.0}
"""Each table's entry for a reading that needs no adjustment."""


type Cells[T] = tuple[tuple[int, int, T], ...]
"""Entries of a table: a reading's id, an output's column and a value."""


class ObservationState(Serializable, frozen=True):
    """The fields of an `ObservationModel`, with only the entries that are not defaults."""

    outliers: Cells[bool] = ()
    correction: Cells[float] = ()
    added_variance: Cells[float] = field(name="added", default=())
    dispersion: Cells[float] = ()
    profiles: tuple[NoiseProfile | None, ...] = ()
    offset_variance: tuple[float, ...] = field(name="shift", default=())


@dataclass(frozen=True, eq=False)
class ObservationModel:
    """The estimated likelihood of the `readings`, which are on the latent scale.

    Attributes:
        bounds: The bounds of the inputs, 2 x d.
        profiles: By output, how the noise varies; None if it is constant.
        offset_variance: By output, the variance of the batch offsets' mean; 0 without offsets.
        outliers: The mask of excluded readings. This and the next three are n x m.
        correction: The working value minus the reading: for a limit, or for a batch's offset.
        added_variance: The variance that the correction adds to the noise.
        dispersion: The factor on the reading's noise variance.
    """

    readings: Measurements
    links: Links
    bounds: Tensor
    schema: ColumnSchema
    profiles: tuple[NoiseProfile | None, ...]
    offset_variance: tuple[float, ...]
    outliers: Tensor
    correction: Tensor
    added_variance: Tensor
    dispersion: Tensor

    @classmethod
    def from_state(
        cls,
        readings: Measurements,
        links: Links,
        bounds: Tensor,
        schema: ColumnSchema,
        state: ObservationState,
    ) -> ObservationModel:
        """Restore the model from `state`. Readings that it lacks get initial estimates."""
        rows = readings.row_by_id
        tables = {}
        for name, default in _TABLE_DEFAULTS.items():
            table = torch.full_like(readings.observed if default is False else readings.Y, default)
            if cells := [(rows[i], k, v) for i, k, v in getattr(state, name) if i in rows]:
                row, column, values = zip(*cells, strict=True)
                table[row, column] = table.new_tensor(values)
            tables[name] = table
        tables["outliers"] &= readings.observed
        m = readings.Y.shape[1]
        profiles = state.profiles or (None,) * m
        has_offsets = state.offset_variance and readings.batches is not None
        offset_variance = state.offset_variance if has_offsets else (0.0,) * m
        model = cls(readings, links, bounds, schema, profiles, offset_variance, **tables)
        # A reading that is no longer a limit loses its correction. An uncorrected new limit would
        # train a plateau that later iterations never leave, so it starts with a large variance.
        is_offset = bounds.new_tensor(offset_variance) > 0
        is_valid = torch.where(model.censoring_signs != 0, model.correction != 0, is_offset)
        limits = links.compute_limits(readings)
        correction, added = model._correct_limits(limits, readings.output_std**2)
        correction = model.correction.where(is_valid, correction)
        added = model.added_variance.where(is_valid, added)
        return replace(model, correction=correction, added_variance=added)

    def to_state(self) -> ObservationState:
        tables = {}
        for name, default in _TABLE_DEFAULTS.items():
            table = getattr(self, name)
            rows, columns = (table != default).nonzero().T
            cells = (self.readings.ids[rows], columns, table[rows, columns])
            tables[name] = tuple(zip(*(c.tolist() for c in cells), strict=True))
        return ObservationState(
            **tables, profiles=self.profiles, offset_variance=self.offset_variance
        )

    @cached_property
    def censoring_signs(self) -> Tensor:
        return self.links.compute_censoring_signs(self.readings)

    @cached_property
    def standard_inputs(self) -> Tensor:
        """The measured points on [-1, 1]."""
        return normalize_inputs(self.readings.X, self.bounds)

    @cached_property
    def inliers(self) -> Measurements:
        """The uncorrected readings without the outliers."""
        return self.readings.mask_values(self.outliers)

    @cached_property
    def working_data(self) -> Measurements:
        """The Gaussian data for a student. Their `limits` only mark the pseudo-readings."""
        floor = self.links.rounding_variance.expand_as(self.added_variance)
        return replace(
            self.inliers,
            Y=self.inliers.Y + self.correction,
            limits=self.censoring_signs if self.censoring_signs.any() else None,
            added_variance=self.added_variance if self.added_variance.any() else None,
            variance_floor=floor if floor.any() else None,
            dispersion=self.dispersion if any(self.profiles) else None,
        )

    def compute_dispersion(self, X: Tensor, mean: Tensor) -> Tensor:
        """Return the factor on the noise variance at `X`, whose latent `mean` is `... x m`."""
        inputs = normalize_inputs(X, self.bounds)
        pairs = zip(self.profiles, mean.unbind(-1), strict=True)
        return torch.stack([p(inputs, y) if p else torch.ones_like(y) for p, y in pairs], -1)

    def predict_readings(self, belief: Belief, X: Tensor) -> Moments:
        """Return the moments of a student's `belief` at `X`, with the noise profiles applied."""
        mean = belief.mean(X)
        noise = belief.typical_noise * self.compute_dispersion(X, mean)
        return Moments.from_tensors(X, mean, belief.variance(X), noise)

    def initialize_rows(self, rows: Tensor, predicted: Moments) -> ObservationModel:
        """Return the model with initial estimates for the new `rows`, from `predicted` values."""
        correction, added = self.correction.clone(), self.added_variance.clone()
        dispersion = self.dispersion.clone()
        dispersion[rows] = self.compute_dispersion(predicted.X, predicted.mean)
        variance = predicted.variance + predicted.noise
        correction[rows], added[rows] = self._correct_limits(predicted.mean, variance, rows)
        return replace(self, dispersion=dispersion, correction=correction, added_variance=added)

    def update_estimates(
        self, held_out: HeldOutPredictions, is_robust: bool
    ) -> ObservationModel | None:
        """Return the model updated from the `held_out` predictions, or None if it has converged.

        Outliers, noise profiles and offsets are estimated only if `is_robust`.
        """
        model = self
        if is_robust:
            model = replace(model, outliers=self._detect_outliers(held_out))
            if (model.outliers & ~self.outliers).any():  # the other estimates would be biased
                return model
            model = model._update_profiles(held_out)
        uncorrected = replace(self.readings, dispersion=model.dispersion)
        noise = compute_reading_noise(uncorrected, held_out.noise)
        correction, added = model._correct_limits(held_out.mean, held_out.variance + noise)
        model = replace(model, correction=correction, added_variance=added)
        if is_robust and self.readings.batches is not None:
            model = model._update_offsets(self.readings.batches, held_out, noise)
        return model._damp_update(self, held_out, noise)

    def _detect_outliers(self, held_out: HeldOutPredictions) -> Tensor:
        """Return the n x m mask of outliers. A censored reading is never one."""
        std = self.inliers.output_std
        uncensored = self.readings.observed & (self.censoring_signs == 0)
        residuals = (self.readings.Y + self.correction - held_out.means) / std
        residuals = residuals.where(uncensored, torch.nan)
        noises = compute_reading_noise(self.working_data, held_out.noises)
        variances = (held_out.variances + noises) / std**2
        inputs, previous = self.standard_inputs, self.outliers & uncensored
        mask = find_outliers(inputs, self.schema, held_out.weights, residuals, variances, previous)
        return add_missing_value_codes(mask, self.readings.Y.where(uncensored, torch.nan))

    def _update_profiles(self, held_out: HeldOutPredictions) -> ObservationModel:
        """Return the model with each output's best noise profile, from readings without `Yvar`.

        A noiseless output gets none: it would only down-weight the student's largest errors.
        """
        inputs, residuals = self.standard_inputs, self.working_data.Y - held_out.mean
        variance, profiles = held_out.variance + self.added_variance, []
        is_noisy = ~LackOfFit.from_data(self.working_data).is_noiseless(held_out.noise)
        is_eligible = self.working_data.uncensored & ~self.readings.has_variance & is_noisy
        for k, rows in enumerate(is_eligible.T):
            columns = inputs[rows], held_out.mean[rows, k], residuals[rows, k], variance[rows, k]
            has_data = rows.sum() >= MIN_PROFILE_READINGS
            profiles.append(select_noise_profile(*columns, self.profiles[k]) if has_data else None)
        model = replace(self, profiles=tuple(profiles))
        return replace(model, dispersion=model.compute_dispersion(self.readings.X, held_out.mean))

    def _correct_limits(
        self, mean: Tensor, variance: Tensor, rows: Tensor | slice = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """Return the corrections and added variances of the limits in `rows`; 0 if uncensored."""
        signs, Y = self.censoring_signs[rows], self.readings.Y[rows]
        limits = self.links.compute_limits(self.readings)[rows]
        values, added = compute_pseudo_readings(limits, signs, mean, variance)
        return torch.where(signs != 0, values - Y, 0.0), torch.where(signs != 0, added, 0.0)

    def _update_offsets(
        self, batches: Tensor, held_out: HeldOutPredictions, noise: Tensor
    ) -> ObservationModel:
        """Return the model with significant batch offsets subtracted from the readings."""
        variance = (held_out.variance + noise).where(self.working_data.uncensored, torch.inf)
        residuals = self.readings.Y - held_out.mean
        correction, added, mean_variances = self.correction.clone(), self.added_variance.clone(), []
        for k, previous in enumerate(self.offset_variance):
            offsets = estimate_batch_offsets(batches, residuals[:, k], variance[:, k], previous > 0)
            mean_variances.append(offsets.mean_variance if offsets else 0.0)
            if offsets:
                rows = self.censoring_signs[:, k] == 0
                correction[rows, k], added[rows, k] = -offsets.values[rows], offsets.variances[rows]
        return replace(
            self, correction=correction, added_variance=added, offset_variance=tuple(mean_variances)
        )

    def _damp_update(
        self, previous: ObservationModel, held_out: HeldOutPredictions, noise: Tensor
    ) -> ObservationModel | None:
        """Return a damped step from `previous` to this model, or None if it is negligible.

        Only limits are damped, in their natural parameters, as is standard in EP.
        """
        old, new = (1 / (noise + model.added_variance) for model in (previous, self))  # precisions
        residuals = self.inliers.Y - held_out.mean
        shifts = [
            (residuals + model.correction) * held_out.variance / (held_out.variance + 1 / precision)
            for model, precision in ((previous, old), (self, new))
        ]
        change = ((shifts[1] - shifts[0]).square() / (held_out.variance + noise)).nan_to_num()
        largest = change.topk(min(CONVERGENCE_ROW_COUNT, len(change)), dim=0).values
        is_unchanged = self.outliers.equal(previous.outliers) and self.profiles == previous.profiles
        if is_unchanged and largest.mean(0).max() < CONVERGENCE_SHIFT**2:
            return None
        is_censored = self.censoring_signs != 0
        step = torch.where(is_censored, EP_STEP_SIZE, 1.0)
        precision = (1 - step) * old + step * new
        weighted_sum = (1 - step) * old * previous.correction + step * new * self.correction
        added = torch.where(is_censored, (1 / precision - noise).clamp_min(0), self.added_variance)
        return replace(self, correction=weighted_sum / precision, added_variance=added)
