"""Which of the committee's members train in a fit, and when the others train again."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from fisher_design.students.base import Task
from fisher_design.students.committee.entries import Entry
from fisher_design.students.committee.state import CommitteeState, MemberState
from fisher_design.students.committee.weighting import Scores
from fisher_design.students.factors import FactorKernel

MAX_FACTOR_KERNEL_POINTS = 600
"""Past this many points the factor kernel is left out, since it is exact and would be slowest."""
MIN_PILOT_POINTS, MAX_PILOT_POINTS, PILOT_REDUCTION = 250, 500, 4
"""A large first fit begins with a pilot fit to a sample that is this many times smaller."""
BASE_REFIT_GROWTH, REFIT_GROWTH_PER_GAP, MAX_REFIT_GAP = 0.1, 0.05, 8.0
"""An inactive member trains again once the data have grown by the base fraction, and by more for
each unit of log weight that it trails by."""
MAX_REFIT_GROWTH_FACTOR = 3.0
"""At the latest, it trains again once the data have grown by this factor."""
MAX_SETTLED_PARAMETER_RATIO = 0.2
"""Intervals lengthen once the leader has fewer effective parameters than this per reading."""
UNEXPLAINED_NOISE_WEIGHT = 3.0
"""Noise, in standard units, adds this multiple to that ratio: it may be a signal not yet found."""
MAX_INTERVAL_FACTOR = 8.0
"""Intervals lengthen by this factor at most."""


@dataclass(frozen=True, eq=False)
class RefitPolicy:
    """Decides which of the `entries` train on a `task`.

    An active member trains in every fit, and so does the fallback, which is the only one in a
    draft. An inactive member trains when it is due, or at once if it would now lead.
    """

    task: Task
    entries: list[Entry]

    def restore_members(
        self, state: CommitteeState | None, fit_pilot: Callable[[Task], CommitteeState]
    ) -> list[MemberState]:
        """Return the state that each entry starts from."""
        # In new units, members that are not due would be left behind in the old ones.
        saved = dict(enumerate(state.members)) if state and not self.task.is_rescaled else {}
        members = [
            saved[index] if index in saved and self._is_eligible(entry) else MemberState()
            for index, entry in enumerate(self.entries)
        ]
        if (pilot_task := self._build_pilot_task(members)) is None:
            return members
        point_count, pilot_count = len(self.task.data), len(pilot_task.data)
        return [
            MemberState(member.fit or pilot.fit, pilot.due * point_count // pilot_count)
            for member, pilot in zip(members, fit_pilot(pilot_task).members, strict=True)
        ]

    def find_due_members(self, members: list[MemberState]) -> list[int]:
        """Return the indices of the members that train first."""
        return [
            index
            for index, (entry, member) in enumerate(zip(self.entries, members, strict=True))
            if self._is_eligible(entry)
            and (entry.is_fallback if self.task.is_draft else len(self.task.data) >= member.due)
        ]

    def find_stale_members(self, members: list[MemberState], best_leads: list[float]) -> list[int]:
        """Return the indices of inactive members whose stored lead exceeds the current best.

        Members that are active, or have just trained, have no stored `leads`.
        """
        return [
            index
            for index, (entry, member) in enumerate(zip(self.entries, members, strict=True))
            if not self.task.is_draft
            and any(x > best_leads[k] for x, k in zip(member.leads, entry.outputs, strict=False))
        ]

    def compute_due_count(self, gap: float, interval_factor: float) -> int:
        """Return the number of points at which a member that trails by `gap` trains again."""
        growth = BASE_REFIT_GROWTH + REFIT_GROWTH_PER_GAP * min(gap, MAX_REFIT_GAP)
        factor = min(1 + interval_factor * growth, MAX_REFIT_GROWTH_FACTOR)
        return math.ceil(len(self.task.data) * factor)

    @staticmethod
    def compute_interval_factor(scores: Scores, misfit: Tensor, log_weights: Tensor) -> float:
        """Return the factor on all intervals, by the output whose leader is least stable.

        A leader with few parameters per reading and little noise is seldom overtaken.
        """
        leader = log_weights.argmax(0, keepdim=True)
        error, noise, misfit = (x.gather(0, leader) for x in (scores.error, scores.noise, misfit))
        ratio = ((error + misfit) / (error + noise) + UNEXPLAINED_NOISE_WEIGHT * noise).max()
        return float(
            (MAX_SETTLED_PARAMETER_RATIO / ratio)
            .square()
            .nan_to_num(1)
            .clamp(1, MAX_INTERVAL_FACTOR)
        )

    def _is_eligible(self, entry: Entry) -> bool:
        """The factor kernel needs unordered choices. Other non-fallbacks need a numeric input."""
        data, schema = self.task.data, self.task.schema
        has_factors = bool(schema.one_hot) and len(data) <= MAX_FACTOR_KERNEL_POINTS
        if entry.is_fallback:
            return True
        if isinstance(entry.student, FactorKernel):
            return has_factors
        return not has_factors or bool(schema.list_numeric_columns(data.X.shape[1]))

    def _build_pilot_task(self, members: list[MemberState]) -> Task | None:
        """Return the task on a sample that precedes a large first fit; None for any other fit."""
        candidates = [
            member
            for entry, member in zip(self.entries, members, strict=True)
            if not entry.is_fallback and self._is_eligible(entry)
        ]
        size = min(len(self.task.data) // PILOT_REDUCTION, MAX_PILOT_POINTS)
        is_first_fit = bool(candidates) and all(member.fit is None for member in candidates)
        if self.task.is_draft or size < MIN_PILOT_POINTS or not is_first_fit:
            return None
        sample = self.task.data.subsample_rows(size)
        is_usable = sample.observed.sum(0).min() >= MIN_PILOT_POINTS / 2
        return replace(self.task, data=sample) if is_usable else None
