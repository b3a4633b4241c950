"""Uncertainty from refitting to resampled data (Kindermann, Paass and Weber, 1995)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.weights import WeightBelief
from fisher_design.codec import Serializable, decode
from fisher_design.families.base import Family
from fisher_design.families.decay import DecayPrior, WeightPrior
from fisher_design.linalg import build_identity
from fisher_design.students.base import Member, Student, Task
from fisher_design.students.perceptron import Perceptron


class BootstrapState(Serializable, frozen=True):
    """The student's state on the full data, and on each resample."""

    full: Any = msgspec.field(name="whole")
    fits: list[Any]


@dataclass(frozen=True)
class Bootstrap(Student[BootstrapState]):
    """`student` fitted to all data, with the covariance of `fits` fits to resampled data.

    Each of those starts from the fit to all data. Their variance is V(x) of Fukumizu's eq. 16.
    """

    student: Student = field(default_factory=Perceptron)
    fits: int = 20

    def __post_init__(self) -> None:
        if self.fits < 2:
            raise ValueError(f"fits must be at least 2 to give a variance, not {self.fits}.")

    @property
    def standard_units(self) -> bool:
        return self.student.standard_units

    def load_state(self, saved: object, input_count: int, output_count: int) -> BootstrapState:
        state = decode(saved, BootstrapState)
        copies = (state.full, *state.fits)
        full, *fits = (self.student.load_state(copy, input_count, output_count) for copy in copies)
        return BootstrapState(full, fits)

    def train(self, task: Task, state: BootstrapState | None) -> BootstrapState:
        full = self.student.train(task, state.full if state else None)
        fits = [self.student.train(resample, full) for resample in self._resample_task(task)]
        return BootstrapState(full, fits)

    def build_belief(self, task: Task, state: BootstrapState) -> WeightBelief:
        full = self.student.build_belief(task, state.full)
        pairs = zip(self._resample_task(task), state.fits, strict=True)
        family = EnsembleFamily(full, [self.student.build_belief(*pair) for pair in pairs])
        theta = task.data.X.new_zeros(self.fits)
        return WeightBelief(family, theta, build_identity(theta), full.typical_noise)

    def list_members(self, task: Task, state: BootstrapState) -> list[Member]:
        return self.student.list_members(task, state.full)

    def _resample_task(self, task: Task) -> list[Task]:
        data, n, tasks = task.data, len(task.data), []
        first_rows = data.observed.int().argmax(0)
        resamples = torch.randint(n, (self.fits, n), generator=task.create_rng("bootstrap"))
        for rows in resamples.to(first_rows):
            extra_rows = first_rows[~data.observed[rows].any(0)]  # for outputs with no reading
            tasks.append(replace(task, data=data.select_rows(torch.cat([rows, extra_rows]))))
        return tasks


@dataclass(frozen=True, eq=False)
class EnsembleFamily(Family):
    """`center` plus the centered `fits` weighted by θ. θ ~ N(0, 1) gives their covariance."""

    center: Belief
    fits: Sequence[Belief]

    def values(self, theta: Tensor, X: Tensor) -> Tensor:
        return self.linearise(theta, X)[0] if theta.any() else self.center.mean(X)

    def linearise(self, theta: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
        means = torch.stack([fit.mean(X) for fit in self.fits], -1)
        G = (means - means.mean(-1, keepdim=True)) / (len(self.fits) - 1) ** 0.5
        return self.center.mean(X) + G @ theta, G

    @property
    def prior(self) -> DecayPrior:
        return DecayPrior.from_weights([WeightPrior(0.0)] * len(self.fits))
