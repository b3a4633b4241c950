"""Validating a fit's error estimate against out-of-sample readings."""

from copy import replace
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from fisher_design.beliefs.transforms import Moments
from fisher_design.fitting.alternation import fit_alternating
from fisher_design.fitting.result import Fit
from fisher_design.fitting.scalar_fit import ScalarFit
from fisher_design.fitting.state import ErrorEstimate, Forecast
from fisher_design.fitting.warm_start import compute_window_start, list_forecasts
from fisher_design.measurements import Measurements
from fisher_design.observation.model import ObservationModel, ObservationState
from fisher_design.randomness import create_generator
from fisher_design.scaling import build_standard_bounds
from fisher_design.stopping import MIN_VALIDATION_READINGS, STOPPING_MARGIN
from fisher_design.students.base import Task
from fisher_design.students.kernel import KernelStudent

UNEXPLAINED_MARGIN_SLOPE = 3.0
MAX_UNEXPLAINED_MARGIN = 1
"""`STOPPING_MARGIN` grows by this slope times the unexplained fraction of variance, up to this."""
MAX_ERROR_DECAY_EXPONENT = 6
"""The squared error can plausibly decrease at most as this power of the number of readings."""
MIN_CONSTANT_READINGS = 60
"""This many equal readings show, with 95% confidence, that under 5% of Q has another value."""
MAX_COVERAGE_LEVERAGE = 1.0
"""Points cover Q if a quadratic fitted to them has less variance under Q than one reading."""
ERROR_RATIO_PRIOR_STD = 0.25
"""The prior standard deviation of log(true squared error / its estimate)."""
ERROR_RATIO_QUANTILE = 0.9
"""The quantile of that ratio's posterior that bounds the error."""
ERROR_RATIO_LOG_GRID = (-2, 8, 201)
"""The start, end and size of the grid on which that posterior is evaluated."""
HOLDOUT_DIVISOR = 4
MIN_HOLDOUT_DATA_SIZE = 2 * MIN_VALIDATION_READINGS
"""Without enough forecasts, n / divisor of the n rows are held out; n must reach the minimum."""
RESIDUAL_STUDENT = KernelStudent(profiles=("matern52",))
"""The flexible model that detects structure in another student's residuals."""


class Verification:
    """An upper bound on a `fit`'s error, and the reasons why that bound is not yet valid."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self._leading = fit, ScalarVerification(fit.leading)

    def list_blockers(self, output: int, *, allows_repeats: bool) -> list[str]:
        """Return the distinct blockers of all leading coefficients of this `output`."""
        columns = self.fit.layout.blocks[output].leading
        blockers = (self._leading.list_blockers(k, allows_repeats=allows_repeats) for k in columns)
        return list(dict.fromkeys(chain.from_iterable(blockers)))

    @cached_property
    @torch.no_grad()
    def error_bound(self) -> Tensor:
        """An upper bound on each column's squared error under Q; infinite if not validated."""
        fit, nodes = self.fit, self.fit.target.quadrature
        if not fit.layout.curves:
            return self._leading.error_bound
        ratios = []
        for block, trailing in zip(fit.layout.blocks, fit.trailing, strict=True):
            ratios.append((self._leading.error_bound / fit.leading.expected_error)[block.leading])
            if trailing:
                ratios.append(ScalarVerification(trailing).error_bound / trailing.expected_error)
        excess = (torch.cat(ratios) - 1).nan_to_num(0, 1e100)
        at = Moments.from_belief(fit.coefficient_belief, nodes.points)
        added = nodes.weights @ fit.basis_transform.propagate_variance(at, at.variance * excess)
        return fit.expected_error * (1 + added / fit.latent.integrated_variance(nodes))


