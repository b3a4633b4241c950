"""The fitted model's public interface: DataFrames in the user's units."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import overload

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fisher_design import stopping
from fisher_design.botorch.models import BeliefModel
from fisher_design.chunks import evaluate_in_chunks
from fisher_design.design import Fit
from fisher_design.fitting.verification import Verification
from fisher_design.model import calibration
from fisher_design.model.context import PredictionContext
from fisher_design.model.gradient import compute_gradient
from fisher_design.model.importance import compute_total_sobol_indices
from fisher_design.model.onnx.export import export_onnx
from fisher_design.model.probability import compute_spec_probability, estimate_spec_share
from fisher_design.model.progress import (
    Accuracy,
    FitSummary,
    Progress,
    parse_requested_rmse,
    summarize_fit,
)
from fisher_design.model.solving import solve_inputs
from fisher_design.outputs import declarations
from fisher_design.outputs.declarations import Interval, Output, OutputColumns, validate_level
from fisher_design.outputs.per_output import validate_weights
from fisher_design.randomness import create_generator
from fisher_design.size_limits import check_size, validate_integer
from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Value
from fisher_design.space.pool import Space
from fisher_design.spec import Spec
from fisher_design.students.module import ModuleStudent
from fisher_design.tables.frames import Table, as_frame, read_inputs, warn_of_far_rows

Limits = Mapping[str, Interval]


class FittedModel:
    """A trained student that takes and returns tables in the user's units.

    Any `frame` of inputs may be a dict, for one row. In predictions a curve has a column for each
    value; in summaries such as `expected_rmse` it is one output.

    Args:
        encoding: The encoding of the parameters into the fit's input columns.
        outputs: The names of the outputs.
        fit: A fit with the columns of each measured output, in order.
        unmeasured_outputs: Outputs without any reading. Every result for them is NaN.
        trial_indices: The trial index of each row of the fit's data. Defaults to the row index.
        progress: The state of the design that produced the fit.
        output_columns: Each column's declaration, measured or not. Defaults to real numbers.
        space: The support of Q, if Q is uniform. Defaults to the domain of `encoding`.
        spec: The default limits of `probability` and `spec_share`.
    """

    def __init__(
        self,
        encoding: Encoding,
        outputs: Sequence[str],
        fit: Fit,
        *,
        unmeasured_outputs: Sequence[str] = (),
        trial_indices: Sequence[int] | None = None,
        progress: Progress | None = None,
        output_columns: OutputColumns | None = None,
        space: Space | None = None,
        spec: Limits | None = None,
    ) -> None:
        self.encoding, self.fit, self.target, self.spec = encoding, fit, fit.target, spec
        self._columns = output_columns or {name: Output(name) for name in outputs}
        self._outputs, self._space = tuple(outputs), space or encoding.build_domain()
        self._measured_outputs = [name for name in outputs if name not in unmeasured_outputs]
        trial_indices = range(self.points) if trial_indices is None else trial_indices
        self._trial_indices, self._progress = np.asarray(trial_indices), progress or Progress()
        measured = {k: o for k, o in self._columns.items() if o.name not in unmeasured_outputs}
        self.fitted_columns, self.curves = list(measured), declarations.find_curves(self._columns)
        shape = fit.data.X.shape[1], fit.data.Y.shape[1]
        if shape != (len(encoding.labels), len(measured)):
            raise ValueError(
                f"`fit` has {shape[0]} input columns and {shape[1]} outputs, but `encoding` has "
                f"{encoding.labels} and `outputs` has {self.fitted_columns}."
            )
        slices = declarations.get_column_slices(measured)
        curve_indices = {k: range(s.start, s.stop) for k, s in slices.items() if k in self.curves}
        self._context = PredictionContext(fit, encoding, self.fitted_columns, curve_indices)

    @property
    def outputs(self) -> list[str]:
        return list(self._outputs)

    @property
    def points(self) -> int:
        """The number of measured points in the fit."""
        return len(self.fit.data)

    def predict(self, frame: Table) -> pd.DataFrame:
        """Return a column for each output, on the index of `frame`. An empty row gives NaN."""
        return self._evaluate_outputs(frame, self.fit.belief.mean)

    def predict_std(self, frame: Table) -> pd.DataFrame:
        """Return the standard deviation of each prediction, excluding measurement noise."""
        return self._evaluate_outputs(frame, lambda X: self.fit.belief.variance(X).sqrt())

    def predict_interval(
        self, frame: Table, level: float = 0.95
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the lower and upper ends of each true output's credible interval at `level`.

        The interval lies within the output's bounds, and excludes measurement noise.
        """
        level = validate_level(level)
        columns = pd.MultiIndex.from_product([["low", "high"], self.fitted_columns])
        ends = self._evaluate(
            frame, lambda X: torch.cat(self.fit.compute_interval(X, level), -1), columns
        )
        low, high = (pd.DataFrame(ends[end], columns=[*self._columns]) for end in ("low", "high"))
        return low, high

    def success_probability(self, frame: Table) -> pd.Series:
        """Return the probability that a trial at each row gives readings; 1 until a trial fails."""
        return self._evaluate_series(frame, self.fit.predict_success, "success_probability")

    def expected_rmse(self) -> pd.Series:
        """Return each output's estimated RMSE under the target distribution, excluding noise."""
        return self._build_series(self._summary.rmse, "expected_rmse")

    @overload
    def noise_std(self) -> pd.Series: ...
    @overload
    def noise_std(self, frame: Table) -> pd.DataFrame: ...
    def noise_std(self, frame: Table | None = None) -> pd.Series | pd.DataFrame:
        """Return the standard deviation of one measurement at each row, in the output's units.

        Without `frame`, return its RMS under the target, in the units of `expected_rmse`.
        """
        if frame is not None:
            return self._evaluate_outputs(frame, lambda X: self.fit.belief.noise(X).sqrt())
        variance = self.fit.layout.average_by_output(self.fit.mean_noise)
        return self._build_series(variance.sqrt().tolist(), "noise_std")

    def wild_readings(self) -> pd.DataFrame:
        """Return the outliers that this fit excludes, by trial index.

        They stay in the experiment, and are included again if later measurements support them.
        """
        data, (rows, columns) = self.fit.data, self.fit.outliers.nonzero().T
        table = {
            "output": [self.fitted_columns[k] for k in columns],
            "reading": data.Y[rows, columns].numpy(),
            "predicted": self.fit.belief.mean(data.X)[rows, columns].numpy(),
        }
        return pd.DataFrame(table, pd.Index(self._trial_indices[rows.numpy()], name="trial_index"))

    def members(self) -> pd.DataFrame:
        """Return each member's number of hidden units, and its weight for each output."""
        members = self.fit.members
        names = pd.Index([member.name for member in members], name="member")
        table = self._build_table([member.weights for member in members], names)
        table.insert(0, "hidden_units", pd.Series([m.hidden for m in members], names, "Int64"))
        return table

    def input_importance(self) -> pd.DataFrame:
        """Return the total Sobol indices under the target, parameters x outputs.

        Each is the fraction of variance that involves the parameter, so with interactions a
        column sums to more than 1.
        """
        indices = compute_total_sobol_indices(self.fit, self.encoding, self.target)
        return self._build_table(indices.numpy(), pd.Index(list(self.encoding.axes)))

    def module_parameters(self) -> pd.DataFrame:
        """Return the fitted `value` and `std` of each parameter of a user-defined module."""
        student = self.fit.student
        if not isinstance(student, ModuleStudent):
            raise ValueError(
                f"The student is a {type(student).__name__}, not your own module; see members()."
            )
        state = self.fit.leading.gaussian.state.student
        fitted = student.summarize_parameters(self.fit.task, state)
        rows = {
            f"{name}{list(index) if index else ''}": (float(value[index]), float(std[index]))
            for name, (value, std) in fitted.items()
            for index in np.ndindex(*value.shape)
        }
        return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "std"])

    def reaches(self, rmse: Accuracy) -> bool:
        """Apply the stopping rule: whether the error is verified below `rmse`. See `why_not`."""
        return not self.why_not(rmse)

    def why_not(self, rmse: Accuracy) -> list[str]:
        """List the reasons why the model has not reached `rmse`; empty if it has.

        Args:
            rmse: One RMSE for all outputs, or a dict for some. It is relative on a log scale.
        """
        limits, missing_count = self._parse_rmse(rmse)
        if missing_count > 0:
            return [f"The initial design lacks {missing_count} readings."]
        names = {k: name for k, name in enumerate(self._measured_outputs) if limits[k] < math.inf}
        reasons, estimate, repeats = [], self._summary.rmse, self._progress.allows_replicates
        for k, name in names.items():
            failures = self._verification.list_blockers(k, allows_repeats=repeats)
            if not stopping.is_accurate_enough(estimate[k], limits[k]):
                text = f"the estimated RMSE is {estimate[k]:.3g}, not safely below {limits[k]:.3g}"
                failures.insert(0, text)
            reasons += [f"For {name}, {failure}." for failure in failures]
        if reasons:  # the bound on held-out readings may require another fit
            return reasons
        bound = self.fit.layout.average_by_output(self._verification.error_bound).sqrt().tolist()
        return [
            f"For {name}, the estimated RMSE is {estimate[k]:.3g}, but checks against the readings "
            f"allow up to {bound[k]:.3g}."
            for k, name in names.items()
            if not bound[k] <= limits[k]
        ]

    def points_needed(self, rmse: Accuracy) -> int:
        """Estimate the number of further points until the model `reaches` this RMSE."""
        limits, missing_count = self._parse_rmse(rmse)
        count = stopping.estimate_remaining_points(*self._get_rmse_history(), limits)
        count = max(count, missing_count)
        return count if count or self.reaches(rmse) else stopping.MIN_VALIDATION_READINGS

    def forecast(self, points: Sequence[int]) -> pd.DataFrame:
        """Extrapolate `expected_rmse` to these total numbers of `points`, by a power law."""
        growth = np.asarray(points, dtype=float)[:, None] / self.points
        rates = stopping.estimate_convergence_rates(*self._get_rmse_history())
        rmse = self._summary.rmse * growth**-rates
        return self._build_table(rmse, pd.Index(points, name="points"))

    def learning_curve(self) -> pd.DataFrame:
        """Return the `expected_rmse` of this and previous fits, by the number of points."""
        points = pd.Index([entry.points for entry in self._summaries], name="points")
        return self._build_table([entry.rmse for entry in self._summaries], points)

    def member_history(self) -> pd.DataFrame:
        """Return each member's hidden units and mean weight, in this and previous fits."""
        rows = [(entry.points, *member) for entry in self._summaries for member in entry.members]
        table = pd.DataFrame(rows, columns=["points", "member", "weight", "hidden_units"])
        return table.astype({"hidden_units": "Int64"})

    def gradient(self, frame: Table) -> pd.DataFrame:
        """Differentiate `predict` in the user's units; the columns are (output, parameter).

        Ranges and ordered numeric choices have derivatives. Derived parameters vary with them.
        """
        axes = [axis for axis in self.encoding.axes.values() if axis.is_numeric]
        if not axes:
            raise ValueError(
                f"gradient needs a numeric parameter, and {list(self.encoding.axes)} has none; "
                "compare predictions instead."
            )
        names, levels = [axis.name for axis in axes], ["output", "parameter"]
        fitted_columns = pd.MultiIndex.from_product([self.fitted_columns, names], names=levels)
        columns = pd.MultiIndex.from_product([list(self._columns), names], names=levels)
        return self._evaluate(
            frame, lambda X: compute_gradient(self.fit.belief, axes, X).flatten(1), fitted_columns
        ).reindex(columns=columns)

    def probability(self, frame: Table, spec: Limits | None = None) -> pd.Series:
        """Return the probability that the true outputs at each row meet every limit.

        Args:
            spec: (low, high) by output, with None for no limit. Defaults to the design's spec.
        """
        limits = self._resolve_spec(spec)

        def compute_probability(X: Tensor) -> Tensor:
            return compute_spec_probability(self.fit, limits, X) if limits else X[:, 0] * math.nan

        return self._evaluate_series(frame, compute_probability, "probability")

    def spec_share(self, spec: Limits | None = None, level: float = 0.95) -> pd.Series:
        """Return the `share` of Q that meets the spec, and conservative bounds `low` and `high`.

        Args:
            spec: As for `probability`.
            level: The probability with which the bounds contain the true share.
        """
        limits, level = self._resolve_spec(spec), validate_level(level)
        values = estimate_spec_share(self.fit, limits, self._space, level) if limits else math.nan
        return pd.Series(values, ["share", "low", "high"], name="spec_share")

    @torch.no_grad()
    def solve(
        self,
        wanted: Table,
        *,
        fixed: Mapping[str, Value] | None = None,
        output_weights: Mapping[str, float] | None = None,
    ) -> pd.DataFrame:
        """Find the feasible inputs whose predictions are closest to each row of `wanted`.

        The result has the parameters, their predictions, and `reached`, which is False where the
        residual exceeds two standard deviations of the prediction (RMS over the outputs).

        Args:
            wanted: Values of any of the outputs. An empty cell leaves that output unconstrained.
            fixed: Values of parameters that must not vary.
            output_weights: Weights on the squared residuals, which on a log scale are those of
                the logarithms. Defaults to 1 / each output's variance.
        """
        context, weights = self._context, self.fit.output_weights
        table = context.parse_outputs(wanted, "outputs in `wanted`")
        check_size("table rows", len(table))
        if output_weights is not None:
            by_column = validate_weights(context.broadcast_curves(output_weights), context.columns)
            weights = weights.new_tensor(list(by_column.values()))
        return solve_inputs(context, table, fixed or {}, weights)

    @torch.no_grad()
    def calibrate(
        self,
        observed: Table,
        std: float | Table | None = None,
        samples: int = 1000,
        *,
        fixed: Mapping[str, Value] | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Sample the posterior of the inputs given `observed`, including the model's uncertainty.

        The prior is uniform on the feasible space, on each parameter's declared scale.

        Args:
            observed: One reading of any of the outputs.
            std: Its noise in the outputs' units, for all or by output. Defaults to `noise_std`.
            samples: The number of rows to return.
            fixed: Values of parameters that are known.
        """
        domain = self.encoding.build_domain(self.encoding.encode_fixed_values(fixed or {}))
        samples = validate_integer("samples", samples)
        check_size("posterior samples", samples)
        observation = calibration.parse_observation(self._context, observed, std)
        rng = create_generator(validate_integer("seed", seed, minimum=0), "calibrate")
        likelihood = calibration.build_log_likelihood(self.fit, *observation)
        X = calibration.SmcSampler(self.encoding, domain, likelihood, rng).sample_posterior(samples)
        calibration.warn_of_misfit(self.fit, X, *observation)
        return self._context.decode_feasible(X, fixed or {})

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model as ONNX. Requires the extra `onnx`.

        The inputs are a vector for each tunable parameter, by name and in the user's units. The
        outputs `<output>` and `<output>_std` equal those of `predict` and `predict_std`.
        """
        rmse = self.expected_rmse().dropna().to_dict()
        export_onnx(self._context, path, {"expected_rmse": rmse, "points": self.points})

    def botorch_model(self) -> BeliefModel:
        """Return a BoTorch model on encoded inputs: logarithms taken and choices one-hot."""
        return BeliefModel.from_source(self.fit)

    def __repr__(self) -> str:
        errors = pd.concat([self.expected_rmse(), self.noise_std()], axis=1)
        title = f"FittedModel({self._summary.method!r}, {self.points} points)"
        error_table = errors.to_string(float_format="{:.3g}".format)
        return f"{title}\n{error_table}\n{self.members().round(3)}"

    def _evaluate(
        self, frame: Table, function: Callable[[Tensor], Tensor], columns: list[str] | pd.Index
    ) -> pd.DataFrame:
        """Apply `function`, from n x d encoded inputs to n x len(`columns`), to a table's rows."""
        frame = as_frame(frame)
        inputs, _, nonempty = read_inputs(frame, "table of inputs", self.encoding)
        warn_of_far_rows(inputs, self.encoding, "table of inputs")
        values = np.full((len(frame), len(columns)), np.nan)
        if nonempty.any():
            values[nonempty] = evaluate_in_chunks(function, self.encoding.encode(inputs)).numpy()
        return pd.DataFrame(values, frame.index).set_axis(columns, axis=1)

    def _evaluate_outputs(self, frame: Table, function: Callable[[Tensor], Tensor]) -> pd.DataFrame:
        table = self._evaluate(frame, function, self.fitted_columns)
        return table.reindex(columns=list(self._columns))

    def _evaluate_series(
        self, frame: Table, function: Callable[[Tensor], Tensor], name: str
    ) -> pd.Series:
        return self._evaluate(frame, lambda X: function(X)[:, None], [name])[name]

    def _resolve_spec(self, spec: Limits | None) -> Spec | None:
        """Validate `spec` or the default; return None if it names an unmeasured output."""
        if (spec := self.spec if spec is None else spec) is None:
            raise ValueError(
                "`spec` is None and the design has no spec; pass one, e.g. {'yield': (80, None)}."
            )
        limits = declarations.validate_spec(spec, self._columns)
        if limits.keys() - set(self.fitted_columns):
            return None
        return Spec.from_limits(limits, self.fitted_columns, self.fit.latent, self.fit.links)

    def _parse_rmse(self, rmse: Accuracy) -> tuple[list[float], int]:
        """Return each measured output's requested RMSE, and the number of missing readings.

        A requested output needs as many readings as the initial design has points.
        """
        limits = pd.Series(parse_requested_rmse(rmse, self.outputs), self.outputs)
        is_measured = ~self.fit.layout.average_by_output(self.fit.data.Y).isnan()
        counts = self._build_series(is_measured.sum(0).tolist(), "readings").fillna(0)
        missing_count = max(self._progress.initial_point_count, 1) - counts[limits < math.inf].min()
        return limits[self._measured_outputs].tolist(), int(missing_count)

    def _get_rmse_history(self) -> tuple[list[int], list[list[float]]]:
        """Return the point counts and the RMSEs by output of the fits by the current method."""
        summaries = [entry for entry in self._summaries if entry.method == self._summary.method]
        return [entry.points for entry in summaries], [entry.rmse for entry in summaries]

    @cached_property
    def _verification(self) -> Verification:
        return Verification(self.fit)

    @cached_property
    def _summary(self) -> FitSummary:
        return summarize_fit(self.fit, self._measured_outputs, self._progress.method)

    @property
    def _summaries(self) -> list[FitSummary]:
        """The summaries of previous fits with the same outputs and scales, and then this fit's."""
        previous = (e for e in self._progress.summaries if e.outputs == self._measured_outputs)
        previous = (e for e in previous if e.relative == self._summary.relative)
        return [*(entry for entry in previous if entry.points < self.points), self._summary]

    def _build_table(self, values: ArrayLike, index: pd.Index) -> pd.DataFrame:
        """Label n x m values of the measured outputs, adding NaN columns for the others."""
        table = pd.DataFrame(np.asarray(values), index, self._measured_outputs)
        return table.reindex(columns=self.outputs)

    def _build_series(self, values: Sequence[float], name: str) -> pd.Series:
        return pd.Series(values, self._measured_outputs, name=name).reindex(self.outputs)
