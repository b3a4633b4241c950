"""Scheduling the trials of one run, recording their results, and deciding when to stop."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from ax.api.client import Client
from ax.utils.common.logger import get_logger

from fisher_design.size_limits import LIMITS
from fisher_design_ax.experiment.history import EXCLUDED_OUTPUTS, UNATTEMPTED
from fisher_design_ax.experiment.rows import MetricValues, encode_readings
from fisher_design_ax.experiment.search_space import DesignExhaustedError
from fisher_design_ax.private import client as internals
from fisher_design_ax.running import failures
from fisher_design_ax.running.outcomes import (
    OutputNameError,
    ReturnTypeError,
    check_has_valid_reading,
    check_outcome,
    parse_outcome,
)
from fisher_design_ax.stopping import RmseStoppingStrategy

logger = get_logger(__name__)

_STARTED_BY_RUN_KEY = "started_by_fda_run"
UNPARSED_RESULTS_KEY = "unreadable_results"
"""The run metadata key of `Outcome.unparsed`."""


@dataclass
class RunReport:
    """Which trials a run completed, why others failed, and why it stopped."""

    reason: Literal["trials", "until_rmse", "exhausted"] = "trials"
    completed: list[int] = field(default_factory=list)
    failed: dict[int, str] = field(default_factory=dict)
    why_not: list[str] = field(default_factory=list)
    """If the run ended before reaching `until_rmse`: the reasons, as sentences."""
    set_aside: dict[int, str] = field(default_factory=dict)
    """The completed trials that have a reading which the model cannot use, and why."""

    def __repr__(self) -> str:
        counts = f"{len(self.completed)} completed, {len(self.failed)} failed"
        counts += f", {len(self.set_aside)} with a reading set aside" if self.set_aside else ""
        return "\n".join([f"RunReport({counts}, reason={self.reason!r})", *self.why_not])


class TrialScheduler:
    """Starts trials within a budget, an interrupted run's first, and records their results."""

    def __init__(
        self, client: Client, budget: int, stopping_rule: RmseStoppingStrategy | None
    ) -> None:
        self.client, self.budget, self.stopping_rule = client, budget, stopping_rule
        self.report = RunReport()
        self.experiment, self.node = internals.get_experiment(client), internals.get_node(client)
        snapshot = self.node.get_snapshot()
        self.output_columns = snapshot.design.output_columns
        self.initial_measured_count = snapshot.history.measured_count
        if self.initial_measured_count + budget > LIMITS["measured points"]:
            raise ValueError(
                f"{budget:,} more trials would pass the limit of {LIMITS['measured points']:,} "
                "measured points. Ask for fewer."
            )
        self.queue = deque(
            trial.index
            for trial in self.experiment.trials.values()
            if trial.status.is_running and trial.run_metadata.get(_STARTED_BY_RUN_KEY)
        )
        self.streak = failures.FailureStreak()
        self.control_count = 0
        """The number of control trials in the current streak."""
        self.unusable_counts: dict[str, int] = {}
        """By output, the number of consecutive completed trials with an unusable reading."""
        self.fatal_error: Exception | None = None
        """An error in what `measure` returns, which ends the run after the last result."""

    def needs_points(self) -> bool:
        return not (self.queue or self.fatal_error) and self.report.reason == "trials"

    def enqueue_trials(self, count: int) -> None:
        """Generate up to `count` new trials, unless the run must stop."""
        if len(self.streak) >= failures.FAILURES_BEFORE_CONTROL:
            return
        if self.stopping_rule and self.stopping_rule.should_stop_optimization(self.experiment)[0]:
            self.report.reason = "until_rmse"
        elif self.budget:
            self.queue += self._generate_trials(min(count, self.budget))

    def start_trial(self, running_count: int) -> int | None:
        """Return the index of the trial to measure now, if any."""
        if self.fatal_error or not self.budget:
            return None
        if len(self.streak) >= failures.FAILURES_BEFORE_CONTROL:
            if running_count or self._is_broken():
                return None  # running trials may still end the streak
            self.control_count += 1
            if point := failures.find_control_point(self.node.get_snapshot()):
                self.queue.appendleft(self.client.attach_trial(point))  # type: ignore[arg-type]
                self._set_metadata_flag([self.queue[0]], _STARTED_BY_RUN_KEY)
            elif not self.queue:
                self.queue += self._generate_trials(1)
        if not self.queue:
            return None
        self.budget -= 1
        self.streak.record_start(self.queue[0])
        return self.queue.popleft()

    def record_result(self, index: int, get_result: Callable[[], object]) -> None:
        """Complete the trial with the value of `get_result()`, or mark it failed."""
        values: MetricValues = {}
        try:
            outcome = parse_outcome(get_result(), self.output_columns)
            trial = self.experiment.trials[index]
            arm_name = trial.arms[0].name
            values = encode_readings(outcome.readings, self.output_columns, trial, arm_name)
            if outcome.unparsed:
                trial.update_run_metadata({UNPARSED_RESULTS_KEY: outcome.unparsed})
            check_outcome(outcome, self.output_columns)
            for reading_error in outcome.errors.values():
                if isinstance(reading_error, ReturnTypeError) and not self.report.completed:
                    raise reading_error
            check_has_valid_reading(outcome, self.output_columns)
        except Exception as error:
            if values:
                self.client.attach_data(index, raw_data=values)  # stored, but not modelled
            return self._record_failure(index, error)
        self._set_aside_readings(index, outcome.errors)
        internals.complete_with_values(self.client, index, values)
        self.report.completed.append(index)
        self.streak.record_success(index)
        if len(self.streak) < failures.FAILURES_BEFORE_CONTROL:
            self.control_count = 0

    def raise_if_broken(self) -> None:
        """Raise on a fatal error or too many failures. Call it after the last result."""
        if not (self.fatal_error or self._is_broken()):
            return
        self._set_metadata_flag([*self.streak.errors, *self.queue], UNATTEMPTED)
        for index in self.queue:
            self.client.mark_trial_abandoned(index)
        if self.fatal_error:
            raise self.fatal_error
        index, error = list(self.streak.errors.items())[-1]
        raise RuntimeError(
            f"The run stopped after {len(self.streak)} failures in a row. The last was "
            f"{self.report.failed[index]}. Fix that and run again: their points stay available."
        ) from error

    def close(self) -> None:
        """Keep the last failures' points available, unless there is evidence against them."""
        unexplained = self.streak.list_unexplained()
        if len(unexplained) >= failures.MIN_UNEXPLAINED_FAILURES or not self._has_any_success():
            self._set_metadata_flag(unexplained, UNATTEMPTED)

    def _has_any_success(self) -> bool:
        return bool(self.initial_measured_count or self.report.completed)

    def _is_broken(self) -> bool:
        if len(self.streak) < failures.MAX_CONSECUTIVE_FAILURES:
            return False
        # With many workers, a streak can pass the limit before any control has run.
        return self.control_count > 0 or not self._has_any_success()

    def _generate_trials(self, count: int) -> list[int]:
        existing = set(self.experiment.trials)
        try:
            self.client.get_next_trials(max_trials=count)
        except DesignExhaustedError as error:
            logger.warning(error)
            self.report.reason = "exhausted"
        finally:  # after Ctrl-C too, so that the next run finds them
            created = sorted(self.experiment.trials.keys() - existing)
            for index in created:
                if self.experiment.trials[index].status.is_candidate:
                    self.experiment.trials[index].mark_running(no_runner_required=True)
            self._set_metadata_flag(created, _STARTED_BY_RUN_KEY)
        return created

    def _set_aside_readings(self, index: int, errors: dict[str, Exception]) -> None:
        """Exclude the readings with `errors` from the model, and stop if they keep recurring."""
        self.unusable_counts = {name: self.unusable_counts.get(name, 0) + 1 for name in errors}
        if not errors:
            return
        self.experiment.trials[index].update_run_metadata({EXCLUDED_OUTPUTS: list(errors)})
        self.report.set_aside[index] = reasons = " ".join(map(str, errors.values()))
        logger.warning(f"Trial {index} has a reading that is set aside. {reasons}")
        for name, count in self.unusable_counts.items():
            if count >= failures.MAX_CONSECUTIVE_FAILURES:
                self.fatal_error = RuntimeError(
                    f"The run stopped after {count} unusable readings of {name!r} in a row. "
                    f"{errors[name]} Fix the measurement or the declaration, and run again."
                )

    def _record_failure(self, index: int, error: Exception) -> None:
        reason = f"{type(error).__name__}: {error}"
        logger.warning(f"Trial {index} failed. {reason}")
        self.client.mark_trial_failed(index, failed_reason=reason)
        self.report.failed[index] = reason
        self.streak.record_failure(index, error)
        if failures.is_system_error(error):
            self._set_metadata_flag([index], UNATTEMPTED)
        if isinstance(error, OutputNameError | ReturnTypeError) and not self.report.completed:
            self.fatal_error = error

    def _set_metadata_flag(self, indices: Iterable[int], key: str) -> None:
        if trials := [self.experiment.trials[index] for index in indices]:
            for trial in trials:
                trial.update_run_metadata({key: True})
            internals.save_to_database(self.client, trials)