class ScalarVerification:
    """The `Verification` of scalar columns."""

    def __init__(self, fit: ScalarFit) -> None:
        self.fit, self._row_by_id = fit, fit.observations.readings.row_by_id
        forecasts = fit.gaussian.state.forecasts
        self._forecasts = [entry for entry in forecasts if entry.reading_id in self._row_by_id]

    def list_blockers(self, output: int, *, allows_repeats: bool) -> list[str]:
        """Return the reasons why `error_bound` is not yet valid for this `output`.

        Unless `allows_repeats`, an outlier cannot be measured again, and raises the estimate.
        """
        fit, blockers = self.fit, []
        inliers = fit.observations.inliers
        readings = inliers.Y[inliers.observed[:, output], output]
        if readings.max() == readings.min() and len(readings) < MIN_CONSTANT_READINGS:
            blockers.append(
                f"all {len(readings)} readings are equal, and {MIN_CONSTANT_READINGS} are required"
            )
        if not inliers.uncensored[:, output].any():
            blockers.append("every reading is censored")
        if fit.coverage[output].leverage > MAX_COVERAGE_LEVERAGE:
            blockers.append("the readings do not yet cover the target in every input")
        if allows_repeats and fit.observations.outliers[fit.unconfirmed_rows, output].any():
            blockers.append("an outlier has not been measured again")
        if len(fit.data) < MIN_HOLDOUT_DATA_SIZE and len(self._forecasts) < MIN_VALIDATION_READINGS:
            blockers.append("too few readings have validated the error estimate")
        return blockers

    @cached_property
    @torch.no_grad()
    def error_bound(self) -> Tensor:
        fit, forecasts = self.fit, self._forecasts
        estimate = self._compute_max_estimate(fit.state.estimates or [fit.error_estimate])
        if len(forecasts) < MIN_VALIDATION_READINGS:
            holdout_estimate, holdout_forecasts = self._forecast_holdout()
            forecasts = forecasts + holdout_forecasts
            estimates = [holdout_estimate, fit.error_estimate]
            estimate = torch.maximum(estimate, self._compute_max_estimate(estimates))
        # With much unexplained variance, the error off the data may far exceed the residuals.
        increase = UNEXPLAINED_MARGIN_SLOPE * estimate / fit.observations.inliers.output_std**2
        margin = STOPPING_MARGIN + increase.clamp_max(MAX_UNEXPLAINED_MARGIN)
        error = self._bound_error_ratio(forecasts) * fit.expected_error
        return torch.maximum(error, margin**2 * estimate) + self._estimate_misfit()

    def _forecast_holdout(self) -> tuple[ErrorEstimate, list[Forecast]]:
        """Refit from scratch without random rows; return that fit's estimate and its forecasts."""
        fit, gaussian, model = self.fit, self.fit.gaussian, self.fit.observations
        n, rng = len(fit.data), create_generator(gaussian.seed, "holdout")
        order = torch.randperm(n, generator=rng).to(fit.data.ids)
        is_held_out = order < max(n // HOLDOUT_DIVISOR, MIN_VALIDATION_READINGS)
        is_held_out[model.inliers.observed.int().argmax(0)] = False  # every output keeps a reading
        readings = model.inliers.select_rows(~is_held_out)
        training_model = ObservationModel.from_state(
            readings, model.links, model.bounds, model.schema, ObservationState()
        )
        cold = replace(gaussian, state=replace(gaussian.state, student=None), training=None)
        trained = fit_alternating(cold, training_model)
        holdout = replace(fit, data=fit.data.select_rows(~is_held_out), gaussian=trained)
        X, ids = fit.data.X[is_held_out], fit.data.ids[is_held_out]
        predicted = trained.observations.predict_readings(trained.unscaled_belief, X)
        return holdout.error_estimate, list_forecasts(ids, predicted)

    def _compute_max_estimate(self, estimates: list[ErrorEstimate]) -> Tensor:
        """Return the highest estimate over the last `MIN_VALIDATION_READINGS` readings, by output.

        A run stops at the estimate's first low value, which is biased low. So is one that has
        dropped abruptly, as when a network puts a sharp edge between the readings. Earlier
        estimates therefore count too, each reduced by its maximum plausible decay since then.
        """
        point_counts = [estimate.point_count for estimate in estimates]
        log_errors = np.log(np.array([estimate.errors for estimate in estimates]) + 1e-300)
        n = point_counts[-1]
        window = np.arange(compute_window_start(n), n + 1)
        fraction = (window.clip(1) / max(n - MIN_VALIDATION_READINGS, 1)).clip(max=1)
        log_decay = MAX_ERROR_DECAY_EXPONENT * np.log(fraction)
        maxima = [(np.interp(window, point_counts, y) + log_decay).max() for y in log_errors.T]
        return self.fit.expected_error.new_tensor(maxima).exp()

    def _bound_error_ratio(self, forecasts: list[Forecast]) -> Tensor:
        """Return, by output, an upper bound on the ratio of the true error to the estimate.

        It is a quantile of that ratio's posterior, given the out-of-sample residuals.
        """
        working = self.fit.observations.working_data
        rows = [self._row_by_id[entry.reading_id] for entry in forecasts]
        table = working.Y.new_tensor([(e.means, e.variances, e.noise_variances) for e in forecasts])
        mean, variance, noise = table.view(-1, 3, working.Y.shape[1]).unbind(1)
        if working.Yvar is not None:
            noise = torch.maximum(noise, working.Yvar[rows].nan_to_num())
        noise = noise + self.fit.observations.added_variance[rows]
        squares = (working.Y[rows] - mean).square()
        log_scale = torch.linspace(*ERROR_RATIO_LOG_GRID).to(mean)[:, None, None]
        total = log_scale.exp() * variance + noise
        penalty = (log_scale[:, 0] / ERROR_RATIO_PRIOR_STD) ** 2
        log_posterior = -((total.log() + squares / total).nansum(1) + penalty) / 2
        index = (log_posterior.softmax(0).cumsum(0) < ERROR_RATIO_QUANTILE).sum(0)
        scale = log_scale.flatten()[index].exp().clamp_min(1)
        return scale.where(~squares.isnan().all(0), torch.inf)

    def _estimate_misfit(self) -> Tensor:
        """Return, by output, the squared error under Q that `RESIDUAL_STUDENT` detects.

        A student attributes its misfit to noise, so its forecasts appear calibrated. The committee
        needs no such check, since that model is one of its members.
        """
        fit, misfit = self.fit, torch.zeros_like(self.fit.expected_error)
        if fit.gaussian.student.is_robust:
            return misfit
        data = fit.observations.working_data
        residuals = data.Y - fit.latent.mean(data.X)
        rms = residuals.square().nanmean(0).sqrt() + 1e-300
        added = None if data.added_variance is None else data.added_variance / rms**2
        inputs = fit.observations.standard_inputs
        residual_data = Measurements(inputs, residuals / rms, added_variance=added)
        bounds, schema = build_standard_bounds(data.X), fit.observations.schema
        task = Task(residual_data, bounds, fit.standard_target, fit.gaussian.seed, schema)
        nodes = task.target.quadrature
        for k in range(len(misfit)):
            belief = RESIDUAL_STUDENT.fit(task.select_outputs([k]), None).belief
            misfit[k] = nodes.weights @ belief.mean(nodes.points).square()[:, 0] * rms[k] ** 2
        return misfit
