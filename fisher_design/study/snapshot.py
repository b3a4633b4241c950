"""A design and its trials at one moment, with lazily computed fits."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.codec import JsonObject
from fisher_design.design import Fit
from fisher_design.model.fitted import FittedModel
from fisher_design.model.progress import FitSummary, Progress, summarize_fit
from fisher_design.space.pool import is_among_rows
from fisher_design.study.folds import Folds
from fisher_design.study.history import History
from fisher_design.study.resolved import ResolvedDesign


class Snapshot:
    """`state` is the warm start that the last suggestion left. A snapshot never modifies it.

    If the `previous` snapshot has the fit that `state` came from, that fit is the warm start, which
    avoids rebuilding its belief. If only the pending trials differ, it is this snapshot's fit too.
    """

    def __init__(
        self,
        design: ResolvedDesign,
        history: History,
        state: JsonObject | None,
        previous: Snapshot | None = None,
    ) -> None:
        self.design, self.history = design, history
        self.measured_outputs = history.measured_outputs
        """The outputs of `fit`."""
        self.warm_start: JsonObject | Fit | None = state
        self._failed_points = self._warm_start_failed_points = history.X[history.failed]
        if previous is None:
            return
        fit = vars(previous).get("fit")  # only if it is already computed
        if fit and fit.saved_state is state:
            self.warm_start, self._warm_start_failed_points = fit, previous._failed_points
        elif isinstance(previous.warm_start, Fit) and previous.warm_start.saved_state is state:
            self.warm_start = previous.warm_start
            self._warm_start_failed_points = previous._warm_start_failed_points

    @cached_property
    def fit(self) -> Fit:
        """The student trained on all measurements."""
        if self.history.measured_count and self._lacks_required_output:
            raise ValueError(self.history.describe_unmeasured_outputs())
        data, start = self.history.data, self.warm_start
        same_failures = self._failed_points.equal(self._warm_start_failed_points)
        if isinstance(start, Fit) and same_failures and data.is_equal_to(start.data):
            return start
        return self.design.fit(data, self.measured_outputs, start, self._failed_points)

    @property
    def _lacks_required_output(self) -> bool:
        """Whether the student is a module, whose outputs are fixed, and one has no reading."""
        return self.design.requires_all_outputs and bool(self.history.unmeasured_outputs)

    @cached_property
    def excluded_points(self) -> Tensor:
        """The points not to suggest. With `repeats`, those that are unsuccessful and unmeasured."""
        history = self.history
        if not self.design.repeats:
            return history.X[history.measured | history.pending | history.unsuccessful]
        unsuccessful, measured = history.X[history.unsuccessful], history.X[history.measured]
        if not len(unsuccessful):  # avoids building a k-d tree
            return unsuccessful
        return unsuccessful[~is_among_rows(unsuccessful, measured)]

    def build_model(self, summaries: Sequence[FitSummary]) -> FittedModel:
        """Return the fit in the user's units, given the `summaries` of earlier fits."""
        design, settings = self.design, self.design.settings
        progress = Progress(settings.method_name, design.initial_count, summaries, design.repeats)
        return FittedModel(
            design.encoding,
            settings.output_names,
            self.fit,
            unmeasured_outputs=self.history.unmeasured_outputs,
            trial_indices=[index for index, _ in self.arms],
            progress=progress,
            output_columns=design.output_columns,
            space=design.region.space,
            spec=settings.spec,
        )

    def summarize(self) -> FitSummary:
        return summarize_fit(self.fit, self.measured_outputs, self.design.settings.method_name)

    def is_model_due(self, planned_count: int = 0) -> bool:
        """Return whether the initial design is fully suggested, and at least half measured."""
        history, weights = self.history, self.design.settings.output_weights or {}
        has_weighted_output = any(weights.get(name, 1) for name in self.measured_outputs)
        if self._lacks_required_output or not has_weighted_output:
            return False
        suggested_count = int((history.measured | history.pending).sum()) + planned_count
        return min(suggested_count, 2 * history.measured_count) >= self.design.initial_count

    def get_due_fit(self, planned_count: int) -> Fit | None:
        """Return `fit`, or None if the point after `planned_count` others is an initial one."""
        return self.fit if self.is_model_due(planned_count) else None

    @cached_property
    def arms(self) -> list[tuple[int, str]]:
        """The trial and the arm of each row of the measurements."""
        return [self.history.arms[row] for row in self.history.measured.nonzero()[:, 0].tolist()]

    @cached_property
    def folds(self) -> Folds:
        """The measurements, split for cross-validation."""
        design, outputs, names = self.design, self.measured_outputs, [name for _, name in self.arms]
        return Folds(self.history.data, names, lambda data, start: design.fit(data, outputs, start))

    def list_model_blockers(self) -> list[str]:
        """Return the reasons why it is too early to assess the model, as sentences."""
        count, required = self.history.measured_count, self.design.initial_count
        if count < required:
            return [f"The initial design has {count} of its {required} points measured."]
        return [] if self.is_model_due() else [self.history.describe_unmeasured_outputs()]

    def fit_to_arms(self, training_arms: set[tuple[int, str]]) -> Fit:
        """Return a fit that depends only on `training_arms`, even through its warm start."""
        return self.folds.fit_within_mask(torch.tensor([arm in training_arms for arm in self.arms]))
